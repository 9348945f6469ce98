//! A test, as its file describes it.

use std::sync::Arc;

use crate::algorithm::Micros;
use crate::overrides::Tables;
use crate::rules::{Location, Word};

/// In a descriptor, this stands for the number of the repetition.
pub const REPETITION: &str = "{n}";

pub struct Test {
    pub name: String,
    pub location: Location,
    pub domain: Arc<str>,
    /// The instant from which the calls' times are counted.
    pub start: Micros,
    /// The assignments and boosts of the test's `clients`.
    pub tables: Arc<Tables>,
    pub calls: Vec<Call>,
}

pub struct Call {
    pub location: Location,
    /// The instant of the first repetition.
    pub at: Micros,
    pub times: u64,
    /// The time between two repetitions.
    pub every: Micros,
    pub send: Vec<SentDescriptor>,
    /// Sent for each repetition that is admitted.
    pub report: Option<Report>,
    pub expected: Expected,
}

/// The second call that Envoy makes under `reserve` or `adapt`, when the response has ended.
#[derive(Clone, Copy)]
pub struct Report {
    pub cost: u64,
    /// The time since the request.
    pub after: Micros,
}

pub struct SentDescriptor {
    /// `key=value,key=value`, which is known to parse.
    pub text: String,
    pub cost: Option<u64>,
    pub refund: bool,
}

#[derive(Default, PartialEq)]
pub struct Expected {
    /// The verdict on every repetition.
    pub verdict: Option<Verdict>,
    /// The name of a limit that has no room in each refusal.
    pub by: Option<String>,
    /// How many of the repetitions are admitted.
    pub admitted: Option<u64>,
    /// What is left after the last repetition: of the limit with this name, or of the tightest.
    pub left: Vec<(Option<String>, u64)>,
    /// The time from the last repetition, which is refused, until there is room.
    pub retry_after: Option<Micros>,
    /// The last repetition's wait for its turn in a leaky bucket.
    pub waits: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Refused,
    /// Admitted, though a shadow rule or a trial limit had no room.
    WouldRefuse,
    /// Admitted, because no descriptor met a rule.
    Unmatched,
}

impl Word for Verdict {
    const CHOICES: &'static [Self] = &[Self::Admitted, Self::Refused, Self::WouldRefuse, Self::Unmatched];

    fn word(self) -> &'static str {
        match self {
            Self::Admitted => "admitted",
            Self::Refused => "refused",
            Self::WouldRefuse => "would_refuse",
            Self::Unmatched => "unmatched",
        }
    }
}

impl Call {
    /// The instant of a repetition, counted from one.
    pub fn time_of(&self, repetition: u64) -> Micros {
        self.at.saturating_add(self.every.saturating_mul(repetition - 1))
    }
}
