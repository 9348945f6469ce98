//! The counters of every rule, by path. Rules hold theirs, so an ordinary request never comes here.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::instruments::Counter;
use super::path::{self, Segment};
use super::settings::TelemetrySettings;

/// An exporter locks one shard at a time, so a `detailed` lookup waits for few entries.
const SHARDS: usize = 64;
/// A series named by requests is dropped after this long without a hit.
const IDLE_LIFETIME: Duration = Duration::from_secs(3600);
const OVERFLOW: &[u8] = super::family::OVERFLOW.as_bytes();
/// The most overflow series. They need a bound because they keep their keys, which come from the request when Envoy
/// sends the limit.
const MAX_OVERFLOW_SERIES: usize = 1000;

/// The names of a rule's counters, in the order of `Counts`.
pub const STATS: [&str; 6] =
    ["total_hits", "within_limit", "near_limit", "over_limit", "over_limit_with_local_cache", "shadow_mode"];
pub type Counts = [u64; STATS.len()];

#[derive(Debug, Default)]
pub struct RuleCounters {
    pub total_hits: Counter,
    /// Hits that had room, in calls that were admitted.
    pub admitted: Counter,
    /// Hits that had room, in calls that another limit refused. The metric `within_limit` counts both kinds.
    pub refused_elsewhere: Counter,
    pub near_limit: Counter,
    pub over_limit: Counter,
    pub over_limit_with_local_cache: Counter,
    pub shadow_mode: Counter,
    path: Arc<str>,
    /// The path without values from a request, which may be secrets.
    rule: Arc<str>,
    sent: [AtomicU64; STATS.len()],
}

impl RuleCounters {
    /// Counters that belong to no series, and so are not exported.
    pub fn named(path: String) -> Self {
        let path: Arc<str> = path.into();
        Self { rule: Arc::clone(&path), path, ..Self::default() }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The rule's name for operators.
    pub fn rule(&self) -> &Arc<str> {
        &self.rule
    }

    pub fn counts(&self) -> Counts {
        [
            self.total_hits.get(),
            self.admitted.get().wrapping_add(self.refused_elsewhere.get()),
            self.near_limit.get(),
            self.over_limit.get(),
            self.over_limit_with_local_cache.get(),
            self.shadow_mode.get(),
        ]
    }

    /// The growth since the last call, for the one exporter that sends differences.
    pub(super) fn take_unsent(&self) -> Counts {
        let counts = self.counts();
        std::array::from_fn(|stat| counts[stat].wrapping_sub(self.sent[stat].swap(counts[stat], Relaxed)))
    }
}

struct Series {
    counters: Arc<RuleCounters>,
    /// `None` for the series of a rule, which lives as long as the rule does.
    activity: Option<Activity>,
}

/// Tells when a series that a request named has gone idle.
struct Activity {
    hits_at_last_sweep: u64,
    unchanged_since: Instant,
}

pub struct RuleSeries {
    shards: [Mutex<HashMap<Arc<str>, Series>>; SHARDS],
    hasher: RandomState,
    detailed: AtomicUsize,
    max_detailed: usize,
    sanitize_dots: bool,
    /// Counts of dropped paths whose labels are still in use. Without them the labels' sum would
    /// fall, which Prometheus takes for a restart and shows as a spike.
    retired: Mutex<HashMap<String, Counts>>,
}

impl Default for RuleSeries {
    fn default() -> Self {
        Self::new(TelemetrySettings::default().max_detailed_series, false)
    }
}

impl RuleSeries {
    pub fn new(max_detailed: usize, sanitize_dots: bool) -> Self {
        Self {
            shards: std::array::from_fn(|_| Mutex::default()),
            hasher: RandomState::new(),
            detailed: AtomicUsize::new(0),
            max_detailed,
            sanitize_dots,
            retired: Mutex::default(),
        }
    }

    pub fn rule(&self, domain: &str, segments: &[Segment]) -> Arc<RuleCounters> {
        self.with_path(domain, segments, |path, shard| {
            if let Some(series) = shard.get_mut(path) {
                if series.activity.take().is_some() {
                    self.detailed.fetch_sub(1, Relaxed);
                }
                return series.counters.clone();
            }
            let path: Arc<str> = path.into();
            insert(shard, path.clone(), path, None)
        })
    }

