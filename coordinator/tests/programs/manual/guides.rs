//! The `console` blocks of the guides and the README, followed as a reader with no GPU would.
//!
//! A command follows `$ `, and exits with 0 unless it ends in `# exits with N`. The lines under it
//! are its output, in which `...` stands for anything. Where the text last told the reader to write
//! `run --simulate FILE` in place of `submit`, so does the test.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{Piece, pages, pieces, readme, root, shell};
use crate::support::{Process, Signal};

struct Step {
    command: String,
    status: i32,
    output: String,
}

fn steps(page: &Path) -> Vec<Step> {
    let (mut steps, mut submit) = (Vec::<Step>::new(), "submit".to_owned());
    for piece in pieces(page) {
        match piece {
            Piece::InlineCode(code) if code.starts_with("run --simulate ") => submit = code,
            Piece::Block { language, text } if language == "console" => {
                for line in text.lines() {
                    let Some(line) = line.strip_prefix("$ ") else {
                        steps.last_mut().unwrap().output += &format!("{line}\n");
                        continue;
                    };
                    let (command, status) = line.split_once("# exits with ").unwrap_or((line, "0"));
                    steps.push(Step {
                        command: command
                            .replace("coordinator submit", &format!("coordinator {submit}")),
                        status: status.parse().unwrap(),
                        output: String::new(),
                    });
                }
            }
            Piece::Block { text, .. } if page != readme() => assert!(
                !text.lines().any(|line| line.starts_with("coordinator ")),
                "put this in a console block, so that it is tested: {text}"
            ),
            _ => {}
        }
    }
    steps
}

/// The simulator's noise moves a value by a few percent from run to run.
fn is_like(shown: &str, printed: &str) -> bool {
    let number = |word: &str| word.trim_end_matches([',', '.', ';', '%']).parse::<f64>();
    match (number(shown), number(printed)) {
        (Ok(shown), Ok(printed)) => (shown - printed).abs() <= 0.1 * shown.abs(),
        _ => shown == printed,
    }
}

/// Lines wrap and columns align by the terminal's width, so only the words are compared.
fn first_missing<'a>(shown: &'a str, printed: &str) -> Option<&'a str> {
    let printed = Vec::from_iter(printed.split_whitespace());
    let mut rest = printed.as_slice();
    for part in shown.split("...").map(str::trim) {
        let words = Vec::from_iter(part.split_whitespace());
        if words.is_empty() {
            continue;
        }
        let is_part = |run: &[&str]| words.iter().zip(run).all(|(a, b)| is_like(a, b));
        match rest.windows(words.len()).position(is_part) {
            Some(start) => rest = &rest[start + words.len()..],
            None => return Some(part),
        }
    }
    None
}

/// A server is given a free port on loopback, and is stopped once it listens there.
fn start_and_stop(command: &str, home: &Path) -> Process {
    let mut words = shlex::split(command).unwrap();
    if let Some(at) = words.iter().position(|word| word == "--listen") {
        words.drain(at..at + 2);
    }
    let command = shlex::try_join(words.iter().map(String::as_str)).unwrap();
    let line = format!("{command} --listen 127.0.0.1:0 >&2");
    let server = Process::start(&mut shell(&line, home));
    server.wait_for_log("127.0.0.1:");
    server.signal(Signal::TERM);
    server
}

fn follow(page: &Path) {
    let home = TempDir::new().unwrap();
    for folder in ["examples", "deploy"] {
        symlink(root().join(folder), home.path().join(folder)).unwrap();
    }
    let steps = steps(page);
    assert!(!steps.is_empty(), "{page:?} has no commands");
    for step in steps {
        let process = match step.command.split(' ').nth(1) {
            Some("serve" | "dashboard") => start_and_stop(&step.command, home.path()),
            _ => Process::start(&mut shell(&step.command, home.path())),
        };
        let exit = process.wait();
        let printed = exit.stdout + &exit.stderr;
        let context = format!("{page:?}: {}\n{printed}", step.command);
        assert_eq!(exit.code, Some(step.status), "{context}");
        assert_eq!(first_missing(&step.output, &printed), None, "{context}");
    }
}

#[test]
fn every_guide_works_as_it_says_on_a_simulated_fleet() {
    let is_guide = |page: &PathBuf| page.starts_with(root().join("docs/guides"));
    let guides = Vec::from_iter(pages().into_iter().filter(is_guide));
    assert!(!guides.is_empty());
    for guide in guides {
        follow(&guide);
    }
}

#[test]
fn the_readme_shows_a_verdict_that_the_program_prints() {
    follow(&readme());
}

#[test]
fn output_must_have_the_words_shown_in_their_order() {
    assert_eq!(first_missing("a b\n...\nd", "a\n  b c d e"), None);
    assert_eq!(first_missing("a c", "a b c"), Some("a c"));
    assert_eq!(first_missing("c ... a", "a b c"), Some("a"));
    assert_eq!(first_missing("at 24.1.", "at 23.8."), None);
    assert_eq!(first_missing("at 24.1.", "at 48.0."), Some("at 24.1."));
}
