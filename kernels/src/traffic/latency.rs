//! Latency: a message goes to the partner and comes back.

use std::time::Instant;

use super::{Channel, Samples, Settings, pattern};
use crate::job::Stop;

/// A message's first byte. The last message is not sent back.
const MORE: u8 = 0x55;
const LAST: u8 = 0xaa;

pub(crate) fn measure(link: &mut impl Channel, settings: Settings) -> Result<Samples, Stop> {
    let mut pinger = Pinger {
        link,
        message: Vec::new(),
        reply: vec![0; settings.size],
        round: 0,
        damage: None,
    };
    let samples = Samples::of_round_trips(settings, || pinger.round_trip())?;
    pinger.message[0] = LAST;
    pinger.link.write(&pinger.message)?;
    Ok(Samples {
        damage: pinger.damage,
        ..samples
    })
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

struct Pinger<'a, C> {
    link: &'a mut C,
    message: Vec<u8>,
    reply: Vec<u8>,
    round: usize,
    damage: Option<String>,
}

impl<C: Channel> Pinger<'_, C> {
    /// In microseconds.
    fn round_trip(&mut self) -> Result<f64, Stop> {
        self.round += 1;
        self.message.clear();
        for piece in pattern::pieces(self.round, self.reply.len()) {
            self.message.extend_from_slice(piece);
        }
        self.message[0] = MORE;

        let started = Instant::now();
        self.link.write(&self.message)?;
        self.link.read(&mut self.reply)?;
        let took = started.elapsed();

        if self.reply != self.message && self.damage.is_none() {
            self.damage = Some(format!("message {} came back changed", self.round));
        }
        Ok(took.as_secs_f64() * 1e6)
    }
}
