//! Who is being refused. Requests add to an inbox that sums by client; the control thread empties it
//! into the refusal log and the list of the top refused.

mod inbox;
mod log;
mod refusal;
mod top;

use std::time::Instant;

pub(super) use log::LOG_TARGET;
use parking_lot::Mutex;
pub use refusal::{Refusal, SpelledOut};
pub use top::{NewRefusals, TopClient, TopClients};

use super::instruments::Counter;
use super::settings::{RefusalLogMode, RefusalLogSettings};

pub struct Refusals {
    mode: RefusalLogMode,
    inbox: inbox::Inbox,
    log: Mutex<log::Log>,
    top: Mutex<top::Top>,
    /// Refusals whose client the log will not name, for lack of room.
    pub(super) unattributed: Counter,
}

impl Default for Refusals {
    fn default() -> Self {
        Self::new(&RefusalLogSettings::default())
    }
}

impl Refusals {
    pub(super) fn new(settings: &RefusalLogSettings) -> Self {
        Self {
            mode: settings.mode,
            inbox: inbox::Inbox::default(),
            log: Mutex::new(log::Log::new(settings)),
            top: Mutex::default(),
            unattributed: Counter::default(),
        }
    }

    /// Counts one refusal. It never waits, and keeps no part of the request's buffer.
    pub fn record(&self, refusal: &Refusal) {
        if !self.inbox.add(1, refusal) {
            self.unattributed.inc();
        }
    }

    /// A descriptor's keys and values as the refusal log shows them, for any other line that has to.
    pub fn describe<'a>(
        &self,
        entries: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        spelled_out: SpelledOut,
    ) -> String {
        log::describe(&inbox::Client::new(None, entries, spelled_out).entries, self.mode)
    }

    /// Whether logs show descriptors' values, and not their digests.
    pub fn shows_values(&self) -> bool {
        self.mode == RefusalLogMode::Values
    }

    /// Up to `most` clients with their refusals since the last call, the most refused first.
    pub fn take_new(&self, most: usize) -> Vec<NewRefusals> {
        self.top.lock().take_new(most, Instant::now())
    }

    /// This node's most refused clients of late, for each rule that has any.
    pub fn top(&self) -> Vec<TopClients> {
        self.top.lock().snapshot(Instant::now())
    }

    pub fn collect(&self, now: Instant) {
        let tallies = self.inbox.take();
        self.top.lock().add(&tallies, now);
        self.unattributed.add(self.log.lock().add(tallies, now));
    }

    /// Ends an interval of the log.
    pub fn write_log(&self, now: Instant) {
        let lines = self.log.lock().take_lines(now);
        lines.iter().for_each(log::Line::write);
    }
}

/// The clients that come most often under each rule, kept by the same means as the most refused.
#[derive(Default)]
pub struct Ranking {
    inbox: inbox::Inbox,
    top: Mutex<top::Top>,
}

impl Ranking {
    /// Counts a client `times` times. It never waits, and keeps no part of the request's buffer.
    pub fn record(&self, times: u64, client: &Refusal) {
        self.inbox.add(times, client);
    }

    /// The list, with all that has been recorded until now.
    pub fn top(&self) -> Vec<TopClients> {
        let (now, mut top) = (Instant::now(), self.top.lock());
        top.add(&self.inbox.take(), now);
        top.snapshot(now)
    }
}

#[cfg(test)]
mod tests;
