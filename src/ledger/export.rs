//! Reads the rows of one period a page at a time, with the gaps that touch it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::accounts::{Metered, lapsed};
use super::keeper::Ledger;
use super::notes::Account;
use super::sessions::SILENCE;
use crate::algorithm::{Micros, SECOND};
use crate::shared_state::WriteError;
use crate::store::usage::{Cause, Loss, Meter, Part, Row, RowId, RowRange, Series, Window, first_position};
use crate::store::{CALLS_AT_ONCE, Store, StoreError, Tag};

/// The most rows that one call reads, which is under a millisecond of Redis's time.
const MAX_ROWS_IN_CALL: usize = 256;
/// With many parts a page is larger, up to this, so that each call is worth its round trip.
const MAX_ROWS_IN_ROUND: usize = 10_000;
const MIN_ROWS_IN_CALL: usize = 32;
/// More gaps than this are joined into one for each cause.
const MAX_GAPS: usize = 50;
/// A first page waits for every node to hand in what it has served, until a silent one has been found out.
const WAIT_FOR_NODES: Duration = Duration::from_micros(SILENCE + 2 * SECOND);
const WAIT_STEP: Duration = Duration::from_millis(40);

/// Which of a client's windows is meant, as seen from some instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Current,
    Previous,
}

/// Which usage an operator asks for.
#[derive(Clone)]
pub struct UsageRequest {
    pub domain: String,
    pub limit: String,
    /// The one descriptor that is wanted, if not all are.
    pub descriptor: Option<String>,
    pub period: Period,
    /// The Unix second from which `period` is seen, if not the present.
    pub at: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageRow {
    pub descriptor: String,
    pub used: u64,
    /// The part of `used` that is still an estimate.
    pub held: u64,
    pub window: Window,
    pub plan: Option<String>,
    /// The parts of `used` that the allowance did not cover.
    pub credits: u64,
    pub overage: u64,
}

#[derive(Debug, Default)]
pub struct UsagePage {
    pub rows: Vec<UsageRow>,
    pub gaps: Vec<Loss>,
    /// Since when the limit has been recorded. `None` if it never was.
    pub since: Option<Micros>,
    pub next: Option<UsageCursor>,
}

/// A row never changes its position, so none comes twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UsageCursor {
    /// The instant that the first page was about, so that an export which runs across a window's end stays in one
    /// period.
    at: u64,
    position: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("it must be the `next` of an earlier answer")]
pub struct InvalidCursor;

impl fmt::Display for UsageCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.at, self.position)
    }
}

impl FromStr for UsageCursor {
    type Err = InvalidCursor;

    fn from_str(text: &str) -> Result<Self, InvalidCursor> {
        let parse = |(at, position): (&str, &str)| {
            Some(Self { at: at.parse().ok()?, position: position.parse().ok()? })
        };
        text.split_once('-').and_then(parse).ok_or(InvalidCursor)
    }
}

impl Period {
    fn has(self, window: Window, at: u64) -> bool {
        match self {
            Self::Current => (window.from..window.to).contains(&at),
            Self::Previous => (window.to..window.next_to).contains(&at),
        }
    }

    /// When its windows can end, if none is longer than `longest`.
    fn ends(self, at: u64, longest: u64) -> Range<u64> {
        match self {
            Self::Current => at + 1..at + longest + 1,
            Self::Previous => (at + 1).saturating_sub(longest)..at + 1,
        }
    }
}

