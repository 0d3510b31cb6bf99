//! The CPU's cycle counter, which ticks at a fixed rate whatever the core's clock does.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

/// The counter and the clock, at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub cycles: u64,
    pub time: Instant,
}

impl Reading {
    pub fn now() -> Self {
        Self {
            cycles: cycles(),
            time: Instant::now(),
        }
    }

    pub fn since(self, start: Self) -> (f64, Duration) {
        let cycles = self.cycles.saturating_sub(start.cycles);
        (cycles as f64, self.time - start.time)
    }
}

#[cfg(target_arch = "x86_64")]
fn cycles() -> u64 {
    use std::arch::x86_64::{_mm_lfence, _rdtsc};
    // SAFETY: every x86-64 CPU has both instructions. The fence lets earlier work finish first.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

#[cfg(target_arch = "aarch64")]
fn cycles() -> u64 {
    let count;
    // SAFETY: programs may read the virtual counter. The barrier lets earlier work finish first.
    unsafe { std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) count, options(nostack)) };
    count
}
