//! Keeps a fault that repeats from flooding the log.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

const USUAL_INTERVAL: Duration = Duration::from_secs(10);
/// Callers choose domains and keys, so at most this many subjects of one warning get a line in a process's life.
const MAX_SUBJECTS: usize = 100;

/// Allows so many log lines in each interval. It follows tokio's clock, so a test can move it.
#[derive(Debug)]
pub struct Throttle {
    lines: u64,
    interval: Duration,
    /// When the present interval began, and how many lines have been asked for since.
    asked: Mutex<Option<(Instant, u64)>>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self::every(USUAL_INTERVAL)
    }
}

impl Throttle {
    pub const fn every(interval: Duration) -> Self {
        Self::new(1, interval)
    }

    pub const fn new(lines: u64, interval: Duration) -> Self {
        Self { lines, interval, asked: Mutex::new(None) }
    }

    /// Whether a line may be logged now.
    pub fn allows(&self) -> bool {
        self.take().is_some()
    }

    /// `None` if no line may be logged now. Otherwise, how many have been left out since the last one.
    pub fn take(&self) -> Option<u64> {
        let now = Instant::now();
        match &mut *self.asked.lock() {
            Some((began, count)) if now < *began + self.interval => {
                *count += 1;
                (*count <= self.lines).then_some(0)
            }
            ended => Some(ended.replace((now, 1)).map_or(0, |(_, count)| count.saturating_sub(self.lines))),
        }
    }
}

/// Allows one log line for each subject, such as a domain that the rules lack.
#[derive(Default)]
#[cfg_attr(not(feature = "server"), allow(dead_code))]
pub struct OncePerSubject {
    hashes: RwLock<HashSet<u64>>,
    hasher: RandomState,
}

#[cfg_attr(not(feature = "server"), allow(dead_code))]
impl OncePerSubject {
    /// True the first time that a subject is seen. Always false once `MAX_SUBJECTS` have been seen.
    pub fn is_first(&self, subject: impl Hash) -> bool {
        let hash = self.hasher.hash_one(subject);
        let is_due = |hashes: &HashSet<u64>| hashes.len() < MAX_SUBJECTS && !hashes.contains(&hash);
        if !is_due(&self.hashes.read()) {
            return false;
        }
        let mut hashes = self.hashes.write();
        is_due(&hashes) && hashes.insert(hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn allows_the_first_line_and_then_one_in_each_interval() {
        let throttle = Throttle::default();
        assert_eq!([throttle.allows(), throttle.allows()], [true, false]);
        tokio::time::advance(USUAL_INTERVAL / 2).await;
        assert!(!throttle.allows());
        tokio::time::advance(USUAL_INTERVAL / 2).await;
        assert_eq!([throttle.allows(), throttle.allows()], [true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_line_counts_those_that_were_left_out() {
        let throttle = Throttle::new(100, USUAL_INTERVAL);
        assert_eq!((0..250).filter(|_| throttle.allows()).count(), 100);
        tokio::time::advance(USUAL_INTERVAL).await;
        assert_eq!([throttle.take(), throttle.take()], [Some(150), Some(0)]);
    }

    #[test]
    fn each_subject_warns_once_up_to_the_bound() {
        let warned = OncePerSubject::default();
        assert_eq!([1, 1, 2].map(|subject: usize| warned.is_first(subject)), [true, false, true]);
        assert_eq!((0..1000_usize).filter(|subject| warned.is_first(subject)).count(), MAX_SUBJECTS - 2);
    }
}
