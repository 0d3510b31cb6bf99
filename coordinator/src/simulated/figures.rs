//! Made-up figures of a plausible size. None of them is a measurement.

use fastrand::Rng;
use fleetmark_proto::v1::{Benchmark, Better, End, Measurement, Spec, Stats, Status};

use super::{Fabric, Fleet, fault::Trip, nic_name};

/// A way for data to take.
pub struct Route {
    path: String,
    round_trip_us: f64,
    gigabytes_per_second: f64,
    slowdown: f64,
}

impl Route {
    pub fn slowed(self, slowdown: f64) -> Self {
        Self { slowdown, ..self }
    }
}

pub fn route(fleet: &Fleet, trip: Trip, spec: &Spec, falls_back: bool) -> Route {
    const PROXY_US: f64 = 6.0;
    let (path, round_trip_us, gigabytes_per_second) = best_route(fleet, trip);
    let asked = spec.params.get("transport").map(String::as_str);
    let proxy = (asked.filter(|asked| !["auto", "ibgda"].contains(asked)))
        .or(falls_back.then_some("ibrc"))
        .filter(|_| path == "ibgda");
    Route {
        path: proxy.map_or(path.into(), |transport| format!("proxy:{transport}")),
        round_trip_us: round_trip_us + proxy.map_or(0.0, |_| PROXY_US),
        gigabytes_per_second,
        slowdown: 1.0,
    }
}

/// Its name, round trip in us, and bandwidth in GB/s.
fn best_route(fleet: &Fleet, trip: Trip) -> (&'static str, f64, f64) {
    let Trip { from, to } = trip;
    let changes_rail = fleet.description.fabric == Fabric::Rail && from.gpu() != to.gpu();
    let crosses_spine = fleet.leaf(from.node()) != fleet.leaf(to.node()) || changes_rail;
    match from.gpu() {
        None if from == to => ("", 2.0, 12.0),
        Some(_) if from == to => ("", 4.0, 52.0),
        Some(_) if !trip.crosses_the_fabric() => ("direct", 1.8, 370.0),
        Some(_) if crosses_spine => ("ibgda", 11.7, 47.0),
        Some(_) => ("ibgda", 9.0, 48.0),
        None if crosses_spine => ("tcp", 38.0, 2.9),
        None => ("tcp", 30.0, 3.0),
    }
}

/// The same numbers for the same words, and unrelated ones for others.
pub fn rng(words: [u64; 3]) -> Rng {
    let mix = |seed: u64, word: u64| {
        Rng::with_seed(seed ^ word.wrapping_mul(0x9e37_79b9_7f4a_7c15)).u64(..)
    };
    Rng::with_seed(words.into_iter().fold(0, mix))
}

pub fn measure(
    fleet: &Fleet,
    benchmark: &Benchmark,
    spec: &Spec,
    trip: Trip,
    route: Route,
    rng: &mut Rng,
) -> Measurement {
    let bandwidth = route.gigabytes_per_second;
    let size: Option<f64> = spec.params.get("size").and_then(|size| size.parse().ok());
    let time = route.round_trip_us + size.unwrap_or(0.0) / bandwidth / 1e3;
    let healthy = match benchmark.unit.as_str() {
        "us" => time,
        "GB/s" => size.map_or(bandwidth, |size| size / time / 1e3),
        "TFLOP/s" => 700.0,
        _ => 3.0,
    };
    let (noise, spikes) = (fleet.description.noise, fleet.description.spikes);
    let spike = if rng.f64() < spikes {
        2.0 + 8.0 * rng.f64()
    } else {
        1.0
    };
    let worse = route.slowdown * spike * (noise * normal(rng)).exp();
    let value = (if benchmark.better() == Better::Higher {
        healthy / worse
    } else {
        healthy * worse
    }) as f32;
    let end = |gpu: Option<usize>| {
        let nic = gpu.map_or("sim0".into(), nic_name);
        trip.crosses_the_fabric().then(|| End {
            nic,
            ..End::default()
        })
    };
    Measurement {
        value: Some(value),
        stats: Some(Stats {
            count: 100,
            min: value * 0.97,
            p50: value,
            mean: value,
            p99: value * 1.03,
            max: value * 1.04,
            stddev: value * 0.012,
        }),
        path: route.path,
        from: end(trip.from.gpu()),
        to: end(trip.to.gpu()),
        ..Measurement::missing(Status::Ok, "")
    }
}

/// By Box and Muller's method.
fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}
