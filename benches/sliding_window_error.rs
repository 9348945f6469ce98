//! How often the sliding window decides otherwise than an exact log, on seeded traffic from many clients.

use std::collections::VecDeque;
use std::sync::Arc;

use weir_ratelimit::internals::{
    Algorithm, BucketParams, Check, Identity, MemoryStore, SECOND, Tag, Transaction,
};

const CLIENTS: u32 = 5000;
const LIMIT: u64 = 100;
const WINDOW: u64 = 60 * SECOND;
const LENGTH: u64 = 30 * WINDOW;

/// Requests that come together, on average.
const TRAFFIC: [(&str, f64); 2] = [("smooth", 1.0), ("bursty", 20.0)];
/// A client's average rate is the limit times a power of ten between these.
const POPULATIONS: [(&str, f64, f64); 2] = [
    ("from a hundredth of the limit to half of it", -2.0, -0.301),
    ("from a hundredth of the limit to twice it", -2.0, 0.301),
];

#[derive(Default)]
struct Errors {
    requests: u64,
    refused_by_log: u64,
    wrongly_admitted: u64,
    wrongly_refused: u64,
    /// Against a log that runs by itself. Once the two differ, so do their histories.
    unlike_log: u64,
    most_in_a_window: usize,
}

fn main() {
    println!("{CLIENTS} clients for 30 minutes against {LIMIT} a minute\n");
    println!(
        "| Traffic | Clients' rates | Requests | Refused by a log | Wrongly admitted | Wrongly refused | Unlike a log beside it | Most in a window |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for (traffic, burst) in TRAFFIC {
        for (population, low, high) in POPULATIONS {
            let (mut random, mut errors) = (fastrand::Rng::with_seed(1), Errors::default());
            for _ in 0..CLIENTS {
                let per_window = LIMIT as f64 * 10f64.powf(low + (high - low) * random.f64());
                judge(&arrivals(per_window, burst, &mut random), &mut errors);
            }
            let shares =
                [errors.refused_by_log, errors.wrongly_admitted, errors.wrongly_refused, errors.unlike_log]
                    .map(|count| format!("{:.3}%", 100.0 * count as f64 / errors.requests as f64));
            let Errors { requests, most_in_a_window, .. } = errors;
            println!(
                "| {traffic} | {population} | {requests} | {} | {most_in_a_window} |",
                shares.join(" | ")
            );
        }
    }
}

/// Bursts start at random, have a geometric number of requests, and take 20 ms for each.
fn arrivals(per_window: f64, burst: f64, random: &mut fastrand::Rng) -> Vec<u64> {
    let (mut times, mut start) = (Vec::new(), 0);
    loop {
        start += (-(1.0 - random.f64()).ln() * WINDOW as f64 * burst / per_window) as u64;
        if start >= LENGTH {
            times.sort_unstable();
            return times;
        }
        times.push(start);
        times.extend(
            (1..).take_while(|_| random.f64() >= 1.0 / burst).map(|place| start + place * SECOND / 50),
        );
    }
}

/// A decision is wrong if an exact count of what the sliding window has admitted says otherwise.
fn judge(arrivals: &[u64], errors: &mut Errors) {
    let store = MemoryStore::new(4096, Arc::default());
    let admits = |algorithm, now| {
        let params = BucketParams::new(algorithm, LIMIT, WINDOW);
        let check = Check::new(
            Identity::new(b"d", std::iter::empty()).bucket(&params, None),
            Tag::new(b"d", None),
            params,
        );
        store.apply(&Transaction { checks: &[check], refused: false, max_wait: 0, postings: &[] }, now)[0]
            .fits
    };
    let mut admitted = VecDeque::new();
    for &now in arrivals {
        while admitted.pop_front_if(|time| *time + WINDOW <= now).is_some() {}
        let has_room = (admitted.len() as u64) < LIMIT;
        let (by_window, by_log) = (admits(Algorithm::SlidingWindow, now), admits(Algorithm::SlidingLog, now));
        admitted.extend(by_window.then_some(now));
        errors.requests += 1;
        errors.refused_by_log += u64::from(!by_log);
        errors.wrongly_admitted += u64::from(by_window && !has_room);
        errors.wrongly_refused += u64::from(!by_window && has_room);
        errors.unlike_log += u64::from(by_window != by_log);
        errors.most_in_a_window = errors.most_in_a_window.max(admitted.len());
    }
}
