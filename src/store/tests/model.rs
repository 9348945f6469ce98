//! The algorithms as the manual words them, in exact fractions and with no thought for speed. Times
//! until something happens are searched for, not worked out.

use std::collections::HashMap;

use num_rational::Ratio;

use crate::algorithm::{
    Algorithm, BucketParams, HORIZON, HolderId, MAX_ENTRIES_REWRITTEN, Micros, PenaltyParams,
};
use crate::store::status::ShareStatus;
use crate::store::{BucketId, BucketStatus, Check, Effect, PenaltyStatus, Role, Transaction};

type Fraction = Ratio<i128>;

fn whole(number: u64) -> Fraction {
    Fraction::from_integer(number.into())
}

#[derive(Clone, Debug)]
enum State {
    Windows { end: Micros, current: u64, previous: u64 },
    Level { time: Micros, missing: Fraction },
    Log(Vec<(Micros, u64)>),
    Holders(Vec<(Micros, HolderId)>),
}

/// A state seen at one instant.
#[derive(Clone)]
struct View {
    state: State,
    params: BucketParams,
    now: Micros,
}

impl View {
    fn new(state: Option<State>, params: BucketParams, now: Micros) -> Self {
        let state = state.unwrap_or(match params.algorithm {
            Algorithm::FixedWindow | Algorithm::SlidingWindow => {
                State::Windows { end: 0, current: 0, previous: 0 }
            }
            Algorithm::TokenBucket | Algorithm::LeakyBucket => State::Level { time: 0, missing: whole(0) },
            Algorithm::SlidingLog => State::Log(Vec::new()),
            Algorithm::Concurrency => State::Holders(Vec::new()),
        });
        Self { state, params, now }.at(now)
    }

    fn at(&self, now: Micros) -> Self {
        let BucketParams { rate, window, algorithm, .. } = self.params;
        let state = match self.state.clone() {
            State::Windows { end, current, .. } if now >= end => {
                let new_end = (now / window + 1) * window;
                let slides = algorithm == Algorithm::SlidingWindow && new_end == end + window;
                State::Windows { end: new_end, current: 0, previous: if slides { current } else { 0 } }
            }
            State::Level { time, missing } if now > time => {
                let refill = whole(now - time) * whole(rate) / whole(window);
                State::Level { time: now, missing: (missing - refill).max(whole(0)) }
            }
            state => state,
        };
        Self { state, params: self.params, now }
    }

    fn covered(&self, end: Micros) -> Fraction {
        (whole(end - self.now) / whole(self.params.window)).min(whole(1))
    }

    fn load(&self) -> Fraction {
        match &self.state {
            State::Windows { end, current, previous } => {
                whole(*previous) * self.covered(*end) + whole(*current)
            }
            State::Level { missing, .. } => *missing,
            State::Log(log) => {
                whole(log.iter().filter(|(leaves, _)| *leaves > self.now).map(|(_, n)| n).sum())
            }
            State::Holders(all) => whole(all.iter().filter(|(leaves, _)| *leaves > self.now).count() as u64),
        }
    }

    fn used(&self) -> u64 {
        let is_queue = self.params.algorithm == Algorithm::LeakyBucket;
        (if is_queue { self.load().floor() } else { self.load().ceil() }).to_integer() as u64
    }

    fn has(&self, holder: &HolderId) -> bool {
        matches!(&self.state, State::Holders(all) if all.iter().any(|(leaves, id)| *leaves > self.now && id == holder))
    }

    fn turn(&self) -> Micros {
        match self.params.algorithm {
            Algorithm::LeakyBucket => {
                let wait = self.load() * whole(self.params.window) / whole(self.params.rate);
                wait.ceil().min(whole(HORIZON)).to_integer() as u64
            }
            _ => 0,
        }
    }

    fn fits(&self, cost: u64, max_wait: Micros) -> bool {
        let (load, need, size) = (self.load(), whole(cost.max(1)), whole(self.params.size));
        match self.params.algorithm {
            Algorithm::LeakyBucket => load + need - whole(1) < size && (cost == 0 || self.turn() <= max_wait),
            _ => load + need <= size,
        }
    }

