//! What a series of atomics must do. `atomic.cu` works out the same operands for itself.
//!
//! Starting values and operands are such that an operation that does nothing, does something else
//! or is too narrow leaves a different value.

/// Slots lie 4 KiB apart, as latency depends on where in the GPU's cache an address falls.
pub(crate) const SLOT_WORDS: usize = 512;

/// Fills the memory around the slots, which must not change.
const GUARD: u64 = 0xa5a5_a5a5_a5a5_a5a5;

/// In the order of `enum Op` in `atomic.cu`.
pub(crate) const OPS: &[&str] = &[
    "inc",
    "fetch_inc",
    "add",
    "fetch_add",
    "and",
    "fetch_and",
    "or",
    "fetch_or",
    "xor",
    "fetch_xor",
    "set",
    "swap",
    "compare_swap",
];

/// In the order of `enum Type` in `atomic.cu`.
pub(crate) const TYPES: &[&str] = &["int32", "uint32", "int64", "uint64"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    Inc,
    Add,
    And,
    Or,
    Xor,
    /// Every comparison that a series makes is one that must succeed.
    Replace,
}

/// An operation on a type.
#[derive(Clone, Copy, Debug)]
pub(super) struct Atomic {
    pub op: usize,
    pub type_: usize,
    effect: Effect,
    pub fetches: bool,
    bits: usize,
}

/// Operations that visit some slots in turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Series {
    pub first_slot: usize,
    pub slots: usize,
    pub steps: usize,
}

/// The target's memory before and after some series, and what the first of them must fetch.
pub(super) struct Expectation {
    atomic: Atomic,
    pub before: Vec<u64>,
    after: Vec<u64>,
    fetched: Vec<u64>,
}

impl Atomic {
    pub fn named(op: &str, type_: &str) -> Option<Self> {
        let effect = match op.trim_start_matches("fetch_") {
            "inc" => Effect::Inc,
            "add" => Effect::Add,
            "and" => Effect::And,
            "or" => Effect::Or,
            "xor" => Effect::Xor,
            _ => Effect::Replace,
        };
        Some(Self {
            op: OPS.iter().position(|&name| name == op)?,
            type_: TYPES.iter().position(|&name| name == type_)?,
            effect,
            fetches: op.starts_with("fetch_") || op.ends_with("swap"),
            bits: if type_.ends_with("32") { 32 } else { 64 },
        })
    }

    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// No operand touches the two lowest bits, which so tell `and` and `or` from a store.
    fn initial(self, slot: usize) -> u64 {
        match self.effect {
            // The first step carries out of the lower half.
            Effect::Inc => pattern(slot) | u64::from(u32::MAX),
            Effect::And => !1,
            Effect::Or => 1,
            Effect::Add | Effect::Xor | Effect::Replace => pattern(slot),
        }
    }

    fn after_step(self, old: u64, step: usize, slots: usize) -> u64 {
        let (slot, visit) = (step % slots, step / slots);
        let bit = 1 << (self.bits - 1 - (slot + visit) % self.bits) & !3;
        let operand = pattern(step + slots);
        match self.effect {
            Effect::Inc => old.wrapping_add(1),
            Effect::Add => old.wrapping_add(operand),
            Effect::And => old & !bit,
            Effect::Or => old | bit,
            Effect::Xor => old ^ operand,
            Effect::Replace => operand,
        }
    }

    /// A slot's word. A 32-bit value lies in the lower half.
    fn word(self, value: u64) -> u64 {
        GUARD & !self.mask() | value & self.mask()
    }
}

