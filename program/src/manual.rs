//! Shell completions and man pages, from a program's own definition of its command line.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::{Command, Subcommand};
use clap_complete::Shell;

use crate::{Output, say};

#[derive(Debug, Subcommand)]
pub enum Manual {
    /// Print the script that completes this program's commands and flags in a shell
    Completions {
        /// The shell to write for
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Write the man pages into a folder, for the packages
    #[command(name = "internal-man-pages", hide = true)]
    ManPages { folder: PathBuf },
}

impl Manual {
    pub fn run(self, program: Command) -> ExitCode {
        let done = match self {
            Self::Completions { shell } => {
                let script = completions(&program, shell);
                Output::default().print(|out, _| Ok(out.write_all(&script)?))
            }
            Self::ManPages { folder } => clap_mangen::generate_to(program, &folder)
                .with_context(|| format!("cannot write man pages into {}", folder.display())),
        };
        let Err(error) = done else {
            return ExitCode::SUCCESS;
        };
        say(&format!("error: {error:#}"));
        ExitCode::from(2)
    }
}

/// In memory, because the generator panics if a write fails.
fn completions(program: &Command, shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    let name = program.get_name();
    clap_complete::generate(shell, &mut visible(program), name, &mut script);
    script
}

/// The generator would offer the hidden subcommands and flags too.
fn visible(program: &Command) -> Command {
    let flags = program.get_arguments().filter(|flag| !flag.is_hide_set());
    let subcommands = program.get_subcommands().filter(|sub| !sub.is_hide_set());
    Command::new(&*program.get_name().to_owned().leak())
        .version(env!("CARGO_PKG_VERSION"))
        .args(flags)
        .subcommands(subcommands)
}
