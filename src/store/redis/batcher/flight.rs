//! One call of the script, from the choice of its jobs until its reply.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::clock_offset::ClockOffset;
use super::congestion::Sample;
use super::job::{Caller, Job, OwnedTransaction};
use super::transport::{CallFailure, GroupReply, ScriptCall, Transport};
use crate::algorithm::Micros;
use crate::store::Tag;

/// The most weight in one call, which is under a millisecond of Redis's time. A single transaction may be heavier,
/// and then travels alone.
const GROUP_WEIGHT: usize = 256;

/// What a lane keeps of a call in flight. The call's future has the transactions.
pub struct Flight {
    pub id: u64,
    pub tag: Option<Tag>,
    pub callers: Vec<Caller>,
    pub sample: Sample,
}

/// A call that has ended, with its transactions and its result.
pub struct CompletedCall {
    pub id: u64,
    /// The transactions, in the order of the flight's callers.
    pub works: Vec<OwnedTransaction>,
    pub result: Result<GroupReply, CallFailure>,
}

/// Divides jobs into the groups that can each be one call. Jobs of one group stay in order.
pub fn into_groups(mut jobs: Vec<Job>) -> Vec<Vec<Job>> {
    let key = |job: &Job| job.work.tag;
    if !jobs.is_sorted_by_key(key) {
        jobs.sort_by_key(key);
    }
    let is_one_group = jobs.first().map(key) == jobs.last().map(key)
        && jobs.iter().map(|job| job.work.weight).sum::<usize>() <= GROUP_WEIGHT;
    if is_one_group && !jobs.is_empty() {
        return vec![jobs];
    }
    let mut groups = Vec::<Vec<Job>>::new();
    let mut weight = 0;
    for job in jobs {
        weight += job.work.weight;
        match groups.last_mut().filter(|group| weight <= GROUP_WEIGHT && key(&group[0]) == key(&job)) {
            Some(group) => group.push(job),
            None => {
                weight = job.work.weight;
                groups.push(vec![job]);
            }
        }
    }
    groups
}

/// Starts a call. `sample` has all but the group's weight.
pub fn launch<T: Transport>(
    transport: Arc<T>,
    id: u64,
    group: Vec<Job>,
    clock: &ClockOffset,
    mut sample: Sample,
) -> (Flight, BoxFuture<'static, CompletedCall>) {
    let mut retry_until = sample.sent;
    let mut deadlines = Vec::with_capacity(group.len());
    for Job { work, caller } in &group {
        sample.weight += work.weight;
        retry_until = retry_until.max(caller.deadline);
        deadlines.push(if work.needs_deadline() { clock.on_server(caller.deadline) } else { Micros::MAX });
    }
    let tag = group.first().and_then(|job| job.work.tag);
    let (works, callers): (Vec<OwnedTransaction>, _) =
        group.into_iter().map(|job| (job.work, job.caller)).unzip();
    let call = async move {
        let group = Vec::from_iter(works.iter().map(OwnedTransaction::transaction));
        let result = transport.run(ScriptCall { group: &group, deadlines: &deadlines, retry_until }).await;
        CompletedCall { id, works, result }
    };
    (Flight { id, tag, callers, sample }, Box::pin(call))
}
