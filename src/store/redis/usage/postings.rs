//! How a posting travels to the scripts, in the form that `mod.rs` describes.

use bytes::BufMut;
use hashbrown::HashMap;

use crate::store::Transaction;
use crate::store::usage::{Credit, Funding, Meter, Posting, RowId, Spent, WalletId};

/// What a call says of a posting beside its own fields. Things are numbered from one, and 0 is none.
#[derive(Clone, Copy, Default)]
pub struct Numbers {
    pub request: u16,
    pub part: u16,
    pub wallet: u16,
    /// The rest is for the posting of a funded check.
    pub check: u16,
    pub bucket: u16,
    pub demand: u64,
}

/// What the postings of a group add up to: by row, by wallet, and by both.
pub struct Demands(HashMap<(Option<RowId>, Option<WalletId>), u64>);

impl Demands {
    pub fn of(group: &[Transaction]) -> Self {
        let mut sums = HashMap::new();
        for Posting { meter, amount, .. } in group.iter().flat_map(|transaction| transaction.postings) {
            let (row, wallet) = Self::keys(meter);
            let of_wallet = wallet.is_some().then_some([(None, wallet), (row, wallet)]);
            for key in of_wallet.into_iter().flatten().chain([(row, None)]) {
                let sum: &mut u64 = sums.entry(key).or_default();
                *sum = sum.saturating_add_signed((*amount).max(0));
            }
        }
        Self(sums)
    }

    /// The room that `posting` must have for its check to find `need`, whatever else of the group is posted before it.
    pub fn room_for(&self, posting: &Posting, need: u64) -> u64 {
        let (row, wallet) = Self::keys(&posting.meter);
        let sum = |key| self.0.get(&key).copied().unwrap_or(0);
        let of_other_rows = wallet.map_or(0, |_| sum((None, wallet)) - sum((row, wallet)));
        need.saturating_add(sum((row, None))).saturating_add(of_other_rows)
    }

    fn keys(meter: &Meter) -> (Option<RowId>, Option<WalletId>) {
        (Some(meter.row), meter.funding.and_then(|funding| funding.wallet))
    }
}

pub fn put_posting(out: &mut Vec<u8>, posting: &Posting, numbers: Numbers) {
    let Posting { meter, amount, held, .. } = posting;
    out.put_u16_le(numbers.request);
    out.put_u16_le(numbers.part);
    let rest_length_at = out.len();
    out.put_u16_le(0);
    [amount, held].into_iter().for_each(|number| out.put_f64_le(*number as f64));
    out.put_slice(&meter.row.0);
    out.put_u16_le(0);

    let terms_at = out.len();
    put_terms(out, posting);
    let rest_at = out.len();
    meter.funding.inspect(|funding| put_funds(out, funding, numbers));
    out.put_u16_le(meter.descriptor.len() as u16);
    out.put_slice(meter.descriptor.as_bytes());

    for (at, length) in [(terms_at - 2, rest_at - terms_at), (rest_length_at, out.len() - rest_at)] {
        out[at..at + 2].copy_from_slice(&(length as u16).to_le_bytes());
    }
}

fn put_terms(out: &mut Vec<u8>, Posting { meter, when, timeout, at, .. }: &Posting) {
    out.put_u8(*when as u8);
    out.put_u8(meter.funding.map_or(0, |it| 1 + 2 * u8::from(it.overdraws()) + 4 * u8::from(it.resets)));
    let Funding { allowance, overage, .. } = meter.funding.unwrap_or_default();
    let numbers = [*timeout, at.unwrap_or(0), meter.length, allowance, overage];
    numbers.into_iter().for_each(|number| out.put_f64_le(number as f64));
    out.put_u8(size_of_val(&meter.edges[..]) as u8);
    meter.edges.iter().for_each(|edge| out.put_f64_le(*edge as f64));
    out.put_u8(meter.plan.len() as u8);
    out.put_slice(meter.plan.as_bytes());
}

fn put_funds(out: &mut Vec<u8>, funding: &Funding, Numbers { check, bucket, demand, wallet, .. }: Numbers) {
    out.put_u16_le(check);
    out.put_u16_le(bucket);
    out.put_f64_le(demand as f64);
    out.put_u16_le(wallet);
    let Credit { granted, floor: Spent { taken, returned }, .. } = funding.credit.unwrap_or_default();
    [granted, taken, returned].into_iter().for_each(|number| out.put_f64_le(number as f64));
}
