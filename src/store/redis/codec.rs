//! The script, and how a group of transactions travels to it.
//!
//! The argument is one little-endian string, because each separate one costs Redis a Lua string. Amounts and
//! instants are doubles. Requests and checks are both triples of one shape, so that the script unpacks them all
//! at once. Buckets, limits and positions are numbered from one, as in Lua.
//!
//! ```text
//! the node's time or 0, the earliest deadline, the latest deadline, u16 requests, u16 runs
//! each run:     u16 last bucket, total cost, u8 algorithm, PARAMS       (only if the group is plain)
//! each limit:   u8 algorithm, u8 effect, u16 role, u32 share's factor, u8 guard, u8 reporting, extra, void at, PARAMS,
//!               u8 estimate, with a guard: first length, factor, max, forget after, and with an estimate: its
//!               timeout or instant, and the amount released                  (only if it is not)
//! each request: its deadline
//! each request: u16 checks, u16 refused, longest wait
//!   each check: u16 bucket, u16 limit, cost
//! each check:   16 bytes of holder under `concurrency`, and u16 bucket for each of its companions
//! u16 triples, u16 runs or limits, and u32 each: the positions of the deadlines and the triples
//!
//! guard:        0 for none, 1 if the penalty is only read, 2 if it may start
//! estimate:     0 for none, 1 to hold, 2 to release
//! PARAMS:       rate, size, window, u8 bytes of edges, a window's jitter or else max_used, [4 calendar edges]
//! ```
//!
//! A plain group's runs serve as its limits, because Redis hashes every byte of the argument.

use bytes::{BufMut, Bytes};
use hashbrown::HashMap;

use super::keys::Keys;
use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, Micros, PenaltyParams};
use crate::store::{BucketId, Check, Effect, Estimate, Role, Tag, Transaction};

pub const SOURCE: &str = concat!(
    include_str!("lua/prelude.lua"),
    include_str!("lua/plain_group.lua"),
    include_str!("lua/general.lua"),
    include_str!("lua/counters.lua"),
    include_str!("lua/sliding_log.lua"),
    include_str!("lua/concurrency.lua"),
    include_str!("lua/penalty.lua"),
    include_str!("lua/estimates.lua"),
    include_str!("lua/any_request.lua"),
    include_str!("lua/any_group.lua"),
);

/// An estimate of the most bytes that one encoded run or limit takes.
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

/// Whether `lua/plain_group.lua` can decide a transaction: it has only enforced costs, each on a counter of its
/// own that makes nobody wait.
pub fn is_plain(transaction: &Transaction) -> bool {
    use Algorithm::{FixedWindow, SlidingWindow, TokenBucket};
    let checks = transaction.checks;
    let is_plain = |(index, check): (usize, &Check)| {
        matches!(check.params.algorithm, FixedWindow | SlidingWindow | TokenBucket)
            && (check.effect, check.role, check.extra) == (Effect::IfAdmitted, Role::Enforced, 0)
            && !check.has_companions()
            && (1..=MAX_AMOUNT).contains(&check.cost)
            && checks[..index].iter().all(|earlier| earlier.bucket != check.bucket)
    };
    !transaction.refused && checks.iter().enumerate().all(is_plain)
}

