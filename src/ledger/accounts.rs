//! Opens an account for each metered limit, and sweeps the rows that no account keeps any more.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use hashbrown::HashSet;
use parking_lot::Mutex;

use super::notes::{Account, Note, Notes, Session};
use crate::algorithm::{Micros, SECOND};
use crate::rules::{Limit, RuleSet};
use crate::shared_state::{Mutation, WriteError};
use crate::store::redis::Witness;
use crate::store::usage::{Part, RowRange, Series, first_position};
use crate::store::{CALLS_AT_ONCE, Store};

/// An account covers the windows that begin within this many seconds, and is renewed when half of that has passed.
const COVER_AHEAD: u64 = 3600;
/// For this long after an account has changed, format 1 is looked at again. A rollout's last nodes may still write it.
const CARRY_AGAIN_FOR: Micros = 3600 * SECOND;
/// The pause after each `CALLS_AT_ONCE` parts of a sweep, which keeps it to a small share of Redis's time.
const SWEEP_PAUSE: Duration = Duration::from_millis(20);

/// A limit that this node's rules meter.
pub struct Metered {
    /// The account that it needs, without its times.
    pub account: Account,
    pub limit: Limit,
    pub has_clients: bool,
    /// The longest `report_timeout` of the limits that reserve, or zero if none does.
    pub report_timeout: Micros,
}

/// Each series' different windows.
pub fn metered_in(rules: &RuleSet, retention: Duration) -> Vec<Metered> {
    let mut all = BTreeMap::new();
    for rule in rules.rules() {
        for limit in rule.limits.iter().filter(|limit| limit.metered) {
            let Some((domain, name)) = rules.domain(rule.domain.as_bytes()).zip(limit.name.as_deref()) else {
                continue;
            };
            let length = limit.params.window / SECOND;
            let metered =
                all.entry((&domain.name, name, length, limit.calendar_id())).or_insert_with(|| Metered {
                    account: Account {
                        shard_count: domain.shard_by.as_ref().map_or(0, |_| domain.shard_count.get()),
                        length,
                        // A month can have 31 days, and a clock change can add hours to any calendar window.
                        longest: if limit.calendar.is_some() { length + length / 16 + 3600 } else { length },
                        is_per_second: length == 1,
                        retention: retention.as_secs(),
                        ..Account::bare(Series::new(&domain.name, name), &domain.name)
                    },
                    limit: limit.clone(),
                    has_clients: domain.client_key.is_some(),
                    report_timeout: 0,
                });
            if limit.reserve.is_some() {
                metered.report_timeout = metered.report_timeout.max(limit.report_timeout());
            }
        }
    }
    all.into_values().collect()
}

/// The ends of the windows that none of a series' accounts keeps at the Unix second `now`.
pub fn lapsed(accounts: &[Account], now: u64) -> Vec<Range<u64>> {
    let mut kept =
        Vec::from_iter(accounts.iter().map(|it| ((now + 1).saturating_sub(it.retention), it.covers_to + 1)));
    kept.sort_unstable();
    let (mut lapsed, mut start) = (Vec::<Range<u64>>::new(), 0);
    for (from, end) in kept {
        let until = from.min(end);
        match lapsed.last_mut() {
            _ if until <= start => {}
            Some(last) if last.end == start => last.end = until,
            _ => lapsed.push(start..until),
        }
        start = start.max(end);
    }
    lapsed
}

pub struct Accounts {
    pub notes: Arc<Notes>,
    pub store: Store,
    pub witness: Arc<Witness>,
    /// Since when this node knows each of its rules' series to have been recorded.
    pub earliest: Mutex<BTreeMap<Series, Micros>>,
}

impl Accounts {
    /// Every part in which these accounts may have rows, once.
    pub fn parts(&self, accounts: &[Account]) -> Vec<Part> {
        let parts = accounts
            .iter()
            .flat_map(|it| self.store.parts(it.series, &it.domain, it.shard_count, it.is_per_second));
        let mut seen = HashSet::new();
        parts.filter(|part| seen.insert(*part)).collect()
    }

    /// The parts of accounts that are on record. Each has had a book, so one that has none now has been lost.
    pub fn opened_parts(&self, accounts: &[Account]) -> Vec<Part> {
        let parts = self.parts(accounts);
        parts.iter().for_each(|part| self.witness.expect_book(*part));
        parts
    }

