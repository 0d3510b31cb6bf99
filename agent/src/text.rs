//! Text from libraries and peers, made fit for a reason or a log.

use fleetmark_proto::MAX_REASON_BYTES;
use fleetmark_results::words::clean_lines;

/// `text` on one line of at most `max_bytes`, without control characters.
pub fn plain(text: &str, max_bytes: usize) -> String {
    let words = text.split(|c: char| c.is_control() || c == ' ');
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    cut(words.join(" "), max_bytes)
}

/// `text` as a reason. It keeps its lines, since it may be a compiler's.
pub fn reason(text: &str) -> String {
    cut(clean_lines(text), MAX_REASON_BYTES)
}

fn cut(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes - '…'.len_utf8()));
        text.push('…');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_go_and_long_text_is_cut_between_characters() {
        assert_eq!(plain("a\r\n\tb\u{1b}\u{9b}\0c ", 80), "a b c");
        assert_eq!(plain("ééééé", 8), "éé…");
    }

    #[test]
    fn a_reason_keeps_its_lines_and_columns_and_no_other_control_character() {
        assert_eq!(
            reason("error\r\n\tx = y;\n     ^\u{1b}\n\n"),
            "error\n x = y;\n     ^"
        );
        assert_eq!(reason(&"a\n".repeat(9000)).len(), MAX_REASON_BYTES);
    }
}
