//! Measures a loop of one's own on the CPU.

use std::hint::black_box;

use fleetmark_kernels::cpu::{MEASURING_TIME, clock_warnings, counter_frequency, measure_cpe};

fn main() {
    for warning in clock_warnings() {
        eprintln!("warning: {warning}");
    }
    if let Some(rate) = counter_frequency(MEASURING_TIME / 10) {
        println!("cycle counter: {:.3} GHz", rate.p50);
    }
    let numbers = vec![1.5_f32; 4096];
    let sum = || black_box(&numbers).iter().sum::<f32>();
    if let Some(cpe) = measure_cpe(numbers.len() as u64, MEASURING_TIME, sum) {
        println!("sum of floats: {:.2} cycles per element", cpe.stats.p50);
    }
}
