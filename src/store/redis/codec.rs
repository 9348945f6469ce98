//! How a group of transactions travels to the script.
//!
//! The argument is one little-endian string, because each separate one costs Redis a Lua string. Amounts and
//! instants are doubles. Requests and checks are both triples of one shape, so that the script unpacks them all
//! at once. Buckets, limits and positions are numbered from one, as in Lua.
//!
//! ```text
//! the node's time or 0, the earliest deadline, the latest deadline, u16 requests, u16 runs, u16 penalties, u8 1 if any
//!   request is stepped
//! each limit:   u16 last bucket, total cost, u8 algorithm, rate, size, window, a window's jitter or else max_used,
//!               u8 bytes of edges, u8 bytes of options, [4 calendar edges], [OPTIONS]
//! each request: its deadline
//! each request: u16 checks, u16 refused, longest wait
//!   each check: u16 bucket, u16 limit, cost
//! each check:   16 bytes of holder and u8 1 if it is new, under `concurrency`; and u16 bucket for each of its companions
//! u16 limits, u32 the position of the deadlines, the SPAN of all requests, the SPAN of the stepped ones
//!
//! OPTIONS:      u8 effect, u16 role, u32 share's factor, u8 guard, u8 reporting, u8 estimate, extra, void at;
//!               with a guard: first length, factor, max, forget after; with an estimate: its timeout or instant, and
//!               the amount released
//! guard:        0 for none, 1 if the penalty is only read, 2 if it may start
//! estimate:     0 for none, 1 to hold, 2 to release
//! SPAN:         u16 first request, u16 last request, u16 triples, u32 their position, u32 that of their companions
//! ```
//!
//! A bucket is *summed* if the script can charge it for the whole group at once. Those come first, in *runs* that share
//! a limit and a total, and the runs are the first limits. Other buckets follow, then companions, and penalties last. A
//! request is *stepped* if it is refused already or has a bucket that is not summed.

use bytes::{BufMut, Bytes};
use hashbrown::HashMap;

use super::keys::Keys;
use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, Micros, PenaltyParams};
use crate::store::check::Form;
use crate::store::{BucketId, Check, Effect, Estimate, Reporting, Role, Tag, Transaction};

/// An estimate of the most bytes that one encoded limit takes.
const LIMIT_BYTES: usize = 96;
const TRIPLE_BYTES: usize = 12;

/// The times that a call tells the script.
#[derive(Clone, Copy, Default)]
pub struct Timing<'a> {
    /// The node's time, if the script must not read the server's.
    pub now: Option<Micros>,
    /// For each transaction, the instant on the server's clock after which it must not run. A transaction
    /// with none here has no deadline.
    pub deadlines: &'a [Micros],
    /// The longest that the key of a window may outlive it.
    pub max_jitter: Micros,
}

pub struct EncodedCall {
    pub keys: Vec<Bytes>,
    pub argument: Bytes,
    pub layout: Layout,
}

/// Where a group's buckets are among those of its call. The first bucket is the second key.
#[derive(Default)]
pub struct Layout {
    /// For each check of the group, the index of its own bucket.
    pub of_checks: Vec<usize>,
    pub of_companions: HashMap<BucketId, usize>,
}

/// Where a request begins among the triples and among the companions.
#[derive(Clone, Copy, Default)]
struct Mark {
    request: usize,
    triples_at: usize,
    parts_at: usize,
}

