//! What must end level: memory, file descriptors and Redis's keys.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use super::audit::Report;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

/// Longer than any of the soak's buckets takes to become fresh, with the window by which a key may outlive that.
const LONGEST_EXPIRY: Duration = Duration::from_secs(17);
/// The hash tags of the shared state, whose keys are few and are meant to last.
const SHARED_STATE: [&str; 6] = ["overrides", "nodes", "summaries", "history", "rules", "activity"];
/// The bucket that counts the flood's charges for a year.
const LASTING_BUCKETS: usize = 1;

/// How far a gauge may rise and still be level: by a share of itself, and an amount besides.
#[derive(Clone, Copy)]
struct Slack(f64, u64);

const KIBIBYTES: Slack = Slack(0.1, 1024);
const DESCRIPTORS: Slack = Slack(0.0, 1);
const KEYS: Slack = Slack(0.2, 0);

struct Gauge {
    name: String,
    slack: Slack,
    samples: Vec<u64>,
}

impl Gauge {
    /// The medians of the second quarter of the run and of the last. The first is for warming up.
    fn early_and_late(&self) -> [u64; 2] {
        let quarter = self.samples.len() / 4;
        [quarter, 3 * quarter].map(|start| {
            let mut samples = self.samples[start..start + quarter].to_vec();
            *samples.select_nth_unstable(quarter / 2).1
        })
    }

    fn is_level(&self) -> bool {
        let ([early, late], Slack(share, amount)) = (self.early_and_late(), self.slack);
        late <= early + (early as f64 * share) as u64 + amount
    }
}

#[derive(Default)]
pub struct Gauges(Vec<Gauge>);

impl Gauges {
    pub fn sample(&mut self, nodes: &[Weir], redis: &Redis) {
        for (number, node) in (1..).zip(nodes) {
            let folder = format!("/proc/{}", node.process.id());
            let status = fs::read_to_string(format!("{folder}/status")).unwrap();
            let memory = status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1);
            let memory = memory.expect("a node has died").parse().unwrap();
            self.record(format!("node {number} KiB"), KIBIBYTES, memory);
            let descriptors = fs::read_dir(format!("{folder}/fd")).unwrap().count();
            self.record(format!("node {number} descriptors"), DESCRIPTORS, descriptors as u64);
        }
        let memory: u64 = redis.info("used_memory").unwrap().parse().unwrap();
        self.record("Redis KiB".into(), KIBIBYTES, memory / 1024);
        self.record("Redis keys".into(), KEYS, redis.call(&["DBSIZE"]).integer().unsigned_abs());
    }

    fn record(&mut self, name: String, slack: Slack, sample: u64) {
        match self.0.iter_mut().find(|gauge| gauge.name == name) {
            Some(gauge) => gauge.samples.push(sample),
            None => self.0.push(Gauge { name, slack, samples: vec![sample] }),
        }
    }

    pub fn latest(&self) -> String {
        let show = |gauge: &Gauge| format!("{} {}", gauge.name, gauge.samples.last().unwrap());
        Vec::from_iter(self.0.iter().map(show)).join(", ")
    }

    pub fn report(&self, report: &mut Report) {
        for gauge in &self.0 {
            let [early, late] = gauge.early_and_late();
            report.check(
                gauge.is_level(),
                format!("{}: {early} in the second quarter, {late} in the last", gauge.name),
            );
        }
    }
}

/// A restart of Redis would hide keys that never expire from the comparison above.
pub fn report_leftover_keys(redis: &Redis, report: &mut Report) {
    sleep(LONGEST_EXPIRY);
    let keys = redis.keys().into_iter().map(|key| String::from_utf8_lossy(&key).into_owned());
    let (shared, buckets): (Vec<_>, Vec<_>) =
        keys.partition(|key| SHARED_STATE.iter().any(|tag| key.starts_with(&format!("w1{{{tag}}}"))));
    let text = format!("buckets once the traffic has stopped: {buckets:?}, beside {shared:?}");
    report.check(buckets.len() <= LASTING_BUCKETS, text);
}

#[test]
fn a_gauge_may_warm_up_and_spike_but_not_climb() {
    let is_level = |sample: fn(u64) -> u64| {
        Gauge { name: String::new(), slack: DESCRIPTORS, samples: (0..100).map(sample).collect() }.is_level()
    };
    assert!(is_level(|time| time.min(25) + if time == 90 { 50 } else { 0 }));
    assert!(!is_level(|time| 20 + time / 10));
}
