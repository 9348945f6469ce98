//! The calls on the ledger's parts in one Redis deployment.

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::time::{Instant, timeout_at};

use super::witness::{BOOK_BYTES, Known, Witness};
use crate::algorithm::Estimates;
use crate::clock::Clock;
use crate::store::redis::codec;
use crate::store::redis::keys::Keys;
use crate::store::redis::pool::{ClockSource, Pool, Script};
use crate::store::usage::{Part, Posting, Row, RowId, RowPage, RowRange, Window};
use crate::store::{MayHaveRun, StoreError, Transaction};

const LIBRARY: &str = concat!(
    "local call, pack, unpack_struct = redis.call, struct.pack, struct.unpack\n",
    include_str!("../lua/estimates.lua"),
    include_str!("rows.lua"),
);
static ACTIONS: LazyLock<Script> =
    LazyLock::new(|| Script::new([LIBRARY, include_str!("actions.lua")].concat()));
static RECORDING: LazyLock<Script> = LazyLock::new(|| {
    let (decide, record) = (codec::SOURCE, include_str!("record.lua"));
    Script::new(format!("local function decide(KEYS)\n{decide}\nend\n{LIBRARY}{record}"))
});
pub(super) const UNREADABLE: MayHaveRun = MayHaveRun::UnreadableReply("it is not a part of the ledger");

pub struct UsageParts {
    pub(super) pool: Arc<Pool>,
    pub(super) keys: Keys,
    pub witness: Arc<Witness>,
    /// The time under `WEIR_CLOCK=node`.
    pub clock: Clock,
    /// The time for each call.
    pub timeout: Duration,
}

/// The postings of one call of the script, which adds the books of their parts to its reply.
pub struct Recording {
    witness: Arc<Witness>,
    parts: Vec<(Part, Known)>,
}

impl Recording {
    pub fn script() -> &'static Script {
        &RECORDING
    }

    /// Reads the books, and gives the reply without them.
    pub fn observe<'a>(&self, reply: &'a [u8]) -> Result<&'a [u8], MayHaveRun> {
        let length = reply.len().checked_sub(self.parts.len() * BOOK_BYTES).ok_or(UNREADABLE)?;
        let (reply, books) = reply.split_at(length);
        self.witness.observe(&self.parts, books, number(&mut &reply[..])?);
        Ok(reply)
    }
}

impl UsageParts {
    pub fn new(pool: Arc<Pool>, keys: Keys) -> Self {
        let witness = Arc::new(Witness::new(0, Arc::default()));
        Self { pool, keys, witness, clock: Clock::default(), timeout: Duration::from_secs(2) }
    }

    /// Adds the group's postings to the keys and the arguments of its call. `None` if it has no posting.
    #[inline]
    pub fn encode(
        &self,
        group: &[Transaction],
        keys: &mut Vec<Bytes>,
        arguments: &mut Vec<Bytes>,
    ) -> Option<Recording> {
        let count: usize = group.iter().map(|transaction| transaction.postings.len()).sum();
        (count > 0).then(|| {
            let (mut parts, mut out) = (Vec::<Part>::new(), Vec::with_capacity(count * 128));
            out.put_slice(&self.witness.node);
            out.put_u16_le(0);
            for (request, transaction) in (1..).zip(group) {
                for posting in transaction.postings {
                    let index =
                        parts.iter().position(|part| *part == posting.meter.part).unwrap_or_else(|| {
                            parts.push(posting.meter.part);
                            parts.len() - 1
                        });
                    out.put_u16_le(request);
                    out.put_u8(posting.when as u8);
                    out.put_u16_le(index as u16 + 1);
                    put_posting(&mut out, posting);
                }
            }
            out[4..6].copy_from_slice(&(parts.len() as u16).to_le_bytes());
            keys.extend(parts.iter().flat_map(|part| self.keys_of(*part)));
            arguments.push(out.into());
            self.recording(parts)
        })
    }

    fn recording(&self, parts: impl IntoIterator<Item = Part>) -> Recording {
        Recording { parts: self.witness.known(parts.into_iter()), witness: Arc::clone(&self.witness) }
    }

    /// Applies postings unless the part has had this node's batch of this number, so it is safe to repeat.
    pub async fn post(&self, part: Part, batch: u64, postings: &[Posting]) -> Result<(), StoreError> {
        let mut input = doubles([batch]);
        postings.iter().for_each(|posting| put_posting(&mut input, posting));
        self.act(part, "post", input, Vec::new()).await.map(drop)
    }