/// Encodes a group as the script's keys and argument. The group must have from one to `MAX_CHECKS` checks.
pub fn encode(names: &Keys, group: &[Transaction], timing: &Timing) -> EncodedCall {
    let Summary { limits, mut buckets, mut bucket_of, mut limit_of, has_parts } = Summary::of(group);
    let (mut runs, order) = sort_into_runs(&mut buckets);
    let (run_count, summed) = (runs.len(), runs.last().map_or(0, |run| run.end));
    for (bucket, limit) in bucket_of.iter_mut().zip(&mut limit_of) {
        let BucketTotal { run, position, .. } = buckets[*bucket];
        *bucket = position;
        *limit = run.or_else(|| runs.iter().position(|run| run.limit == *limit)).unwrap_or_else(|| {
            runs.push(Run { limit: *limit, total: 0, end: 0 });
            runs.len() - 1
        });
    }

    let own = order.iter().map(|index| buckets[*index].check).map(|it| (it.tag, &it.bucket));
    let (keys, of_companions, penalties) = if has_parts {
        let (companions, places, penalties) = place_companions(group, order.len());
        let all = Vec::from_iter(own.chain(companions.iter().map(|(tag, id)| (*tag, id))));
        (names.of_call(all.into_iter()), places, penalties)
    } else {
        (names.of_call(own), HashMap::new(), 0)
    };

    let deadlines = (0..group.len()).map(|index| timing.deadlines.get(index).copied().unwrap_or(Micros::MAX));
    let triples = group.len() + bucket_of.len();
    let mut out = Vec::with_capacity((1 + runs.len()) * LIMIT_BYTES + 2 * triples * TRIPLE_BYTES);
    for instant in [timing.now, deadlines.clone().min(), deadlines.clone().max()] {
        put_number(&mut out, instant.unwrap_or(0));
    }
    [group.len(), run_count, penalties].into_iter().for_each(|count| out.put_u16_le(count as u16));
    let has_steps = summed < order.len() || group.iter().any(|transaction| transaction.refused);
    out.put_u8(has_steps.into());
    runs.iter().for_each(|run| put_limit(&mut out, run, limits[run.limit], timing.max_jitter));
    let deadlines_at = out.len();
    deadlines.for_each(|deadline| put_number(&mut out, deadline));

    let first = Mark { request: 0, triples_at: out.len(), parts_at: 0 };
    let (mut parts, mut stepped, mut next) = (Vec::new(), None, first);
    let mut numbers = bucket_of.iter().zip(limit_of);
    for transaction in group {
        let (start, mut is_stepped) = (next, transaction.refused);
        put_triple(&mut out, transaction.checks.len(), transaction.refused.into(), transaction.max_wait);
        for (check, (bucket, limit)) in transaction.checks.iter().zip(&mut numbers) {
            put_triple(&mut out, bucket + 1, limit + 1, check.cost);
            is_stepped |= *bucket >= summed;
            if has_parts {
                if check.params.algorithm == Algorithm::Concurrency {
                    parts.put_slice(&check.holder);
                    parts.put_u8((check.is_new_holder && check.effect != Effect::Refund).into());
                }
                check.companions().for_each(|(id, _)| parts.put_u16_le(of_companions[&id] as u16 + 1));
            }
        }
        next = Mark { request: start.request + 1, triples_at: out.len(), parts_at: parts.len() };
        if is_stepped {
            stepped = Some((stepped.map_or(start, |(start, _)| start), next));
        }
    }
    out.put_slice(&parts);

    out.put_u16_le(runs.len() as u16);
    out.put_u32_le(deadlines_at as u32 + 1);
    for (start, end) in [(first, next), stepped.unwrap_or((first, next))] {
        let triples = (end.triples_at - start.triples_at) / TRIPLE_BYTES;
        [start.request + 1, end.request, triples].into_iter().for_each(|count| out.put_u16_le(count as u16));
        out.put_u32_le(start.triples_at as u32 + 1);
        out.put_u32_le((next.triples_at + start.parts_at) as u32 + 1);
    }
    EncodedCall { keys, argument: out.into(), layout: Layout { of_checks: bucket_of, of_companions } }
}

