//! Reading a cell's parameters against its benchmark's description.

use crate::{
    benchmark::{Kind, Parameter},
    catalogue,
    job::Cell,
    measurement::Miss,
};

impl Cell {
    /// A parameter's value, or its first default if the cell leaves it out.
    ///
    /// A cell with any parameter or value that this version does not know is skipped: measuring
    /// without it would give a number under the wrong name.
    pub fn text(&self, name: &str) -> Result<&str, Miss> {
        let benchmark = catalogue::find(&self.benchmark)
            .ok_or_else(|| Miss::Skipped(format!("this agent has no {}", self.benchmark)))?;
        self.value_among(benchmark.parameters, name)
    }

    /// Like [`text`](Self::text), for a count or a size in bytes.
    pub fn number(&self, name: &str) -> Result<u64, Miss> {
        let text = self.text(name)?;
        text.parse()
            .map_err(|_| Miss::Error(format!("{name}={text} is not a whole number")))
    }

    fn value_among(&self, described: &[Parameter], name: &str) -> Result<&str, Miss> {
        let benchmark = &self.benchmark;
        let find = |name: &str| described.iter().find(|p| p.name == name);
        for (name, value) in &self.params {
            let parameter = find(name).ok_or_else(|| {
                Miss::Skipped(format!(
                    "this agent's {benchmark} has no parameter {name:?}: upgrade the agent"
                ))
            })?;
            parameter.kind.check(value).map_err(|wanted| {
                Miss::Skipped(format!(
                    "this agent's {benchmark} takes {wanted} as {name}, not {value:?}"
                ))
            })?;
        }
        let given = self.params.get(name).map(String::as_str);
        given
            .or_else(|| find(name)?.defaults.first().copied())
            .ok_or_else(|| Miss::Error(format!("{benchmark} needs a value for {name}")))
    }
}

impl Kind {
    /// On refusing a value, says what it takes instead.
    fn check(self, value: &str) -> Result<(), String> {
        match self {
            Self::Choice(choices) if choices.contains(&value) => Ok(()),
            Self::Choice(choices) => Err(format!("one of {}", choices.join(", "))),
            Self::Text { max_bytes } if value.len() as u64 <= max_bytes => Ok(()),
            Self::Text { max_bytes } => Err(format!("at most {max_bytes} bytes")),
            Self::Count { min, max } | Self::Bytes { min, max } => match value.parse() {
                Ok(number) if (min..=max).contains(&number) => Ok(()),
                _ => Err(format!("a whole number from {min} to {max}")),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DESCRIBED: &[Parameter] = &[
        Parameter {
            name: "op",
            help: "",
            kind: Kind::Choice(&["add", "set"]),
            defaults: &["set", "add"],
            part_of_setup: false,
        },
        Parameter {
            name: "size",
            help: "",
            kind: Kind::Bytes { min: 1, max: 64 },
            defaults: &["8"],
            part_of_setup: false,
        },
    ];

    fn cell(name: &str, value: &str) -> Cell {
        Cell {
            id: 0,
            benchmark: "some.thing".into(),
            params: [(name.into(), value.into())].into(),
            from_rank: 0,
        }
    }

    #[test]
    fn a_parameter_that_is_left_out_has_its_first_default() {
        let cell = cell("size", "64");
        assert_eq!(cell.value_among(DESCRIBED, "size"), Ok("64"));
        assert_eq!(cell.value_among(DESCRIBED, "op"), Ok("set"));
    }

    #[test]
    fn anything_unknown_skips_the_cell_whichever_parameter_is_read() {
        for (name, value, said) in [
            ("colour", "red", "no parameter \"colour\""),
            ("op", "mul", "one of add, set"),
            ("size", "65", "from 1 to 64"),
            ("size", "0", "from 1 to 64"),
            ("size", "big", "from 1 to 64"),
        ] {
            match cell(name, value).value_among(DESCRIBED, "op") {
                Err(Miss::Skipped(reason)) => assert!(reason.contains(said), "{reason}"),
                other => panic!("{name}={value} gave {other:?}"),
            }
        }
    }

    #[test]
    fn every_default_in_the_catalogue_is_a_value_that_it_takes() {
        for benchmark in catalogue::BENCHMARKS {
            for parameter in benchmark.parameters {
                for default in parameter.defaults {
                    assert_eq!(parameter.kind.check(default), Ok(()), "{}", benchmark.name);
                }
            }
        }
    }
}
