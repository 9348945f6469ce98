//! The words by which rules and settings name their choices, and helpers for messages about a user's text.

use crate::algorithm::Algorithm;

pub trait Word: Copy + 'static {
    const CHOICES: &'static [Self];

    fn word(self) -> &'static str;

    /// Takes any case, a plural, and `-` or a space for `_`. The error says what to write instead.
    fn from_word(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        let spelt = |choice: &&Self| text == choice.word() || text.strip_suffix('s') == Some(choice.word());
        Self::CHOICES.iter().find(spelt).copied().ok_or_else(|| {
            let words: Vec<&str> = Self::CHOICES.iter().map(|choice| choice.word()).collect();
            match nearest(&text, words.iter().copied()) {
                Some(near) => format!("did you mean `{near}`? The choices are {}", words.join(", ")),
                None => format!("use one of {}", words.join(", ")),
            }
        })
    }
}

/// Implements `Word` for an enum, from its variants and their words in the order in which messages list them.
macro_rules! words {
    ($type:ty { $($variant:ident: $word:literal),* $(,)? }) => {
        impl $crate::rules::Word for $type {
            const CHOICES: &'static [Self] = &[$(Self::$variant),*];

            fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),*
                }
            }
        }
    };
}
pub(crate) use words;

impl Word for Algorithm {
    const CHOICES: &'static [Self] = &[
        Self::FixedWindow,
        Self::SlidingLog,
        Self::SlidingWindow,
        Self::TokenBucket,
        Self::LeakyBucket,
        Self::Concurrency,
    ];

    fn word(self) -> &'static str {
        self.name()
    }
}

/// An algorithm that may be a default.
pub fn default_algorithm(text: &str) -> Result<Algorithm, String> {
    match Algorithm::from_word(text)? {
        Algorithm::Concurrency => {
            Err("it cannot be a default; name it on each limit that uses it".to_owned())
        }
        algorithm => Ok(algorithm),
    }
}

/// A user's text for a message: escaped, and cut if it is long.
pub fn quoted(text: &str) -> String {
    let text = crate::telemetry::secrets::masked_text("", text);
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

/// Such as `did you mean "steady"?`, if one of the candidates is near `word`.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    nearest(word, candidates).map(|near| format!("did you mean {}?", quoted(near)))
}

/// The complaint, followed by the `name` that is not `known`, and by the known one that it may be a typo for.
pub fn unknown<'a>(complaint: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let fix = did_you_mean(name, known).map(|fix| format!("; {fix}"));
    format!("{complaint} {}{}", quoted(name), fix.unwrap_or_default())
}
