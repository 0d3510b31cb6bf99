//! The loops of `cpu.cpe`, each bound by a different part of the CPU.

use std::{hint::black_box, time::Duration};

use super::{Cpe, measure_cpe};

pub(super) const NAMES: &[&str] = &["multiply", "sum", "chase"];

pub(super) fn measure(name: &str, elements: u64, time: Duration) -> Option<Cpe> {
    let words = one_random_cycle(elements as usize);
    let run: fn(&[usize]) -> usize = match name {
        "multiply" => multiply,
        "sum" => sum,
        _ => chase,
    };
    measure_cpe(elements, time, || run(black_box(&words)))
}

/// Each step waits for the last. The XOR keeps the compiler from regrouping the products.
fn multiply(words: &[usize]) -> usize {
    let step = |hash: usize, word: &usize| (hash ^ word).wrapping_mul(0x0100_0193);
    words.iter().fold(1, step)
}

fn sum(words: &[usize]) -> usize {
    words.iter().fold(0, |sum, &word| sum.wrapping_add(word))
}

fn chase(words: &[usize]) -> usize {
    words.iter().fold(0, |at, _| words[at])
}

/// Indices that lead through all of themselves in an order that no prefetcher guesses (Sattolo).
fn one_random_cycle(length: usize) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut next: Vec<usize> = (0..length).collect();
    for last in (1..length).rev() {
        next.swap(last, random.usize(..last));
    }
    next
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, iter};

    use super::*;

    #[test]
    fn the_chase_visits_every_element() {
        for length in [1, 2, 1000] {
            let next = one_random_cycle(length);
            let path = iter::successors(Some(0), |&at| Some(next[at])).take(length);
            assert_eq!(path.collect::<BTreeSet<_>>().len(), length);
            assert_eq!(chase(&next), 0);
        }
    }
}
