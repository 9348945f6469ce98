//! The words by which rules and settings name their choices.

use super::wording::nearest;
use super::{Charge, FailurePolicy, HeaderStyle, Unit};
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

impl Word for Unit {
    const CHOICES: &'static [Self] = &Self::ALL;

    fn word(self) -> &'static str {
        self.name()
    }
}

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

impl Word for Charge {
    const CHOICES: &'static [Self] = &[Self::Auto, Self::Admitted, Self::Costs, Self::Always];

    fn word(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Admitted => "admitted",
            Self::Costs => "costs",
            Self::Always => "always",
        }
    }
}

impl Word for FailurePolicy {
    const CHOICES: &'static [Self] = &[Self::Error, Self::Allow, Self::Deny, Self::Local];

    fn word(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Local => "local",
        }
    }
}

impl Word for HeaderStyle {
    const CHOICES: &'static [Self] = &[Self::RateLimit, Self::Ietf];

    fn word(self) -> &'static str {
        match self {
            Self::RateLimit => "ratelimit",
            Self::Ietf => "ietf",
        }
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
