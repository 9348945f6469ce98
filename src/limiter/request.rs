//! What a caller asks of the limiter, in no protocol's types.

use std::time::Duration;

use bytes::Bytes;

use crate::rules::{Entry, Period, TICKET_KEY, limit_named_by};

const MAX_DESCRIPTORS: usize = 512;
const MAX_ENTRIES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub domain: Bytes,
    pub descriptors: Vec<Descriptor>,
    /// The cost for descriptors that have none of their own. Zero means one.
    pub hits: u32,
    /// How long the caller waits for the answer.
    pub timeout: Option<Duration>,
    /// The caller only wants to know what the answer would be.
    pub is_look: bool,
    /// The caller never reports a cost without a ticket, so its costs come with checks. Envoy cannot say so.
    pub is_check: bool,
}

/// What a caller wants of one descriptor. [`Request::intent_of`] is the one place that decides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// To be admitted and charged. The descriptor has no cost of its own, or one of zero.
    Check,
    /// A check with a cost of its own, or the cost of an earlier check that has no ticket. Envoy sends the two alike,
    /// so the limit's `charge` tells them apart.
    CheckOrReport,
    /// To learn a check's answer, and change nothing.
    Look,
    /// To settle the request that a ticket stands for.
    Report,
    /// To have a cost given back, or a place in flight released.
    Refund,
}

impl Intent {
    /// Whether the caller may be refused. Any other descriptor belongs to a request that was admitted earlier.
    pub fn asks(self) -> bool {
        matches!(self, Self::Check | Self::CheckOrReport | Self::Look)
    }

    /// Whether this may be an attempt, which is charged if it is admitted.
    pub fn is_attempt(self) -> bool {
        matches!(self, Self::Check | Self::CheckOrReport)
    }
}

impl Request {
    #[inline]
    pub fn intent_of(&self, descriptor: &Descriptor) -> Intent {
        if self.is_look {
            Intent::Look
        } else if descriptor.entries.iter().any(|entry| entry.key == TICKET_KEY.as_bytes()) {
            Intent::Report
        } else if descriptor.refund {
            Intent::Refund
        } else if descriptor.cost.is_some_and(|cost| cost > 0) {
            Intent::CheckOrReport
        } else {
            Intent::Check
        }
    }

    /// Whether the request may settle an earlier one. Envoy does not wait for such a call, and it must count however
    /// late it is.
    pub fn may_settle(&self) -> bool {
        self.descriptors.iter().any(|it| !matches!(self.intent_of(it), Intent::Check | Intent::Look))
    }

    /// Whether the request is past a size limit.
    pub(super) fn is_oversized(&self) -> bool {
        self.descriptors.len() > MAX_DESCRIPTORS
            || self.descriptors.iter().any(|it| it.entries.len() > MAX_ENTRIES)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Descriptor {
    pub entries: Vec<Entry>,
    pub limit: Option<SentLimit>,
    pub cost: Option<u64>,
    /// The cost is given back and not charged.
    pub refund: bool,
    pub part: Part,
}

/// How a descriptor comes to be in a request. Callers leave the default, and `expand` sets the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Part {
    #[default]
    Sent,
    /// The caller sent it for the domain's `limits` to read, so it need not match a rule.
    Facts,
    /// It was made for one of the domain's `limits`, with the cost of the descriptor at `source`.
    Made { source: u16 },
}

impl Descriptor {
    /// The descriptor that brings `ticket` back for this one's limits.
    pub fn report(&self, ticket: &str, cost: Option<u64>) -> Self {
        let own = limit_named_by(&self.entries).map_or(&self.entries[..], std::slice::from_ref);
        let ticket = Entry { key: TICKET_KEY.into(), value: ticket.to_owned().into() };
        Self { entries: [own, &[ticket]].concat(), cost, ..Self::default() }
    }
}

/// A limit that Envoy sends with a descriptor, in place of the rule's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SentLimit {
    pub requests_per_unit: u32,
    pub period: Period,
}
