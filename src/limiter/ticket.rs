//! A ticket: what an admitted request has taken, as the one string that Envoy sends back with its report.
//!
//! The ticket has all that a report needs, so any node can take it, whatever has become of the request's headers, the
//! client's plan or the rules. Its text is the format's version, `2.`, and then in URL-safe Base64 a protobuf message
//! and eight bytes of checksum. The checksum covers the domain, and tells damage and mix-ups from tickets. It is no
//! signature: whoever can call Weir can send a refund anyway.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use prost::Message;

use crate::algorithm::{Algorithm, BucketParams, MAX_AMOUNT, MAX_COST, MAX_WINDOW, Micros, SECOND};
use crate::rules::Entry;
use crate::store::{BucketId, Check, MAX_CHECKS, Share, Tag};

const VERSION: &str = "2.";
const CHECKSUM_BYTES: usize = 8;
/// The most bytes of a name or a descriptor.
const MAX_TEXT_BYTES: usize = 1024;
/// Later instants are not exact in the script.
const MAX_INSTANT: Micros = 1 << 52;

#[derive(Clone, PartialEq, Message)]
pub struct Ticket {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Item>,
}

/// What a report does for one limit. It has one of `holder`, `reservation` and `signal`.
#[derive(Clone, PartialEq, Message)]
pub struct Item {
    /// The [`fingerprint`] of the descriptor.
    #[prost(fixed32, tag = "1")]
    pub descriptor: u32,
    #[prost(message, required, tag = "2")]
    pub bucket: Bucket,
    #[prost(string, tag = "3")]
    pub name: String,
    /// The limit's `on_store_failure` is `local`.
    #[prost(bool, tag = "4")]
    pub is_local: bool,
    /// The place to release.
    #[prost(bytes = "vec", tag = "5")]
    pub holder: Vec<u8>,
    #[prost(message, optional, tag = "6")]
    pub reservation: Option<Reservation>,
    #[prost(message, optional, tag = "7")]
    pub signal: Option<Signal>,
    /// The descriptor as text, if a row of usage, an event or a pool needs it.
    #[prost(string, tag = "8")]
    pub subject: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Bucket {
    #[prost(bytes = "vec", tag = "1")]
    id: Vec<u8>,
    /// Whether the tag is shared, and then its code.
    #[prost(fixed32, tag = "2")]
    tag: u32,
    #[prost(uint32, tag = "3")]
    algorithm: u32,
    #[prost(uint64, tag = "4")]
    rate: u64,
    #[prost(uint64, tag = "5")]
    size: u64,
    #[prost(uint64, tag = "6")]
    window: Micros,
    /// For a calendar, the start and the end of the window and the end of the next, in Unix seconds.
    #[prost(uint64, repeated, tag = "7")]
    pub edges: Vec<u64>,
    /// The id of the client's share of a pool.
    #[prost(bytes = "vec", tag = "8")]
    share: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Reservation {
    #[prost(uint64, tag = "1")]
    pub taken: u64,
    /// When it was taken, on the store's clock.
    #[prost(uint64, tag = "2")]
    pub time: Micros,
    /// For how long some of it can be returned.
    #[prost(uint64, tag = "3")]
    pub lasts: Micros,
    /// For how long it counts as an estimate.
    #[prost(uint64, tag = "4")]
    pub held_for: Micros,
    /// The id of the embedded table from which it was taken, or zero if it was taken from Redis or not at all.
    #[prost(fixed32, tag = "5")]
    pub table: u32,
    /// A limit in shadow mode would have refused the request. There would then have been no cost, so it is charged
    /// none.
    #[prost(bool, tag = "6")]
    pub is_declined: bool,
    #[prost(bool, tag = "7")]
    pub is_shadow: bool,
    /// The limit's `reserve`, `counts` and `warn_at`, and what the metrics call it if it has no name.
    #[prost(uint64, tag = "8")]
    pub reserve: u64,
    #[prost(string, tag = "9")]
    pub counts: String,
    #[prost(double, repeated, tag = "10")]
    pub warn_at: Vec<f64>,
    #[prost(string, tag = "11")]
    pub label: String,
    #[prost(message, optional, tag = "12")]
    pub billed: Option<Billed>,
    #[prost(message, optional, tag = "13")]
    pub funded: Option<Funded>,
}

/// The terms under which the estimate was taken, for a limit with `credits` or `overage`.
#[derive(Clone, PartialEq, Message)]
pub struct Funded {
    #[prost(uint64, tag = "1")]
    pub allowance: u64,
    #[prost(uint64, tag = "2")]
    pub overage: u64,
    /// The wallet's id, if the limit has `credits`.
    #[prost(bytes = "vec", tag = "3")]
    pub wallet: Vec<u8>,
}

/// The estimate as it was posted to the ledger.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Billed {
    #[prost(uint64, tag = "1")]
    pub amount: u64,
    #[prost(uint64, tag = "2")]
    pub at: Micros,
    #[prost(uint64, tag = "3")]
    pub timeout: Micros,
}

/// What a request has taken of a pool with `adapt`, and the pool's goal. So a signal comes only from admitted requests.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Signal {
    #[prost(uint64, tag = "1")]
    pub taken: u64,
    #[prost(uint64, tag = "2")]
    pub target: u64,
    #[prost(uint64, tag = "3")]
    pub min: u64,
    #[prost(uint64, tag = "4")]
    pub max: u64,
}

