//! All that the fleet knows of its adaptive pools. It is stored as JSON.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::controller::{Controller, Reason};
use super::tally::{AdaptivePool, MAX_POOLS, Tally};
use crate::algorithm::{Micros, SECOND};

const MOVES_KEPT: usize = 32;
/// A pool at its rule's amount is forgotten when it has had no request for this long.
const IDLE_LIFETIME: Micros = 3600 * SECOND;
/// The same, when another pool needs its place.
const CROWDED_LIFETIME: Micros = 10 * SECOND;
/// A pool that admits requests and gets no report for this long is probably not set up to.
const UNREPORTED_AFTER: Micros = 60 * SECOND;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetRecord {
    stepped_at: Micros,
    pub pools: Vec<PoolRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolRecord {
    pub pool: AdaptivePool,
    pub controller: Controller,
    /// The amount that an operator had pinned at the latest step.
    pin: Option<u64>,
    /// The latest moves of the amount, the newest last.
    pub moves: VecDeque<Move>,
    used_at: Micros,
    /// The log has said that the pool gets no reports.
    is_unreported: bool,
}

/// A run of steps that moved the amount for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub began_at: Micros,
    pub ended_at: Micros,
    pub from: u64,
    pub to: u64,
    pub reason: Reason,
    /// The highest reading during the move.
    pub signal: Option<u64>,
}

/// What every node needs to know of a pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub pool: AdaptivePool,
    /// `None` at the rule's amount, so that a rule which is raised takes effect at once.
    pub amount: Option<u64>,
    pub signal: Option<u64>,
    pub is_pinned: bool,
}

impl FleetRecord {
    /// Reads a stored record. No record, or a damaged one, is a fleet that knows nothing yet.
    pub fn parse(text: &[u8], now: Micros) -> Self {
        let stored = serde_json::from_slice::<Self>(text).ok();
        if stored.is_none() && !text.is_empty() {
            tracing::error!("the stored amounts of the adaptive pools are damaged; the rules' amounts apply");
        }
        stored.unwrap_or(Self { stepped_at: now, pools: Vec::new() })
    }

    /// Runs each pool's controller on the sum of its tallies. Gives the number of tallies whose pool found no place.
    pub fn step(
        &mut self,
        tallies: &[(AdaptivePool, Tally)],
        pin_of: impl Fn(&AdaptivePool) -> Option<u64>,
        now: Micros,
    ) -> u64 {
        let unplaced = tallies.iter().filter(|(pool, _)| self.place(pool, now).is_none()).count();
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.stepped_at, now));
        for record in &mut self.pools {
            let mut sum = Tally::default();
            let own = tallies.iter().filter(|(pool, _)| pool.bucket == record.pool.bucket);
            own.for_each(|(_, tally)| sum.add(tally));
            record.follow_pin(pin_of(&record.pool), now);
            record.step(&sum, elapsed, now);
        }
        self.pools.retain(|record| !record.is_idle_for(IDLE_LIFETIME, now));
        unplaced as u64
    }

    /// The pool's record, which is made if need be and follows the pool's present rule. `None` if there is no room.
    pub fn place(&mut self, pool: &AdaptivePool, now: Micros) -> Option<&mut PoolRecord> {
        let known = self.pools.iter().position(|record| record.pool.bucket == pool.bucket);
        if known.is_none() {
            if self.pools.len() >= MAX_POOLS {
                let idle = self.pools.iter().position(|record| record.is_idle_for(CROWDED_LIFETIME, now));
                self.pools.remove(idle?);
            }
            self.pools.push(PoolRecord::new(pool.clone()));
        }
        let index = known.unwrap_or(self.pools.len() - 1);
        let record = &mut self.pools[index];
        record.used_at = now;
        record.follow_rule(pool, now);
        Some(record)
    }

    pub fn standings(&self) -> Vec<Standing> {
        let standing = |record: &PoolRecord| Standing {
            pool: record.pool.clone(),
            amount: (!record.is_at_rest()).then(|| record.amount()),
            signal: record.controller.signal(),
            is_pinned: record.pin.is_some(),
        };
        self.pools.iter().map(standing).collect()
    }
}

