//! What plans, boosts, billing days and blocks do to requests.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{engine, request};
use crate::admin::kinds::parse_value;
use crate::algorithm::{Micros, SECOND};
use crate::clock::Clock;
use crate::limiter::{Limiter, LimiterSettings, SentLimit};
use crate::overrides::{Assignment, Block, Boost, Listed, Override, Target};
use crate::response::{HeaderNames, Response, ResponseSettings};
use crate::rules::{Period, Unit, descriptor};

const RULES: &str = "client_key: org
plan_key: plan
response: {headers: ietf, retry_after: true, body: problem}
descriptors:
- key: org
  rate_limits:
  - {name: steady, algorithm: token_bucket, unit: second, requests_per_unit: 5, burst: 10}
  - {name: monthly, unit: month, calendar: true, time_zone: Europe/Berlin, requests_per_unit: 100}
  descriptors: [{key: user, rate_limit: {name: per-user, unit: day, requests_per_unit: 3}}]
- {key: job, rate_limit: {name: jobs, algorithm: concurrency, max_in_flight: 1, holder_key: id}}
- key: team
  descriptors:
  - {key: org, value: '*', share_threshold: true, rate_limit: {unit: month, calendar: true, requests_per_unit: 9}}
plans:
  pro: {steady: {requests_per_unit: 50, burst: 200}, monthly: 1000, per-user: 30}
  max: {steady: unlimited, monthly: unlimited}";

fn at(time: &str) -> Micros {
    time.parse::<Timestamp>().unwrap().as_microsecond().cast_unsigned()
}

fn limiter() -> Limiter {
    Limiter::embedded(engine(RULES, LimiterSettings::default(), &Clock::manual(at("2027-01-10T12:00:00Z"))))
}

impl Limiter {
    fn set<K: Listed>(&self, name: &str, value: Option<K>) {
        self.engine.tables.set(&K::target("d", name).unwrap(), value.as_ref());
    }

    fn assign(&self, client: &str, plan: Option<&str>, day: Option<u8>) {
        self.set(client, Assignment::new(plan, day.map(|day| day.try_into().unwrap())).ok());
    }

    /// The edges of the first calendar window of the descriptor, at `time`.
    fn window(&self, text: &str, time: &str) -> [String; 2] {
        self.engine.clock.set(at(time));
        let limits = self.applied_limits("d", &descriptor::parse(text).unwrap());
        let [_, start, end, _] = limits.iter().find_map(|applied| applied.check.params.boundaries).unwrap();
        [start, end].map(|edge| Timestamp::from_microsecond(edge.cast_signed()).unwrap().to_string())
    }

    async fn response(&self, text: &str) -> Response<'static> {
        let settings = ResponseSettings {
            response_headers: None,
            request_headers: Some(HeaderNames::default()),
            dynamic_metadata: false,
        };
        Response::leaked(settings, &request(text), self.check(&request(text)).await.unwrap())
    }

    fn sources(&self, text: &str) -> Value {
        let explanation = self.explain("d", &descriptor::parse(text).unwrap());
        explanation.limits.iter().map(|limit| json!(limit.source)).collect()
    }
}

#[tokio::test]
async fn a_plan_reaches_every_depth_and_a_change_of_plan_keeps_the_usage() {
    let limiter = limiter();
    limiter.answers(&[("org=a org=a,user=u", "OK 9 99 2")]).await;
    limiter.assign("a", Some("pro"), None);
    limiter.answers(&[("org=a org=a,user=u", "OK 198 998 28"), ("org=b org=b,user=u", "OK 9 99 2")]).await;
    limiter.assign("a", None, None);
    limiter.answers(&[("org=a org=a,user=u", "OK 7 97 0")]).await;
}