/// A different value for each number, that uses all 64 bits.
pub(crate) fn pattern(number: usize) -> u64 {
    (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Series {
    /// The words of the heap up to the end of its last slot.
    pub const fn reach(&self) -> usize {
        (self.first_slot + self.slots) * SLOT_WORDS
    }
}

impl Expectation {
    /// The series must have slots of their own.
    pub fn of(atomic: Atomic, all: &[Series]) -> Self {
        let mut before = vec![GUARD; all.iter().map(Series::reach).max().unwrap_or(0)];
        let (mut after, mut fetched) = (before.clone(), Vec::new());
        for (number, series) in all.iter().enumerate() {
            let index = |slot| (series.first_slot + slot) * SLOT_WORDS;
            for slot in 0..series.slots {
                before[index(slot)] = atomic.word(atomic.initial(slot));
                after[index(slot)] = before[index(slot)];
            }
            for step in 0..series.steps {
                let word = &mut after[index(step % series.slots)];
                if number == 0 && atomic.fetches {
                    fetched.push(*word & atomic.mask());
                }
                *word = atomic.word(atomic.after_step(*word, step, series.slots));
            }
        }
        Self {
            atomic,
            before,
            after,
            fetched,
        }
    }

    pub fn check_memory(&self, found: &[u64]) -> Result<(), String> {
        let Some((index, found, wanted)) = first_difference(found.iter().copied(), &self.after)
        else {
            return Ok(());
        };
        let unchanged = if found == self.before[index] {
            ", unchanged,"
        } else {
            ""
        };
        let offset = index * size_of::<u64>();
        Err(self.fault(format!(
            "the target's word at offset {offset} is {found:#x}{unchanged} and not {wanted:#x}"
        )))
    }

    pub fn check_fetched(&self, found: &[u64]) -> Result<(), String> {
        let narrowed = found.iter().map(|value| value & self.atomic.mask());
        match first_difference(narrowed, &self.fetched) {
            None => Ok(()),
            Some((step, found, wanted)) => Err(self.fault(format!(
                "operation {step} fetched {found:#x} and not {wanted:#x}"
            ))),
        }
    }

    fn fault(&self, what: String) -> String {
        let (op, type_) = (OPS[self.atomic.op], TYPES[self.atomic.type_]);
        format!(
            "{op} on {type_} went wrong: {what}. Suspect the transport, the NIC's firmware or the GPU's memory"
        )
    }
}

fn first_difference(found: impl Iterator<Item = u64>, wanted: &[u64]) -> Option<(usize, u64, u64)> {
    let mut pairs = found.zip(wanted).enumerate();
    pairs
        .find(|(_, (found, wanted))| found != *wanted)
        .map(|(at, (found, &wanted))| (at, found, wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_atomic() -> impl Iterator<Item = Atomic> {
        OPS.iter().flat_map(|op| {
            TYPES
                .iter()
                .map(move |type_| Atomic::named(op, type_).unwrap())
        })
    }

    fn series(slots: usize, steps: usize) -> [Series; 1] {
        [Series {
            first_slot: 0,
            slots,
            steps,
        }]
    }

    /// Memory after a series in which each step did `act(old, right)` in place of `right`.
    fn acted_out(atomic: Atomic, [series]: [Series; 1], act: impl Fn(u64, u64) -> u64) -> Vec<u64> {
        let mut memory = Expectation::of(atomic, &[series]).before;
        for step in 0..series.steps {
            let word = &mut memory[step % series.slots * SLOT_WORDS];
            *word = act(
                *word,
                atomic.word(atomic.after_step(*word, step, series.slots)),
            );
        }
        memory
    }

    #[test]
    fn a_small_series_comes_out_as_worked_by_hand() {
        let expect = |op, type_| Expectation::of(Atomic::named(op, type_).unwrap(), &series(1, 2));
        assert_eq!(expect("fetch_inc", "int32").fetched, [0xffff_ffff, 0]);
        assert_eq!(expect("inc", "int32").after[0], 0xa5a5_a5a5_0000_0001);
        assert_eq!(expect("inc", "uint64").after[0], 0x9e37_79ba_0000_0001);
        assert_eq!(expect("or", "uint64").after[0], 0xc000_0000_0000_0001);
        assert_eq!(
            expect("fetch_and", "uint32").fetched,
            [0xffff_fffe, 0x7fff_fffe]
        );
    }

    #[test]
    fn doing_nothing_or_half_the_width_is_caught_at_any_length() {
        const LOW: u64 = 0xffff_ffff;
        for atomic in every_atomic() {
            for (slots, steps) in [
                (1, 1),
                (1, 2),
                (1, 64),
                (1, 512),
                (64, 1),
                (64, 128),
                (64, 576),
                (64, 8192),
            ] {
                let series = series(slots, steps);
                let expected = Expectation::of(atomic, &series);
                let check = |act: fn(u64, u64) -> u64| {
                    expected.check_memory(&acted_out(atomic, series, act))
                };
                assert_eq!(check(|_, right| right), Ok(()));
                assert!(
                    check(|old, _| old).unwrap_err().contains("unchanged"),
                    "{atomic:?} {series:?}"
                );
                let wrong_width = match atomic.bits {
                    64 => check(|old, right| old & !LOW | right & LOW),
                    _ => check(|_, right| right & LOW),
                };
                assert!(wrong_width.is_err(), "{atomic:?} {series:?}");
            }
        }
    }

    #[test]
    fn one_operation_does_not_pass_for_another() {
        let series = series(64, 576);
        for atomic in every_atomic() {
            let expected = Expectation::of(atomic, &series);
            for other in
                every_atomic().filter(|it| it.type_ == atomic.type_ && it.effect != atomic.effect)
            {
                let mut memory = expected.before.clone();
                for step in 0..576 {
                    let word = &mut memory[step % 64 * SLOT_WORDS];
                    *word = atomic.word(other.after_step(*word, step, 64));
                }
                assert!(
                    expected.check_memory(&memory).is_err(),
                    "{other:?} as {atomic:?}"
                );
            }
        }
    }

    #[test]
    fn a_stray_write_is_caught() {
        let expected = Expectation::of(Atomic::named("set", "uint64").unwrap(), &series(2, 4));
        let mut memory = expected.after.clone();
        memory[1] = 0;
        assert!(
            expected
                .check_memory(&memory)
                .unwrap_err()
                .contains("offset 8")
        );
    }

    #[test]
    fn one_wrong_bit_in_a_fetched_value_is_caught() {
        for atomic in every_atomic().filter(|atomic| atomic.fetches) {
            let expected = Expectation::of(atomic, &series(64, 576));
            let mut fetched = expected.fetched.clone();
            assert_eq!(expected.check_fetched(&fetched), Ok(()));
            fetched[575] ^= 1 << (atomic.bits - 1);
            assert!(
                expected
                    .check_fetched(&fetched)
                    .unwrap_err()
                    .contains("operation 575")
            );
        }
    }
}
