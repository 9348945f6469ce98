//! The report of what the store has recorded for a metered limit.

use std::num::NonZeroU16;

use super::applied::AppliedLimit;
use super::check::Limiter;
use crate::rules::Entry;
use crate::store::usage::{Period, Series, UsageCursor, UsagePage, UsageQuery};
use crate::store::{StoreError, Tag};

/// A report reads at least as many tags as `shard_by` has by default, so that it still finds what was recorded before
/// `shard_by` was removed or `shard_count` lowered.
const MIN_TAGS_READ: NonZeroU16 = NonZeroU16::new(256).unwrap();

/// Which usage an operator asks for.
pub struct UsageRequest<'a> {
    pub domain: &'a str,
    pub limit: &'a str,
    /// The one descriptor that is wanted, if not all are.
    pub entries: Option<&'a [Entry]>,
    pub period: Period,
    /// The Unix second from which `period` is seen, if not the present.
    pub at: Option<u64>,
}

impl Limiter {
    /// Reads about `rows` rows of usage, from `cursor` on. The limit need not be in the rules any more.
    pub async fn usage(
        &self,
        request: &UsageRequest<'_>,
        cursor: Option<UsageCursor>,
        rows: usize,
    ) -> Result<UsagePage, StoreError> {
        let UsageRequest { domain, limit, entries, period, at } = *request;
        let (series, timeout) = (Series::new(domain, limit), self.engine.settings.store_timeout);
        let (tags, bucket) = match entries.map(|entries| self.engine.prepare_look(domain, entries).limits) {
            None => (self.tags_of(domain), None),
            Some(limits) => {
                let is_wanted =
                    |it: &&AppliedLimit| it.meter.as_ref().is_some_and(|meter| meter.series == series);
                let Some(AppliedLimit { check, .. }) = limits.iter().find(is_wanted) else {
                    return Ok(UsagePage::default());
                };
                (vec![check.tag], Some(check.bucket))
            }
        };
        self.store.read_usage(&UsageQuery { series, tags, bucket, period, at, cursor, rows, timeout }).await
    }

    fn tags_of(&self, domain: &str) -> Vec<Tag> {
        let shard_count = self.engine.rules().domain(domain.as_bytes()).map(|domain| domain.shard_count);
        Tag::all(domain.as_bytes(), shard_count.unwrap_or(MIN_TAGS_READ).max(MIN_TAGS_READ))
    }
}
