//! The manual: its links hold, its generated pages are current, and its guides work.

mod generated;
mod guides;
mod links;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Every page under `docs/`.
fn pages() -> Vec<PathBuf> {
    let (mut folders, mut pages) = (vec![root().join("docs")], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|it| it == "md") {
                pages.push(path);
            }
        }
    }
    pages.sort();
    pages
}

fn readme() -> PathBuf {
    root().join("README.md")
}

/// What the tests need of a page.
enum Piece {
    Heading(String),
    Link(String),
    InlineCode(String),
    Block { language: String, text: String },
}

fn pieces(page: &Path) -> Vec<Piece> {
    let markdown = fs::read_to_string(page).unwrap();
    let (mut pieces, mut text, mut language) = (Vec::new(), String::new(), String::new());
    for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::End(TagEnd::Heading(_)) => pieces.push(Piece::Heading(text.clone())),
            Event::Start(Tag::CodeBlock(kind)) => {
                text.clear();
                language = match kind {
                    CodeBlockKind::Fenced(language) => language.into_string(),
                    CodeBlockKind::Indented => String::new(),
                };
            }
            Event::End(TagEnd::CodeBlock) => pieces.push(Piece::Block {
                language: language.clone(),
                text: text.clone(),
            }),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                pieces.push(Piece::Link(dest_url.into_string()));
            }
            Event::Code(code) => {
                text += &code;
                pieces.push(Piece::InlineCode(code.into_string()));
            }
            Event::Text(words) => text += &words,
            _ => {}
        }
    }
    pieces
}

/// A command line as a new user would run it in `home`, with nothing of the test's environment.
fn shell(line: &str, home: &Path) -> Command {
    let coordinator = Path::new(env!("CARGO_BIN_EXE_coordinator"));
    let programs = coordinator.parent().unwrap();
    let has_agent = programs.join("agent").exists();
    assert!(has_agent, "run `cargo build --workspace` first");
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", &format!("exec {line}")])
        .current_dir(home)
        .env_clear()
        .env("HOME", home)
        .env("PATH", format!("{}:/usr/bin:/bin", programs.display()))
        .env("COLUMNS", "100")
        .env("CUDA_VISIBLE_DEVICES", "");
    command
}