    pub async fn read(
        &self,
        part: Part,
        RowRange { first, end, count, id }: RowRange,
    ) -> Result<RowPage, StoreError> {
        let mut input = doubles([first, end, count as u64]);
        input.extend(id.iter().flat_map(|id| id.0));
        let output = self.act(part, "read", input, Vec::new()).await?;
        let mut output = &output[..];
        let next = Some(number(&mut output)?).filter(|next| *next > first);
        let rows = std::iter::from_fn(|| (!output.is_empty()).then(|| row(&mut output).ok_or(UNREADABLE)));
        Ok(RowPage { rows: rows.collect::<Result<_, _>>()?, next })
    }

    /// Removes some of the rows at these positions, and gives their number.
    pub async fn sweep(&self, part: Part, positions: Range<u64>) -> Result<usize, StoreError> {
        let output = self.act(part, "sweep", doubles([positions.start, positions.end]), Vec::new()).await?;
        Ok(number(&mut &output[..])? as usize)
    }

    /// Runs one action of `actions.lua`, and gives its output.
    pub(super) async fn act(
        &self,
        part: Part,
        action: &'static str,
        input: Vec<u8>,
        more_keys: Vec<Bytes>,
    ) -> Result<Bytes, StoreError> {
        let now = if self.pool.clock() == ClockSource::Node { self.clock.now() } else { 0 };
        let head = [&doubles([now])[..], &self.witness.node].concat();
        let keys = [self.keys.of_tag(part.tag).into()].into_iter().chain(self.keys_of(part)).chain(more_keys);
        let recording = self.recording([part]);
        let reply =
            self.eval(&ACTIONS, keys.collect(), vec![action.into(), head.into(), input.into()]).await?;
        Ok(reply.slice(size_of::<f64>()..recording.observe(&reply)?.len()))
    }

    pub(super) async fn eval(
        &self,
        script: &Script,
        keys: Vec<Bytes>,
        arguments: Vec<Bytes>,
    ) -> Result<Bytes, StoreError> {
        let deadline = Instant::now() + self.timeout;
        let reply = timeout_at(deadline, self.pool.eval(script, keys, arguments, deadline)).await;
        reply.map_err(|_| MayHaveRun::NoReplyInTime)?
    }

    fn keys_of(&self, Part { series, tag, page, is_per_second }: Part) -> [Bytes; 2] {
        const INDEX: &str = ":index";
        let name = format!("u2:{:016x}:{page}{}{INDEX}", series.0, if is_per_second { "s" } else { "" });
        let index = Bytes::from([&self.keys.of_tag(tag)[..], name.as_bytes()].concat());
        [index.slice(..index.len() - INDEX.len()), index]
    }
}

fn put_posting(out: &mut Vec<u8>, Posting { meter, amount, held, timeout, at, .. }: &Posting) {
    let start = out.len();
    out.put_u16_le(0);
    [*amount, *held].into_iter().for_each(|number| out.put_f64_le(number as f64));
    [*timeout, at.unwrap_or(0), meter.length].into_iter().for_each(|number| out.put_f64_le(number as f64));
    out.put_slice(&meter.row.0);
    out.put_u8(size_of_val(&meter.edges[..]) as u8);
    meter.edges.iter().for_each(|edge| out.put_f64_le(*edge as f64));
    out.put_u16_le(meter.descriptor.len() as u16);
    out.put_slice(meter.descriptor.as_bytes());
    let length = (out.len() - start - 2) as u16;
    out[start..start + 2].copy_from_slice(&length.to_le_bytes());
}

pub(super) fn doubles(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    numbers.into_iter().flat_map(|number| (number as f64).to_le_bytes()).collect()
}

pub(super) fn number(bytes: &mut &[u8]) -> Result<u64, MayHaveRun> {
    bytes.try_get_f64_le().map(|number| (number as u64).min(1 << 53)).map_err(|_| UNREADABLE)
}

/// Reads a row's field and its value, as `rows.lua` describes them.
fn row(bytes: &mut &[u8]) -> Option<Row> {
    let (to, id) = (bytes.try_get_uint(5).ok()?, RowId(bytes.try_get_u128().ok()?.to_be_bytes()));
    let length = bytes.try_get_u16_le().ok()?;
    let value = &mut bytes.split_off(..length.into())?;
    let used = value.try_get_f64_le().ok()? as i64;
    let window = Window { from: number(value).ok()?, to, next_to: number(value).ok()? };
    let (estimates_bytes, carried_bytes) = (value.try_get_u16_le().ok()?, value.try_get_u16_le().ok()?);
    let estimates = &mut value.split_off(..estimates_bytes.into())?;
    let estimates = std::iter::from_fn(|| Some([number(estimates).ok()?, number(estimates).ok()?]));
    let descriptor = String::from_utf8_lossy(value.get(carried_bytes.into()..)?).into_owned();
    Some(Row { id, descriptor, window, used, estimates: Estimates(estimates.collect()) })
}
