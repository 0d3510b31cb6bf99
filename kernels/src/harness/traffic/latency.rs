//! Latency: a message goes to the partner and comes back.

use std::time::Instant;

use super::{Channel, Samples, Settings, pattern};
use crate::contract::{Stop, microseconds};

/// A message's first byte. The last message is not sent back.
const MORE: u8 = 0x55;
const LAST: u8 = 0xaa;

pub(crate) fn measure(link: &mut impl Channel, settings: Settings) -> Result<Samples, Stop> {
    let (mut message, mut reply) = (Vec::new(), vec![0; settings.size]);
    let (mut round, mut damage) = (0, None);
    let samples = Samples::of_round_trips(settings, || {
        round += 1;
        pattern::write(round, settings.size, &mut message);
        message[0] = MORE;

        let started = Instant::now();
        link.write(&message)?;
        link.read(&mut reply)?;
        let took = started.elapsed();

        if reply != message {
            damage.get_or_insert_with(|| format!("message {round} came back changed"));
        }
        Ok(microseconds(took))
    })?;
    message[0] = LAST;
    link.write(&message)?;
    Ok(Samples { damage, ..samples })
}

pub(crate) fn echo(link: &mut impl Channel, settings: Settings) -> Result<(), Stop> {
    let mut message = vec![0; settings.size];
    loop {
        link.read(&mut message)?;
        if message[0] == LAST {
            return Ok(());
        }
        link.write(&message)?;
    }
}