/// Encodes a group as the script's keys and argument. The group must have from one to `MAX_CHECKS` checks.
pub fn encode(names: &Keys, group: &[Transaction], timing: &Timing) -> EncodedCall {
    let Summary { limits, mut buckets, mut bucket_of, mut limit_of, is_plain } = Summary::of(group);
    let (runs, keys);
    let mut of_companions = HashMap::new();
    if is_plain {
        let order;
        (runs, order) = sort_into_runs(&mut buckets);
        for (bucket, limit) in bucket_of.iter_mut().zip(&mut limit_of) {
            (*bucket, *limit) = (buckets[*bucket].position, buckets[*bucket].run);
        }
        keys = names.of_call(order.iter().map(|index| buckets[*index].check).map(|it| (it.tag, &it.bucket)));
    } else {
        let mut all: Vec<(Tag, BucketId)> =
            buckets.iter().map(|it| (it.check.tag, it.check.bucket)).collect();
        for check in group.iter().flat_map(|transaction| transaction.checks) {
            for (id, _) in check.companions() {
                of_companions.entry(id).or_insert_with(|| {
                    all.push((check.tag, id));
                    all.len() - 1
                });
            }
        }
        (runs, keys) = (Vec::new(), names.of_call(all.iter().map(|(tag, id)| (*tag, id))));
    }

    let deadlines = (0..group.len()).map(|index| timing.deadlines.get(index).copied().unwrap_or(Micros::MAX));
    let triples = group.len() + bucket_of.len();
    let mut out =
        Vec::with_capacity((1 + runs.len().max(limits.len())) * LIMIT_BYTES + 2 * triples * TRIPLE_BYTES);
    for instant in [timing.now, deadlines.clone().min(), deadlines.clone().max()] {
        put_number(&mut out, instant.unwrap_or(0));
    }
    out.put_u16_le(group.len() as u16);
    out.put_u16_le(runs.len() as u16);
    if is_plain {
        runs.iter().for_each(|run| put_run(&mut out, run, &limits[run.limit].params, timing.max_jitter));
    } else {
        limits.iter().for_each(|limit| put_limit(&mut out, limit, timing.max_jitter));
    }
    let deadlines_at = out.len();
    deadlines.for_each(|deadline| put_number(&mut out, deadline));
    let triples_at = out.len();
    let mut numbers = bucket_of.iter().zip(limit_of);
    for transaction in group {
        put_triple(&mut out, transaction.checks.len(), transaction.refused.into(), transaction.max_wait);
        for (check, (bucket, limit)) in transaction.checks.iter().zip(&mut numbers) {
            put_triple(&mut out, bucket + 1, limit + 1, check.cost);
        }
    }
    if !is_plain {
        for check in group.iter().flat_map(|transaction| transaction.checks) {
            if check.params.algorithm == Algorithm::Concurrency {
                out.put_slice(&check.holder);
            }
            check.companions().for_each(|(id, _)| out.put_u16_le(of_companions[&id] as u16 + 1));
        }
    }
    out.put_u16_le(triples as u16);
    out.put_u16_le(if is_plain { runs.len() } else { limits.len() } as u16);
    for offset in [deadlines_at, triples_at] {
        out.put_u32_le(offset as u32 + 1);
    }
    EncodedCall { keys, argument: out.into(), layout: Layout { of_checks: bucket_of, of_companions } }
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
    /// Every transaction is plain, and each bucket has one limit and a total that a double holds exactly.
    is_plain: bool,
}

struct BucketTotal<'a> {
    /// The first check that names the bucket.
    check: &'a Check,
    limit: usize,
    total: u64,
    /// In a plain group, the bucket's run and its place among the call's buckets. `sort_into_runs` sets both.
    run: usize,
    position: usize,
}

