//! Metrics, logs and traces, as their receivers see them.

mod bounds;
mod calls;
mod collector;
mod exporters;
mod local_cache;
mod logs;
mod mapper;
mod monitoring;
mod secrets;
mod traces;

use crate::support::http;
use crate::support::process::free_port;
use crate::support::weir::{Setup, Weir};

const RULES: &str = "
domain: test
descriptors:
  - key: user
    rate_limit: { unit: hour, requests_per_unit: 5 }
  - key: plan
    value: free
    descriptors:
      - key: user
        descriptors:
          - key: ip
            detailed_metric: true
            shadow_mode: true
            rate_limit: { unit: hour, requests_per_unit: 5 }
";

/// Seven hits on each limit of 5, and one call for a domain that has no rules.
fn send_traffic(weir: &Weir) {
    let client = weir.client();
    for _ in 0..7 {
        client.call("test", &["user=alice"]);
        client.call("test", &["plan=free,user=u:1,ip=10.0.0.1"]);
    }
    client.call("nope", &["user=alice"]);
}

/// A Weir with a listener for Prometheus.
struct Scraped {
    weir: Weir,
    address: String,
}

impl Scraped {
    fn start(setup: Setup) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        Self { weir: setup.env("USE_PROMETHEUS", true).env("PROMETHEUS_ADDR", &address).start(), address }
    }

    fn page(&self) -> String {
        http::get(&format!("http://{}/metrics", self.address), &[]).body
    }

    fn value(&self, series: &str) -> Option<u64> {
        self.page().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}
