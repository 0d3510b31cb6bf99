//! The links between the pages, and the README's index of them.

use std::path::Path;

use super::{Piece, pages, pieces, readme};

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
    anchor
}

fn resolves(link: &str, page: &Path) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        _ => page.with_file_name(file),
    };
    let is_wanted = |piece: &Piece| matches!(piece, Piece::Heading(it) if anchor(it) == wanted);
    target.exists() && (wanted.is_empty() || pieces(&target).iter().any(is_wanted))
}

#[test]
fn every_relative_link_leads_to_a_file_and_its_heading() {
    let mut broken = Vec::new();
    for page in pages().into_iter().chain([readme()]) {
        for piece in pieces(&page) {
            if let Piece::Link(link) = piece
                && !link.contains("://")
                && !resolves(&link, &page)
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_each_page_once() {
    let index = pieces(&readme())
        .into_iter()
        .skip_while(|piece| !matches!(piece, Piece::Heading(it) if it == "Manual"));
    let listed = Vec::from_iter(index.filter_map(|piece| match piece {
        Piece::Link(link) if link.ends_with(".md") => Some(readme().with_file_name(link)),
        _ => None,
    }));
    for page in pages() {
        let times = listed.iter().filter(|it| **it == page).count();
        assert_eq!(times, 1, "the README must list {page:?} once");
    }
}