impl<'a> Summary<'a> {
    fn of(group: &[Transaction<'a>]) -> Self {
        let count = group.iter().map(|transaction| transaction.checks.len()).sum();
        let mut indexes = HashMap::<&BucketId, usize>::with_capacity(count);
        let mut summary = Self {
            limits: Vec::new(),
            buckets: Vec::with_capacity(count),
            bucket_of: Vec::with_capacity(count),
            limit_of: Vec::with_capacity(count),
            is_plain: group.iter().all(is_plain),
        };
        for check in group.iter().flat_map(|transaction| transaction.checks) {
            let limit =
                summary.limits.iter().position(|known| has_same_limit(known, check)).unwrap_or_else(|| {
                    summary.limits.push(check);
                    summary.limits.len() - 1
                });
            let index = *indexes.entry(&check.bucket).or_insert_with(|| {
                summary.buckets.push(BucketTotal { check, limit, total: 0, run: 0, position: 0 });
                summary.buckets.len() - 1
            });
            let bucket = &mut summary.buckets[index];
            bucket.total = bucket.total.saturating_add(check.cost);
            summary.is_plain &= bucket.limit == limit && bucket.total <= MAX_AMOUNT;
            summary.bucket_of.push(index);
            summary.limit_of.push(limit);
        }
        summary
    }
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

/// Gives the runs, and the index of each bucket in their order.
fn sort_into_runs(buckets: &mut [BucketTotal]) -> (Vec<Run>, Vec<usize>) {
    // A counting sort, since a group has few runs. `end` is first each run's length, and then its start.
    let mut runs = Vec::<Run>::new();
    for &mut BucketTotal { limit, total, ref mut run, .. } in &mut *buckets {
        *run = runs.iter().position(|run| run.limit == limit && run.total == total).unwrap_or_else(|| {
            runs.push(Run { limit, total, end: 0 });
            runs.len() - 1
        });
        runs[*run].end += 1;
    }
    let mut start = 0;
    for run in &mut runs {
        start += std::mem::replace(&mut run.end, start);
    }
    let mut order = vec![0; buckets.len()];
    for (index, bucket) in buckets.iter_mut().enumerate() {
        bucket.position = runs[bucket.run].end;
        order[bucket.position] = index;
        runs[bucket.run].end += 1;
    }
    (runs, order)
}

fn put_run(out: &mut Vec<u8>, run: &Run, params: &BucketParams, max_jitter: Micros) {
    out.put_u16_le(run.end as u16);
    put_number(out, run.total);
    out.put_u8(params.algorithm as u8);
    put_params(out, params, max_jitter);
}

fn put_limit(out: &mut Vec<u8>, check: &Check, max_jitter: Micros) {
    out.put_slice(&[check.params.algorithm as u8, check.effect as u8]);
    out.put_u16_le(match check.role {
        Role::Enforced => 0,
        Role::Advisory => 1,
        Role::Quota { rule } => rule + 2,
    });
    out.put_u32_le(check.share.map_or(0, |share| share.factor));
    out.put_slice(&[check.guard.map_or(0, |guard| 1 + u8::from(guard.may_start)), check.reporting as u8]);
    put_number(out, check.extra);
    put_number(out, check.void_at);
    put_params(out, &check.params, max_jitter);
    let (kind, numbers) = match check.estimate {
        None => (0, None),
        Some(Estimate::Hold { timeout }) => (1, Some([timeout, 0])),
        Some(Estimate::Release { settled_at, amount }) => (2, Some([settled_at, amount])),
    };
    out.put_u8(kind);
    if let Some(PenaltyParams { first, factor, max, forget_after }) = check.guard.map(|guard| guard.params) {
        [first, factor, max, forget_after].into_iter().for_each(|number| put_number(out, number));
    }
    numbers.into_iter().flatten().for_each(|number| put_number(out, number));
}

/// All keys of a window would expire in one millisecond, and Redis stalls while it frees them. So each call
/// gives its new keys a random extra life. That is at most one window, which keeps short windows' keys few.
fn put_params(out: &mut Vec<u8>, params: &BucketParams, max_jitter: Micros) {
    let is_window = matches!(params.algorithm, Algorithm::FixedWindow | Algorithm::SlidingWindow);
    [params.rate, params.size, params.window].into_iter().for_each(|number| put_number(out, number));
    out.put_u8(params.boundaries.map_or(0, |edges| size_of_val(&edges) as u8));
    put_number(
        out,
        if is_window { fastrand::u64(0..=max_jitter.min(params.window)) } else { params.max_used },
    );
    params.boundaries.into_iter().flatten().for_each(|edge| put_number(out, edge));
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
