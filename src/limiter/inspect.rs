//! What operators ask of the limiter: the rules in force, their hits, and a descriptor's buckets and penalties.
//! None of it charges a bucket or counts as a request.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::active::RuleHits;
use super::applied::{AppliedLimit, Mode};
use super::check::Limiter;
use super::deadlines::Deadlines;
use super::observe::Observers;
use super::penalty_notes::{PenaltyId, PenaltyNotes};
use super::pools::Subject;
use super::prepare::PreparedRequest;
use super::resolve::{explain, resolve};
use super::settings::LimiterSettings;
use super::stages::adoption;
use crate::adapt::AdaptivePool;
use crate::algorithm::{BucketParams, Micros};
use crate::rules::explain::Explanation;
use crate::rules::{Domain, Entry, Limit, Rule, RuleSet, descriptor};
use crate::store::usage::{Posting, When};
use crate::store::{BucketStatus, Check, NotSent, PenaltyStatus, Pressure, Sibling, StoreError, Transaction};
use crate::telemetry::secrets;

/// One limit in force for a descriptor, and how much of it is used.
pub struct InspectedBucket {
    pub limit: Limit,
    pub shadow: bool,
    /// The limit's parameters at present, which `adapt` may have lowered.
    pub params: BucketParams,
    pub status: Result<BucketStatus, StoreError>,
    /// The limit's penalty, if one is running or not yet forgotten.
    pub penalty: Option<PenaltyStatus>,
}

impl Limiter {
    pub fn settings(&self) -> &LimiterSettings {
        &self.engine.settings
    }

    /// The rule set in force.
    pub fn rules(&self) -> Arc<RuleSet> {
        self.engine.rules()
    }

    pub fn live_nodes(&self) -> u32 {
        self.engine.stages.outage.live_nodes()
    }

    pub fn pressure(&self) -> &Pressure {
        &self.engine.pressure
    }

    pub fn observers(&self) -> &Observers {
        &self.engine.observers
    }

    pub fn penalty_notes(&self) -> &PenaltyNotes {
        &self.engine.penalty_notes
    }

    /// Shows `visit` each rule in force, in order, with its name and its hits on this node.
    pub fn for_each_rule(&self, mut visit: impl FnMut(&Arc<Rule>, &Arc<str>, RuleHits)) {
        let rules = self.engine.rules.load_full();
        rules.set.rules().iter().for_each(|rule| visit(rule, rules.counters(rule).rule(), rules.hits(rule)));
    }

    /// Shows `visit` each domain's calls since the last time, in the order of `Verdict`, if there are several domains.
    pub fn take_domain_calls(&self, mut visit: impl FnMut(&str, [u64; 4])) {
        let rules = self.engine.rules.load_full();
        for (domain, calls) in rules.set.domains().iter().zip(&rules.domain_calls) {
            visit(&domain.name, calls.each_ref().map(|count| count.swap(0, Relaxed)));
        }
    }

    /// The name of the rule that these entries match.
    pub fn rule_name_of(&self, domain: &str, entries: &[Entry]) -> Option<Arc<str>> {
        let rules = self.engine.rules.load();
        let rule = rules.set.domain(domain.as_bytes())?.find(entries).rule?;
        Some(Arc::clone(rules.counters(rule).rule()))
    }

    /// The entries with a digest in place of each value that no rule spells out, as in the refusal log.
    pub fn with_digests(&self, domain: &str, entries: &[Entry]) -> Vec<Entry> {
        let rules = self.rules();
        let resolution =
            rules.domain(domain.as_bytes()).map(|domain| resolve(domain, &self.engine.tables, entries, None));
        let spelled_out = resolution.map(|it| it.spelled_out_among_all(entries)).unwrap_or_default();
        let mut hidden = descriptor::masked(entries);
        for (index, entry) in entries.iter().enumerate() {
            if !spelled_out.has(index) && !secrets::is_mask(&entry.value) {
                hidden[index].value = secrets::digest(&entry.value).into();
            }
        }
        hidden
    }

