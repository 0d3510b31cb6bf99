//! `tcp.latency`: a message goes to the partner and comes back.

use std::time::Instant;

use super::{SETUP, Samples, Settings, TIME_LIMIT, pattern};
use crate::{
    benchmark::{Benchmark, Better, Kind, Parameter},
    job::Stop,
    link::Link,
};

pub(crate) static LATENCY: Benchmark = Benchmark {
    name: "tcp.latency",
    summary: "The round trip of a message over TCP",
    unit: "us",
    headline: "median",
    better: Better::Lower,
    setup: &SETUP,
    parameters: &[
        Parameter {
            name: "size",
            help: "The message's size, each way",
            kind: Kind::Bytes {
                min: 1,
                max: 16 << 20,
            },
            defaults: &["64"],
            part_of_setup: false,
        },
        Parameter {
            name: "iterations",
            help: "The round trips to time",
            kind: Kind::Count {
                min: 1,
                max: 10_000_000,
            },
            defaults: &["500"],
            part_of_setup: false,
        },
        TIME_LIMIT,
    ],
    in_default_plan: Some(&[]),
    without_gpu: None,
};

/// Untimed round trips, which may take a quarter of the time limit.
const WARM_UPS: usize = 50;

/// A message's first byte. The last message is not sent back.
const MORE: u8 = 0x55;
const LAST: u8 = 0xaa;

pub(super) fn measure(link: &mut Link, settings: Settings) -> Result<Samples, Stop> {
    let mut pinger = Pinger {
        link,
        message: Vec::new(),
        reply: vec![0; settings.size],
        round: 0,
        damage: None,
    };
    pinger.sample(Settings {
        iterations: WARM_UPS,
        time_limit: settings.time_limit / 4,
        ..settings
    })?;
    let values = pinger.sample(settings)?;
    pinger.message[0] = LAST;
    pinger.link.write(&pinger.message)?;
    let cut_short = values.len() < settings.iterations;
    let warning = "stopped before the last iteration: raise time_limit_ms for more samples";
    Ok(Samples {
        values,
        warnings: Vec::from_iter(cut_short.then(|| warning.to_owned())),
        damage: pinger.damage,
    })
}

pub(super) fn echo(link: &mut Link, settings: Settings) -> Result<(), Stop> {
    let mut message = vec![0; settings.size];
    loop {
        link.read(&mut message)?;
        if message[0] == LAST {
            return Ok(());
        }
        link.write(&message)?;
    }
}

struct Pinger<'a> {
    link: &'a mut Link,
    message: Vec<u8>,
    reply: Vec<u8>,
    round: usize,
    damage: Option<String>,
}

impl Pinger<'_> {
    /// At least one round trip, in microseconds.
    fn sample(&mut self, settings: Settings) -> Result<Vec<f64>, Stop> {
        let started = Instant::now();
        let mut values = vec![self.round_trip()?];
        while values.len() < settings.iterations && started.elapsed() < settings.time_limit {
            values.push(self.round_trip()?);
        }
        Ok(values)
    }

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
