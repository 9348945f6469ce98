//! What this node has served and the store has not recorded, summed by row until the store takes it.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::accounts::metered_in;
use super::notes::Account;
use crate::algorithm::{BucketParams, Estimates, MAX_COST, Micros, SECOND};
use crate::overrides::{Assignment, Tables};
use crate::rules::{Limit, RuleSet};
use crate::shared_state::Target;
use crate::store::usage::{Cause, Funding, Loss, Losses, Part, Posting, Row, RowId, Wallet};
use crate::store::{BucketId, CALLS_AT_ONCE, Check, Store, StoreError, Transaction};
use crate::telemetry::Metrics;
use crate::throttle::Throttle;

/// The most lines in one call, which is about a millisecond of Redis's time.
const BATCH: usize = 100;
/// Every calendar's edges are on a quarter of an hour.
const QUARTER_HOUR: Micros = 900 * SECOND;
const CHARGE_TIMEOUT: Duration = Duration::from_secs(2);

/// A posting that the store has yet to get.
#[derive(Clone)]
pub struct Line {
    /// It has its time.
    pub posting: Posting,
    /// What the limit's bucket has missed too.
    pub charge: Option<BucketCharge>,
    /// Set if the node did not know the client's terms.
    pub terms: Option<Arc<UnknownTerms>>,
}

#[derive(Clone, Copy)]
pub struct BucketCharge {
    pub params: BucketParams,
    /// A negative amount is given back.
    pub amount: i64,
}

/// What it takes to find a client's windows and funding, once its terms are known.
pub struct UnknownTerms {
    pub limit: Limit,
    pub domain: Arc<str>,
    pub client: Box<[u8]>,
}

/// Lines with the same key go to the same row and the same estimates, and so can be summed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    row: RowId,
    bucket: BucketId,
    /// The end of the window or, where a billing day may have moved that, the quarter of an hour.
    period: u64,
    settled_at: Option<Micros>,
}

/// The lines of one part.
#[derive(Default)]
struct Queue {
    lines: HashMap<Key, Line>,
    /// When the oldest of `lines` was served.
    since: Option<Micros>,
    /// The lines that are being sent. They stay as they are until the store confirms their number.
    batch: Option<Batch>,
}

#[derive(Clone)]
struct Batch {
    number: u64,
    since: Micros,
    lines: Arc<[Line]>,
}

#[derive(Default)]
struct Contents {
    queues: HashMap<Part, Queue>,
    lines: usize,
    batches: u64,
    /// How many requests of each instant still wait to hear what the store did.
    awaited: BTreeMap<Micros, usize>,
}

pub struct Journal {
    contents: Mutex<Contents>,
    /// The wallets that have changed since they were last copied. Only clients with grants have any.
    used_wallets: Mutex<BTreeSet<Wallet>>,
    /// The accounts of rules that have been replaced. What was served under those may not have an account yet.
    former_accounts: Mutex<BTreeMap<Target, Account>>,
    capacity: usize,
    pub losses: Arc<Losses>,
    pub metrics: Arc<Metrics>,
    warnings: Throttle,
}

/// Keeps the journal from counting as complete while a late reply is awaited.
pub struct Awaited(pub Arc<Journal>, Micros);

impl Drop for Awaited {
    fn drop(&mut self) {
        let awaited = &mut self.0.contents.lock().awaited;
        if let Some(count @ 2..) = awaited.remove(&self.1) {
            awaited.insert(self.1, count - 1);
        }
    }
}

impl Line {
    fn at(&self) -> Micros {
        self.posting.at.unwrap_or_default()
    }

    fn key(&self) -> Key {
        let (Posting { meter, bucket, held, timeout, .. }, at) = (&self.posting, self.at());
        let window = meter.window_at(at);
        let period = if window.is_movable() { at / QUARTER_HOUR } else { window.to };
        Key {
            row: meter.row,
            bucket: *bucket,
            period,
            settled_at: (*held != 0).then(|| Estimates::settled_at(at, *timeout)),
        }
    }

    fn add(&mut self, other: Self) {
        let sum = |one: i64, other: i64| one.saturating_add(other).clamp(-Row::MAX_USED, Row::MAX_USED);
        self.posting.amount = sum(self.posting.amount, other.posting.amount);
        self.posting.held = sum(self.posting.held, other.posting.held);
        // The latest check has the client's present terms.
        if !other.posting.meter.plan.is_empty() || self.posting.meter.plan.is_empty() {
            self.posting.meter = other.posting.meter;
        }
        let charged = self.charge.map_or(0, |charge| charge.amount);
        self.charge =
            other.charge.map(|it| BucketCharge { amount: sum(charged, it.amount), ..it }).or(self.charge);
    }

