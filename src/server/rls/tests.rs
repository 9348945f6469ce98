//! Envoy's answer for an outcome, on a clock that the tests move.

use futures_util::FutureExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use prost::Message;
use prost_types::value::Kind;

use super::encode;
use super::json::tests::assert_written_as_by_reflection;
use crate::algorithm::{Algorithm, Micros, SECOND};
use crate::clock::Clock;
use crate::limiter::tests::{engine, request};
use crate::limiter::{Limiter, LimiterSettings, Request};
use crate::proto::envoy::service::ratelimit::v3::RateLimitResponse;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::Code;
use crate::response::{HeaderNames, ResponseSettings};

struct Service {
    limiter: Limiter,
    clock: Clock,
    settings: ResponseSettings,
}

impl Service {
    fn new(rules: &str) -> Self {
        Self::with(rules, LimiterSettings::default())
    }

    fn with(rules: &str, settings: LimiterSettings) -> Self {
        let clock = Clock::manual(0);
        Self {
            limiter: Limiter::embedded(engine(
                rules,
                LimiterSettings { hold_answers: false, ..settings },
                &clock,
            )),
            clock,
            settings: ResponseSettings::default(),
        }
    }

    fn ask(&self, request: &Request) -> RateLimitResponse {
        let outcome = self.limiter.check(request).now_or_never().unwrap().unwrap();
        let mut bytes = Vec::new();
        encode::write_answer(&self.settings, request, &outcome, &mut bytes);
        let sent = RateLimitResponse::decode(&bytes[..]).unwrap();
        assert_eq!(sent.statuses, encode::to_message(&self.settings, request, &outcome).statuses);
        sent
    }
}

impl RateLimitResponse {
    fn headers(&self) -> Vec<String> {
        self.response_headers_to_add
            .iter()
            .map(|header| format!("{}: {}", header.key, header.value))
            .collect()
    }

    fn retry_after(&self) -> Option<u64> {
        self.headers().iter().find_map(|header| header.strip_prefix("Retry-After: ")?.parse().ok())
    }

    fn refused_by(&self) -> Option<&str> {
        match self.dynamic_metadata.as_ref()?.fields.get("refused_by")?.kind.as_ref()? {
            Kind::StringValue(name) => Some(name),
            other => panic!("{other:?}"),
        }
    }
}

const STANDARD: &str = "response: {headers: ratelimit, retry_after: true, body: problem}
descriptors:
- {key: k, rate_limit: {name: steady, algorithm: token_bucket, unit: second, requests_per_unit: 5, burst: 10, warn_at: 0.8}}
- {key: s, shadow_mode: true, rate_limit: {unit: day, requests_per_unit: 0}}";

#[test]
fn a_caller_is_told_where_it_stands_then_warned_then_refused() {
    let service = Service::new(STANDARD);
    let admitted = service.ask(&request("s=v k=v").costing(8));
    assert_eq!(admitted.headers(), ["RateLimit-Limit: 5", "RateLimit-Remaining: 2", "RateLimit-Reset: 2"]);
    assert_eq!((admitted.raw_body.len(), admitted.refused_by()), (0, None));
    let warned = service.ask(&request("k=v"));
    assert_eq!(warned.headers()[3], "RateLimit-Warning: 90% of the limit of 5 requests per second is used");

    let refused = service.ask(&Request { is_check: true, ..request("k=v").costing(7) });
    assert_eq!(
        refused.headers()[1..],
        [
            "RateLimit-Remaining: 0",
            "RateLimit-Reset: 2",
            "Retry-After: 2",
            "Content-Type: application/problem+json"
        ]
    );
    let body = r#"{"type":"/problems/rate-limited","title":"Too many requests","status":429,"detail":"5 requests per second are allowed"}"#;
    assert_eq!((&refused.raw_body[..], refused.refused_by()), (body.as_bytes(), Some("steady")));
    assert_eq!(service.ask(&request("k=v").costing(11)).retry_after(), None, "this cost can never fit");
}

#[test]
fn under_shadow_mode_a_refusal_leaves_the_backends_answer_alone() {
    let service =
        Service::with(STANDARD, LimiterSettings { shadow_mode: true, ..LimiterSettings::default() });
    let answer = service.ask(&request("k=v").costing(11));
    assert_eq!((answer.overall_code(), answer.statuses[0].code()), (Code::Ok, Code::OverLimit));
    assert_eq!((answer.headers().len(), answer.raw_body.len(), answer.refused_by()), (3, 0, Some("steady")));
}

