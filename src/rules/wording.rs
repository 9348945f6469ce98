//! Helpers for messages about rules: quoting a user's text, and guessing what a typo meant.

/// A user's text for a message: escaped, and cut if it is long.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Lower-cases and shortens text, so that comparing it for similarity is quick.
pub(super) fn folded(text: &str) -> String {
    text.chars().take(80).collect::<String>().to_lowercase()
}

/// The candidate that `word` is most likely a typo for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = folded(word);
    candidates
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&word, &folded(candidate)), candidate))
        .filter(|(similarity, _)| *similarity >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)))
        .map(|(_, candidate)| candidate)
}

/// Such as "no rules", "1 rule" or "2 rules".
pub fn counted(count: usize, noun: &str) -> String {
    match count {
        0 => format!("no {noun}s"),
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}s"),
    }
}