    /// Says which rule a request with these entries meets. A miss can take long on many rules.
    pub fn explain(&self, domain: &str, entries: &[Entry]) -> Explanation {
        explain(&self.rules(), &self.engine.tables, domain, entries)
    }

    /// The entries by which an override names this descriptor, which leaves out the holder's.
    pub fn identifying_entries(&self, domain: &str, entries: &[Entry]) -> Vec<Entry> {
        match self.rules().domain(domain.as_bytes()) {
            Some(domain) => {
                resolve(domain, &self.engine.tables, entries, None).entries(entries).cloned().collect()
            }
            None => entries.to_vec(),
        }
    }

    /// The descriptor of the rows that requests with these entries get in the ledger.
    pub fn billed_as(&self, domain: &str, entries: &[Entry]) -> String {
        let rules = self.rules();
        let entries = &rules
            .domain(domain.as_bytes())
            .map_or_else(|| entries.to_vec(), |it| it.normalize.entries(entries));
        let resolution =
            rules.domain(domain.as_bytes()).map(|domain| resolve(domain, &self.engine.tables, entries, None));
        match resolution {
            Some(resolution) => resolution.billed_as(entries),
            None => descriptor::write_bounded(entries.iter().map(|entry| (&entry.key[..], &entry.value[..]))),
        }
    }

    /// The descriptor's pool as the fleet knows it, if one of its limits has `adapt`.
    pub fn adaptive_pool(&self, domain: &str, entries: &[Entry]) -> Option<AdaptivePool> {
        let PreparedRequest { descriptors, limits } = self.engine.prepare_look(domain, entries);
        let subject = Subject { domain: domain.as_bytes(), entries, resolved: descriptors.first()? };
        limits[subject.resolved.limits.clone()].iter().find_map(|applied| subject.adaptive_pool(applied))
    }

    /// Whether some plan changes a limit of the descriptor.
    pub fn depends_on_plan(&self, domain: &Domain, entries: &[Entry]) -> bool {
        let limits = self.applied_limits(&domain.name, entries);
        domain
            .plans()
            .any(|(_, plan)| limits.iter().any(|applied| plan.amounts_for(&applied.limit).is_some()))
    }

    /// The limit of this name as it is in force for a descriptor.
    pub fn limit_named(&self, domain: &str, entries: &[Entry], name: &str) -> Option<Limit> {
        let limits = self.applied_limits(domain, entries);
        limits.iter().find(|it| it.limit.name.as_deref() == Some(name)).map(|it| (*it.limit).clone())
    }

    /// The limit's amount on this node at present, whatever a request's class.
    pub fn amount_of(&self, applied: &AppliedLimit) -> u64 {
        let rate = applied.limit.params.rate;
        self.engine.pools.amount(&applied.check.bucket).map_or(rate, |amount| amount.min(rate))
    }

    /// Reads each bucket that a request with these entries would be checked against.
    pub async fn inspect(&self, domain: &str, entries: &[Entry]) -> Vec<InspectedBucket> {
        let deadlines = Deadlines::new(&self.engine.settings, Instant::now(), None, false);
        let mut limits = self.applied_limits(domain, entries);
        self.engine.stages.adoption.read(&self.store, &mut limits, deadlines).await;
        let mut buckets = Vec::new();
        for applied in &limits {
            let params = applied.whole_pool.as_deref().copied().unwrap_or(applied.check.params);
            let smaller = BucketParams { size: params.size - adoption::count(applied), ..params };
            let check = Check { params: smaller, cost: 0, share: None, ..applied.check };
            let posting = applied.metering.as_ref().map(|metering| metering.posting.clone());
            let mut status = self.read(&check, posting.as_slice(), deadlines.store).await;
            status.iter_mut().for_each(|status| adoption::add_count(applied, status));
            let penalty =
                status.as_ref().ok().and_then(|it| it.penalty).filter(|penalty| penalty.breaches > 0);
            let (limit, shadow) = ((*applied.limit).clone(), applied.is_shadow());
            buckets.push(InspectedBucket { limit, shadow, params, status, penalty });
        }
        buckets
    }