    /// Opens or renews the account, if that is due.
    pub async fn keep_open(&self, wanted: &Account, now: Micros) -> Result<(), WriteError> {
        let covers_to = now / SECOND + wanted.longest + COVER_AHEAD;
        let stored = self.notes.account(&wanted.target());
        let known = self.earliest.lock().get(&wanted.series).copied();
        // A node that starts on an emptied Redis makes new books, and opens the account again. Only a node that has
        // read the old books can tell. So each reads one at first, and again if the account has become younger.
        if let Some(account) = stored.as_ref().filter(|it| known.is_none_or(|known| known < it.since)) {
            self.look_at(self.opened_parts(std::slice::from_ref(account)).into_iter().take(1).collect())
                .await?;
        }
        let since = {
            let mut earliest = self.earliest.lock();
            let known = earliest.entry(wanted.series).or_insert(now);
            *known = stored.as_ref().map_or(*known, |account| account.since.min(*known));
            *known
        };
        match stored {
            // The later `since` would hide the time that was lost.
            Some(account) if since < account.since => self.record(Account { since, ..account }).await,
            Some(account) if account.covers_to + COVER_AHEAD / 2 >= covers_to => Ok(()),
            Some(account) => self.record(Account { covers_to, ..account }).await,
            None => {
                self.carry_over(wanted, now).await?;
                let since = self
                    .notes
                    .accounts(Some(wanted.series))
                    .iter()
                    .map(|it| it.since)
                    .fold(since, Micros::min);
                self.open(Account { covers_to, since, changed_at: now, ..wanted.clone() }).await
            }
        }
    }

    /// Carries the series of `like` over from format 1, under an account of its own.
    pub async fn carry_over(&self, like: &Account, now: Micros) -> Result<(), WriteError> {
        self.opened_parts(&self.notes.accounts(Some(like.series)));
        let Some((carried, has_news)) =
            self.store.carry_over(like.series, &like.domain, like.shard_count).await?
        else {
            return Ok(());
        };
        let account = Account {
            shard_count: carried.shard_count,
            length: 0,
            longest: carried.longest,
            is_per_second: carried.is_per_second,
            retention: carried.retention,
            covers_to: carried.to,
            since: carried.from * SECOND,
            changed_at: now,
            ..like.clone()
        };
        if has_news || self.notes.account(&account.target()).is_none() {
            self.open(account).await
        } else {
            Ok(())
        }
    }

    pub async fn carry_again(&self, wanted: &Account, now: Micros) -> Result<(), WriteError> {
        let is_recent =
            self.notes.accounts(Some(wanted.series)).iter().any(|it| now < it.changed_at + CARRY_AGAIN_FOR);
        if is_recent && self.store.is_remote() { self.carry_over(wanted, now).await } else { Ok(()) }
    }

    async fn open(&self, account: Account) -> Result<(), WriteError> {
        self.look_at(self.parts(std::slice::from_ref(&account))).await?;
        self.record(account).await
    }

    async fn record(&self, account: Account) -> Result<(), WriteError> {
        self.notes.store(vec![Mutation::set(account.target(), Note::Account(account))]).await
    }

    /// Reads the parts' books, which opens those that are new and finds any loss.
    pub async fn look_at(&self, parts: Vec<Part>) -> Result<(), WriteError> {
        let reads =
            Vec::from_iter(parts.into_iter().map(|part| self.store.read_rows(part, RowRange::default())));
        Ok(stream::iter(reads).buffer_unordered(CALLS_AT_ONCE).try_for_each(async |_| Ok(())).await?)
    }

    /// Removes the rows that are past their retention, and then the notes that were only about those. It looks at every
    /// part, so it also finds losses.
    pub async fn sweep(&self, now: Micros) -> Result<(), WriteError> {
        let (all, second) = (self.notes.accounts(None), now / SECOND);
        let mut spent = Vec::new();
        for accounts in all.chunk_by(|one, other| one.series == other.series) {
            let lapsed = lapsed(accounts, second);
            for (number, part) in (1..).zip(self.opened_parts(accounts)) {
                for ends in lapsed.iter().cloned().chain(lapsed.is_empty().then_some(0..0)) {
                    while self
                        .store
                        .sweep_rows(part, first_position(ends.start)..first_position(ends.end))
                        .await?
                        > 0
                    {
                        tokio::task::yield_now().await;
                    }
                }
                if self.store.is_remote() && number % CALLS_AT_ONCE == 0 {
                    tokio::time::sleep(SWEEP_PAUSE).await;
                }
            }
            let is_spent =
                |it: &&Account| lapsed.first().is_some_and(|ends| ends.start == 0 && it.covers_to < ends.end);
            spent.extend(accounts.iter().filter(is_spent).map(Account::target));
        }

        let longest_life = all.iter().map(|it| it.longest + it.retention).max().unwrap_or(0) * SECOND;
        let is_old = |end: Micros| end + longest_life + COVER_AHEAD * SECOND < now;
        spent.extend(self.notes.gaps(None).filter(|(_, gap)| is_old(gap.to)).map(|(target, _)| target));
        let old_sessions =
            self.notes.sessions().into_iter().filter(|(_, it)| it.ended_at.is_some_and(is_old));
        spent.extend(old_sessions.map(|(node, _)| Session::target(&node)));
        self.notes.store(spent.into_iter().map(Mutation::delete).collect()).await
    }
}
