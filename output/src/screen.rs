//! What the place that text goes to can show.

use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;

pub(super) const BOLD: Style = Style::new().bold();

/// The width and abilities of an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Screen {
    pub width: usize,
    pub terminal: bool,
    /// Only the 256-colour palette is used, which true-colour terminals have too.
    pub colour: bool,
}

impl Screen {
    /// A file or a pipe.
    pub const PLAIN: Self = Self {
        width: 120,
        terminal: false,
        colour: false,
    };

    /// Describes standard output, heeding `NO_COLOR`, `CLICOLOR_FORCE` and `TERM=dumb`.
    pub fn of_stdout() -> Self {
        let stdout = io::stdout();
        let size = terminal_size::terminal_size_of(&stdout);
        Self {
            width: size.map_or(Self::PLAIN.width, |(width, _)| width.0.into()),
            terminal: stdout.is_terminal(),
            colour: AutoStream::choice(&stdout) != ColorChoice::Never,
        }
    }

    pub(super) fn paint(self, style: Style, text: &str) -> String {
        if self.colour {
            format!("{style}{text}{style:#}")
        } else {
            text.to_owned()
        }
    }

    /// Writes indented prose: wrapped in a terminal, and elsewhere on one line, for `grep`.
    pub(super) fn paragraph(
        self,
        out: &mut dyn Write,
        indent: usize,
        text: &str,
    ) -> io::Result<()> {
        let width = match self.terminal {
            true => self.width.saturating_sub(indent),
            false => usize::MAX,
        };
        let options = textwrap::Options::new(width)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(text, options)
            .iter()
            .try_for_each(|line| writeln!(out, "{:indent$}{line}", ""))
    }
}
