//! One fuzz target for every parser: an input's first byte picks it. Start it with `./run`.
#![no_main]

use std::{fs, sync::LazyLock};

use fleetmark_coordinator::fuzz::Target;

static TARGETS: LazyLock<Vec<Target>> = LazyLock::new(|| {
    [
        fleetmark_coordinator::fuzz::targets(),
        fleetmark_kernels::fuzz::targets(),
    ]
    .concat()
});

fn write_seeds() {
    for (first, (_, seeds)) in (0_u8..).zip(&*TARGETS) {
        for (number, seed) in seeds.iter().enumerate() {
            let input = [&[first], &seed[..]].concat();
            fs::write(format!("corpus/seed-{first}-{number}"), input).expect("no ./corpus");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    if let [first, rest @ ..] = input
        && let Some((target, _)) = TARGETS.get(usize::from(*first))
    {
        target(rest);
    }
});
