//! The calls on the ledger's parts in one Redis deployment.

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::time::{Instant, timeout_at};

use super::postings::{Demands, Numbers, put_posting};
use super::witness::{BOOK_BYTES, Known, Witness};
use crate::algorithm::Estimates;
use crate::clock::Clock;
use crate::store::redis::codec::Layout;
use crate::store::redis::keys::Keys;
use crate::store::redis::pool::{ClockSource, Pool, Script};
use crate::store::redis::source;
use crate::store::usage::{
    Part, Posting, Row, RowId, RowPage, RowRange, Spent, Split, Standing, Wallet, Window,
};
use crate::store::{MayHaveRun, StoreError, Tag, Transaction};

static ACTIONS: LazyLock<Script> = LazyLock::new(|| Script::new(source::ACTIONS.as_str()));
static RECORDING: LazyLock<Script> = LazyLock::new(|| Script::new(source::RECORD.as_str()));
/// Gives the value of each wallet, or zeros.
static WALLETS: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local all = redis.call('MGET', unpack(KEYS, 2)) \
         for at = 1, #all do if not all[at] or #all[at] ~= 14 then all[at] = string.rep('\\0', 14) end end \
         return table.concat(all)",
    )
});

const STANDING_BYTES: usize = 40;
const WALLET_BYTES: usize = 14;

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
    /// The number of funded postings.
    funded: usize,
}

