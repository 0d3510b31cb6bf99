//! A run's progress, on standard error.

use std::{
    collections::VecDeque,
    io::{self, Write},
    time::{Duration, Instant},
};

use fleetmark_proto::v1::{Coverage, Run, RunState};
use fleetmark_results::words;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// How often a log gets a line while only the counts change.
const LINE_PERIOD: Duration = Duration::from_secs(10);
/// The pace is that of the recent past, since stages differ.
const PACE_WINDOW: Duration = Duration::from_secs(120);
const SAMPLE_PERIOD: Duration = Duration::from_secs(1);

/// A bar with the time left in a terminal, and occasional plain lines elsewhere.
pub struct Progress {
    bar: ProgressBar,
    pace: Pace,
    log: Log,
}

impl Progress {
    /// Shows nothing until the first update.
    pub fn new() -> Self {
        let template = "{spinner} {prefix} {bar:20.cyan/blue} {wide_msg}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style.progress_chars("━╸─"));
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            pace: Pace::default(),
            log: Log::default(),
        }
    }

    /// Shows the run as it is now.
    pub fn update(&mut self, run: &Run) {
        let now = Instant::now();
        let coverage = run.coverage.unwrap_or_default();
        let left = self.pace.follow(now, run);
        let (title, details) = (title(run), details(run, left));
        if self.bar.is_hidden() {
            if self.log.is_due(now, run) {
                self.note(&format!("{title}: {details}"));
            }
            return;
        }
        let is_first = self.bar.length().is_none();
        self.bar.update(|state| {
            state.set_len(coverage.planned.max(1));
            state.set_pos(coverage.ended());
        });
        self.bar.set_prefix(title);
        self.bar.set_message(details);
        if is_first {
            self.bar.enable_steady_tick(Duration::from_millis(120));
        }
    }

    /// Prints a line that stays, above the bar.
    pub fn note(&self, text: &str) {
        // A closed stderr is no reason to stop following a run.
        let _ = self
            .bar
            .suspend(|| writeln!(io::stderr(), "{}", words::clean(text)));
    }

    /// Removes the bar.
    pub fn finish(&self) {
        self.bar.finish_and_clear();
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::new()
    }
}

fn title(run: &Run) -> String {
    format!("Run {} {}", run.id, words::state(run))
}

fn details(run: &Run, left: Option<Duration>) -> String {
    let cells = run.coverage.unwrap_or_default();
    let (ended, planned) = (words::count(cells.ended()), words::count(cells.planned));
    let mut parts = Vec::new();
    if !run.reason.is_empty() {
        parts.push(words::excerpt(&run.reason, 300));
    }
    parts.push(format!("{ended}/{planned} cells"));
    if let Some(left) = left {
        let whole = Duration::from_secs(left.as_secs().max(1));
        parts.push(format!("{} left", humantime::format_duration(whole)));
    }
    parts.extend(words::shortfalls(&cells));
    parts.join(", ")
}

/// When a plain line was last printed, and what the run was doing then.
#[derive(Default)]
struct Log(Option<(Instant, RunState, String)>);

impl Log {
    fn is_due(&mut self, now: Instant, run: &Run) -> bool {
        let is_due = self.0.as_ref().is_none_or(|(then, state, reason)| {
            let has_new_reason = !run.reason.is_empty() && *reason != run.reason;
            *state != run.state() || has_new_reason || now - *then >= LINE_PERIOD
        });
        if is_due {
            self.0 = Some((now, run.state(), run.reason.clone()));
        }
        // The summary that follows says how it ended.
        is_due && !run.state().has_ended()
    }
}

/// Recent counts of the cells that took time. Skipped and lost ones end at once, in their thousands.
#[derive(Default)]
struct Pace(VecDeque<(Instant, u64)>);

impl Pace {
    /// A run with a reason is waiting, retesting or under load. Its cells do not say for how long.
    fn follow(&mut self, now: Instant, run: &Run) -> Option<Duration> {
        if run.state() != RunState::Running || !run.reason.is_empty() {
            self.0.clear();
            return None;
        }
        self.time_left(now, &run.coverage.unwrap_or_default())
    }

