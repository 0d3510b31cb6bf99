//! The program's exit status.

use fleetmark_proto::{AccessError, v1::Run};

/// What the program tells a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Complete = 0,
    Findings = 1,
    BadInput = 2,
    Incomplete = 3,
    Unreachable = 4,
}

/// An error that knows its exit status.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    exit: Exit,
    message: String,
}

impl Exit {
    pub fn of_run(run: &Run) -> Self {
        match run.findings {
            0 if run.is_complete() => Self::Complete,
            0 => Self::Incomplete,
            _ => Self::Findings,
        }
    }

    pub fn of_error(error: &anyhow::Error) -> Self {
        match (error.downcast_ref::<Failure>(), error.downcast_ref()) {
            (Some(failure), _) => failure.exit,
            (None, None | Some(AccessError::NoHome)) => Self::BadInput,
            (None, Some(_)) => Self::Unreachable,
        }
    }

    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        let message = message.into();
        anyhow::Error::new(Failure {
            exit: self,
            message,
        })
    }
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::{Coverage, RunState};

    use super::*;

    #[test]
    fn only_a_finished_run_with_every_cell_and_agent_is_complete() {
        for (state, ok, excused, missing_agents, exit) in [
            (RunState::Finished, 10, 0, 0, Exit::Complete),
            (RunState::Finished, 6, 4, 0, Exit::Complete),
            (RunState::Finished, 6, 3, 0, Exit::Incomplete),
            (RunState::Finished, 10, 0, 1, Exit::Incomplete),
            (RunState::Running, 10, 0, 0, Exit::Incomplete),
            (RunState::Cancelled, 10, 0, 0, Exit::Incomplete),
        ] {
            let coverage = Coverage {
                planned: 10,
                ok,
                excused,
                ..Coverage::default()
            };
            let run = Run {
                state: state.into(),
                coverage: Some(coverage),
                missing_agents,
                ..Run::default()
            };
            assert_eq!(Exit::of_run(&run), exit, "{run:?}");
        }
    }

    #[test]
    fn an_error_keeps_its_status_under_context() {
        for (error, exit) in [
            (Exit::Incomplete.because("no agents"), Exit::Incomplete),
            (AccessError::Token.into(), Exit::Unreachable),
            (anyhow::anyhow!("no such file"), Exit::BadInput),
        ] {
            assert_eq!(Exit::of_error(&error.context("while trying")), exit);
        }
    }
}