#[tokio::test]
async fn envoy_s_plan_reaches_the_client_s_other_descriptors_and_yields_to_an_assignment() {
    let limiter = limiter();
    limiter.assign("d", Some("default"), None);
    limiter.assign("e", None, Some(5));
    let expected = [
        ("plan=pro,org=a org=a,user=u org=other,user=u", "OK 199 999 29 2"),
        ("org=b,user=u plan=pro", "OK 29"),
        ("org=c,plan=", "OK 9 99"),
        ("org=d,plan=pro", "OK 9 99"),
        ("org=e,plan=pro", "OK 199 999"),
    ];
    limiter.answers(&expected).await;
}

#[tokio::test]
async fn an_unknown_plan_is_the_default_and_is_explained() {
    let limiter = limiter();
    limiter.assign("a", Some("gone"), None);
    limiter.answers(&[("org=a,plan=pro", "OK 9 99"), ("org=b,plan=Pro", "OK 9 99")]).await;
    let plan = |text| json!(limiter.explain("d", &descriptor::parse(text).unwrap()).plan);
    assert_eq!(plan("org=a,plan=pro"), json!({ "name": "gone", "named_by": "assignment", "known": false }));
    assert_eq!(plan("org=b,plan=pro"), json!({ "name": "pro", "named_by": "envoy", "known": true }));
}

