//! TCP between two nodes, which needs no GPU.

#[cfg(test)]
mod tests;

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    benchmark::{Benchmark, Better, Kind, Parameter, Scope, Setup},
    job::{Crew, Job, Stop},
    link::Link,
    measurement::Measurement,
    traffic::{self, Channel, Parts, TIME_LIMIT, bandwidth, latency},
};

static SETUP: Setup = Setup {
    name: "tcp",
    scope: Scope::Pair,
    on_gpu: false,
    holds_host: false,
    holds_network: true,
    typical_setup_ms: 20,
    typical_cell_ms: 40,
    warm_up: None,
    check: |_| Ok(()),
    run,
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

pub(crate) static BANDWIDTH: Benchmark = Benchmark {
    name: "tcp.bandwidth",
    summary: "The throughput of one TCP connection, one way",
    unit: "GB/s",
    headline: "median",
    better: Better::Higher,
    setup: &SETUP,
    parameters: &[
        Parameter {
            name: "size",
            help: "One transfer's size. A link too slow for it in the time limit gets smaller ones",
            kind: Kind::Bytes {
                min: 1,
                max: 256 << 20,
            },
            defaults: &["16777216"],
            part_of_setup: false,
        },
        Parameter {
            name: "iterations",
            help: "The transfers to time",
            kind: Kind::Count {
                min: 1,
                max: 1_000_000,
            },
            defaults: &["9"],
            part_of_setup: false,
        },
        TIME_LIMIT,
    ],
    in_default_plan: Some(&[]),
    without_gpu: None,
};

fn run(job: &Job, crew: &mut dyn Crew) -> Result<(), Stop> {
    let mut link = Link::open(job, crew)?;
    crew.line_up()?;
    let parts = [
        Parts {
            benchmark: LATENCY.name,
            measure: latency::measure,
            answer: latency::echo,
        },
        Parts {
            benchmark: BANDWIDTH.name,
            measure: bandwidth::measure,
            answer: bandwidth::absorb,
        },
    ];
    traffic::run(job, crew, &mut link, &parts)
}

impl Channel for Link {
    const IS_STREAM: bool = true;

    fn write(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        Link::write(self, bytes)
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<(), Stop> {
        Link::read(self, bytes)
    }

    fn send(&mut self, message: &impl Serialize) -> Result<(), Stop> {
        Link::send(self, message)
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Stop> {
        Link::receive(self)
    }

    fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T, Stop> {
        Link::swap(self, ours)
    }

    fn route(&self) -> Measurement {
        let path = if self.is_loopback() {
            "loopback"
        } else {
            "tcp"
        };
        Measurement {
            path: Some(path.into()),
            from: self.local_end(),
            to: self.remote_end(),
            ..Measurement::default()
        }
    }
}