    fn add(&mut self, amount: u64, holder: HolderId) {
        let (now, leaves) = (self.now, self.now + self.params.window);
        match &mut self.state {
            State::Windows { current, .. } => *current += amount,
            State::Level { missing, .. } => *missing += whole(amount),
            State::Log(log) => {
                log.retain(|(leaves, _)| *leaves > now);
                log.push((log.last().map_or(leaves, |last| last.0.max(leaves)), amount));
            }
            State::Holders(all) => {
                all.retain(|(leaves, _)| *leaves > now);
                all.push((leaves, holder));
            }
        }
    }

    fn refund(&mut self, amount: u64, holder: HolderId) {
        let (before, used) = (self.clone(), self.used());
        match &mut self.state {
            State::Windows { current, .. } if amount <= *current => *current -= amount,
            State::Windows { end, current, previous } => {
                *current = 0;
                *previous = (whole(used.saturating_sub(amount)) / before.covered(*end)).to_integer() as u64;
            }
            State::Level { missing, .. } => *missing = (*missing - whole(amount)).max(whole(0)),
            State::Log(log) if amount >= used => log.clear(),
            State::Log(log) => drop(remove_units(log.iter_mut().rev(), amount)),
            State::Holders(all) => all.retain(|(_, id)| *id != holder),
        }
        self.tidy();
    }

    /// A refund of one charge returns only what that charge still holds.
    fn refund_of(&mut self, check: &Check) {
        let (now, used, BucketParams { rate, window, .. }) = (self.now, self.used(), self.params);
        match &mut self.state {
            _ if check.void_at == Micros::MAX => self.refund(check.cost, check.holder),
            State::Level { .. } => {
                let unrefilled = whole(check.void_at - now) * whole(rate) / whole(window);
                self.refund(unrefilled.ceil().min(whole(check.cost)).to_integer() as u64, check.holder);
            }
            State::Log(log) if check.cost < used => {
                let newest = log.iter_mut().rev().take(MAX_ENTRIES_REWRITTEN);
                let own = newest.filter(|(leaves, _)| now < *leaves && *leaves <= check.void_at);
                let rest = remove_units(own, check.cost);
                if rest > 0 {
                    log.retain(|(leaves, _)| *leaves > now);
                    remove_units(log.iter_mut(), rest);
                }
                self.tidy();
            }
            _ => self.refund(check.cost, check.holder),
        }
    }

    fn tidy(&mut self) {
        if let State::Log(log) = &mut self.state {
            log.retain(|(_, count)| *count > 0);
        }
    }

    /// How long until `holds`, which stays true once it is.
    fn until(&self, holds: impl Fn(&Self) -> bool) -> Micros {
        let stands_still_until = if let State::Level { time, .. } = self.state { time } else { self.now };
        let (mut low, mut high) = (self.now, stands_still_until + HORIZON);
        while low < high {
            let middle = low.midpoint(high);
            if holds(&self.at(middle)) { high = middle } else { low = middle + 1 }
        }
        low - self.now
    }

    fn fresh_in(&self) -> Micros {
        self.until(|later| later.load() == whole(0))
    }

    /// `None` if the bucket stays as it is, else the amount added.
    fn apply(&mut self, check: &Check) -> Option<u64> {
        let (used, size) = (self.used(), self.params.size);
        let is_in = self.has(&check.holder);
        let amount = match (self.params.algorithm, check.effect) {
            (Algorithm::Concurrency, Effect::Refund) if !is_in => return None,
            (_, Effect::Refund) => {
                self.refund_of(check);
                return Some(0);
            }
            (Algorithm::Concurrency, _) => u64::from(!is_in),
            (Algorithm::SlidingLog, Effect::Always) => check.cost.min(size.max(used)),
            (_, Effect::IfAdmitted) => check.cost,
            (_, _) => check.cost.min((11 * size).saturating_sub(used)),
        };
        if amount == 0 {
            return None;
        }
        self.add(amount, check.holder);
        if let (State::Log(log), Effect::Always) = (&mut self.state, check.effect) {
            remove_units(log.iter_mut(), (used + amount).saturating_sub(size.max(used)));
            self.tidy();
        }
        Some(amount)
    }
}

