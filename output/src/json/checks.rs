//! What nodes have and lack of the things that benchmarks need.

use fleetmark_plan::hostlist;
use fleetmark_proto::v1;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{present, word};
use crate::checks;

/// One thing that benchmarks need, as it was found on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub name: String,
    pub status: String,
    pub found: Option<String>,
    pub fix: Option<String>,
}

impl From<&v1::Check> for Check {
    fn from(check: &v1::Check) -> Self {
        Self {
            name: check.name.clone(),
            status: word(check.status().as_str_name(), "CHECK_STATUS_"),
            found: present(&check.found),
            fix: present(&check.fix),
        }
    }
}

/// A check that did not pass, and the nodes on which it came out just so.
#[derive(Serialize)]
pub struct Problem {
    #[serde(flatten)]
    check: Check,
    hostlist: String,
}

impl From<checks::Problem<'_>> for Problem {
    fn from(problem: checks::Problem) -> Self {
        Self {
            check: problem.check.into(),
            hostlist: hostlist::fold(problem.nodes),
        }
    }
}