impl Ledger {
    /// Reads about `rows` rows, from `cursor` on. The limit need not be in the rules any more.
    pub async fn export(
        &self,
        request: &UsageRequest,
        cursor: Option<UsageCursor>,
        rows: usize,
    ) -> Result<UsagePage, WriteError> {
        let series = Series::new(&request.domain, &request.limit);
        if cursor.is_none() {
            self.notes.collection.catch_up().await?;
            // What cannot be handed in is listed among the gaps.
            let _ = self.hand_in().await;
            if self.notes.accounts(Some(series)).is_empty() {
                self.accounts.carry_over(&Account::bare(series, &request.domain), self.state.now()).await?;
            }
        }
        let (now, metered) = (self.state.now(), self.metered());
        let metered = Vec::from_iter(metered.iter().filter(|it| it.account.series == series));
        let at = cursor.map(|cursor| cursor.at).or(request.at).unwrap_or(now / SECOND).min(u32::MAX.into());
        let windows = self.windows(&metered, series, request.period, at);
        let report_timeout = metered.iter().map(|it| it.report_timeout).max().unwrap_or(0);
        let touches = |loss: &Loss| {
            // A report is billed in its request's period, so one that is lost just after that period changes its bill.
            let grace = if loss.cause.is_timed_by_writes() { report_timeout } else { 0 };
            windows.iter().any(|it| loss.from < it.end * SECOND + grace && it.start * SECOND <= loss.to)
        };
        let deadline = Instant::now() + if cursor.is_none() { WAIT_FOR_NODES } else { Duration::ZERO };
        let unrecorded = self.wait_for_nodes(series, now, touches, deadline).await?;

        let mut accounts = self.notes.accounts(Some(series));
        let since = accounts.iter().map(|it| it.since).min().or(metered.first().map(|_| now));
        self.accounts.opened_parts(&accounts);
        let lapsed = lapsed(&accounts, now / SECOND);
        let is_lapsed = |to: &u64| lapsed.iter().any(|ends| ends.contains(to));
        accounts.extend(metered.iter().map(|it| it.account.clone()));
        let ends = request.period.ends(at, accounts.iter().map(|it| it.longest).max().unwrap_or(0));
        let (first, end) = (first_position(ends.start), first_position(ends.end));
        let id = request.descriptor.as_deref().map(RowId::new);
        let range = RowRange {
            first: cursor.map_or(first, |it| it.position.clamp(first, end)),
            end,
            count: rows,
            id,
        };
        let is_wanted =
            |row: &Row| row.used > 0 && request.period.has(row.window, at) && !is_lapsed(&row.window.to);
        let (found, next) =
            merge(&self.inputs.store, self.accounts.parts(&accounts), range, is_wanted).await?;

        // A loss that the reads have found is put on record in the background, so it is looked for in that order.
        let mut gaps =
            Vec::from_iter(self.inputs.journal.losses.all().into_iter().filter(|loss| loss.series == series));
        gaps.extend(self.notes.gaps(Some(series)).map(|(_, gap)| gap).chain(unrecorded));
        gaps.retain(touches);
        let swept = windows.iter().filter(|window| is_lapsed(&window.end));
        gaps.extend(swept.map(|it| Loss {
            series,
            cause: Cause::PastRetention,
            from: it.start * SECOND,
            to: it.end * SECOND,
        }));
        let row = |Row { descriptor, window, used, estimates, split, plan, .. }| {
            let (used, plan) =
                (used.unsigned_abs(), Some(plan.into_string()).filter(|plan| !plan.is_empty()));
            let credits = split.credits.unsigned_abs().min(used);
            let overage = split.overage.unsigned_abs().min(used - credits);
            UsageRow { descriptor, used, held: estimates.held(now).min(used), window, plan, credits, overage }
        };
        Ok(UsagePage {
            rows: found.into_iter().map(row).collect(),
            gaps: joined(gaps, since.unwrap_or(now), windows.iter().map(|it| it.start * SECOND).min()),
            since,
            next: next.map(|position| UsageCursor { at, position }),
        })
    }

    /// What nodes have served of a series before `now` and have not handed in by `deadline`, as far as it `touches`
    /// the period. After a first page's wait, a node is behind only if it is more than a heartbeat late.
    async fn wait_for_nodes(
        &self,
        series: Series,
        now: Micros,
        touches: impl Fn(&Loss) -> bool,
        deadline: Instant,
    ) -> Result<Vec<Loss>, WriteError> {
        let due = if Instant::now() < deadline { now } else { now.saturating_sub(SILENCE) };
        loop {
            let mut losses = self.sessions.losses(series).await?;
            let own = self.inputs.journal.oldest().map(|_| self.complete_until());
            losses.extend(own.map(|from| Loss {
                series,
                cause: Cause::NotYetRecorded,
                from,
                to: self.state.now(),
            }));
            losses.retain(|loss| touches(loss) && (loss.cause != Cause::NotYetRecorded || loss.from < due));
            if Instant::now() >= deadline || losses.iter().all(|loss| loss.cause != Cause::NotYetRecorded) {
                return Ok(losses);
            }
            sleep(WAIT_STEP).await;
            self.notes.collection.catch_up().await?;
        }
    }