impl PoolRecord {
    fn new(pool: AdaptivePool) -> Self {
        let controller = Controller::new(pool.goal.max);
        Self { pool, controller, pin: None, moves: VecDeque::new(), used_at: 0, is_unreported: false }
    }

    pub fn amount(&self) -> u64 {
        self.pin.unwrap_or(self.controller.amount()).min(self.pool.goal.max)
    }

    /// Notes that a pin has been set or has ended. The controller goes on from the pinned amount.
    fn follow_pin(&mut self, pin: Option<u64>, now: Micros) {
        let from = self.amount();
        if std::mem::replace(&mut self.pin, pin) != pin {
            self.controller.restart_at(from.max(self.pool.goal.min));
            self.add_move(from, if pin.is_some() { Reason::Pinned } else { Reason::Unpinned }, now);
        }
    }

    fn is_at_rest(&self) -> bool {
        self.pin.is_none() && self.controller.amount() >= self.pool.goal.max
    }

    fn is_idle_for(&self, time: Micros, now: Micros) -> bool {
        self.is_at_rest() && now.saturating_sub(self.used_at) > time
    }

    fn follow_rule(&mut self, pool: &AdaptivePool, now: Micros) {
        if self.pool.goal == pool.goal {
            return;
        }
        let (from, was_at_rest) = (self.amount(), self.is_at_rest());
        self.pool.goal = pool.goal;
        let amount = if was_at_rest { pool.goal.max } else { from.max(pool.goal.min).min(pool.goal.max) };
        if amount != from {
            self.controller.restart_at(amount);
        }
        if self.amount() != from {
            self.note_move(from, Reason::RuleChanged, now);
        }
    }

    fn step(&mut self, tally: &Tally, elapsed: Micros, now: Micros) {
        let (from, was_at_rest) = (self.amount(), self.is_at_rest());
        if let Some(reason) = self.controller.step(&self.pool.goal, tally, elapsed)
            && self.amount() != from
        {
            self.note_move(from, reason, now);
        }

        let AdaptivePool { domain, descriptor, goal, .. } = &self.pool;
        let descriptor = || crate::rules::descriptor::masked_text(descriptor);
        let (amount, signal, target) = (self.amount(), self.controller.signal(), goal.target);
        match (was_at_rest, self.is_at_rest()) {
            (true, false) => {
                tracing::warn!(
                    domain,
                    descriptor = descriptor(),
                    amount,
                    signal,
                    target,
                    "a pool's amount is lowered"
                )
            }
            (false, true) => {
                tracing::info!(
                    domain,
                    descriptor = descriptor(),
                    amount,
                    "a pool is back at its rule's amount"
                )
            }
            _ => {}
        }
        let is_unreported = self.controller.unreported_for() > UNREPORTED_AFTER;
        if is_unreported && !self.is_unreported {
            tracing::warn!(
                domain,
                descriptor = descriptor(),
                "a pool with `adapt` admits requests and gets no reports, so it protects nothing; check that Envoy \
                 sends the ticket back with `apply_on_stream_done`"
            );
        }
        self.is_unreported = is_unreported;
    }

    /// Lengthens the latest move if it had this reason and has just ended, and otherwise begins one.
    fn note_move(&mut self, from: u64, reason: Reason, now: Micros) {
        let (to, signal) = (self.amount(), self.controller.signal());
        let goes_on =
            |last: &&mut Move| last.reason == reason && now.saturating_sub(last.ended_at) < 10 * SECOND;
        match self.moves.back_mut().filter(goes_on) {
            Some(last) => *last = Move { ended_at: now, to, signal: signal.max(last.signal), ..*last },
            None => self.add_move(from, reason, now),
        }
    }

    fn add_move(&mut self, from: u64, reason: Reason, now: Micros) {
        let (to, signal) = (self.amount(), self.controller.signal());
        self.moves.push_back(Move { began_at: now, ended_at: now, from, to, reason, signal });
        self.moves.drain(..self.moves.len().saturating_sub(MOVES_KEPT));
    }
}