    /// Makes each of the descriptor's buckets fresh and lifts their penalties, and gives their number.
    pub async fn reset(&self, domain: &str, entries: &[Entry]) -> Result<usize, StoreError> {
        let (limits, deadline) = (self.applied_limits(domain, entries), self.deadline());
        for applied in &limits {
            self.forget(&applied.check, deadline).await?;
        }
        for applied in self.engine.prepare_alone(domain, entries, false).limits {
            self.forgive_allowance(applied, deadline).await?;
        }
        Ok(limits.len())
    }

    /// Under `credits` or `overage` the ledger counts the allowance, and a plan or a boost can add overage to any
    /// metered limit. The usage stays on the bill.
    async fn forgive_allowance(&self, applied: AppliedLimit, deadline: Instant) -> Result<(), StoreError> {
        let Some(mut posting) = applied.metering.map(|metering| metering.posting) else { return Ok(()) };
        Arc::make_mut(&mut posting.meter).funding.get_or_insert_default().resets = true;
        let check =
            Check { cost: 0, ..Check::new(applied.check.bucket, applied.check.tag, applied.check.params) };
        let posting = Posting { when: When::Always, amount: 0, held: 0, ..posting };
        let is_full = self.read(&check, &[posting], deadline).await?.is_read_only;
        if is_full && applied.limit.is_funded() {
            return Err(NotSent::Unavailable("it is out of memory".into()).into());
        }
        Ok(())
    }

    /// How many penalties in a row there have been, if the one that ends at `until` is still running. While the store
    /// is down, only those count that this node knows of.
    pub async fn breach_of(&self, id: PenaltyId, until: Micros) -> Option<u64> {
        let (guarded, outage) = (id.guarded(), &self.engine.stages.outage);
        // The guarded bucket's algorithm is not known, so the penalty is read beside a key that no store has.
        let check = Check { bucket: guarded.bucket.sibling(Sibling::Unused), cost: 0, ..guarded };
        let penalty = match self.read(&check, &[], self.deadline()).await {
            Ok(status) => status.running_penalty(),
            Err(_) => outage.running_penalty(&check),
        };
        penalty.filter(|penalty| penalty.until == until).map(|penalty| penalty.breaches)
    }

    /// Lifts a penalty, forgets those before it, and makes its bucket fresh so that the next request earns no new one.
    pub async fn lift(&self, id: PenaltyId) -> Result<(), StoreError> {
        self.forget(&id.guarded(), self.deadline()).await
    }

    /// The status of one check, which changes no bucket.
    async fn read(
        &self,
        check: &Check,
        postings: &[Posting],
        deadline: Instant,
    ) -> Result<BucketStatus, StoreError> {
        let read = Transaction {
            max_wait: Micros::MAX,
            postings,
            ..Transaction::unattended(slice::from_ref(check))
        };
        let statuses = self.store.apply(self.store.route(check), &read, deadline).await;
        statuses.map(|statuses| statuses[0]).map_err(|failure| failure.error)
    }

    /// Makes a bucket fresh, with its penalty. This node forgets them first, since the store may be down.
    async fn forget(&self, check: &Check, deadline: Instant) -> Result<(), StoreError> {
        let mut buckets = vec![check.bucket, check.bucket.sibling(Sibling::OwnCosts)];
        buckets.extend(check.estimate.map(|_| check.bucket.sibling(Sibling::Estimates)));
        buckets.extend(check.guard.map(|guard| guard.bucket));
        self.engine.stages.refusals.forget(check);
        buckets.iter().for_each(|bucket| self.engine.stages.outage.forget(*bucket));
        self.store.forget(check, &buckets, deadline).await
    }

    /// The limits that a request with this one descriptor would hear of.
    pub(super) fn applied_limits(&self, domain: &str, entries: &[Entry]) -> Vec<AppliedLimit> {
        let mut limits = self.engine.prepare_look(domain, entries).limits;
        limits.retain(|applied| applied.mode != Mode::MeterOnly);
        limits
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.engine.settings.store_timeout
    }
}