/// The distinct companions of a group with the penalties last, the index of each among all buckets if they begin at
/// `first`, and the number of penalties.
fn place_companions(
    group: &[Transaction],
    first: usize,
) -> (Vec<(Tag, BucketId)>, HashMap<BucketId, usize>, usize) {
    let (mut all, mut places, mut others) = (Vec::new(), HashMap::new(), 0);
    for wants_penalties in [false, true] {
        others = all.len();
        for check in group.iter().flat_map(|it| it.checks).filter(|check| check.has_companions()) {
            let companions = check.companions();
            for (id, _) in companions.filter(|(_, form)| matches!(form, Form::Penalty(_)) == wants_penalties)
            {
                places.entry(id).or_insert_with(|| {
                    all.push((check.tag, id));
                    first + all.len() - 1
                });
            }
        }
    }
    let penalties = all.len() - others;
    (all, places, penalties)
}

/// The distinct limits and buckets of a group, each in the order of first mention.
struct Summary<'a> {
    /// Each limit is given by the first check that has it. The checks of a group have few distinct ones.
    limits: Vec<&'a Check>,
    buckets: Vec<BucketTotal<'a>>,
    /// For each check, its index in `buckets`.
    bucket_of: Vec<usize>,
    /// For each check, its index in `limits`.
    limit_of: Vec<usize>,
    /// Some check has a holder or a companion.
    has_parts: bool,
}

struct BucketTotal<'a> {
    /// The first check that names the bucket.
    check: &'a Check,
    limit: usize,
    total: u64,
    is_summed: bool,
    /// The run of a summed bucket, and the bucket's place among those of the call. `sort_into_runs` sets both.
    run: Option<usize>,
    position: usize,
}