#[test]
fn size_refuses_unless_under_shadow_mode() {
    for (shadow_mode, code) in [(false, Code::OverLimit), (true, Code::Ok)] {
        let service = Service::with(STANDARD, LimiterSettings { shadow_mode, ..LimiterSettings::default() });
        let outcome = service.limiter.check_unread();
        assert_eq!(encode::to_message(&service.settings, &Request::default(), &outcome).overall_code(), code);
    }
}

#[test]
fn the_ietf_fields_list_every_policy_and_show_the_binding_one() {
    let service = Service::new(
        r#"response: {headers: ietf}
descriptors:
- key: k
  rate_limits:
  - {name: per day, unit: day, requests_per_unit: 30000000000}
  - {unit: second, unit_multiplier: 30, requests_per_unit: 10}
  - {algorithm: concurrency, max_in_flight: 20, hold_timeout: 5s, holder_key: id}"#,
    );
    assert_eq!(
        service.ask(&request("k=v,id=1")).headers(),
        [
            r#"RateLimit-Policy: "per day";q=30000000000;w=86400, "10-per-30s";q=10;w=30, "20-in-flight";q=20;qu="concurrent-requests""#,
            r#"RateLimit: "10-per-30s";r=9;t=30"#,
        ]
    );
}

#[test]
fn the_ietf_reset_is_the_time_until_more_is_available() {
    for (algorithm, seconds) in
        [("token_bucket", 6), ("sliding_log", 40), ("fixed_window", 40), ("sliding_window", 46)]
    {
        let service = Service::new(&format!(
            "response: {{headers: ietf}}
descriptors: [{{key: k, rate_limit: {{name: n, algorithm: {algorithm}, unit: minute, requests_per_unit: 10}}}}]"
        ));
        service.ask(&request("k=v"));
        service.clock.set(20 * SECOND);
        let last = service.ask(&request("k=v").costing(if algorithm == "token_bucket" { 10 } else { 9 }));
        assert_eq!(last.headers()[1], format!("RateLimit: \"n\";r=0;t={seconds}"), "{algorithm}");
    }
}

#[test]
fn a_status_shows_the_longest_wait_or_the_least_left() {
    let service = Service::new(
        "descriptors:
- key: k
  rate_limits:
  - {name: short, unit: second, unit_multiplier: 30, requests_per_unit: 2}
  - {name: long, unit: hour, requests_per_unit: 4}",
    );
    let shown = [0, 0, 0, 30, 30, 30].map(|seconds| {
        service.clock.set(seconds * SECOND);
        let status = service.ask(&request("k=v")).statuses.remove(0);
        let (code, limit) = (status.code(), status.current_limit.unwrap());
        let reset = status.duration_until_reset.unwrap().seconds;
        format!("{code:?} {} {:?} {} {reset}", limit.name, limit.unit_multiplier, status.limit_remaining)
    });
    let short = ["Ok short Some(30) 1 30", "Ok short Some(30) 0 30", "OverLimit short Some(30) 0 30"];
    assert_eq!(shown, [short, [short[0], short[1], "OverLimit long None 0 3570"]].concat()[..]);
}

#[test]
fn large_numbers_saturate_in_the_status_and_are_exact_in_headers() {
    let mut service =
        Service::new("descriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 30000000000}}]");
    service.settings.request_headers = Some(HeaderNames::default());
    let answer = service.ask(&request("k=v"));
    let status = &answer.statuses[0];
    assert_eq!(
        (status.limit_remaining, status.current_limit.as_ref().unwrap().requests_per_unit),
        (u32::MAX, u32::MAX)
    );
    let for_the_backend: Vec<_> =
        answer.request_headers_to_add.iter().map(|header| header.value.as_str()).collect();
    assert_eq!((for_the_backend, answer.headers().len()), (vec!["30000000000", "29999999999", "86400"], 0));
}