/// Gives the amount that was not there.
fn remove_units<'a>(entries: impl Iterator<Item = &'a mut (Micros, u64)>, mut amount: u64) -> u64 {
    for (_, count) in entries {
        let removed = amount.min(*count);
        (*count, amount) = (*count - removed, amount - removed);
    }
    amount
}

/// The penalties of one descriptor that are not forgotten yet, each as its start and end.
#[derive(Default)]
struct Penalties(Vec<(Micros, Micros)>);

impl Penalties {
    fn end(&self) -> Micros {
        self.0.last().map_or(0, |(_, end)| *end)
    }

    fn settle(&mut self, params: &PenaltyParams, is_breach: bool, now: Micros) -> PenaltyStatus {
        if now >= self.end() + params.forget_after {
            self.0.clear();
        }
        let is_earned = is_breach && now >= self.end();
        if is_earned {
            let grown =
                self.0.last().map(|(start, end)| whole(end - start) * whole(params.factor) / whole(1000));
            let length = grown.map_or(params.first, |grown| grown.min(whole(params.max)).to_integer() as u64);
            self.0.push((now, now + length));
        }
        PenaltyStatus { until: self.end(), breaches: self.0.len() as u64, is_earned }
    }
}

#[derive(Default)]
pub struct Model {
    /// With the millisecond after which each is forgotten.
    buckets: HashMap<BucketId, (State, u64)>,
    /// The buckets whose last change left them with more than their `max_used`.
    in_debt: HashMap<BucketId, bool>,
    penalties: HashMap<BucketId, Penalties>,
}

impl Model {
    /// `retry_in` is given only for a bucket's first mention.
    pub fn apply(&mut self, transaction: &Transaction, now: Micros) -> Vec<BucketStatus> {
        let checks = transaction.checks;
        let mut views = HashMap::new();
        for check in checks {
            for bucket in buckets_of(check) {
                self.buckets.retain(|id, (_, expires)| *id != bucket || now / 1000 <= *expires);
                let mut state = self.buckets.get(&bucket).map(|(state, _)| state.clone());
                if let Some(State::Level { missing, .. }) = &mut state {
                    let most = whole(check.params.max_used * if self.in_debt[&bucket] { 11 } else { 1 });
                    if check.params.max_used > 0 && missing.floor() > most {
                        *missing = most;
                    }
                }
                views.insert(bucket, View::new(state, check.params, now));
            }
        }
        let rooms = judge(transaction, views.clone());
        let mut is_free = |check: &Check| {
            check.guard.is_none_or(|it| now >= self.penalties.entry(it.bucket).or_default().end())
        };
        let fits =
            Vec::from_iter(checks.iter().zip(&rooms).map(|(check, has_room)| is_free(check) && *has_room));
        let passes = |role: Role| checks.iter().zip(&fits).all(|(check, fits)| check.role != role || *fits);
        let mut quotas = checks.iter().filter(|check| matches!(check.role, Role::Quota { .. })).peekable();
        let admitted =
            passes(Role::Enforced) && (quotas.peek().is_none() || quotas.any(|check| passes(check.role)));

        let mut statuses = Vec::new();
        for (index, (check, has_room)) in checks.iter().zip(rooms).enumerate() {
            let penalty = check
                .guard
                .map(|it| self.penalties.get_mut(&it.bucket).unwrap().settle(&it.params, !has_room, now));
            let lock_out = penalty.map_or(0, |penalty| penalty.until.saturating_sub(now));
            let applies = check.cost > 0 && (check.effect != Effect::IfAdmitted || (admitted && has_room));
            let applies = applies && now < check.void_at && (lock_out == 0 || check.effect == Effect::Debt);
            let mut settle = |bucket| {
                self.settle(transaction, index, bucket, views.get_mut(&bucket).unwrap(), has_room, applies)
            };
            let mut status = BucketStatus { penalty, ..settle(check.bucket) };
            status.share = check
                .share
                .map(|share| settle(share.bucket))
                .map(|it| ShareStatus { used: it.used, retry_in: it.retry_in });
            if lock_out > 0 {
                let retry_in =
                    if has_room { Some(lock_out) } else { status.retry_in.map(|wait| wait.max(lock_out)) };
                status = BucketStatus { fits: false, retry_in, delay: 0, ..status };
            }
            statuses.push(status);
        }
        statuses
    }

