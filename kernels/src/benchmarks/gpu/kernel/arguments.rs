//! A kernel's arguments as a plan writes them: `f32=2 f32[4096]=random f32[4096] i32=4096`.

use std::str::FromStr;

use fastrand::Rng;

use crate::platform::cuda::{Argument, Error, Gpu};

const MOST_BUFFER_BYTES: usize = 1 << 40;
/// A buffer's contents repeat after this many elements.
const PATTERN_ELEMENTS: usize = 1 << 18;

struct Type {
    name: &'static str,
    size: usize,
    parse: fn(&str) -> Option<Vec<u8>>,
    random: fn(&mut Rng) -> Vec<u8>,
}

macro_rules! types {
    ($($name:ident $(($range:tt))?),*) => {[$(Type {
        name: stringify!($name),
        size: size_of::<$name>(),
        parse: |text| Some($name::from_str(text).ok()?.to_ne_bytes().into()),
        random: |rng| rng.$name($($range)?).to_ne_bytes().into(),
    }),*]};
}
static TYPES: [Type; 8] = types![
    u8(..),
    u16(..),
    i32(..),
    u32(..),
    i64(..),
    u64(..),
    f32,
    f64
];

#[derive(Debug, PartialEq)]
pub(crate) enum ArgumentSpec {
    Scalar(Vec<u8>),
    Buffer { bytes: usize, contents: Contents },
}

#[derive(Debug, PartialEq)]
pub(crate) enum Contents {
    Zeros,
    Each(Vec<u8>),
    /// Of the type at this place in the table, from this seed.
    Random(usize, u64),
}

pub(crate) fn parse(text: &str) -> Result<Vec<ArgumentSpec>, String> {
    let each = |(seed, word)| {
        describe(word, seed).map_err(|cause| {
            format!(
                "{word:?} in args {cause}. Write TYPE=NUMBER, TYPE[COUNT], TYPE[COUNT]=NUMBER or \
                 TYPE[COUNT]=random, with spaces only between arguments; TYPE is one of {}",
                TYPES.each_ref().map(|it| it.name).join(" ")
            )
        })
    };
    (0..).zip(text.split_whitespace()).map(each).collect()
}

fn describe(word: &str, seed: u64) -> Result<ArgumentSpec, &'static str> {
    let word = word.to_ascii_lowercase();
    let (head, value) = word
        .split_once('=')
        .map_or((&*word, None), |(a, b)| (a, Some(b)));
    let array = head.strip_suffix(']').and_then(|head| head.split_once('['));
    let name = array.map_or(head, |(name, _)| name);
    let place = TYPES.iter().position(|it| it.name == name);
    let place = place.ok_or("has no known type")?;
    let number = |text| (TYPES[place].parse)(text).ok_or("has a value that its type cannot hold");
    let Some((_, count)) = array else {
        return number(value.ok_or("has no value")?).map(ArgumentSpec::Scalar);
    };
    let bytes = count
        .parse()
        .ok()
        .and_then(|count| TYPES[place].size.checked_mul(count));
    let bytes = bytes.filter(|bytes| (1..=MOST_BUFFER_BYTES).contains(bytes));
    Ok(ArgumentSpec::Buffer {
        bytes: bytes.ok_or("needs a whole count, from 1 element to 1 TiB")?,
        contents: match value {
            None => Contents::Zeros,
            Some("random") => Contents::Random(place, seed),
            Some(text) => Contents::Each(number(text)?),
        },
    })
}

/// Compares the arguments with the sizes of the kernel's parameters, which is all the driver knows.
pub(crate) fn check(described: &[ArgumentSpec], sizes: &[usize]) -> Result<(), String> {
    if described.len() != sizes.len() {
        let (takes, given) = (sizes.len(), described.len());
        return Err(format!(
            "the kernel takes {takes} arguments, and args has {given}"
        ));
    }
    for (place, (argument, &takes)) in (1..).zip(described.iter().zip(sizes)) {
        let (what, given) = match argument {
            ArgumentSpec::Scalar(bytes) => ("number", bytes.len()),
            ArgumentSpec::Buffer { .. } => ("pointer", size_of::<u64>()),
        };
        if given != takes {
            return Err(format!(
                "the kernel's parameter {place} has {takes} bytes, and args gives a {what} of {given}"
            ));
        }
    }
    Ok(())
}

impl ArgumentSpec {
    pub fn make(&self, gpu: &Gpu) -> Result<Box<dyn Argument>, Error> {
        let (bytes, contents) = match self {
            Self::Scalar(bytes) => {
                // The driver copies the first bytes of the word, as many as the parameter has.
                let mut word = [0; 8];
                word[..bytes.len()].copy_from_slice(bytes);
                return Ok(Box::new(u64::from_ne_bytes(word)));
            }
            Self::Buffer { bytes, contents } => (*bytes, contents),
        };
        let buffer = gpu.allocate(bytes)?;
        let pattern: Vec<u8> = match *contents {
            Contents::Zeros => return buffer.fill(0).map(|()| Box::new(buffer) as _),
            Contents::Each(ref element) => element.repeat(PATTERN_ELEMENTS),
            Contents::Random(place, seed) => {
                let mut rng = Rng::with_seed(seed);
                let elements = PATTERN_ELEMENTS.min(bytes / TYPES[place].size);
                (0..elements)
                    .flat_map(|_| (TYPES[place].random)(&mut rng))
                    .collect()
            }
        };
        for offset in (0..bytes).step_by(pattern.len()) {
            buffer.write(offset, &pattern[..pattern.len().min(bytes - offset)])?;
        }
        Ok(Box::new(buffer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_buffers_are_read_in_any_case_and_spacing() {
        let buffer = |bytes, contents| ArgumentSpec::Buffer { bytes, contents };
        let expected = [
            ArgumentSpec::Scalar(2.5_f32.to_ne_bytes().into()),
            buffer(32, Contents::Random(7, 1)),
            buffer(3, Contents::Zeros),
            buffer(8, Contents::Each((-1_i32).to_ne_bytes().into())),
        ];
        assert_eq!(
            parse(" f32=2.5  F64[4]=Random\nu8[3]\ti32[2]=-1 ").unwrap(),
            expected
        );
        assert_eq!(parse("").unwrap(), []);
    }

    #[test]
    fn a_bad_argument_is_named_with_its_fault() {
        for (word, said) in [
            ("float=1", "no known type"),
            ("f32[4", "no known type"),
            ("i32", "no value"),
            ("u8=256", "cannot hold"),
            ("i32=random", "cannot hold"),
            ("f32[0]", "whole count"),
            ("f64[18446744073709551615]", "1 TiB"),
        ] {
            let reason = parse(&format!("i32=1 {word}")).unwrap_err();
            assert!(reason.contains(word) && reason.contains(said), "{reason}");
        }
    }

    #[test]
    fn arguments_must_fit_the_kernels_parameters() {
        let described = parse("f32[4] i32=4").unwrap();
        assert_eq!(check(&described, &[8, 4]), Ok(()));
        assert!(
            check(&described, &[8])
                .unwrap_err()
                .contains("takes 1 arguments")
        );
        assert!(
            check(&described, &[8, 8])
                .unwrap_err()
                .contains("parameter 2 has 8 bytes")
        );
    }
}