    fn time_left(&mut self, now: Instant, cells: &Coverage) -> Option<Duration> {
        let worked = [cells.ok, cells.failed, cells.timeout];
        let worked = worked.into_iter().fold(0, u64::saturating_add);
        let is_older = |sample: &(Instant, u64), age| now - sample.0 >= age;
        if self.0.back().is_none_or(|s| is_older(s, SAMPLE_PERIOD)) {
            self.0.push_back((now, worked));
        }
        while self.0.get(1).is_some_and(|s| is_older(s, PACE_WINDOW)) {
            self.0.pop_front();
        }
        let oldest = self.0.front().filter(|s| is_older(s, SAMPLE_PERIOD))?;
        let each = (now - oldest.0).as_secs_f64() / worked.saturating_sub(oldest.1) as f64;
        let open = cells.planned.saturating_sub(cells.ended());
        Duration::try_from_secs_f64(each * open as f64).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(ok: u64, skipped: u64) -> Coverage {
        Coverage {
            planned: 10_100,
            ok,
            skipped,
            ..Coverage::default()
        }
    }

    #[test]
    fn cells_skipped_at_once_do_not_count_as_speed() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let mut left = |seconds, cells| {
            let left = pace.time_left(start + Duration::from_secs(seconds), &cells);
            left.map(|left| left.as_secs())
        };
        assert_eq!(left(0, cells(0, 0)), None);
        assert_eq!(left(1, cells(0, 10_000)), None);
        assert_eq!(left(10, cells(10, 10_000)), Some(90));
    }

    #[test]
    fn the_estimate_follows_the_recent_pace() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        pace.time_left(start, &cells(0, 0));
        let slowly = |second| {
            let now = start + Duration::from_secs(second);
            pace.time_left(now, &cells(9_000 + second, 0))
        };
        let estimates: Vec<_> = (1..=200).map(slowly).collect();
        assert_eq!(estimates[199], Some(Duration::from_secs(900)));
    }

    #[test]
    fn a_burn_in_has_no_estimate_and_does_not_slow_the_next_one() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let mut left = |seconds, ok, reason: &str| {
            let run = Run {
                state: RunState::Running.into(),
                reason: reason.into(),
                coverage: Some(cells(ok, 10_000)),
                ..Run::default()
            };
            let left = pace.follow(start + Duration::from_secs(seconds), &run);
            left.map(|left| left.as_secs())
        };
        assert_eq!(left(0, 0, ""), None);
        assert_eq!(left(10, 50, ""), Some(10));
        assert_eq!(left(40, 50, "under load for 30s of 10m"), None);
        assert_eq!(left(610, 60, ""), None);
        assert_eq!(left(620, 70, ""), Some(30));
    }

    #[test]
    fn a_log_gets_a_line_for_news_and_otherwise_now_and_then() {
        let (mut log, start) = (Log::default(), Instant::now());
        let mut is_due = |seconds, state: RunState, reason: &str| {
            let run = Run {
                state: state.into(),
                reason: reason.into(),
                ..Run::default()
            };
            log.is_due(start + Duration::from_secs(seconds), &run)
        };
        assert!(is_due(0, RunState::Queued, "waiting for run 1"));
        assert!(is_due(1, RunState::Running, ""));
        assert!(!is_due(2, RunState::Running, ""));
        assert!(is_due(3, RunState::Running, "waiting for n02"));
        assert!(is_due(13, RunState::Running, "waiting for n02"));
        assert!(!is_due(14, RunState::Finished, ""));
    }

    #[test]
    fn a_waiting_run_says_why_first() {
        let run = Run {
            reason: "waiting for\nn02".into(),
            coverage: Some(cells(40, 2)),
            ..Run::default()
        };
        assert_eq!(
            details(&run, None),
            "waiting for n02, 42/10,100 cells, 2 skipped"
        );
        let reason = String::new();
        assert_eq!(
            details(&Run { reason, ..run }, Some(Duration::from_millis(61_500))),
            "42/10,100 cells, 1m 1s left, 2 skipped"
        );
    }
}
