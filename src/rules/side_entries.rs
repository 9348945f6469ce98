//! Side entries: those entries of a descriptor that tell Weir something about the request, and do not say what is
//! limited. They are left out of matching and out of a bucket's identity, wherever they stand.

use super::Entry;

/// The key of the entry in which Envoy sends a ticket back. It is a side entry in every domain.
pub const TICKET_KEY: &str = "weir_ticket";
/// The key of the entry beside a ticket that says which limit the report's cost is for.
pub const LIMIT_KEY: &str = "weir_limit";

/// What a side entry tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The request in flight, under a limit's `holder_key`.
    Holder,
    /// The client who takes a share of a pool, under a limit's `fair_by`.
    FairBy,
    /// The request's class, under a limit's `priority_key`.
    Priority,
    /// The client's plan, under the domain's `plan_key`.
    Plan,
    /// The ticket that makes the descriptor a report.
    Ticket,
    /// The name of the limit that a report is for.
    Limit,
}

impl Side {
    pub const ALL: [Self; 6] =
        [Self::Holder, Self::FairBy, Self::Priority, Self::Plan, Self::Ticket, Self::Limit];

    /// What the entry names, for messages.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Holder => "the holder",
            Self::FairBy => "the pool's client",
            Self::Priority => "the priority",
            Self::Plan => "the plan",
            Self::Ticket => "the ticket",
            Self::Limit => "the report's limit",
        }
    }
}

/// The keys of the side entries that one rule's limits name. Under other rules they are ordinary keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SideKeys {
    pub holder: Option<String>,
    pub fair_by: Option<String>,
    pub priority: Option<String>,
}

impl SideKeys {
    pub fn iter(&self) -> impl Iterator<Item = (Side, &str)> {
        [(Side::Holder, &self.holder), (Side::FairBy, &self.fair_by), (Side::Priority, &self.priority)]
            .into_iter()
            .filter_map(|(side, key)| Some((side, key.as_deref()?)))
    }
}

/// Where one descriptor's side entries stand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SideEntries {
    /// For each `Side`, the position of its entry counted from one, or zero.
    positions: [u8; Side::ALL.len()],
}

impl SideEntries {
    /// Adds the first of `entries` that has this key, if there is one.
    #[inline]
    pub fn with_key(self, side: Side, key: &str, entries: &[Entry]) -> Self {
        let index = entries.iter().position(|entry| entry.key == key.as_bytes());
        index.map_or(self, |index| self.with(side, index))
    }

    /// Adds the entry at `index`. One past the 255th stays an ordinary entry, since no rule is that deep.
    pub fn with(mut self, side: Side, index: usize) -> Self {
        self.positions[side as usize] = u8::try_from(index + 1).unwrap_or(0);
        self
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn index(self, side: Side) -> Option<usize> {
        usize::from(self.positions[side as usize]).checked_sub(1)
    }

    /// The entry for `side` among the descriptor's `entries`.
    pub fn get(self, side: Side, entries: &[Entry]) -> Option<&Entry> {
        entries.get(self.index(side)?)
    }

    pub fn contains(self, index: usize) -> bool {
        !self.is_empty() && self.positions.iter().any(|position| usize::from(*position) == index + 1)
    }

    /// The descriptor's other entries, which are matched and identify its buckets.
    pub fn others(self, entries: &[Entry]) -> impl Iterator<Item = &Entry> + Clone {
        entries.iter().enumerate().filter(move |(index, _)| !self.contains(*index)).map(|(_, entry)| entry)
    }
}
