//! Judges every check of a transaction, and only then charges. `redis/lua/request.lua` is the same logic in Lua,
//! and the two must change together.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::bucket_id::{BucketId, Sibling};
use super::check::{Check, Effect, Estimate, Guard, Role, Share, Transaction, admits};
use super::open_bucket::{OpenBucket, State};
use super::reported_costs::{self, Cost, EXPECTED_REPORTS, Reporting};
use super::status::{BucketStatus, PenaltyStatus, Reading, ShareStatus, Taken};
use crate::algorithm::{Bucket, Counter, Estimates, Holders, MAX_COST, Micros, SECOND, fair_share};

/// When to retry a request that only estimates keep out. Their reports can come at any time.
pub const RETRY_ESTIMATES_IN: Micros = SECOND;

/// Where the buckets that checks name are among the open ones.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    /// The place of each check's own bucket.
    pub of_checks: &'a [usize],
    pub of_companions: &'a HashMap<BucketId, usize>,
}

/// What the script did with a penalty, estimates or a *list*: a sliding log, or the holders of `concurrency`. These
/// stay in Redis, so they cannot be replayed here.
#[derive(Clone, Copy, Default)]
pub struct ListReport {
    pub taken: Taken,
    pub used: u64,
    pub fresh_at: Micros,
    /// For a check without room, when it will have some. For a check with room, when the log's oldest entry leaves.
    pub room_at: Micros,
}

/// What the script has already decided about a transaction.
#[derive(Clone, Copy)]
pub struct ScriptVerdict<'a> {
    pub admitted: bool,
    pub is_report: bool,
    /// For each check in turn, the reports on its penalty, its list, its share's list and its estimates, as far as it
    /// has them.
    pub reports: &'a [ListReport],
}

pub struct Decision {
    pub statuses: Vec<BucketStatus>,
    /// The script's verdict is not the one that this code reaches. The statuses follow the script's.
    pub disagreed: bool,
}

#[derive(Clone, Copy)]
struct Judgement {
    has_room: bool,
    /// The check's penalty was running when the request came.
    is_locked_out: bool,
}

impl Judgement {
    fn fits(self) -> bool {
        self.has_room && !self.is_locked_out
    }
}

/// Decides a transaction, or replays one that the script has `decided`.
pub fn run(
    transaction: &Transaction,
    buckets: &mut [OpenBucket],
    places: Places,
    decided: Option<ScriptVerdict>,
    now: Micros,
) -> Decision {
    let checks = transaction.checks;
    let reports = decided.map_or(&[][..], |decided| decided.reports);
    let mut run = Run { transaction, buckets, places, reports: reports.iter(), now };

    let mut judgements = SmallVec::<[Judgement; 16]>::new();
    for check in checks {
        let is_locked_out = check.guard.as_ref().is_some_and(|guard| run.is_running(guard));
        let has_room = run.judge(check, &judgements);
        if check.estimate.is_some() {
            run.reports.next();
        }
        judgements.push(Judgement { has_room, is_locked_out });
    }
    let roles = checks.iter().map(|check| check.role);
    let judged = !transaction.refused && admits(roles.zip(judgements.iter().map(|it| it.fits())));
    let admitted = decided.map_or(judged, |decided| decided.admitted);
    if admitted != judged {
        // The script does not say which check it judged differently, so all but the advisory ones follow its verdict.
        for (judgement, _) in judgements.iter_mut().zip(checks).filter(|(_, it)| it.role != Role::Advisory) {
            judgement.has_room = admitted;
        }
    }
    let is_report = decided.map_or_else(|| run.is_report(&judgements), |decided| decided.is_report);

    run.reports = reports.iter();
    let settle =
        |(index, judgement): (usize, &Judgement)| run.settle(index, judgement.has_room, admitted, is_report);
    Decision { disagreed: admitted != judged, statuses: judgements.iter().enumerate().map(settle).collect() }
}

/// One transaction at work on its open buckets.
struct Run<'a> {
    transaction: &'a Transaction<'a>,
    buckets: &'a mut [OpenBucket],
    places: Places<'a>,
    /// The script's reports that this pass has not read yet.
    reports: std::slice::Iter<'a, ListReport>,
    now: Micros,
}

