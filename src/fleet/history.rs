//! An hour of traffic in fine steps and a day by the minute, in bounded space.
//!
//! History is made of *cells*. A cell holds one step of one series, summed over all nodes, so its size does not
//! grow with the fleet. A node adds to a cell by reading it and writing the sum back on condition that it has not
//! changed. A cell expires a little after the hour or the day that it serves.
//!
//! | Series | Rows of a cell | Fine step |
//! |---|---|---|
//! | Calls | One | 1 s |
//! | Rules, in 16 groups so that reading one rule reads little | One for each rule that had hits, and for each domain's calls | 5 s |
//! | Refused clients | The most refused | None |

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use prost::Message;

use super::counts::{Counts, id_of};
use crate::algorithm::{Micros, SECOND};
use crate::shared_state::{SharedState, Table, Write};
use crate::store::StoreError;

pub const MINUTE: u64 = 60;
pub const HOUR: u64 = 3600;
pub const DAY: u64 = 86_400;
/// A cell lives this many seconds longer than the hour or day that it serves.
const SPARE: u64 = 2 * MINUTE;
/// More than the cells of all series in an hour and a day.
const MAX_CELLS: usize = 50_000;
const RULE_STEP: u64 = 5;
const RULE_GROUPS: u32 = 16;
const MAX_RULES_IN_GROUP: usize = 128;
const MAX_CLIENTS: usize = 20;
/// While Redis is away, at most this many cells wait for it. The oldest are dropped.
const MAX_PENDING: usize = 2048;
const CELLS_IN_WRITE: usize = 40;
/// After this many conflicts with other nodes, the cells wait for the next flush.
pub const ATTEMPTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Series {
    Calls,
    Rules { group: u32 },
    Clients,
}

/// Names a cell. `start` is in seconds since 1970, and comes first so that cells sort by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct CellKey {
    start: u64,
    step: u64,
    series: Series,
}

impl CellKey {
    fn holding(second: u64, step: u64, series: Series) -> Self {
        Self { start: second - second % step, step, series }
    }

    fn text(self) -> String {
        let Self { start, step, series } = self;
        match series {
            Series::Calls => format!("c{step}.{start}"),
            Series::Rules { group } => format!("r{step}.{start}.{group}"),
            Series::Clients => format!("d{step}.{start}"),
        }
    }

    fn lifetime(self) -> Micros {
        (SPARE + if self.step == MINUTE { DAY } else { HOUR }) * SECOND
    }
}

/// A cell as it is stored. Row N has the Nth id, the Nth four counts and, for a client, the Nth label.
#[derive(Message)]
struct StoredCell {
    #[prost(fixed32, repeated, tag = "2")]
    ids: Vec<u32>,
    #[prost(uint64, repeated, tag = "3")]
    counts: Vec<u64>,
    #[prost(string, repeated, tag = "4")]
    labels: Vec<String>,
}

#[derive(Clone, Default)]
struct Row {
    counts: Counts,
    label: String,
}

#[derive(Default)]
struct Cell(BTreeMap<u32, Row>);

impl Cell {
    /// The rows of a stored cell, or none if it is damaged.
    fn decode(stored: &[u8]) -> Self {
        let StoredCell { ids, counts, labels } = StoredCell::decode(stored).unwrap_or_default();
        let mut labels = labels.into_iter();
        let row = |counts: &[u64; 4]| Row {
            counts: Counts::from_array(*counts),
            label: labels.next().unwrap_or_default(),
        };
        Self(ids.into_iter().zip(counts.as_chunks().0.iter().map(row)).collect())
    }

    fn encode(&self, key: CellKey) -> Vec<u8> {
        let rows = self.0.values();
        let cell = StoredCell {
            ids: self.0.keys().copied().collect(),
            counts: rows.clone().flat_map(|row| row.counts.to_array()).collect(),
            labels: rows.filter(|_| key.series == Series::Clients).map(|row| row.label.clone()).collect(),
        };
        cell.encode_to_vec()
    }

    fn add(&mut self, id: u32, counts: Counts, label: &str) {
        let row = self.0.entry(id).or_insert_with(|| Row { label: label.to_owned(), ..Row::default() });
        row.counts = row.counts.plus(counts);
    }

    fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(id, row)| self.add(*id, row.counts, &row.label));
    }

    fn trim(&mut self, key: CellKey) {
        let most = if key.series == Series::Clients { MAX_CLIENTS } else { MAX_RULES_IN_GROUP };
        if self.0.len() > most {
            let mut rows = Vec::from_iter(std::mem::take(&mut self.0));
            rows.sort_unstable_by_key(|(id, row)| rank(*id, row.counts));
            self.0 = rows.into_iter().take(most).collect();
        }
    }
}

/// The order in which rows are kept: the most refused first, and of those with equally many, the most admitted.
fn rank(id: u32, counts: Counts) -> impl Ord {
    (Reverse((counts.refused, counts.shadow_refused, counts.admitted)), id)
}

/// A client that was refused under a rule, and how often.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedClient {
    pub rule: String,
    pub descriptor: String,
    pub is_cut: bool,
    pub counts: Counts,
}

/// A run of steps. The times are in seconds since 1970, and are multiples of the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub from: u64,
    pub to: u64,
    pub step: u64,
}

impl Span {
    /// The steps that cover the time from `since` to `until`, as far as history has it at `now`. They are fine
    /// if all of it lies in the last hour.
    pub fn covering(since: u64, until: u64, now: u64, is_for_rule: bool) -> Self {
        if now.saturating_sub(since) > HOUR + MINUTE {
            return Self::of_minutes(since, until, now);
        }
        let step = if is_for_rule { RULE_STEP } else { 1 };
        // The nodes need up to a second to store a step that has ended.
        let stored = now.saturating_sub(1) / step * step;
        let to = until.min(now).next_multiple_of(step).min(stored);
        Self { from: (since / step * step).min(to), to, step }
    }

    /// As `covering`, by the minute. The last minute may still be under way.
    pub fn of_minutes(since: u64, until: u64, now: u64) -> Self {
        Self::in_steps(since, until, now, MINUTE)
    }

    pub(super) fn in_steps(since: u64, until: u64, now: u64, step: u64) -> Self {
        let to = until.min(now).next_multiple_of(step);
        let from = since.max(now.saturating_sub(DAY)) / step * step;
        Self { from: from.min(to), to, step }
    }
}

pub struct History {
    pub(super) table: Table,
    /// What this node has yet to add to the stored cells.
    pending: Mutex<BTreeMap<CellKey, Cell>>,
}

impl History {
    pub fn new(state: &SharedState) -> Self {
        Self { table: state.table("history", MAX_CELLS), pending: Mutex::default() }
    }

    /// Takes in what this node counted in one second: its calls, each rule's hits by the rule's id, and clients.
    pub fn add(&self, second: u64, calls: Counts, rules: &[(u32, Counts)], clients: &[RefusedClient]) {
        let mut pending = self.pending.lock();
        let mut add = |steps: &[u64], series, id, counts: Counts, label: &str| {
            for step in steps.iter().filter(|_| !counts.is_zero()) {
                pending.entry(CellKey::holding(second, *step, series)).or_default().add(id, counts, label);
            }
        };
        add(&[1, MINUTE], Series::Calls, 0, calls, "");
        for RefusedClient { rule, descriptor, is_cut, counts } in clients {
            let label = format!("{rule}\n{descriptor}{}", if *is_cut { "\ncut" } else { "" });
            add(&[MINUTE], Series::Clients, id_of(&label), *counts, &label);
        }
        for group in 0..RULE_GROUPS {
            let mut gains = Vec::from_iter(
                rules.iter().filter(|(id, hits)| id % RULE_GROUPS == group && !hits.is_zero()),
            );
            if gains.len() > MAX_RULES_IN_GROUP {
                gains.select_nth_unstable_by_key(MAX_RULES_IN_GROUP, |(id, hits)| rank(*id, *hits));
            }
            for step in [RULE_STEP, MINUTE].into_iter().filter(|_| !gains.is_empty()) {
                let cell =
                    pending.entry(CellKey::holding(second, step, Series::Rules { group })).or_default();
                // A new row for a rule that is not among this second's leaders would be trimmed at once.
                for (place, (id, hits)) in gains.iter().enumerate() {
                    if place < MAX_RULES_IN_GROUP || cell.0.contains_key(id) {
                        cell.add(*id, *hits, "");
                    }
                }
            }
        }
        pending.iter_mut().for_each(|(key, cell)| cell.trim(*key));
        while pending.len() > MAX_PENDING {
            pending.pop_first();
        }
    }