    /// The client may have topped up since it was served.
    fn with_present_credit(mut self, tables: &Tables) -> Self {
        let part = self.posting.meter.part;
        if let Some(id) = self.posting.meter.funding.and_then(|funding| funding.wallet) {
            let funding = Arc::make_mut(&mut self.posting.meter).funding.iter_mut();
            funding
                .for_each(|funding| funding.credit = tables.wallets.credit(id, part.tag, part.is_per_second));
        }
        self
    }

    fn with_known_terms(mut self, tables: &Tables, rules: &RuleSet) -> Self {
        let Some(terms) = self.terms.take() else { return self };
        let (UnknownTerms { domain, client, .. }, mut limit, at) = (&*terms, terms.limit.clone(), self.at());
        let assignment = tables.assignments.get(domain, client);
        let plan_of = |name: &str| rules.domain(domain.as_bytes())?.plan(name.as_bytes()).cloned();
        let name = assignment.as_ref().and_then(Assignment::plan).filter(|name| plan_of(name).is_some());
        for layer in name.and_then(plan_of).into_iter().chain(tables.boosts.get(domain, client)) {
            layer.amounts_for(&terms.limit).inspect(|amounts| amounts.apply_to(&mut limit));
        }
        let meter = Arc::make_mut(&mut self.posting.meter);
        meter.plan = name.unwrap_or_default().into();
        if limit.is_funded() {
            let (allowance, overage) = (limit.params.size, limit.overage.unwrap_or(0));
            meter.funding = Some(Funding { allowance, overage, ..meter.funding.unwrap_or_default() });
        }
        if limit.has_calendar_months() {
            limit.billing_day = assignment.as_ref().and_then(Assignment::billing_day);
            let boundaries = limit.params_at(at).boundaries;
            meter.edges = boundaries.into_iter().flatten().map(|edge| edge / SECOND).collect();
            self.charge.iter_mut().for_each(|charge| charge.params.boundaries = boundaries);
        }
        self
    }

    /// The check that brings the bucket up to date. It is void once the window has ended.
    fn check(&self) -> Option<Check> {
        let BucketCharge { params, amount } = self.charge.filter(|charge| charge.amount != 0)?;
        let check = Check::new(self.posting.bucket, self.posting.meter.part.tag, params);
        let (cost, void_at) =
            (amount.unsigned_abs().min(MAX_COST), self.posting.meter.window_at(self.at()).to * SECOND);
        Some(if amount > 0 {
            Check { void_at, ..check.debt(cost) }
        } else {
            check.refund_until(cost, void_at)
        })
    }
}

impl Journal {
    /// `capacity` is the most lines that it holds.
    pub fn new(capacity: usize, losses: Arc<Losses>, metrics: Arc<Metrics>) -> Self {
        Self {
            contents: Mutex::default(),
            used_wallets: Mutex::default(),
            former_accounts: Mutex::default(),
            capacity,
            losses,
            metrics,
            warnings: Throttle::default(),
        }
    }

    pub fn add(&self, line: Line) {
        let (key, at, part) = (line.key(), line.at(), line.posting.meter.part);
        let Contents { queues, lines, .. } = &mut *self.contents.lock();
        let is_known = queues.get(&part).is_some_and(|queue| queue.lines.contains_key(&key));
        if !is_known && *lines >= self.capacity {
            self.losses.note(Loss::at(part.series, Cause::JournalFull, at));
            self.metrics.usage.journal_full.add(line.posting.amount.unsigned_abs());
            if self.warnings.allows() {
                tracing::error!(
                    "the journal is full, so some usage goes unrecorded; raise WEIR_JOURNAL_LINES"
                );
            }
            return;
        }
        let queue = queues.entry(part).or_default();
        queue.since = Some(queue.since.map_or(at, |since| since.min(at)));
        match queue.lines.get_mut(&key) {
            Some(known) => known.add(line),
            None => drop(queue.lines.insert(key, line)),
        }
        *lines += usize::from(!is_known);
        self.metrics.usage.journal_lines.set(*lines as i64);
    }

    /// Takes note that the ledger may lack this posting, or have it wrongly.
    pub fn doubt(&self, posting: &Posting, cause: Cause, at: Micros) {
        self.losses.note(Loss::at(posting.meter.part.series, cause, at));
        self.metrics.usage.store_failed.add(posting.amount.unsigned_abs());
    }