#[test]
fn among_quotas_the_shortest_wait_is_enough() {
    let service = Service::new(
        "response: {retry_after: true}
descriptors:
- {key: day, quota_mode: true, rate_limit: {unit: day, requests_per_unit: 1}}
- {key: hour, quota_mode: true, rate_limit: {unit: hour, requests_per_unit: 1}}
- {key: minute, rate_limit: {unit: minute, requests_per_unit: 1}}",
    );
    service.ask(&request("day=v hour=v minute=v"));
    let waits = ["day=v hour=v minute=v", "day=v hour=w minute=v"].map(|all| service.ask(&request(all)));
    assert_eq!(
        waits.each_ref().map(|answer| (answer.retry_after(), answer.refused_by())),
        [(Some(3600), Some("d.hour")), (Some(60), Some("d.minute"))]
    );
}

#[test]
fn jitter_only_adds() {
    let service = Service::new(
        "response: {retry_after: true, retry_jitter: 3s}\ndescriptors: [{key: k, rate_limit: {unit: minute, requests_per_unit: 1}}]",
    );
    service.clock.set(SECOND / 2);
    let waits: std::collections::BTreeSet<u64> =
        (0..500).filter_map(|_| service.ask(&request("k=v")).retry_after()).collect();
    assert_eq!(waits, [60, 61, 62, 63].into());
}

#[test]
fn echoed_text_is_valid_utf8() {
    let mut service = Service::new(STANDARD);
    service.settings.dynamic_metadata = true;
    let mut request = request("k=v");
    request.descriptors[0].entries[0].value = b"caf\xe9"[..].into();
    assert!(format!("{:?}", service.ask(&request).dynamic_metadata).contains("k=caf\u{fffd}"));
}

#[test]
fn json_has_each_field_as_reflection_writes_it() {
    let mut service = Service::new(&format!(
        "{STANDARD}
- {{key: u, rate_limit: {{unlimited: true}}}}
- {{key: m, metadata: {{a: [1.5, null]}}, rate_limit: {{unit: second, unit_multiplier: 30, requests_per_unit: 2}}}}"
    ));
    assert_written_as_by_reflection(&RateLimitResponse::default());
    assert_written_as_by_reflection(&service.ask(&request("k=v")));
    service.settings.dynamic_metadata = true;
    service.settings.request_headers = Some(HeaderNames::default());
    for cost in [1, 99] {
        assert_written_as_by_reflection(&service.ask(&request("s=v u=v m=v none=v k=v").costing(cost)));
    }
}

fn layer() -> impl Strategy<Value = String> {
    (select(&Algorithm::RATES[..]), 6..30u64, select(&[1, 7, 60, 3600][..]), 6..20u64).prop_map(|(algorithm, limit, seconds, burst)| {
        let burst = if algorithm.has_burst() { format!(", burst: {burst}") } else { String::new() };
        format!("{{algorithm: {algorithm}, unit: second, unit_multiplier: {seconds}, requests_per_unit: {limit}{burst}}}")
    })
}

proptest! {
    #![proptest_config(crate::testing::seed::proptest_config(300))]

    /// A refused request changes nothing, so trying a second early does not disturb the later try.
    #[test]
    fn retry_after_is_enough_and_a_second_less_is_not(
        layers in vec(layer(), 1..4),
        steps in vec((select(&[0, 1, 333_333, 900_000, 5_000_001][..]), 1..4u32, any::<bool>()), 20..60),
    ) {
        let rules: String = layers.iter().enumerate().map(|(n, limit)| format!("- {{key: k{n}, rate_limit: {limit}}}\n")).collect();
        let settings = LimiterSettings { max_hold: std::time::Duration::MAX, ..LimiterSettings::default() };
        let service = Service::with(&format!("response: {{retry_after: true}}\ndescriptors:\n{rules}"), settings);
        let at = |time: Micros, request: &Request| {
            service.clock.set(time);
            service.ask(request)
        };
        let mut now = 0;
        for (pause, hits, first_layer_twice) in steps {
            now += pause;
            let request = Request { hits, ..request(if first_layer_twice { "k0=v k1=v k2=v k0=v" } else { "k0=v k1=v k2=v" }) };
            let refusal = (0..100).map(|_| at(now, &request)).find(|answer| answer.overall_code() == Code::OverLimit);
            let wait = refusal.unwrap().retry_after().unwrap() * SECOND;
            prop_assert_eq!(at(now + wait - SECOND, &request).overall_code(), Code::OverLimit);
            now += wait;
            prop_assert_eq!(at(now, &request).overall_code(), Code::Ok);
        }
    }
}