    /// Stores what is pending at `now`, in seconds. Cells of one second are due at once, and the others every
    /// `RULE_STEP` seconds or with `is_final`.
    pub async fn flush(&self, now: u64, is_final: bool) -> Result<(), StoreError> {
        let is_all_due = is_final || now.is_multiple_of(RULE_STEP);
        let is_due = |key: &CellKey| is_all_due || key.start + key.step <= now;
        let due: Vec<_> = self.pending.lock().keys().copied().filter(is_due).collect();
        for keys in due.chunks(CELLS_IN_WRITE) {
            self.store(keys).await?;
        }
        Ok(())
    }

    async fn store(&self, keys: &[CellKey]) -> Result<(), StoreError> {
        let texts: Vec<_> = keys.iter().map(|key| key.text()).collect();
        for _ in 0..ATTEMPTS {
            let stored = self.table.get(&texts).await?;
            let taken: Vec<_> =
                keys.iter().map(|key| self.pending.lock().remove(key).unwrap_or_default()).collect();
            let writes = keys.iter().zip(&taken).zip(stored).map(|((key, own), stored)| {
                let mut cell = Cell::decode(&stored);
                cell.add_all(own);
                cell.trim(*key);
                Write::set(key.text(), cell.encode(*key), key.lifetime()).replacing(stored)
            });
            let outcome = self.table.write(writes.collect()).await;
            if Table::wrote_nothing(&outcome) {
                let mut pending = self.pending.lock();
                keys.iter().zip(&taken).for_each(|(key, own)| pending.entry(*key).or_default().add_all(own));
            }
            if outcome? {
                break;
            }
        }
        Ok(())
    }

    /// The calls in each step of the span, or the hits of the rule with this name.
    pub async fn points(&self, span: Span, rule: Option<&str>) -> Result<Vec<Counts>, StoreError> {
        let id = rule.map(id_of);
        let series = id.map_or(Series::Calls, |id| Series::Rules { group: id % RULE_GROUPS });
        let counts = |cell: Cell| cell.0.get(&id.unwrap_or(0)).map(|row| row.counts).unwrap_or_default();
        Ok(self.cells(span, series).await?.map(counts).collect())
    }

    /// The clients that were among the most refused in some minute of the span, the most refused first.
    pub async fn refused_clients(&self, span: Span) -> Result<Vec<RefusedClient>, StoreError> {
        let mut sums = HashMap::<String, Counts>::new();
        for Row { counts, label } in
            self.cells(span, Series::Clients).await?.flat_map(|cell| cell.0.into_values())
        {
            let sum = sums.entry(label).or_default();
            *sum = sum.plus(counts);
        }
        let client = |(label, counts): (String, Counts)| {
            let mut lines = label.split('\n').map(str::to_owned);
            Some(RefusedClient {
                rule: lines.next()?,
                descriptor: lines.next()?,
                is_cut: lines.next().is_some(),
                counts,
            })
        };
        let mut clients: Vec<_> = sums.into_iter().filter_map(client).collect();
        clients.sort_by_cached_key(|it| {
            (Reverse((it.counts.refused, it.counts.shadow_refused)), it.descriptor.clone())
        });
        Ok(clients)
    }

    async fn cells(
        &self,
        span: Span,
        series: Series,
    ) -> Result<impl Iterator<Item = Cell> + use<>, StoreError> {
        let starts = (span.from..span.to).step_by(span.step as usize);
        let keys: Vec<_> = starts.map(|start| CellKey { start, step: span.step, series }.text()).collect();
        Ok(self.table.get(&keys).await?.into_iter().map(|stored| Cell::decode(&stored)))
    }
}
