//! Warns when Redis evicts keys. An evicted bucket starts afresh, and no reply to a request shows it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::pool::Pool;
use crate::telemetry::Metrics;
use crate::throttle::Throttle;

const INTERVAL: Duration = Duration::from_secs(5);
/// The least time between two warnings about one server.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Reads `evicted_keys` from each primary of the pool for as long as the runtime lives. A server that
/// refuses INFO, or a proxy that leaves the field out, is simply not watched.
pub async fn watch(pool: Arc<Pool>, metrics: Arc<Metrics>) {
    let mut watcher = Watcher { pool, metrics, servers: HashMap::new() };
    loop {
        watcher.look().await;
        tokio::time::sleep(INTERVAL).await;
    }
}

struct Watcher {
    pool: Arc<Pool>,
    metrics: Arc<Metrics>,
    /// The current primaries, by address.
    servers: HashMap<String, Server>,
}

struct Server {
    /// The server's own count at the latest look that it answered.
    total: Option<u64>,
    /// Evictions that no warning has told of yet.
    unreported: u64,
    warnings: Throttle,
}

impl Default for Server {
    fn default() -> Self {
        Self { total: None, unreported: 0, warnings: Throttle::every(WARNING_INTERVAL) }
    }
}

impl Watcher {
    async fn look(&mut self) {
        let mut before = std::mem::take(&mut self.servers);
        for (address, stats) in self.pool.info_of_primaries("stats", INTERVAL).await {
            let mut server = before.remove(&address).unwrap_or_default();
            if let Some(total) = stats.as_deref().and_then(evicted_keys) {
                self.metrics.redis_evictions.add(server.record(total));
            }
            if let Some(keys) = server.due_warning() {
                tracing::warn!(
                    server = address,
                    keys,
                    "Redis is full and evicts keys, so some clients start afresh; raise maxmemory, \
                     or limit whatever sends new names"
                );
            }
            self.servers.insert(address, server);
        }
    }
}

impl Server {
    /// Returns the evictions since the previous look. The first look, and the one after a restart has
    /// lowered the count, only set the starting point.
    fn record(&mut self, total: u64) -> u64 {
        let new = self.total.replace(total).map_or(0, |previous| total.saturating_sub(previous));
        self.unreported = self.unreported.saturating_add(new);
        new
    }

    /// The number of keys to warn of now, if there are any and the last warning is long enough ago.
    fn due_warning(&mut self) -> Option<u64> {
        (self.unreported > 0 && self.warnings.allows()).then(|| std::mem::take(&mut self.unreported))
    }
}

fn evicted_keys(stats: &str) -> Option<u64> {
    stats.lines().find_map(|line| line.strip_prefix("evicted_keys:")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_new_evictions_count_and_a_warning_comes_at_most_once_a_minute() {
        let mut server = Server::default();
        let mut look = |total| (server.record(total), server.due_warning());
        assert_eq!([500, 500, 510, 530].map(&mut look), [(0, None), (0, None), (10, Some(10)), (20, None)]);
        assert_eq!([0, 5].map(&mut look), [(0, None), (5, None)], "Redis restarted");
        tokio::time::advance(WARNING_INTERVAL).await;
        assert_eq!([5, 5].map(&mut look), [(0, Some(25)), (0, None)]);
    }
}