    /// Past the cap, `OVERFLOW` replaces the values. The keys stay while they can, so that the series
    /// and the refusal log still tell rules apart.
    pub fn detailed(&self, domain: &str, segments: &[Segment]) -> Arc<RuleCounters> {
        let without_values = || {
            let segments: SmallVec<[Segment; 4]> =
                segments.iter().map(|(key, value)| (*key, value.map(|_| OVERFLOW))).collect();
            self.within(self.max_detailed + MAX_OVERFLOW_SERIES, domain, &segments)
        };
        self.within(self.max_detailed, domain, segments)
            .or_else(without_values)
            // The last resort is one series for each domain, so the rules bound their number.
            .or_else(|| self.within(usize::MAX, domain, &[(OVERFLOW, None)]))
            .unwrap_or_default()
    }

    /// Finds a series, or adds it if fewer than `cap` have come from requests.
    fn within(&self, cap: usize, domain: &str, segments: &[Segment]) -> Option<Arc<RuleCounters>> {
        self.with_path(domain, segments, |path, shard| {
            if let Some(series) = shard.get(path) {
                return Some(series.counters.clone());
            }
            self.detailed.fetch_update(Relaxed, Relaxed, |count| (count < cap).then(|| count + 1)).ok()?;
            let keys: Vec<Segment> = segments.iter().map(|(key, _)| (*key, None)).collect();
            let mut rule = String::new();
            path::write(&mut rule, domain.as_bytes(), &keys, self.sanitize_dots);
            Some(insert(
                shard,
                path.into(),
                rule.into(),
                Some(Activity { hits_at_last_sweep: 0, unchanged_since: Instant::now() }),
            ))
        })
    }

    fn with_path<T>(
        &self,
        domain: &str,
        segments: &[Segment],
        act: impl FnOnce(&str, &mut HashMap<Arc<str>, Series>) -> T,
    ) -> T {
        thread_local!(static PATH: RefCell<String> = const { RefCell::new(String::new()) });
        PATH.with_borrow_mut(|path| {
            path::write(path, domain.as_bytes(), segments, self.sanitize_dots);
            act(path, &mut self.shards[self.hasher.hash_one(&*path) as usize % SHARDS].lock())
        })
    }

    pub fn path(&self, domain: &str, segments: &[Segment]) -> String {
        let mut path = String::new();
        path::write(&mut path, domain.as_bytes(), segments, self.sanitize_dots);
        path
    }

    /// Shows `visit` the counters of every series, in no order. It must be quick, since it runs under a shard's lock.
    pub fn for_each(&self, mut visit: impl FnMut(&RuleCounters)) {
        for shard in &self.shards {
            shard.lock().values().for_each(|series| visit(&series.counters));
        }
    }

    pub fn detailed_count(&self) -> usize {
        self.detailed.load(Relaxed)
    }

    /// The counters of every series, in no order.
    pub fn all(&self) -> Vec<Arc<RuleCounters>> {
        let mut all = Vec::new();
        for shard in &self.shards {
            all.extend(shard.lock().values().map(|series| series.counters.clone()));
        }
        all
    }

    /// Sums by `path::labelled_part`, leaving out those that were never hit.
    pub fn by_labels(&self) -> BTreeMap<String, Counts> {
        // The lock is held throughout, so that a sweep cannot have a count missed or taken twice.
        let retired = self.retired.lock();
        let mut sums: BTreeMap<_, _> =
            retired.iter().map(|(labels, counts)| (labels.clone(), *counts)).collect();
        for counters in self.all() {
            let counts = counters.counts();
            if counts != Counts::default() {
                add(sums.entry(path::labelled_part(&counters.path).to_owned()).or_default(), counts);
            }
        }
        sums
    }

