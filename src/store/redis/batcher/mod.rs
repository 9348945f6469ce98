//! Sends one thread's transactions to Redis in groups, and only those that can still be answered in time.
//!
//! Each primary has a lane: a queue, and the calls that are in flight to it. A lane follows four rules.
//!
//! - **Do not wait for another call's round trip**, however far away Redis is. Hold a call back for more
//!   requests only about as long as it would wait in Redis anyway (`round_trips`).
//! - **Keep no more in flight than Redis can do within the callers' deadlines** (`congestion`). The rest waits
//!   here, where it can still be withdrawn.
//! - **Under a backlog, serve the newest**, and answer those whose time has run out with `NotSent` (`queue`).
//! - **Tell the script each deadline**, on Redis's clock (`clock_offset`), so that it charges nothing for a caller
//!   who has been answered. If only the reply is late, the caller gets it afterwards, to give the charge back.

mod clock_offset;
mod congestion;
mod dispatcher;
mod flight;
mod job;
mod lane;
mod queue;
mod round_trips;
#[cfg(test)]
mod tests;
mod transport;
mod usual_timeout;

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::clock_offset::ClockOffset;
pub use self::dispatcher::BatcherSettings;
use self::dispatcher::LaneContext;
use self::job::Job;
use self::lane::Lane;
pub use self::transport::{CallFailure, GroupReply, ScriptCall, TransactionResult, Transport};
use crate::store::{PendingAnswer, Pressure, Tag, Transaction};
use crate::telemetry::Metrics;

/// One thread's queues of transactions for one Redis deployment.
pub struct Batcher<T> {
    context: Arc<LaneContext<T>>,
    /// The open lanes. One that has been idle for long closes, and is removed when another opens.
    lanes: Mutex<HashMap<usize, Arc<Lane>>>,
}

impl<T: Transport> Batcher<T> {
    pub fn new(
        transport: T,
        settings: BatcherSettings,
        pressure: Arc<Pressure>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            context: Arc::new(LaneContext { transport: Arc::new(transport), settings, pressure, metrics }),
            lanes: Mutex::default(),
        }
    }

    pub fn transport(&self) -> &T {
        &self.context.transport
    }

    /// The recent round trip of the calls for this tag, or zero if none is known.
    pub fn round_trip(&self, tag: Option<Tag>) -> Duration {
        let id = self.context.transport.primary_of(tag);
        self.lanes.lock().get(&id).map_or(Duration::ZERO, |lane| lane.round_trip())
    }

    /// Queues a transaction. Its answer comes by `deadline`. Dropping the answer before the transaction is sent
    /// withdraws all but its unconditional effects. `tag` is `None` where one call can reach every tag.
    pub fn submit(&self, tag: Option<Tag>, transaction: &Transaction, deadline: Instant) -> PendingAnswer {
        let (mut job, answer) = Job::new(tag, transaction, Instant::now(), deadline);
        let id = self.context.transport.primary_of(tag);
        let mut lanes = self.lanes.lock();
        if let Some(lane) = lanes.get(&id) {
            match lane.push(job, &self.context) {
                None => return answer,
                Some(returned) => job = returned,
            }
        }
        lanes.retain(|_, lane| !lane.is_closed());
        lanes.insert(id, Lane::open(job, &self.context));
        answer
    }
}
