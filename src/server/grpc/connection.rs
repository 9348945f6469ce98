//! One task drives a gRPC connection and all of its calls. So the calls of one read reach the store together, and
//! their answers leave in one write.

use std::pin::pin;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_util::sync::CancellationToken;

use super::calls::Calls;
use crate::server::balance::{Placement, REPORT_INTERVAL};
use crate::server::http2::Http2Connection;
use crate::server::lifetime::Life;
use crate::server::listener::Permit;

pub struct Connection {
    http2: Http2Connection,
    life: Life,
    placement: Placement,
    /// The calls since the last report to `placement`.
    unreported_calls: u64,
    is_winding_down: bool,
    _permit: Permit,
}

/// Why a thread stops serving a connection.
enum Parting {
    Ended,
    Moves,
}

impl Connection {
    pub fn new(http2: Http2Connection, life: Life, placement: Placement, permit: Permit) -> Box<Self> {
        Box::new(Self {
            http2,
            life,
            placement,
            unreported_calls: 0,
            is_winding_down: false,
            _permit: permit,
        })
    }

    /// The worker that is to serve the connection.
    pub fn worker(&self) -> usize {
        self.placement.worker()
    }

    /// Serves the connection until it ends, or passes it to `move_on` if it belongs to another worker. Either way, the
    /// calls that have begun here are finished here.
    pub async fn serve(
        mut self: Box<Self>,
        calls: &Calls,
        draining: &CancellationToken,
        move_on: impl FnOnce(Box<Self>),
    ) {
        let mut open = FuturesUnordered::new();
        let mut reports = interval_at(Instant::now() + REPORT_INTERVAL, REPORT_INTERVAL);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let turn = |this: &mut Self, context: &mut Context<'_>| {
            // Everything is read before any call starts, so that the calls which have been reset since are known.
            let mut arrived = None;
            while let Poll::Ready(call) = this.http2.poll_call(context) {
                let Some(call) = call else { return Poll::Ready(Parting::Ended) };
                open.push(calls.serve(call, *arrived.get_or_insert_with(Instant::now)));
                this.unreported_calls += 1;
            }
            if this.is_due_to_move(&mut reports, context) {
                return Poll::Ready(Parting::Moves);
            }
            // tokio's budget is for one task's work. Past it, each call of a backlog would be polled in vain, many
            // times.
            while pin!(unconstrained(open.next())).poll(context) == Poll::Ready(Some(())) {}
            Poll::Pending
        };
        let wind_down = |this: &mut Self| {
            this.is_winding_down = true;
            this.http2.wind_down();
        };
        match self.life.run(&mut *self, turn, wind_down, draining).await {
            Some(Parting::Moves) => move_on(self),
            Some(Parting::Ended) | None => drop(self),
        }
        while unconstrained(open.next()).await.is_some() {}
    }

    /// Reports the calls when it is time to. An idle connection is not woken for that.
    fn is_due_to_move(&mut self, reports: &mut Interval, context: &mut Context<'_>) -> bool {
        while !self.is_winding_down
            && (self.unreported_calls > 0 || !self.placement.is_idle())
            && reports.poll_tick(context).is_ready()
        {
            if self.placement.report(std::mem::take(&mut self.unreported_calls)) {
                return true;
            }
        }
        false
    }
}
