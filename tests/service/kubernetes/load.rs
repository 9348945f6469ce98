//! Steady requests through Envoy, which answers 500 if its call to Weir fails.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::support::http;

/// Each client's requests a day, unless it has a plan.
pub const DAILY: usize = 10;

#[derive(Debug, Default)]
pub struct Tally {
    pub sent: usize,
    pub failed: usize,
    /// The requests of `steady`, whose plan has room for all of them.
    pub steady_admitted: usize,
    /// The requests of `spent` that were admitted, though it used up its day before.
    pub spent_admitted: usize,
    /// How many were admitted of each new client, which sends more than it may.
    pub newcomers_admitted: Vec<usize>,
}

pub struct Envoy(pub String);

impl Envoy {
    pub fn status(&self, client: &str) -> u16 {
        let answer = http::send("GET", &format!("http://{}:10000/", self.0), &[("x-client-id", client)], "");
        answer.map_or(0, |answer| answer.status)
    }

    /// Sends up to 50 requests a second for as long as `change` runs.
    pub fn load_during(&self, change: impl FnOnce()) -> Tally {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            let load = scope.spawn(|| {
                let mut tally = Tally::default();
                while !is_done.load(Relaxed) {
                    tally.steady_admitted += self.admitted("steady", DAILY, &mut tally);
                    tally.spent_admitted += self.admitted("spent", 2, &mut tally);
                    let admitted =
                        self.admitted(&format!("new-{}", fastrand::u64(..)), DAILY + 3, &mut tally);
                    tally.newcomers_admitted.push(admitted);
                }
                tally
            });
            let stop = Stop(&is_done);
            change();
            drop(stop);
            load.join().unwrap()
        })
    }

    fn admitted(&self, client: &str, requests: usize, tally: &mut Tally) -> usize {
        let send = |_| {
            thread::sleep(Duration::from_millis(20));
            self.status(client)
        };
        let statuses = Vec::from_iter((0..requests).map(send));
        tally.sent += requests;
        tally.failed += statuses.iter().filter(|status| ![200, 429].contains(status)).count();
        statuses.iter().filter(|status| **status == 200).count()
    }
}