    /// The status of one of the buckets of check `index`, after it is applied if it `applies`.
    fn settle(
        &mut self,
        transaction: &Transaction,
        index: usize,
        bucket: BucketId,
        view: &mut View,
        fits: bool,
        applies: bool,
    ) -> BucketStatus {
        let (check, now, turn) = (&transaction.checks[index], view.now, view.turn());
        let change = applies.then(|| view.apply(check)).flatten();
        match (change, view.fresh_in()) {
            // A refusal keeps a token or leaky bucket for as long as its present rate takes to refill it.
            (None, time @ 1..) if !fits && check.params.algorithm.has_burst() => {
                self.buckets.get_mut(&bucket).unwrap().1 = (now + time).div_ceil(1000);
            }
            (None, _) => {}
            (Some(_), 0) => drop(self.buckets.remove(&bucket)),
            (Some(_), time) => {
                let max_used = check.params.max_used;
                self.in_debt.insert(bucket, max_used > 0 && view.load().floor() > whole(max_used));
                self.buckets.insert(bucket, (view.state.clone(), (now + time).div_ceil(1000)));
            }
        }
        let taken = change.filter(|_| fits).unwrap_or(0);
        let is_first =
            transaction.checks[..index].iter().flat_map(buckets_of).all(|earlier| earlier != bucket);
        let can_retry = !fits && is_first && check.cost.max(1) <= check.params.size;
        let fresh_in = match view.state {
            State::Windows { end, .. } if check.params.algorithm == Algorithm::FixedWindow => end - now,
            _ => view.fresh_in(),
        };
        BucketStatus {
            time: now,
            fits,
            taken,
            used: view.used(),
            size: check.params.size,
            fresh_in,
            more_in: match check.params.algorithm {
                Algorithm::FixedWindow | Algorithm::Concurrency => fresh_in,
                _ if !fits || view.used() == 0 => fresh_in,
                _ => view.until(|later| later.used() < view.used()),
            },
            retry_in: can_retry.then(|| {
                let is_own_rate = bucket != check.bucket && check.params.algorithm != Algorithm::Concurrency;
                let own = view.used().saturating_sub(if is_own_rate { check.cost } else { 0 });
                view.until(|later| later.fits(check.cost, transaction.max_wait) && later.used() <= own)
            }),
            delay: if taken > 0 { turn } else { 0 },
            ..BucketStatus::default()
        }
    }
}

/// The check's own bucket, and its share's.
fn buckets_of(check: &Check) -> Vec<BucketId> {
    [check.bucket].into_iter().chain(check.share.map(|share| share.bucket)).collect()
}

/// Plays the request through on copies, with whole costs, and says which checks have room.
fn judge(transaction: &Transaction, mut copies: HashMap<BucketId, View>) -> Vec<bool> {
    let mut answers = Vec::new();
    for check in transaction.checks {
        let is_in = |bucket| check.effect == Effect::Refund || copies[&bucket].has(&check.holder);
        let has_room = |bucket| copies[&bucket].fits(check.cost, transaction.max_wait);
        let mut fits = is_in(check.bucket) || has_room(check.bucket);
        if let Some(own) = check.share.filter(|own| !is_in(own.bucket)) {
            let size = whole(check.params.size);
            let free = size - whole(copies[&check.bucket].used()) - whole(check.cost.max(1));
            let own_used = whole(copies[&own.bucket].used());
            fits = has_room(own.bucket)
                && has_room(check.bucket)
                && own_used * size <= whole(own.factor.into()) * free * free;
        }
        for bucket in buckets_of(check).iter().filter(|_| check.cost > 0) {
            let copy = copies.get_mut(bucket).unwrap();
            if check.effect == Effect::Refund {
                copy.refund(check.cost, check.holder);
            } else if !copy.has(&check.holder) && (fits || check.effect != Effect::IfAdmitted) {
                copy.add(check.cost, check.holder);
            }
        }
        answers.push(fits);
    }
    answers
}
