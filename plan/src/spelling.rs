//! Forgives small differences in a name, and suggests the right one for larger ones.

/// Longer than any right name. It bounds the work and the message for a wrong one.
const LONGEST: usize = 64;
const MOST_LISTED: usize = 32;

fn plain(name: &str) -> impl Iterator<Item = char> {
    name.trim().chars().map(|c| match c {
        '-' => '_',
        _ => c.to_ascii_lowercase(),
    })
}

/// Whether two names differ only in letter case, or in `-` for `_`.
pub fn same(a: &str, b: &str) -> bool {
    plain(a).eq(plain(b))
}

/// A user's text, fit for a message.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// What to say after `wrong`: the nearest right name, or all of them if none is near.
pub fn hint<'a>(wrong: &str, right: impl IntoIterator<Item = &'a str>) -> String {
    let wrong: String = plain(wrong).take(LONGEST).collect();
    let mut names: Vec<&str> = Vec::new();
    let mut nearest = (0.5, None);
    for name in right {
        let likeness = likeness(&wrong, name);
        if likeness > nearest.0 {
            nearest = (likeness, Some(name));
        }
        if names.len() < MOST_LISTED && !names.contains(&name) {
            names.push(name);
        }
    }
    match nearest.1 {
        Some(name) => format!("did you mean `{name}`?"),
        None if names.is_empty() => "there are none to choose from".to_owned(),
        None => format!("choose from {}", names.join(", ")),
    }
}

/// From 0 to 1. A part of a name, such as `iters` or `atomic`, counts as near it.
fn likeness(wrong: &str, name: &str) -> f64 {
    let name: String = plain(name).take(LONGEST).collect();
    let edits = strsim::normalized_damerau_levenshtein(wrong, &name);
    let same_start = wrong.get(..4).is_some_and(|start| name.starts_with(start));
    if same_start || (wrong.len() >= 3 && name.contains(wrong)) {
        return edits.max(0.51 + edits / 10.0);
    }
    edits
}
