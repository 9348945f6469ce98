//! The test's own list of what was served, and its comparison with the exports.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{ESTIMATE, HOUR};
use crate::algorithm::{Micros, SECOND};
use crate::ledger::{Ledger, Period, UsagePage, UsageRequest, UsageRow};
use crate::store::usage::Cause;

const REPORT_TIMEOUT: Micros = 600 * SECOND;

#[derive(Debug)]
pub struct Served {
    limit: &'static str,
    descriptor: String,
    at: Micros,
    amount: i64,
    /// The node that took the report, until that is known to have reached the store.
    reported_to: Option<usize>,
    reported_at: Micros,
    /// The report went with a node that was killed, so the estimate may stand.
    may_be_unsettled: bool,
}

impl Served {
    pub fn new(limit: &'static str, descriptor: &str, at: Micros, amount: i64) -> Self {
        Self {
            limit,
            descriptor: descriptor.to_owned(),
            at,
            amount,
            reported_to: None,
            reported_at: 0,
            may_be_unsettled: false,
        }
    }

    pub fn settle(&mut self, amount: i64, node: usize, now: Micros) {
        (self.amount, self.reported_to, self.reported_at) = (amount, Some(node), now);
    }
}

pub type Rows = BTreeMap<(&'static str, String, u64), UsageRow>;

#[derive(Default)]
pub struct List {
    pub served: Vec<Served>,
    /// The causes that a gap may have.
    pub losses: Vec<Cause>,
    /// The rows have moved to other tags. A month that was open then does not know of the one that a new billing day
    /// opens.
    pub is_resharded: bool,
    pub exact_rows: usize,
    pub rows_with_gaps: usize,
}

impl List {
    fn of(&self, limit: &str, descriptor: &str, span: Range<Micros>) -> impl Iterator<Item = &Served> {
        self.served
            .iter()
            .filter(move |it| it.limit == limit && it.descriptor == descriptor && span.contains(&it.at))
    }

    pub fn sum(&self, limit: &str, descriptor: &str, span: Range<Micros>) -> i64 {
        self.of(limit, descriptor, span).map(|it| it.amount).sum()
    }

    pub fn has_reached_the_store(&mut self, node: usize) {
        self.served.iter_mut().for_each(|it| it.reported_to = it.reported_to.filter(|own| *own != node));
    }

    pub fn lose_node(&mut self, node: usize) {
        self.losses.push(Cause::UncleanStop);
        self.served.iter_mut().for_each(|it| it.may_be_unsettled |= it.reported_to == Some(node));
    }

    /// Exports each period in which anything was served, and gives all rows by limit, descriptor and end.
    pub async fn compare(&mut self, ledger: &Ledger) -> Result<Rows, String> {
        let (mut pages, mut rows) = (Vec::new(), Rows::new());
        for (limit, hour) in BTreeSet::from_iter(self.served.iter().map(|it| (it.limit, it.at / HOUR * HOUR)))
        {
            let (domain, at) = ("d".to_owned(), Some(hour / SECOND));
            let request = UsageRequest {
                domain,
                limit: limit.to_owned(),
                descriptor: None,
                period: Period::Current,
                at,
            };
            let page = ledger.export(&request, None, 1000).await.map_err(|error| error.to_string())?;
            rows.extend(
                page.rows.iter().map(|row| ((limit, row.descriptor.clone(), row.window.to), row.clone())),
            );
            pages.push((limit, hour, page));
        }
        for (limit, hour, page) in pages {
            self.compare_page(limit, hour, &page, &rows)
                .map_err(|error| format!("{error}, at {hour} in {page:?}"))?;
            *if page.gaps.is_empty() { &mut self.exact_rows } else { &mut self.rows_with_gaps } +=
                page.rows.len();
        }
        Ok(rows)
    }

    fn compare_page(&self, limit: &str, hour: Micros, page: &UsagePage, all: &Rows) -> Result<(), String> {
        if let Some(gap) = page.gaps.iter().find(|gap| !self.losses.contains(&gap.cause)) {
            return Err(format!("no loss explains {gap:?}"));
        }
        let listed = self.served.iter().filter(|it| it.limit == limit).map(|it| &it.descriptor);
        for descriptor in BTreeSet::from_iter(listed.chain(page.rows.iter().map(|row| &row.descriptor))) {
            let own = all.iter().filter(|((its_limit, its_descriptor, _), _)| {
                *its_limit == limit && its_descriptor == descriptor
            });
            let own = Vec::from_iter(own.map(|(_, row)| row));
            let overlap = own.array_windows().any(|[one, next]| next.window.from < one.window.to);
            let (span, used) = match page.rows.iter().find(|row| row.descriptor == *descriptor) {
                _ if overlap && !self.is_resharded => {
                    return Err(format!("{descriptor} has rows that overlap: {own:?}"));
                }
                _ if overlap && !self.losses.is_empty() => continue,
                _ if overlap => (0..Micros::MAX, own.iter().map(|row| row.used.cast_signed()).sum()),
                None => (hour..hour + HOUR, 0),
                Some(row) => (row.window.from * SECOND..row.window.to * SECOND, row.used.cast_signed()),
            };
            let is_lost = |it: &&Served| {
                let mut gaps = page.gaps.iter().filter(|gap| gap.cause != Cause::Unanswered);
                // An estimate counts as settled once its report is overdue, and then needs no gap.
                let is_overdue = it.reported_at >= it.at + REPORT_TIMEOUT;
                it.may_be_unsettled && is_overdue
                    || gaps
                        .any(|gap| [it.at, it.reported_at].iter().any(|at| (gap.from..=gap.to).contains(at)))
            };
            let estimate = if limit == "tokens" { ESTIMATE } else { 0 };
            let doubt: i64 = self
                .of(limit, descriptor, span.clone())
                .filter(is_lost)
                .map(|it| it.amount.abs() + estimate)
                .sum();
            // A lost estimate whose report came leaves a debit, which can hide the rest of a client's month.
            let hidden =
                self.of(limit, descriptor, 0..Micros::MAX).filter(|it| used == 0 && is_lost(it)).count()
                    as i64
                    * estimate;
            let expected = self.sum(limit, descriptor, span.clone());
            if (used - expected).abs() > doubt + hidden {
                let served = Vec::from_iter(self.of(limit, descriptor, span));
                return Err(format!("{descriptor} is billed {used} {limit} for {expected}: {served:?}"));
            }
        }
        Ok(())
    }
}
