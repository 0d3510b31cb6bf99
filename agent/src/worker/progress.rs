//! What a worker is doing, by its own account.

use fleetmark_kernels::job::{Job, Stop};
use fleetmark_proto::v1::Measured;

use super::{Event, Port, protocol::Said};
use crate::{convert, text::plain};

/// A parameter may be a whole source file.
const VALUE_BYTES: usize = 40;

#[derive(Default)]
pub struct Progress {
    exchanges: u32,
    pub waiting: bool,
    past_setup: bool,
    pub cell: Option<u32>,
    pub last_word: Option<Result<(), Stop>>,
}

impl Progress {
    /// Notes what the worker said, and passes it on.
    pub fn hear(&mut self, said: Said, port: &Port) {
        match said {
            Said::Arrive { payload, group } => {
                self.exchanges += 1;
                self.waiting = true;
                port.tell(Event::Arrived { payload, group });
            }
            Said::WorkingOn(cell) => {
                self.past_setup |= cell.is_some();
                self.cell = cell;
            }
            Said::Outcome(cell, outcome) => {
                self.cell.take_if(|begun| *begun == cell);
                let measurement = Some(convert::measurement(*outcome));
                let measured = Box::new(Measured { cell, measurement });
                port.tell(Event::Measured(measured));
            }
            Said::Profiled(profile) => port.tell(Event::Profiled(convert::profile(profile))),
            Said::Finished(stop) => self.last_word = Some(stop.map_or(Ok(()), Err)),
        }
    }

    pub fn doing(&self, job: &Job) -> String {
        if self.waiting {
            return format!("while waiting in exchange {}", self.exchanges - 1);
        }
        match job.cells.iter().find(|c| Some(c.id) == self.cell) {
            Some(cell) => {
                let params = cell
                    .params
                    .iter()
                    .map(|(k, v)| format!(" {k}={}", plain(v, VALUE_BYTES)));
                format!("in {}{}", cell.benchmark, String::from_iter(params))
            }
            None if self.past_setup => "between cells".into(),
            None => "during set-up".into(),
        }
    }
}
