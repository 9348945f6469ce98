//! What operators have set, as requests find it: tables in memory, changed one target at a time.

mod blocks;
mod clients;
mod overrides;
mod small_map;
mod standing;
mod stripes;
mod wallets;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

pub use self::clients::ClientTable;
pub use self::overrides::{OverrideMatch, OverrideTable};
pub use self::standing::{Asker, Standings};
pub use self::wallets::WalletTable;
use super::kinds::{
    Assignment, Block, Boost, DigestKey, Exemption, Grant, Override, Pin, RangeList, Shadow, Spending,
};
use crate::rules::{BillingDay, Plan};
use crate::shared_state::{Kind, Target};
use crate::telemetry::secrets;

/// One table for each kind. An empty table costs a request one load and a branch.
#[derive(Default)]
pub struct Tables {
    pub overrides: OverrideTable,
    pub assignments: ClientTable<Assignment>,
    pub boosts: ClientTable<Arc<Plan>>,
    /// Blocks, exemptions and the named lists of both.
    pub standings: Standings,
    /// The pinned amounts, by the pool's descriptor.
    pub pins: ClientTable<u64>,
    /// The limits that refuse nobody, by their name or their rule's.
    pub shadows: ClientTable<()>,
    pub wallets: WalletTable,
    /// A bit for each billing day that an assignment has had.
    billing_days: AtomicU32,
    /// The number of collections that have yet to be read whole from Redis.
    unread: AtomicUsize,
}

impl Tables {
    /// Whether the tables hold all that operators have set. They do not from the start of a node on Redis until it
    /// has read every collection whole. Meanwhile, a client with no entry may well have a plan or a block.
    #[inline]
    pub fn are_known(&self) -> bool {
        self.unread.load(Ordering::Acquire) == 0
    }

    /// Each billing day that some client has had while this node ran.
    pub fn billing_days(&self) -> impl Iterator<Item = BillingDay> {
        let days = self.billing_days.load(Ordering::Relaxed);
        (1..=31).filter(move |day| days >> day & 1 == 1).filter_map(|day| BillingDay::try_from(day).ok())
    }

    /// Makes the tables unknown until a matching call of `mark_read`.
    pub fn mark_unread(&self) {
        self.unread.fetch_add(1, Ordering::Release);
    }

    pub fn mark_read(&self) {
        self.unread.fetch_sub(1, Ordering::Release);
    }

    /// Puts a value in force, or removes it. Nothing is stored and nothing expires: a service leaves this to its
    /// collections, and only a simulation calls it itself.
    pub fn set<K: Listed>(&self, target: &Target, value: Option<&K>) {
        K::publish(self, target, value);
    }
}

/// A kind that has a table.
pub trait Listed: Kind {
    /// Shows the target's value to requests, or removes it.
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>);
}

impl Listed for Override {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        tables.overrides.set(target, value.map(Self::limits));
    }
}

impl Listed for Assignment {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        let day = value.and_then(Assignment::billing_day);
        tables.billing_days.fetch_or(day.map_or(0, |day| 1 << day.number()), Ordering::Relaxed);
        tables.assignments.set(target, value.cloned());
    }
}

impl Listed for Boost {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        tables.boosts.set(target, value.map(|boost| Arc::clone(&boost.limits)));
    }
}

impl Listed for Block {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        tables.standings.blocks.set(target, value);
    }
}

impl Listed for Exemption {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        tables.standings.exemptions.set(target, value.map(|exemption| &exemption.0));
    }
}

impl Listed for RangeList {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        tables.standings.set_list(target, value);
    }
}

impl Listed for Pin {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        tables.pins.set(target, value.map(|pin| pin.amount));
    }
}

impl Listed for Shadow {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        tables.shadows.set(target, value.map(drop));
    }
}

impl Listed for Grant {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        tables.wallets.set_grant(target, value);
    }
}

impl Listed for Spending {
    fn publish(tables: &Tables, target: &Target, value: Option<&Self>) {
        value.inspect(|spending| tables.wallets.set_spent(target, spending.0));
    }
}

impl Listed for DigestKey {
    fn publish(_: &Tables, target: &Target, value: Option<&Self>) {
        value.inspect(|value| secrets::adopt_key(target.name(), &value.key));
    }
}