#[tokio::test]
async fn a_boost_lies_on_the_plan_and_yields_to_envoy_s_limit_and_an_override() {
    let limiter = limiter();
    limiter.assign("a", Some("pro"), None);
    limiter.set("a", Some(Boost::new(&json!({ "steady": 100, "gone": 1 })).unwrap()));
    limiter.answers(&[("org=a", "OK 399 999")]).await;
    assert_eq!(limiter.sources("org=a"), json!(["boost", "plan"]));
    assert_eq!(limiter.sources("org=b"), json!(["rule", "rule"]));

    let mut sent = request("org=a");
    let period = Period { unit: Unit::Month, multiplier: 1 };
    sent.descriptors[0].limit = Some(SentLimit { requests_per_unit: 20, period });
    assert_eq!(limiter.ask(&sent).await, "OK 18");

    limiter.set("org=a", Some(parse_value::<Override>(br#"{"rate": 7}"#, None, 0).unwrap()));
    limiter.answers(&[("org=a org=a,user=u", "OK 5 997 29")]).await;
    assert_eq!(limiter.sources("org=a"), json!(["override", "plan"]));
    limiter.set::<Override>("org=a", None);
    limiter.set::<Boost>("a", None);
    limiter.answers(&[("org=a", "OK 197 996")]).await;
}

#[tokio::test]
async fn unlimited_counts_and_shows_no_numbers() {
    let limiter = limiter();
    limiter.assign("a", Some("max"), None);
    assert!(limiter.check(&request("org=a").costing(5000)).await.unwrap().admitted);
    let response = limiter.response("org=a").await;
    assert!(response.headers.is_empty() && response.request_headers.is_empty());
    let buckets = limiter.inspect("d", &descriptor::parse("org=a").unwrap()).await;
    assert_eq!(buckets[1].status.as_ref().unwrap().used, 5001);
}

#[test]
fn billing_day_31_is_right_in_february_in_a_leap_year_and_across_a_clock_change() {
    let limiter = limiter();
    limiter.assign("a", None, Some(31));
    // Berlin is one hour ahead of UTC in winter and two in summer.
    for (time, start, end) in [
        ("2027-01-30T22:59:59Z", "2026-12-30T23:00:00Z", "2027-01-30T23:00:00Z"),
        ("2027-01-30T23:00:00Z", "2027-01-30T23:00:00Z", "2027-02-27T23:00:00Z"),
        ("2027-02-27T22:59:59Z", "2027-01-30T23:00:00Z", "2027-02-27T23:00:00Z"),
        ("2027-02-27T23:00:00Z", "2027-02-27T23:00:00Z", "2027-03-30T22:00:00Z"),
        ("2027-03-29T12:00:00Z", "2027-02-27T23:00:00Z", "2027-03-30T22:00:00Z"),
        ("2027-04-30T12:00:00Z", "2027-04-29T22:00:00Z", "2027-05-30T22:00:00Z"),
        // The clocks go back on 31 October 2027, and forward on 31 March 2024.
        ("2027-10-31T01:30:00Z", "2027-10-30T22:00:00Z", "2027-11-29T23:00:00Z"),
        ("2024-03-31T01:30:00Z", "2024-03-30T23:00:00Z", "2024-04-29T22:00:00Z"),
        ("2028-02-28T12:00:00Z", "2028-01-30T23:00:00Z", "2028-02-28T23:00:00Z"),
        ("2028-02-29T12:00:00Z", "2028-02-28T23:00:00Z", "2028-03-30T22:00:00Z"),
    ] {
        assert_eq!(limiter.window("org=a", time), [start, end], "{time}");
    }
    let shared = limiter.window("team=t,org=a", "2027-02-10T00:00:00Z");
    assert_eq!(
        shared,
        ["2027-02-01T00:00:00Z", "2027-03-01T00:00:00Z"],
        "a shared bucket keeps the calendar"
    );

    let monthly = br#"{"rate_limit": {"unit": "month", "calendar": true, "requests_per_unit": 1}}"#;
    limiter.set("org=a", Some(parse_value::<Override>(monthly, None, 0).unwrap()));
    assert_eq!(
        limiter.window("org=a", "2027-02-10T00:00:00Z"),
        ["2027-01-31T00:00:00Z", "2027-02-28T00:00:00Z"]
    );
}

#[tokio::test]
async fn a_new_billing_day_takes_over_when_the_open_month_ends() {
    let limiter = limiter();
    limiter.answers(&[("org=a", "OK 9 99")]).await;
    limiter.assign("a", None, Some(17));
    for (time, answer) in [
        ("2027-01-20T00:00:00Z", "OK 9 98"),
        ("2027-02-01T00:00:00Z", "OK 9 99"),
        ("2027-02-16T22:59:59Z", "OK 9 98"),
        ("2027-02-16T23:00:00Z", "OK 9 99"),
        ("2027-03-16T12:00:00Z", "OK 9 98"),
    ] {
        limiter.engine.clock.set(at(time));
        assert_eq!(limiter.ask(&request("org=a")).await, answer, "{time}");
    }
}

#[tokio::test]
async fn a_block_refuses_the_whole_request_says_so_and_spends_nothing() {
    let limiter = limiter();
    limiter.set("org=a", Some(parse_value::<Override>(br#"{"rate": 7}"#, None, 0).unwrap()));
    let expires_at = Some(limiter.engine.clock.now() + 90 * SECOND);
    limiter.set("org=a", Some(Block { expires_at, reason: Some("secret".into()) }));
    limiter.answers(&[("org=b org=a", "OVER"), ("org=a,user=u", "OVER"), ("no_rule=x,org=a", "OVER")]).await;

    let response = limiter.response("org=a").await;
    let headers = Vec::from_iter(response.headers.iter().map(|it| format!("{}: {}", it.name, it.value)));
    assert_eq!(headers, ["Retry-After: 90", "Content-Type: application/problem+json"]);
    let body: Value = serde_json::from_str(&response.body).unwrap();
    assert_eq!((&body["type"], body.to_string().contains("secret")), (&json!("/problems/blocked"), false));
    assert_eq!(response.metadata, [("blocked".into(), json!(true)), ("refused_by".into(), json!("block"))]);
    assert_eq!(limiter.engine.metrics.blocked_requests.get(), 4);

    limiter.set::<Block>("org=a", None);
    limiter.answers(&[("org=b org=a", "OK 9 99 6 99")]).await;
}

#[tokio::test]
async fn a_request_that_was_admitted_before_its_block_is_still_released() {
    let limiter = limiter();
    let job = Target::new("d", &descriptor::parse("job=a").unwrap()).unwrap();
    limiter.answers(&[("job=a,id=1", "OK 0")]).await;
    limiter.engine.tables.set(&job, Some(&Block::default()));
    assert_eq!(limiter.ask(&request("job=a,id=1").refunded()).await, "OK 1");
    limiter.answers(&[("job=a,id=2", "OVER")]).await;
}