impl Run<'_> {
    fn companion(&mut self, id: BucketId) -> &mut OpenBucket {
        &mut self.buckets[self.places.of_companions[&id]]
    }

    #[cold]
    fn is_running(&mut self, guard: &Guard) -> bool {
        match self.companion(guard.bucket).state {
            State::Penalty(penalty) => self.now < penalty.end,
            _ => self.reports.next().is_some_and(|report| report.taken.is_none()),
        }
    }

    /// Whether the next check has room, after the `earlier` ones.
    #[inline(always)]
    fn judge(&mut self, check: &Check, earlier: &[Judgement]) -> bool {
        let place = self.places.of_checks[earlier.len()];
        let bucket = &self.buckets[place];
        if matches!(bucket.state, State::Remote) {
            let reports = self.reports.by_ref().take(1 + usize::from(check.share.is_some()));
            return reports.last().is_some_and(|report| report.taken.is_some());
        } else if check.void_at <= self.now {
            return true;
        }
        let is_moot = self.is_moot(check, check.bucket, bucket, earlier);
        let mut has_room = is_moot || self.has_room(check, bucket);
        if let Some(share) = &check.share {
            has_room = self.judge_share(check, share, earlier, has_room);
        }
        if !is_moot && (has_room || check.effect != Effect::IfAdmitted) {
            self.buckets[place].add_pending(check);
        }
        has_room
    }

    /// Whether a pool has room for the check, given whether it has any and what the client has in use of it already.
    #[cold]
    fn judge_share(
        &mut self,
        check: &Check,
        share: &Share,
        earlier: &[Judgement],
        pool_has_room: bool,
    ) -> bool {
        let pool = &self.buckets[self.places.of_checks[earlier.len()]];
        let own = &self.buckets[self.places.of_companions[&share.bucket]];
        if self.is_moot(check, share.bucket, own, earlier) {
            return pool_has_room;
        }
        let free = check.params.size.checked_sub(pool.ahead() + check.cost.max(1));
        let allowance = free.map(|free| fair_share::allowance(share.factor, free, check.params.size));
        let is_within = check.effect == Effect::Refund || allowance.is_some_and(|most| own.ahead() <= most);
        let has_room = pool_has_room && is_within && self.has_room(check, own);
        if has_room || check.effect != Effect::IfAdmitted {
            self.companion(share.bucket).add_pending(check);
        }
        has_room
    }

    #[inline(always)]
    fn has_room(&self, check: &Check, bucket: &OpenBucket) -> bool {
        if check.effect == Effect::Refund {
            return true;
        }
        let in_time = match &bucket.state {
            &State::Counter(mut counter) if check.cost > 0 => {
                if bucket.is_emptied {
                    counter.refund(MAX_COST);
                    counter.add(bucket.state.used());
                }
                counter.wait(&check.params, bucket.pending) <= self.transaction.max_wait
            }
            _ => true,
        };
        in_time && bucket.ahead() + check.cost.max(1) <= check.params.size
    }

    /// Whether the check adds a holder that is in flight already, or releases one that is not.
    #[inline(always)]
    fn is_moot(&self, check: &Check, id: BucketId, bucket: &OpenBucket, earlier: &[Judgement]) -> bool {
        let State::Holders(holders) = &bucket.state else { return false };
        self.is_in_flight(check, id, holders, earlier) != (check.effect == Effect::Refund)
    }

    /// Whether the check's holder is in flight, after the earlier checks of this request have been applied.
    fn is_in_flight(&self, check: &Check, id: BucketId, holders: &Holders, earlier: &[Judgement]) -> bool {
        let mut changes = self.transaction.checks.iter().zip(earlier).filter(|(other, judgement)| {
            judgement.has_room && other.cost > 0 && other.counts_in(id) && other.holder == check.holder
        });
        changes
            .next_back()
            .map_or_else(|| holders.contains(&check.holder), |(it, _)| it.effect != Effect::Refund)
    }

    fn is_report(&self, judgements: &[Judgement]) -> bool {
        let used = |id| self.buckets[self.places.of_companions[&id]].state.used();
        let checks = self.transaction.checks.iter().zip(self.places.of_checks).zip(judgements);
        let costs = checks.filter(|((check, _), _)| check.reporting == Reporting::MayBeReport);
        reported_costs::is_report(costs.map(|((check, place), judgement)| Cost {
            fits: judgement.fits(),
            is_expected: used(check.bucket.sibling(Sibling::ExpectedReports)) > 0
                || used(check.bucket.sibling(Sibling::OwnCosts)) < self.buckets[*place].state.used(),
        }))
    }

    /// Applies check `index` as far as the verdict says, and gives its status.
    #[inline(always)]
    fn settle(&mut self, index: usize, has_room: bool, admitted: bool, is_report: bool) -> BucketStatus {
        let check = &self.transaction.checks[index];
        let penalty = check.guard.as_ref().map(|guard| self.settle_penalty(index, guard, has_room));
        // An attempt under a penalty spends nothing, but a cost that is reported afterwards has been incurred.
        let is_locked_out = penalty.is_some_and(|penalty| self.now < penalty.until);
        let is_report = is_report && check.reporting == Reporting::MayBeReport;
        let effect = match check.effect {
            _ if check.cost == 0 || check.void_at <= self.now => None,
            Effect::IfAdmitted if admitted && has_room && !is_locked_out => Some(Effect::IfAdmitted),
            Effect::IfAdmitted => is_report.then_some(Effect::Debt),
            effect => (effect == Effect::Debt || !is_locked_out).then_some(effect),
        };

        let place = self.places.of_checks[index];
        let used_before = (check.reporting != Reporting::None).then(|| self.buckets[place].state.used());
        let mut status = self.settle_bucket(index, (check.bucket, place), has_room, effect);
        if !check.has_companions() {
            return status;
        }
        if let Some(share) = &check.share {
            let place = self.places.of_companions[&share.bucket];
            let BucketStatus { used, retry_in, .. } =
                self.settle_bucket(index, (share.bucket, place), has_room, effect);
            status.share = Some(ShareStatus { used, retry_in });
        }
        if let Some(estimate) = check.estimate {
            self.settle_estimates(index, estimate, &mut status);
        }
        match (check.reporting, used_before) {
            (Reporting::ExpectsCost, _) if admitted => self.change_expected_reports(index, Effect::Debt),
            (Reporting::MayBeReport, Some(used_before)) if effect.is_some() => {
                self.note_own_cost(index, used_before)
            }
            _ => {}
        }
        status.is_report = is_report;
        penalty.map_or(status, |penalty| status.under(penalty))
    }

    /// Gives one of the buckets in which check `index` counts the `effect`, and reads it.
    #[inline(always)]
    fn settle_bucket(
        &mut self,
        index: usize,
        (id, place): (BucketId, usize),
        has_room: bool,
        effect: Option<Effect>,
    ) -> BucketStatus {
        let (transaction, now) = (self.transaction, self.now);
        let bucket = &mut self.buckets[place];
        bucket.pending = 0;
        bucket.is_emptied = false;
        if !has_room && !transaction.refused {
            bucket.last_refusal = Some(index);
        }
        let taken = effect.and_then(|effect| bucket.state.apply(&transaction.checks[index], effect, now));
        if taken.is_some() {
            bucket.last_change = Some(index);
        }

        let reading =
            Reading { transaction, index, bucket: id, taken: has_room.then(|| taken.unwrap_or(0)), now };
        let params = &transaction.checks[index].params;
        match &bucket.state {
            State::Counter(counter) => reading.of_counter(counter),
            State::Log(log) => {
                reading.status(log.used(), log.fresh_at(params), |to| log.drained_at(params, to))
            }
            State::Holders(holders) => {
                reading.status(holders.used(), holders.fresh_at(), |to| holders.drained_at(to))
            }
            State::Penalty(_) | State::Estimates(_) | State::Remote => {
                let report = self.reports.next().copied().unwrap_or_default();
                let taken = has_room.then_some(report.taken.unwrap_or(0));
                Reading { taken, ..reading }.status(report.used, report.fresh_at, |_| report.room_at)
            }
        }
    }

    /// Holds or releases the check's estimate, and says in its status what is held.
    #[cold]
    fn settle_estimates(&mut self, index: usize, estimate: Estimate, status: &mut BucketStatus) {
        let (check, now) = (&self.transaction.checks[index], self.now);
        let window_end = match &self.buckets[self.places.of_checks[index]].state {
            State::Counter(Counter::Fixed(window)) => window.fresh_at(&check.params),
            _ => Micros::MAX,
        };
        let (settled_at, amount) = match estimate {
            Estimate::Hold { timeout } => {
                (Estimates::settled_at(now, timeout).min(window_end), status.taken.cast_signed())
            }
            Estimate::Release { settled_at, amount } => (settled_at, -amount.cast_signed()),
        };
        let bucket = self.companion(check.bucket.sibling(Sibling::Estimates));
        let held = match &mut bucket.state {
            State::Estimates(estimates) => {
                estimates.change(settled_at, amount, now);
                bucket.last_change = (amount != 0).then_some(index).or(bucket.last_change);
                estimates.held(now)
            }
            _ => self.reports.next().map_or(0, |report| report.used),
        };
        (status.held, status.settled_at) = (held.min(status.used), settled_at);
        if !status.fits && is_full_of_estimates(check, status.used, held) {
            status.retry_in = status.retry_in.map(|wait| wait.min(RETRY_ESTIMATES_IN));
        }
    }

    /// Starts a penalty if none is running and settled costs leave no room. In Redis the script has done that, and
    /// reports on it.
    #[cold]
    fn settle_penalty(&mut self, index: usize, guard: &Guard, has_room: bool) -> PenaltyStatus {
        let (check, now) = (&self.transaction.checks[index], self.now);
        let estimates =
            check.estimate.map(|_| &self.companion(check.bucket.sibling(Sibling::Estimates)).state);
        let held = if let Some(State::Estimates(estimates)) = estimates { estimates.held(now) } else { 0 };
        let used = self.buckets[self.places.of_checks[index]].state.used();
        let is_breach = !has_room && !is_full_of_estimates(check, used, held);
        let bucket = self.companion(guard.bucket);
        let State::Penalty(penalty) = &mut bucket.state else {
            let ListReport { taken, used, fresh_at, .. } = self.reports.next().copied().unwrap_or_default();
            return PenaltyStatus { until: fresh_at, breaches: used, is_earned: taken == Some(1) };
        };
        let is_earned = is_breach && guard.may_start && now >= penalty.end;
        if is_earned {
            penalty.start(&guard.params, now);
            bucket.last_change = Some(index);
        }
        PenaltyStatus { until: penalty.end, breaches: penalty.breaches, is_earned }
    }

    /// Adds what check `index` has charged to its own costs, and uses up one expected report. A plain check's unit is
    /// used up by counting it among the own costs.
    #[cold]
    fn note_own_cost(&mut self, index: usize, used_before: u64) {
        let charged = self.buckets[self.places.of_checks[index]].state.used().saturating_sub(used_before);
        let own_costs = self.companion(self.transaction.checks[index].bucket.sibling(Sibling::OwnCosts));
        let amount = charged + u64::from(own_costs.state.used() < used_before);
        if own_costs.state.add(amount).is_some() {
            own_costs.last_change = Some(index);
        }
        self.change_expected_reports(index, Effect::Refund);
    }

    #[cold]
    fn change_expected_reports(&mut self, index: usize, effect: Effect) {
        let (Check { bucket, tag, .. }, now) = (self.transaction.checks[index], self.now);
        let expected = self.companion(bucket.sibling(Sibling::ExpectedReports));
        let is_moot = effect == Effect::Refund && expected.state.used() == 0;
        if !is_moot && expected.state.apply(&Check::new(bucket, tag, EXPECTED_REPORTS), effect, now).is_some()
        {
            expected.last_change = Some(index);
        }
    }
}

/// Whether a bucket has no room for the check, and would have some without its estimates.
fn is_full_of_estimates(check: &Check, used: u64, held: u64) -> bool {
    let fits = |used: u64| used + check.cost.max(1) <= check.params.size;
    !fits(used) && fits(used.saturating_sub(held))
}
