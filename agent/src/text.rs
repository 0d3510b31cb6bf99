//! Text from libraries and peers, made fit for a reason or a log.

/// `text` on one line of at most `max_bytes`, without control characters.
pub fn plain(text: &str, max_bytes: usize) -> String {
    let words = text.split(|c: char| c.is_control() || c == ' ');
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let mut line = words.join(" ");
    if line.len() > max_bytes {
        line.truncate(line.floor_char_boundary(max_bytes - '…'.len_utf8()));
        line.push('…');
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_go_and_long_text_is_cut_between_characters() {
        assert_eq!(plain("a\r\n\tb\u{1b}\u{9b}\0c ", 80), "a b c");
        assert_eq!(plain("ééééé", 8), "éé…");
    }
}