    /// Drops the series that no rule holds any more, and those from requests that have gone quiet.
    pub fn sweep(&self, now: Instant) {
        let mut retired = self.retired.lock();
        let mut dropped = Vec::new();
        for shard in &self.shards {
            dropped
                .extend(shard.lock().extract_if(|_, series| series.has_ended(now)).map(|(_, series)| series));
        }
        if dropped.is_empty() {
            return;
        }
        for Series { counters, activity } in dropped {
            self.detailed.fetch_sub(usize::from(activity.is_some()), Relaxed);
            add(
                retired.entry(path::labelled_part(&counters.path).to_owned()).or_default(),
                counters.counts(),
            );
        }
        let live = self.all();
        let in_use: HashSet<&str> = live.iter().map(|counters| path::labelled_part(&counters.path)).collect();
        retired.retain(|labels, counts| *counts != Counts::default() && in_use.contains(labels.as_str()));
    }
}

impl Series {
    fn has_ended(&mut self, now: Instant) -> bool {
        let unheld = Arc::strong_count(&self.counters) == 1;
        let Some(activity) = &mut self.activity else { return unheld };
        let hits = self.counters.total_hits.get();
        if hits != activity.hits_at_last_sweep {
            *activity = Activity { hits_at_last_sweep: hits, unchanged_since: now };
        }
        unheld && now.saturating_duration_since(activity.unchanged_since) >= IDLE_LIFETIME
    }
}

fn insert(
    shard: &mut HashMap<Arc<str>, Series>,
    path: Arc<str>,
    rule: Arc<str>,
    activity: Option<Activity>,
) -> Arc<RuleCounters> {
    let counters = Arc::new(RuleCounters { path: path.clone(), rule, ..RuleCounters::default() });
    shard.insert(path, Series { counters: counters.clone(), activity });
    counters
}

fn add(sum: &mut Counts, counts: Counts) {
    for (sum, count) in sum.iter_mut().zip(counts) {
        *sum = sum.wrapping_add(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(series: &RuleSeries) -> Vec<String> {
        series.by_labels().iter().map(|(labels, counts)| format!("{labels}={}", counts[0])).collect()
    }

    #[test]
    fn counts_survive_a_reload_and_go_with_their_rule() {
        let series = RuleSeries::new(10, false);
        let old = [b"a", b"b"].map(|key| series.rule("d", &[(key, None)]));
        old.iter().for_each(|counters| counters.total_hits.add(3));
        let kept = series.rule("d", &[(b"a", None)]);
        drop(old);
        series.sweep(Instant::now());
        kept.total_hits.inc();
        assert_eq!(totals(&series), ["d.a=4"]);
    }

    #[test]
    fn a_sum_of_deep_rules_never_falls() {
        let series = RuleSeries::new(10, false);
        let [gone, kept] =
            [b"x", b"y"].map(|key| series.rule("d", &[(b"a", None), (b"b", None), (key, None)]));
        gone.total_hits.add(5);
        kept.total_hits.add(2);
        drop(gone);
        series.sweep(Instant::now());
        assert_eq!((series.all().len(), totals(&series)), (1, vec!["d.a.b=7".to_owned()]));
        drop(kept);
        series.sweep(Instant::now());
        assert!(totals(&series).is_empty());
    }

    #[test]
    fn detailed_series_overflow_until_idle_ones_make_room() {
        let series = RuleSeries::new(2, false);
        let hit = |value: &str| series.detailed("d", &[(b"k", Some(value.as_bytes()))]).total_hits.inc();
        ["a", "b", "c", "e", "a"].into_iter().for_each(hit);
        let start = Instant::now();
        series.sweep(start);
        assert_eq!(totals(&series), ["d.k_a=2", "d.k_b=1", "d.k_weir_overflow=2"]);
        hit("a");
        series.sweep(start + IDLE_LIFETIME);
        hit("c");
        assert_eq!(totals(&series), ["d.k_a=3", "d.k_c=1"]);
    }

    #[test]
    fn an_overflow_names_its_rule_until_the_keys_overflow_too() {
        let series = RuleSeries::new(0, false);
        let named = |key: usize| series.detailed("d", &[(key.to_string().as_bytes(), Some(b"v"))]);
        let rules: Vec<_> = (0..2 * MAX_OVERFLOW_SERIES).map(|key| named(key).rule().clone()).collect();
        assert_eq!((&*rules[7], &*rules[MAX_OVERFLOW_SERIES]), ("d.7", "d.weir_overflow"));
        assert_eq!(series.all().len(), MAX_OVERFLOW_SERIES + 1);
    }

    #[test]
    fn a_request_that_names_a_rules_path_shares_its_counters() {
        let series = RuleSeries::new(0, false);
        let rule = series.rule("d", &[(b"k", Some(b"v"))]);
        assert!(Arc::ptr_eq(&rule, &series.detailed("d", &[(b"k", Some(b"v"))])));
    }
}