impl Recording {
    pub fn script() -> &'static Script {
        &RECORDING
    }

    /// Reads the books and the standings, and gives the reply without them.
    pub fn observe<'a>(&self, reply: &'a [u8]) -> Result<(&'a [u8], Vec<Standing>), MayHaveRun> {
        let split = |bytes: &'a [u8], last: usize| bytes.len().checked_sub(last).map(|at| bytes.split_at(at));
        let (reply, books) = split(reply, self.parts.len() * BOOK_BYTES).ok_or(UNREADABLE)?;
        let (reply, standings) = split(reply, self.funded * STANDING_BYTES).ok_or(UNREADABLE)?;
        self.witness.observe(&self.parts, books, number(&mut &reply[..])?);
        let standing = |mut bytes: &[u8]| {
            let [room, counted, credits, overage, balance] = [(); 5].map(|()| signed(bytes.get_f64_le()));
            Standing { room: room.max(0).unsigned_abs(), counted, credits, overage, balance }
        };
        Ok((reply, standings.chunks(STANDING_BYTES).map(standing).collect()))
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
        layout: &Layout,
        keys: &mut Vec<Bytes>,
        arguments: &mut Vec<Bytes>,
    ) -> Option<Recording> {
        let count: usize = group.iter().map(|transaction| transaction.postings.len()).sum();
        (count > 0).then(|| {
            let (mut parts, mut out) = (Vec::<Part>::new(), Vec::with_capacity(count * 128));
            let postings = group.iter().flat_map(|transaction| transaction.postings);
            for Posting { meter, .. } in postings {
                if !parts.contains(&meter.part) {
                    parts.push(meter.part);
                }
            }
            let funded = group.iter().map(|transaction| transaction.funded().count()).sum();
            out.put_slice(&self.witness.node);
            [keys.len(), parts.len(), funded].into_iter().for_each(|count| out.put_u16_le(count as u16));
            keys.extend(parts.iter().flat_map(|part| self.keys_of(*part)));
            let demands = LazyCell::new(|| Demands::of(group));
            let mut bucket_of = &layout.of_checks[..];
            for (request, transaction) in (1..).zip(group) {
                let buckets = bucket_of.split_off(..transaction.checks.len()).unwrap_or_default();
                let mut funded = transaction.funded().peekable();
                for posting in transaction.postings {
                    let part = parts.iter().position(|part| *part == posting.meter.part).unwrap_or_default();
                    let mut numbers = Numbers { request, part: part as u16 + 1, ..Numbers::default() };
                    if let Some((index, ..)) = funded.next_if(|(_, it, _)| std::ptr::eq(*it, posting)) {
                        (numbers.check, numbers.bucket) = (index as u16 + 1, buckets[index] as u16 + 1);
                        numbers.demand = demands.room_for(posting, transaction.need(index, posting.bucket));
                    }
                    numbers.wallet = self.number_of_wallet(posting, keys, 0);
                    put_posting(&mut out, posting, numbers);
                }
            }
            arguments.push(out.into());
            Recording { funded, ..self.recording(parts) }
        })
    }

    fn recording(&self, parts: impl IntoIterator<Item = Part>) -> Recording {
        Recording {
            parts: self.witness.known(parts.into_iter()),
            witness: Arc::clone(&self.witness),
            funded: 0,
        }
    }

    /// Applies postings unless the part has had this node's batch of this number, so it is safe to repeat.
    pub async fn post(&self, part: Part, batch: u64, postings: &[Posting]) -> Result<(), StoreError> {
        let (mut input, mut wallets) = (doubles([batch]), Vec::new());
        for posting in postings {
            let wallet = self.number_of_wallet(posting, &mut wallets, 3);
            put_posting(&mut input, posting, Numbers { wallet, ..Numbers::default() });
        }
        self.act(part, "post", input, wallets).await.map(drop)
    }

    /// Reads what has been spent of some wallets, which have one tag.
    pub async fn spent(&self, tag: Tag, wallets: &[Wallet]) -> Result<Vec<Spent>, StoreError> {
        let keys = [self.keys.of_tag(tag).into()].into_iter().chain(wallets.iter().map(|it| self.key_of(it)));
        let reply = self.eval(&WALLETS, keys.collect(), Vec::new()).await?;
        let spent = |value: &[u8; WALLET_BYTES]| {
            let [taken, returned] =
                [&value[..7], &value[7..]].map(|mut sum| sum.get_int(7).clamp(0, Row::MAX_USED));
            Spent { taken, returned }
        };
        let all = Vec::from_iter(reply.as_chunks().0.iter().map(spent));
        if all.len() == wallets.len() { Ok(all) } else { Err(UNREADABLE.into()) }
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
        Ok(reply.slice(size_of::<f64>()..recording.observe(&reply)?.0.len()))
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

    fn key_of(&self, Wallet { id, place }: &Wallet) -> Bytes {
        let name = format!("c1:{:032x}:{place}", id.0);
        [&self.keys.of_tag(place.tag)[..], name.as_bytes()].concat().into()
    }

    /// Adds the posting's wallet to `keys`, which follow `keys_before` others in the call. The number of none is 0.
    fn number_of_wallet(&self, posting: &Posting, keys: &mut Vec<Bytes>, keys_before: usize) -> u16 {
        posting.meter.wallet().map_or(0, |wallet| {
            let key = self.key_of(&wallet);
            let index = keys.iter().rposition(|known| *known == key).unwrap_or_else(|| {
                keys.push(key);
                keys.len() - 1
            });
            (keys_before + index + 1) as u16
        })
    }
}

fn signed(number: f64) -> i64 {
    (number as i64).clamp(-Row::MAX_USED, Row::MAX_USED)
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
    let mut text = |length_bytes| {
        let length = value.try_get_uint_le(length_bytes).ok()?;
        value.split_off(..length as usize)
    };
    let (plan, mut split, mut estimates, _carried) = (text(1)?, text(1)?, text(2)?, text(2)?);
    let [credits, overage, forgiven, earlier @ ..] =
        [(); 6].map(|()| split.try_get_f64_le().map_or(0, signed));
    let estimates = std::iter::from_fn(|| Some([number(&mut estimates).ok()?, number(&mut estimates).ok()?]));
    Some(Row {
        plan: String::from_utf8_lossy(plan).into(),
        split: Split { credits, overage, forgiven, earlier },
        estimates: Estimates(estimates.collect()),
        used,
        ..Row::new(id, String::from_utf8_lossy(value).into_owned(), window)
    })
}
