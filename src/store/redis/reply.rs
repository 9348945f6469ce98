//! From the script's reply to the status of each check.
//!
//! Redis's time is the scarce thing, so the script does not report on each check of a counter. It returns its
//! verdict on each request and what the counters held before the group. The group is replayed here, by the
//! code that the embedded store uses, to learn what is left and when to retry. Only lists, which stay in
//! Redis, are reported on.
//!
//! ```text
//! double time                                         (and no more, if every request was late)
//! u16 damaged keys, u16 long values
//! each request:    its verdict: `A` for admitted, `R` for refused or `L` for late, in lower case if it is a report;
//!                  or `C` for admitted by the sums alone, with no penalty on record and so no report
//! each bucket:     its stored value if that has the short form, else 12 zeros
//! each long value: u16 bucket, 21 bytes
//! each check, four doubles for each of these that it has:
//!   a penalty:     1 if earned now, -1 if running, else 0; breaches; its end; 0
//!   a list:        amount taken or -1 without room, used, fresh at, has room at
//!   a share of it: the same
//!   estimates:     0, the units held, 0, 0
//! ```

use bytes::Buf;

use super::codec::Layout;
use crate::algorithm::{Algorithm, BucketParams, Counter, Micros, Packed};
use crate::store::decide::{self, ListReport, Places, ScriptVerdict};
use crate::store::open_bucket::{OpenBucket, State};
use crate::store::usage::Standing;
use crate::store::{BucketStatus, MayHaveRun, Transaction, funded};

const SHORT_FORM: usize = 12;
const ADMITTED: u8 = b'A';
const CALM: u8 = b'C';
const REFUSED: u8 = b'R';
const LATE: u8 = b'L';

#[derive(Default)]
pub struct Reply {
    /// When the script ran, on the server's clock.
    pub time: Micros,
    pub damaged_keys: u16,
    /// How many requests the replay would have decided otherwise than the script, which is a bug in one.
    pub disagreements: u64,
    /// For each transaction, the status of each check. `None` if it was past its deadline, and changed nothing.
    pub statuses: Vec<Option<Vec<BucketStatus>>>,
}

/// Decodes the reply to `group`. `standings` are those of its funded postings, and `layout` is that of the encoded
/// call. No reply, whatever its bytes, makes this panic.
pub fn decode(
    bytes: &[u8],
    standings: &[Standing],
    group: &[Transaction],
    layout: &Layout,
) -> Result<Reply, MayHaveRun> {
    replay(bytes, standings, group, layout).ok_or(MayHaveRun::UnreadableReply("it does not fit the call"))
}

fn replay(
    mut bytes: &[u8],
    mut standings: &[Standing],
    group: &[Transaction],
    layout: &Layout,
) -> Option<Reply> {
    let time = number(&mut bytes)??;
    if bytes.is_empty() {
        return Some(Reply { time, statuses: vec![None; group.len()], ..Reply::default() });
    }
    let damaged_keys = bytes.try_get_u16_le().ok()?;
    let long_values = bytes.try_get_u16_le().ok()?;
    let verdicts = bytes.split_off(..group.len())?;
    let mut buckets = open_buckets(&mut bytes, &opening_params(group, verdicts, layout)?, long_values, time)?;

    let mut reply = Reply { time, damaged_keys, disagreements: 0, statuses: Vec::with_capacity(group.len()) };
    let (mut reports, mut bucket_of) = (Vec::new(), &layout.of_checks[..]);
    for (transaction, verdict) in group.iter().zip(verdicts) {
        let of_checks = bucket_of.split_off(..transaction.checks.len())?;
        let standings = standings.split_off(..transaction.funded().count())?;
        let admitted = match verdict.to_ascii_uppercase() {
            _ if *verdict == LATE => {
                reply.statuses.push(None);
                continue;
            }
            ADMITTED | CALM => true,
            REFUSED => false,
            _ => return None,
        };
        reports.clear();
        for (check, place) in transaction.checks.iter().zip(of_checks).filter(|_| *verdict != CALM) {
            let is_list = matches!(buckets[*place].state, State::Remote);
            let kinds =
                [check.guard.is_some(), is_list, is_list && check.share.is_some(), check.estimate.is_some()];
            for _ in kinds.into_iter().filter(|is_reported| *is_reported) {
                reports.push(report(&mut bytes)?);
            }
        }
        let decided = ScriptVerdict { admitted, is_report: verdict.is_ascii_lowercase(), reports: &reports };
        let places = Places { of_checks, of_companions: &layout.of_companions };
        let decision = if standings.is_empty() {
            decide::run(transaction, &mut buckets, places, Some(decided), time)
        } else {
            let rooms = standings.iter().map(|standing| standing.room);
            let mut decision = funded::run(transaction, rooms, &mut buckets, places, Some(decided), time);
            funded::restate(transaction, standings, &mut decision.statuses);
            decision
        };
        reply.disagreements += u64::from(decision.disagreed);
        reply.statuses.push(Some(decision.statuses));
    }
    bytes.is_empty().then_some(reply)
}