    /// The Unix seconds that the clients' windows of a period can span. It does not go by the rows, which may be lost.
    fn windows(&self, metered: &[&Metered], series: Series, period: Period, at: u64) -> Vec<Range<u64>> {
        let mut windows = Vec::new();
        for Metered { limit, has_clients, .. } in metered {
            let days =
                self.inputs.tables.billing_days().filter(|_| *has_clients && limit.has_calendar_months());
            for day in [None].into_iter().chain(days.map(Some)) {
                let boundaries =
                    limit.calendar.as_ref().and_then(|calendar| calendar.boundaries(at * SECOND, day));
                let edges = boundaries.into_iter().flatten().map(|edge| edge / SECOND).collect();
                let meter =
                    Meter::new(series, Tag::new(b"", None), String::new(), limit.params.window, edges);
                let current = meter.window_at(at * SECOND);
                let previous = || meter.window_at((current.from * SECOND).saturating_sub(1));
                let Window { from, to, .. } = if period == Period::Current { current } else { previous() };
                windows.push(from..to);
            }
        }
        // Of a window that is not in the rules any more, only the length is known.
        let is_in_rules = |it: &Account| {
            metered.iter().any(|own| {
                own.account.length == it.length || (it.length == 0 && it.longest <= own.account.longest)
            })
        };
        for account in self.notes.accounts(Some(series)).iter().filter(|it| !is_in_rules(it)) {
            let ends = period.ends(at, account.longest);
            windows.extend(
                (ends.start <= account.covers_to)
                    .then(|| ends.start.saturating_sub(account.longest)..ends.end - 1),
            );
        }
        windows
    }
}

/// Merges the parts in the order of positions, and adds up each row that lies in several. It stops once it has half of
/// `range.count` wanted rows, and gives them with the position at which to go on.
async fn merge(
    store: &Store,
    parts: Vec<Part>,
    range: RowRange,
    is_wanted: impl Fn(&Row) -> bool,
) -> Result<(Vec<Row>, Option<u64>), StoreError> {
    // For each part that has more, where its next page begins.
    let mut open = Vec::from_iter(parts.into_iter().map(|part| (range.first, part)));
    let (mut read, mut wanted) = (BTreeMap::<(u64, RowId), Row>::new(), Vec::new());
    while let Some(first) = open.iter().map(|(next, _)| *next).min() {
        if wanted.len() > range.count / 2 {
            return Ok((wanted, Some(first)));
        }
        let due = Vec::from_iter(open.extract_if(.., |(next, _)| *next == first));
        let least = (MAX_ROWS_IN_ROUND / due.len()).clamp(2, MIN_ROWS_IN_CALL);
        let count = (range.count / due.len()).clamp(least, MAX_ROWS_IN_CALL);
        let read_part = async |(_, part)| {
            Ok::<_, StoreError>((part, store.read_rows(part, RowRange { first, count, ..range }).await?))
        };
        let reads = Vec::from_iter(due.into_iter().map(read_part));
        let pages: Vec<_> = stream::iter(reads).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        for (part, page) in pages {
            open.extend(page.next.map(|next| (next, part)));
            for row in page.rows {
                match read.get_mut(&(row.position(), row.id)) {
                    Some(known) => known.add(row),
                    None => drop(read.insert((row.position(), row.id), row)),
                }
            }
        }
        let complete_before = open.iter().map(|(next, _)| *next).min().unwrap_or(u64::MAX);
        let rest = read.split_off(&(complete_before, RowId([0; 16])));
        wanted.extend(std::mem::replace(&mut read, rest).into_values().filter(&is_wanted));
        tokio::task::yield_now().await;
    }
    Ok((wanted, None))
}

/// Joins the gaps of one cause that overlap, and cuts off what lies before the ledger's start.
fn joined(mut gaps: Vec<Loss>, since: Micros, period_start: Option<Micros>) -> Vec<Loss> {
    gaps.retain(|gap| since <= gap.to || gap.cause != Cause::PastRetention);
    gaps.sort_unstable_by_key(|gap| (gap.cause, gap.from));
    let are_too_many = gaps.len() > MAX_GAPS;
    gaps.dedup_by(|later, earlier| {
        let is_joined = later.cause == earlier.cause && (are_too_many || later.from <= earlier.to);
        *earlier = if is_joined { earlier.and(*later) } else { *earlier };
        is_joined
    });
    // A store that has lost data may also have lost the record of an earlier `since`.
    let start_of = |cause| {
        period_start.filter(|_| cause == Cause::StoreLostData).map_or(since, |start| start.min(since))
    };
    gaps.iter_mut().for_each(|gap| gap.from = gap.from.max(start_of(gap.cause)).min(gap.to));
    gaps.sort_by_key(|gap| gap.from);
    gaps
}