    /// Takes note of rules that are no longer in force, whose rows an export must find all the same.
    pub fn retire(&self, rules: &RuleSet, retention: Duration) {
        let accounts = metered_in(rules, retention).into_iter().map(|it| (it.account.target(), it.account));
        let mut former = self.former_accounts.lock();
        let room = self.capacity.saturating_sub(former.len());
        former.extend(accounts.take(room));
    }

    pub(super) fn former_accounts(&self) -> Vec<Account> {
        self.former_accounts.lock().values().cloned().collect()
    }

    pub(super) fn confirm_account(&self, account: &Account) {
        self.former_accounts.lock().remove(&account.target());
    }

    pub fn note_use(&self, wallet: Wallet) {
        self.used_wallets.lock().insert(wallet);
    }

    pub(super) fn take_used_wallets(&self) -> BTreeSet<Wallet> {
        std::mem::take(&mut self.used_wallets.lock())
    }

    pub fn await_reply(self: &Arc<Self>, at: Micros) -> Awaited {
        *self.contents.lock().awaited.entry(at).or_default() += 1;
        Awaited(Arc::clone(self), at)
    }

    /// When the oldest request was served whose usage is not yet in the store.
    pub(super) fn oldest(&self) -> Option<Micros> {
        let Contents { queues, awaited, .. } = &*self.contents.lock();
        let of_queues =
            queues.values().flat_map(|queue| [queue.since, queue.batch.as_ref().map(|batch| batch.since)]);
        of_queues.flatten().chain(awaited.keys().next().copied()).min()
    }

    /// Hands the lines to the store, each exactly once. A part that fails holds up no other. Calls must take turns.
    pub(super) async fn flush(
        &self,
        store: &Store,
        tables: &Tables,
        rules: &RuleSet,
    ) -> Result<(), StoreError> {
        let parts = Vec::from_iter(
            self.contents.lock().queues.iter().map(|(part, queue)| (*part, queue.lines.len())),
        );
        let flush_part = async |(part, lines): (Part, usize)| {
            // Lines that arrive meanwhile wait for the next flush, so that this one ends.
            for _ in 0..=lines.div_ceil(BATCH) {
                let Some(Batch { number, lines, .. }) = self.next_batch(part, tables, rules) else { break };
                store
                    .post(part, number, &Vec::from_iter(lines.iter().map(|line| line.posting.clone())))
                    .await?;
                self.confirm(part);
                lines.iter().filter_map(|line| line.posting.meter.wallet()).for_each(|it| self.note_use(it));
                charge_buckets(store, &lines).await;
            }
            Ok(())
        };
        let flushes = Vec::from_iter(parts.into_iter().map(flush_part));
        let results: Vec<_> = stream::iter(flushes).buffer_unordered(CALLS_AT_ONCE).collect().await;
        results.into_iter().collect()
    }

    fn next_batch(&self, part: Part, tables: &Tables, rules: &RuleSet) -> Option<Batch> {
        let Contents { queues, batches, .. } = &mut *self.contents.lock();
        let Queue { lines, since, batch } = queues.get_mut(&part)?;
        if batch.is_none() {
            *batches += 1;
            let taken = lines
                .extract_if(|_, _| true)
                .take(BATCH)
                .map(|(_, line)| line.with_known_terms(tables, rules).with_present_credit(tables));
            *batch = Some(Batch { number: *batches, since: (*since)?, lines: taken.collect() });
            since.take_if(|_| lines.is_empty());
        }
        batch.clone()
    }

    fn confirm(&self, part: Part) {
        let Contents { queues, lines, .. } = &mut *self.contents.lock();
        let Some(queue) = queues.get_mut(&part) else { return };
        *lines -= queue.batch.take().map_or(0, |batch| batch.lines.len());
        if queue.lines.is_empty() {
            queues.remove(&part);
        }
        self.metrics.usage.journal_lines.set(*lines as i64);
    }
}

/// A bucket is charged at most once, like any other. A charge that is lost forgives some quota, and not the bill.
async fn charge_buckets(store: &Store, lines: &[Line]) {
    let deadline = Instant::now() + CHARGE_TIMEOUT;
    let apply = |check: Check| {
        store.apply(store.route(&check), &Transaction::unattended(slice::from_ref(&check)), deadline)
    };
    let answers = Vec::from_iter(lines.iter().filter_map(Line::check).map(apply));
    futures_util::future::join_all(answers).await;
}