/// Tells the descriptors of one request apart, for a report that repeats one.
pub fn fingerprint<'a>(entries: impl Iterator<Item = &'a Entry>) -> u32 {
    let mut hasher = blake3::Hasher::new();
    for part in entries.flat_map(|entry| [&entry.key, &entry.value]) {
        hasher.update(&part.len().to_le_bytes()).update(part);
    }
    let [first, second, third, fourth, ..] = *hasher.finalize().as_bytes();
    u32::from_le_bytes([first, second, third, fourth])
}

impl Bucket {
    /// The bucket of a check that ran at `time`.
    pub fn of(check: &Check, time: Micros) -> Self {
        let Check { bucket, tag, params, share, .. } = *check;
        let around = |[previous, start, end, next_end]: [Micros; 4]| match time {
            _ if time < start => [previous, start, end],
            _ if time < end => [start, end, next_end],
            _ => [end, next_end, next_end + params.window],
        };
        Self {
            id: bucket.0.into(),
            tag: tag.to_bits(),
            algorithm: params.algorithm as u32,
            rate: params.rate,
            size: params.size,
            window: params.window,
            edges: params.boundaries.into_iter().flat_map(around).map(|edge| edge / SECOND).collect(),
            share: share.iter().flat_map(|share| share.bucket.0).collect(),
        }
    }

    /// A check on this bucket. `None` if a number is out of range.
    pub fn check(&self) -> Option<Check> {
        let Self { rate, size, window, .. } = *self;
        let algorithm = Algorithm::RATES
            .into_iter()
            .chain([Algorithm::Concurrency])
            .find(|it| *it as u32 == self.algorithm)?;
        let boundaries = match self.edges[..] {
            [] => None,
            [from, to, next_to] if from < to && to < next_to && next_to < MAX_INSTANT / SECOND => {
                Some([from, from, to, next_to].map(|edge| edge * SECOND))
            }
            _ => return None,
        };
        let params = BucketParams { size, boundaries, ..BucketParams::new(algorithm, rate, window) };
        let check = Check::new(BucketId(self.id[..].try_into().ok()?), Tag::from_bits(self.tag), params);
        let share = self.share[..].try_into().ok().map(|id| Share { bucket: BucketId(id), factor: 1 });
        (rate.max(size) <= MAX_AMOUNT && (1000..=MAX_WINDOW).contains(&window))
            .then_some(Check { share, ..check })
    }
}

impl Item {
    fn is_in_range(&self) -> bool {
        let is_text = |text: &String| text.len() <= MAX_TEXT_BYTES && !text.contains(char::is_control);
        let is_span = |start: Micros, length: Micros| start.saturating_add(length) < 2 * MAX_INSTANT;
        let is_billed = |it: Billed| {
            it.amount <= MAX_COST && (1..MAX_INSTANT).contains(&it.at) && it.timeout <= MAX_WINDOW
        };
        let is_reservation = |it: &Reservation| {
            it.taken.max(it.reserve) <= MAX_COST
                && is_span(it.time, it.lasts.max(it.held_for))
                && is_text(&it.counts)
                && it.billed.is_none_or(is_billed)
                && it.funded.as_ref().is_none_or(|it| it.allowance.max(it.overage) <= MAX_AMOUNT)
        };
        let is_signal = |it: Signal| it.target > 0 && it.min <= it.max && it.max.max(it.target) <= MAX_AMOUNT;
        let is_place = self.bucket.algorithm == Algorithm::Concurrency as u32;
        let has_its_part = match (self.holder.len(), &self.reservation, self.signal) {
            (16, None, None) => is_place,
            (0, Some(reservation), None) => !is_place && is_reservation(reservation),
            (0, None, Some(signal)) => is_signal(signal),
            _ => false,
        };
        has_its_part && self.bucket.check().is_some() && is_text(&self.name) && is_text(&self.subject)
    }
}