/// For each bucket, the parameters with which the script opened it: those of the first check that was not late.
/// Companions other than a share have none, since they are not replayed.
fn opening_params<'a>(
    group: &[Transaction<'a>],
    verdicts: &[u8],
    layout: &Layout,
) -> Option<Vec<Option<&'a BucketParams>>> {
    let mut bucket_of = &layout.of_checks[..];
    let mut all_params = vec![None; bucket_of.iter().max()? + 1 + layout.of_companions.len()];
    for (transaction, verdict) in group.iter().zip(verdicts) {
        let buckets = bucket_of.split_off(..transaction.checks.len())?;
        for (check, bucket) in transaction.checks.iter().zip(buckets).filter(|_| *verdict != LATE) {
            all_params[*bucket].get_or_insert(&check.params);
            if let Some(share) = &check.share {
                all_params[layout.of_companions[&share.bucket]].get_or_insert(&check.params);
            }
        }
    }
    Some(all_params)
}

/// Reads the values that the buckets held.
fn open_buckets(
    bytes: &mut &[u8],
    all_params: &[Option<&BucketParams>],
    long_values: u16,
    now: Micros,
) -> Option<Vec<OpenBucket>> {
    let open = |counter: Option<Counter>| OpenBucket::new(counter.map_or(State::Remote, State::Counter));
    let short_values = bytes.split_off(..all_params.len() * SHORT_FORM)?.as_chunks().0;
    let mut buckets: Vec<OpenBucket> = (short_values.iter().zip(all_params))
        .map(|(value, params)| {
            open(params.and_then(|params| Counter::open(short_form(value, params), params, now)))
        })
        .collect();
    for _ in 0..long_values {
        let bucket = usize::from(bytes.try_get_u16_le().ok()?).checked_sub(1)?;
        let [time, count, part] = [(); 3].map(|()| bytes.try_get_uint(7).ok());
        let stored = [time?, count?, part?];
        *buckets.get_mut(bucket)? =
            open(all_params.get(bucket)?.and_then(|params| Counter::open(stored, params, now)));
    }
    Some(buckets)
}

/// Unpacks a stored value, as `lua/open_counter.lua` describes it.
fn short_form(value: &[u8; SHORT_FORM], params: &BucketParams) -> Packed {
    let mut value = &value[..];
    let (time, amounts) = (value.get_uint(7), value.get_uint(5));
    let radix = match params.algorithm {
        Algorithm::FixedWindow => return [time, amounts, 0],
        Algorithm::SlidingWindow => 1 << 20,
        _ => params.window,
    };
    [time, amounts / radix, amounts % radix]
}

fn report(bytes: &mut &[u8]) -> Option<ListReport> {
    Some(ListReport {
        taken: number(bytes)?,
        used: number(bytes)??,
        fresh_at: number(bytes)??,
        room_at: number(bytes)??,
    })
}

/// Reads a double as a whole number, bounded so that sums cannot overflow. The inner `None` stands for a negative
/// number.
fn number(bytes: &mut &[u8]) -> Option<Option<u64>> {
    let number = bytes.try_get_f64_le().ok()?;
    Some((number >= 0.0).then_some((number as u64).min(1 << 53)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::admits;
    use crate::store::tests::subject::{START, per_second, transaction};

    #[test]
    fn each_request_gets_the_scripts_verdict_even_where_the_replay_disagrees() {
        let checks = [per_second("v", Algorithm::FixedWindow, 2)];
        for (verdicts, disagreements) in [("AAR", 0), ("AAA", 1), ("RAA", 1), ("RRA", 2)] {
            let bytes = [&(START as f64).to_le_bytes()[..], &[0; 4], verdicts.as_bytes(), &[0; 12]].concat();
            let layout = Layout { of_checks: vec![0; 3], ..Layout::default() };
            let reply = decode(&bytes, &[], &[transaction(&checks); 3], &layout).unwrap();
            let verdict =
                |statuses: &Vec<BucketStatus>| match admits([(checks[0].role, statuses[0].fits)].into_iter())
                {
                    true => 'A',
                    false => 'R',
                };
            assert_eq!(String::from_iter(reply.statuses.iter().flatten().map(verdict)), verdicts);
            assert_eq!(reply.disagreements, disagreements, "{verdicts}");
        }
    }
}