impl<'a> Summary<'a> {
    fn of(group: &[Transaction<'a>]) -> Self {
        let count = group.iter().map(|transaction| transaction.checks.len()).sum();
        let mut indexes = HashMap::<&BucketId, usize>::with_capacity(count);
        let (mut limits, mut buckets) = (Vec::<&Check>::new(), Vec::with_capacity(count));
        let (mut bucket_of, mut limit_of) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for transaction in group {
            for check in transaction.checks {
                let limit =
                    limits.iter().position(|known| has_same_limit(known, check)).unwrap_or_else(|| {
                        limits.push(check);
                        limits.len() - 1
                    });
                let index = *indexes.entry(&check.bucket).or_insert_with(|| {
                    let is_summed = can_be_summed(check);
                    buckets.push(BucketTotal { check, limit, total: 0, is_summed, run: None, position: 0 });
                    buckets.len() - 1
                });
                let bucket = &mut buckets[index];
                bucket.total = bucket.total.saturating_add(check.cost);
                bucket.is_summed &= bucket.limit == limit && check.cost > 0 && bucket.total <= MAX_AMOUNT;
                bucket_of.push(index);
                limit_of.push(limit);
            }
        }
        let has_parts =
            limits.iter().any(|it| it.has_companions() || it.params.algorithm == Algorithm::Concurrency);
        Self { limits, buckets, bucket_of, limit_of, has_parts }
    }
}

/// Whether the check only adds its cost to a counter that makes nobody wait, provided that there is room.
fn can_be_summed(check: &Check) -> bool {
    use Algorithm::{FixedWindow, SlidingWindow, TokenBucket};
    matches!(check.params.algorithm, FixedWindow | SlidingWindow | TokenBucket)
        && check.effect != Effect::Refund
        && (check.extra, check.void_at, check.reporting) == (0, Micros::MAX, Reporting::None)
        && check.share.is_none()
        && check.estimate.is_none()
}

/// Whether two checks differ in no more than their buckets, cost and holder.
fn has_same_limit(one: &Check, other: &Check) -> bool {
    let of_companions = |check: &Check| {
        (
            check.guard.map(|it| (it.params, it.may_start)),
            check.share.map(|it| it.factor),
            check.reporting,
            check.estimate,
        )
    };
    one.params == other.params
        && (one.effect, one.role, one.extra, one.void_at)
            == (other.effect, other.role, other.extra, other.void_at)
        && (!(one.has_companions() || other.has_companions()) || of_companions(one) == of_companions(other))
}

/// Buckets that are next to each other in the call, and have the same limit and the same total.
struct Run {
    limit: usize,
    total: u64,
    /// The number of buckets in this run and those before it.
    end: usize,
}

/// Gives the runs, and the index of each bucket in the order of the call.
fn sort_into_runs(buckets: &mut [BucketTotal]) -> (Vec<Run>, Vec<usize>) {
    // A counting sort, since a group has few runs. `end` is first each run's length, and then its start.
    let mut runs = Vec::<Run>::new();
    for &mut BucketTotal { limit, total, ref mut run, .. } in buckets.iter_mut().filter(|it| it.is_summed) {
        let index =
            runs.iter().position(|run| run.limit == limit && run.total == total).unwrap_or_else(|| {
                runs.push(Run { limit, total, end: 0 });
                runs.len() - 1
            });
        runs[index].end += 1;
        *run = Some(index);
    }
    let mut start = 0;
    for run in &mut runs {
        start += std::mem::replace(&mut run.end, start);
    }
    let mut order = vec![0; buckets.len()];
    for (index, bucket) in buckets.iter_mut().enumerate() {
        let next = bucket.run.map_or(&mut start, |run| &mut runs[run].end);
        bucket.position = *next;
        order[*next] = index;
        *next += 1;
    }
    (runs, order)
}

/// All keys of a window would expire in one millisecond, and Redis stalls while it frees them. So each call
/// gives its new keys a random extra life. That is at most one window, which keeps short windows' keys few.
fn put_limit(out: &mut Vec<u8>, run: &Run, check: &Check, max_jitter: Micros) {
    let BucketParams { algorithm, rate, size, window, boundaries, max_used } = check.params;
    let is_window = matches!(algorithm, Algorithm::FixedWindow | Algorithm::SlidingWindow);
    let jitter_or_max_used = if is_window { fastrand::u64(0..=max_jitter.min(window)) } else { max_used };
    out.put_u16_le(run.end as u16);
    put_number(out, run.total);
    out.put_u8(algorithm as u8);
    [rate, size, window, jitter_or_max_used].into_iter().for_each(|number| put_number(out, number));
    out.put_slice(&[boundaries.map_or(0, |edges| size_of_val(&edges) as u8), 0]);
    let length_at = out.len() - 1;
    boundaries.into_iter().flatten().for_each(|edge| put_number(out, edge));
    if !has_same_limit(check, &Check::new(check.bucket, check.tag, check.params)) {
        let start = out.len();
        put_options(out, check);
        out[length_at] = (out.len() - start) as u8;
    }
}

fn put_options(out: &mut Vec<u8>, check: &Check) {
    out.put_u8(check.effect as u8);
    out.put_u16_le(match check.role {
        Role::Enforced => 0,
        Role::Advisory => 1,
        Role::Quota { rule } => rule + 2,
    });
    out.put_u32_le(check.share.map_or(0, |share| share.factor));
    let (estimate, numbers) = match check.estimate {
        None => (0, None),
        Some(Estimate::Hold { timeout }) => (1, Some([timeout, 0])),
        Some(Estimate::Release { settled_at, amount }) => (2, Some([settled_at, amount])),
    };
    out.put_slice(&[
        check.guard.map_or(0, |guard| 1 + u8::from(guard.may_start)),
        check.reporting as u8,
        estimate,
    ]);
    put_number(out, check.extra);
    put_number(out, check.void_at);
    if let Some(PenaltyParams { first, factor, max, forget_after }) = check.guard.map(|guard| guard.params) {
        [first, factor, max, forget_after].into_iter().for_each(|number| put_number(out, number));
    }
    numbers.into_iter().flatten().for_each(|number| put_number(out, number));
}

fn put_triple(out: &mut Vec<u8>, first: usize, second: usize, amount: u64) {
    let mut triple = [0; TRIPLE_BYTES];
    triple[..2].copy_from_slice(&(first as u16).to_le_bytes());
    triple[2..4].copy_from_slice(&(second as u16).to_le_bytes());
    triple[4..].copy_from_slice(&(amount as f64).to_le_bytes());
    out.extend_from_slice(&triple);
}

fn put_number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(&(number as f64).to_le_bytes());
}