impl Ticket {
    pub fn write(&self, domain: &str) -> String {
        Self::seal(self.encode_to_vec(), domain)
    }

    /// The text of an encoded `message`.
    pub fn seal(mut message: Vec<u8>, domain: &str) -> String {
        message.extend(checksum(domain, &message));
        format!("{VERSION}{}", BASE64.encode(message))
    }

    /// `None` unless `text` is a whole ticket of this domain.
    pub fn parse(text: &[u8], domain: &str) -> Option<Self> {
        let bytes = BASE64.decode(text.strip_prefix(VERSION.as_bytes())?).ok()?;
        let (message, sum) = bytes.split_last_chunk().filter(|(message, _)| !message.is_empty())?;
        let ticket = (*sum == checksum(domain, message)).then(|| Self::decode(message).ok())??;
        (ticket.items.len() <= 2 * MAX_CHECKS && ticket.items.iter().all(Item::is_in_range)).then_some(ticket)
    }
}

fn checksum(domain: &str, message: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hash = blake3::keyed_hash(blake3::hash(domain.as_bytes()).as_bytes(), message);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket() -> Ticket {
        let (time, lasts) = (1_800_000_000_000_000, 60_000_000);
        let params = BucketParams::new(Algorithm::FixedWindow, 9000, lasts);
        let bucket = Bucket::of(&Check::new(BucketId([7; 16]), Tag::new(b"llm", None), params), time);
        let reservation =
            Some(Reservation { taken: 4000, time, lasts, reserve: 4000, ..Reservation::default() });
        Ticket { items: vec![Item { bucket, name: "tokens".into(), reservation, ..Item::default() }] }
    }

    #[test]
    fn format_2_is_unchanged() {
        const TEXT: &str = "2.CkQSJAoQBwcHBwcHBwcHBwcHBwcHBxVYkFkBGAEgqEYoqEYwgI7OHBoGdG9rZW5zMhQIoB8QgIDixPKimQMYgI7OHECgHzAD_6Kiuwpg";
        assert_eq!(ticket().write("llm"), TEXT);
        assert_eq!(Ticket::parse(TEXT.as_bytes(), "llm"), Some(ticket()));
    }

    #[test]
    fn no_changed_added_or_lost_byte_leaves_a_ticket() {
        let text = ticket().write("llm").into_bytes();
        assert_eq!(Ticket::parse(&text, "other"), None);
        for at in 0..text.len() {
            let (before, after) = text.split_at(at);
            assert_eq!(Ticket::parse(before, "llm"), None);
            assert_eq!(Ticket::parse(&[before, &after[1..]].concat(), "llm"), None);
            for byte in (0..=255).filter(|byte| *byte != text[at]) {
                assert_eq!(Ticket::parse(&[before, &[byte], &after[1..]].concat(), "llm"), None);
                assert_eq!(Ticket::parse(&[before, &[byte], after].concat(), "llm"), None);
            }
        }
    }

    #[test]
    fn the_largest_ticket_is_read_and_numbers_out_of_range_are_not() {
        let read = |count, change: fn(&mut Bucket, &mut Reservation)| {
            let mut item = ticket().items.remove(0);
            change(&mut item.bucket, item.reservation.as_mut().unwrap());
            Ticket::parse(Ticket { items: vec![item; count] }.write("d").as_bytes(), "d")
        };
        let largest = |bucket: &mut Bucket, it: &mut Reservation| {
            (bucket.size, bucket.window, it.taken, it.time, it.lasts) =
                (MAX_AMOUNT, MAX_WINDOW, MAX_COST, MAX_INSTANT, MAX_INSTANT - 1);
        };
        assert!(read(MAX_CHECKS, largest).is_some());
        assert_eq!(read(1, |_, it| it.taken = MAX_COST + 1), None);
        assert_eq!(read(1, |_, it| it.lasts = u64::MAX), None);
        assert_eq!(read(1, |bucket, _| bucket.window = 0), None);
        assert_eq!(read(1, |bucket, _| bucket.edges = vec![3, 2, 1]), None);
        assert_eq!(read(1, |bucket, _| bucket.algorithm = Algorithm::Concurrency as u32), None);
    }
}
