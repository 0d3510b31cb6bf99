//! The log, on stderr.

use std::{
    env, fmt,
    io::{self, IsTerminal},
};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    EnvFilter,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

use crate::say;

/// Logs our own lines down to `level` and libraries' errors, unless `RUST_LOG` says otherwise.
/// Only the first call in a process counts.
pub fn start(level: Level) {
    let usual = |_| EnvFilter::new(format!("error,fleetmark={level}"));
    let log = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(usual))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    let _ = match stderr_is_the_journal() {
        true => log.event_format(Journal).try_init(),
        false => log.try_init(),
    };
}

/// Says why the program ends, whatever `RUST_LOG` is.
pub fn fatal(error: &anyhow::Error) {
    let words = format!("error: {error:#}");
    match stderr_is_the_journal() {
        true => say(&with_priority(Level::ERROR, &words)),
        false => say(&words),
    }
}

/// The variable is inherited even where stderr is not, so its device and inode must match.
fn stderr_is_the_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    stream.is_ok_and(|stream| env::var("JOURNAL_STREAM") == Ok(stream))
}

/// The journal adds the time and the host itself.
struct Journal;

impl<S, N> FormatEvent<S, N> for Journal
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, log: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let mut text = String::new();
        log.format_fields(Writer::new(&mut text), event)?;
        out.write_str(&with_priority(*event.metadata().level(), &text))
    }
}

/// The journal makes an entry of each line, and takes syslog's priority from its start.
fn with_priority(level: Level, text: &str) -> String {
    let priority = match level {
        Level::ERROR => 3,
        Level::WARN => 4,
        Level::INFO => 6,
        _ => 7,
    };
    let lines = text.lines().map(|line| format!("<{priority}>{line}\n"));
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_choose_its_own_priority() {
        let lines = with_priority(Level::WARN, "it said:\n<0>help");
        assert_eq!(lines, "<4>it said:\n<4><0>help\n");
    }
}
