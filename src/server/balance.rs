//! Chooses the worker thread of each connection.
//!
//! A new connection goes to the worker that has the fewest. That says little of the load, since Envoy also opens
//! connections for health checks, and some of its workers are busier than others. So each gRPC connection reports its
//! calls, and moves when that makes the threads more even.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

/// How often a connection that has calls reports them.
pub const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A move must gain this many calls an interval, and an eighth of the worker's, so that chance moves no connection.
const LEAST_GAIN: u64 = 8;

/// Each protocol is spread on its own, since one gRPC connection carries as much as many of HTTP/1.
#[derive(Clone, Copy)]
pub enum Protocol {
    Grpc,
    Http1,
}

#[derive(Clone, Copy, Default)]
struct Load {
    /// The open connections of each [`Protocol`].
    connections: [usize; 2],
    /// The sum of their latest reports.
    calls: u64,
}

/// The load of each worker.
#[derive(Clone)]
pub struct Balance(Arc<Mutex<Vec<Load>>>);

impl Balance {
    pub fn new(workers: usize) -> Self {
        Self(Arc::new(Mutex::new(vec![Load::default(); workers.max(1)])))
    }

    pub fn place(&self, protocol: Protocol) -> Placement {
        let mut loads = self.0.lock();
        let worker = least(&loads, |load| (load.connections[protocol as usize], load.calls));
        let placement = Placement { balance: self.clone(), protocol, worker, calls: 0 };
        placement.add_to(&mut loads);
        placement
    }
}

fn least<K: Ord>(loads: &[Load], key: impl Fn(&Load) -> K) -> usize {
    (0..loads.len()).min_by_key(|worker| key(&loads[*worker])).unwrap_or(0)
}

/// One connection's part of a worker's load, until it is dropped.
pub struct Placement {
    balance: Balance,
    protocol: Protocol,
    worker: usize,
    calls: u64,
}

impl Placement {
    pub fn worker(&self) -> usize {
        self.worker
    }

    pub fn is_idle(&self) -> bool {
        self.calls == 0
    }

    /// Records the calls of the last interval, and returns whether the connection now belongs to another worker.
    pub fn report(&mut self, calls: u64) -> bool {
        let balance = self.balance.clone();
        let mut loads = balance.0.lock();
        self.remove_from(&mut loads);
        let idlest = least(&loads, |load| load.calls);
        let others = loads[self.worker].calls;
        let moves = calls > 0 && others - loads[idlest].calls > LEAST_GAIN.max((others + calls) / 8);
        self.calls = calls;
        if moves {
            self.worker = idlest;
        }
        self.add_to(&mut loads);
        moves
    }

    fn add_to(&self, loads: &mut [Load]) {
        loads[self.worker].connections[self.protocol as usize] += 1;
        loads[self.worker].calls += self.calls;
    }

    fn remove_from(&self, loads: &mut [Load]) {
        loads[self.worker].connections[self.protocol as usize] -= 1;
        loads[self.worker].calls -= self.calls;
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        self.remove_from(&mut self.balance.0.lock());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens a connection for each rate. Returns each worker's calls after some reports, and asserts that they are
    /// final.
    fn settled(workers: usize, rates: &[u64]) -> Vec<u64> {
        let balance = Balance::new(workers);
        let mut placements = Vec::from_iter(rates.iter().map(|_| balance.place(Protocol::Grpc)));
        let mut round = || {
            placements.iter_mut().zip(rates).map(|(it, rate)| it.report(*rate)).filter(|moves| *moves).count()
        };
        let moves = [(); 4].map(|()| round());
        assert_eq!(moves[3], 0, "{rates:?} never settle");
        let mut calls = Vec::from_iter(balance.0.lock().iter().map(|load| load.calls));
        drop(placements);
        assert!(balance.0.lock().iter().all(|load| load.calls == 0 && load.connections == [0, 0]));
        calls.sort_unstable();
        calls
    }

    #[test]
    fn connections_settle_where_the_calls_are_most_even() {
        assert_eq!(settled(2, &[0, 500, 0, 500, 0, 500, 0, 500]), [1000, 1000]);
        assert_eq!(settled(2, &[900, 0, 100, 100, 100]), [300, 900]);
        assert_eq!(settled(2, &[500, 500, 500]), [500, 1000]);
        assert_eq!(settled(3, &[500, 0, 0, 500, 0, 0, 500]), [500, 500, 500]);
        assert_eq!(settled(2, &[2, 0, 2, 0, 2]), [0, 6]);
        assert_eq!(settled(1, &[500, 500]), [1000]);
    }
}
