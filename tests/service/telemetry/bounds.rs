use super::Scraped;
use crate::support::grpc::{entries, request_of};
use crate::support::weir::Weir;

/// It refuses everything, so the values reach the refusal log too, and nothing is stored for them.
const RULES: &str = "
domain: test
descriptors:
  - { key: user, detailed_metric: true, rate_limit: { unit: hour, requests_per_unit: 0 } }
";

fn resident_kib(weir: &Weir) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", weir.process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn a_hundred_thousand_detailed_values_leave_series_and_memory_bounded() {
    let scraped = Scraped::start(Weir::setup().rules(RULES));
    let client = scraped.weir.client();
    let send = |users: std::ops::Range<u32>| {
        for first in users.step_by(50) {
            // Values this long stay out of the clients' activity, whose own bound takes minutes to reach.
            let descriptors = (first..first + 50).map(|user| entries([("user", format!("{user:0>252}"))]));
            client.send(request_of("test", descriptors)).unwrap();
        }
        resident_kib(&scraped.weir)
    };
    let (at_the_caps, at_the_end) = (send(0..25_000), send(25_000..100_000));
    // Without the caps, each of the last 75,000 values would take over 400 bytes.
    assert!(at_the_end < at_the_caps + 15_000, "from {at_the_caps} KiB to {at_the_end} KiB");

    let page = scraped.page();
    let hits = page.lines().filter(|line| line.starts_with("ratelimit_service_rate_limit_total_hits{"));
    assert_eq!(hits.count(), 10_001);
    assert!(page.contains("total_hits{domain=\"test\",key1=\"user_weir_overflow\"} 90000\n"));
}
