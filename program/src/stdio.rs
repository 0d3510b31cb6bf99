//! Data on stdout, and everything else on stderr. Either may be a pipe that has closed.

use std::io::{self, BufWriter, StdoutLock, Write};

use clap::Args;

/// How data is printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For reading.
    #[default]
    Text,
    /// One JSON document, for programs.
    Json,
}

#[derive(Args, Debug, Clone, Copy, Default)]
pub struct Output {
    /// How to print
    #[arg(long, value_name = "text|json", default_value = "text")]
    #[arg(ignore_case = true, hide_possible_values = true)]
    format: Format,
}

impl Output {
    /// A reader that has had enough, as `head` does, is no error.
    pub fn print(
        self,
        write: impl FnOnce(&mut dyn Write, Format) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut out = BufWriter::new(Stdout {
            lock: io::stdout().lock(),
            fault: None,
        });
        let written = write(&mut out, self.format).and_then(|()| Ok(out.flush()?));
        match out.get_ref().fault {
            Some(io::ErrorKind::BrokenPipe) => Ok(()),
            Some(_) => written.map_err(|error| error.context("cannot write to stdout")),
            None => written,
        }
    }
}

/// Remembers why a write failed, which the encoders above it would hide.
struct Stdout {
    lock: StdoutLock<'static>,
    fault: Option<io::ErrorKind>,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.lock.write(bytes);
        written.inspect_err(|error| self.fault = Some(error.kind()))
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.lock.flush();
        flushed.inspect_err(|error| self.fault = Some(error.kind()))
    }
}

/// Tells the user something, without the control characters that a file or a peer put in it.
pub fn say(message: &str) {
    let plain = message.replace(|c: char| c.is_control() && c != '\n', " ");
    let _ = writeln!(io::stderr(), "{}", plain.trim_end());
}
