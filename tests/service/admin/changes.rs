//! An operator's change does what it says, and no more.

use serde_json::{Value, json};

use crate::support::grpc::{descriptor, request_of};
use crate::support::process::wait_until;
use crate::support::weir::{Weir, on_both_stores};

const RULES: &str = "domain: test
client_key: user
descriptors:
  - key: user
    rate_limits:
      - { name: steady, algorithm: token_bucket, unit: hour, requests_per_unit: 10 }
      - { name: monthly, unit: month, calendar: true, requests_per_unit: 5000 }
  - { key: day, rate_limit: { unit: day, calendar: true, time_zone: Etc/GMT-2, requests_per_unit: 10 } }
  - { key: quick, rate_limit: { algorithm: token_bucket, unit: hour, requests_per_unit: 180000, burst: 100 } }
";

impl Weir {
    /// Sends one request of this cost, and says whether it is admitted.
    pub(super) fn spend(&self, text: &str, cost: u64) -> bool {
        let mut costly = descriptor(text);
        costly.hits_addend = Some(cost);
        self.client().send(request_of("test", [costly])).unwrap().overall_code == 1
    }

    pub(super) fn buckets(&self, text: &str) -> Vec<Value> {
        self.report(&format!("/v1/domains/test/buckets/{text}"))["buckets"].as_array().unwrap().clone()
    }

    fn sizes(&self, text: &str) -> Vec<u64> {
        self.buckets(text).iter().map(|bucket| bucket["size"].as_u64().unwrap()).collect()
    }
}

#[test]
fn a_larger_amount_that_has_ended_leaves_an_empty_bucket_and_no_debt() {
    on_both_stores(|setup| {
        let weir = setup.rules(RULES).patient().start();
        for (client, route, body) in [
            ("a", "boosts", json!({ "limits": { "steady": 1000 } })),
            ("b", "boosts", json!({ "limits": { "steady": { "burst": 1000 } } })),
            ("c", "limits", json!({ "rate_limit": { "unit": "hour", "requests_per_unit": 1000 } })),
        ] {
            let (path, user) = (format!("/v1/{route}/{client}"), format!("user={client}"));
            weir.admin_ok("PUT", &path, &body.to_string());
            assert!(weir.spend(&user, 1000));
            assert_eq!(weir.admin("DELETE", &path, "").status, 204);
            let refusal = weir.client().call("test", &[&user]);
            assert_eq!(refusal.overall_code, 2);
            let [steady, monthly] = &weir.buckets(&user)[..] else { panic!() };
            assert_eq!((&steady["used"], &monthly["used"]), (&json!(10), &json!(1000)), "{body}");
            assert!(steady["fresh_in_seconds"].as_f64().unwrap() <= 3600.0, "{steady}");
        }

        assert!(weir.client().admits("test", &["user=reports"]) && !weir.spend("user=reports", 50));
        assert!(!weir.client().admits("test", &["user=reports"]));
        assert_eq!(weir.buckets("user=reports")[0]["used"], 51, "a reported cost's debt stays");
    });
}

#[test]
fn a_drained_bucket_stays_drained_when_its_rate_is_lowered() {
    on_both_stores(|setup| {
        let weir = setup.rules(RULES).patient().start();
        for client in ["same", "other", "clock"] {
            assert!(weir.spend(&format!("quick={client}"), 100));
        }
        let hourly = json!({ "rate_limit": { "unit": "hour", "requests_per_unit": 1 } });
        weir.admin_ok("PUT", "/v1/domains/test/limits/quick=same", &hourly.to_string());
        weir.admin_ok("PUT", "/v1/domains/test/limits/quick=other", &super::slow(100));
        // The old rate refills a bucket in two seconds. After a pause of the machine, that has rightly happened.
        let is_drained =
            |client: &str| weir.buckets(&format!("quick={client}"))[0]["used"].as_u64() > Some(0);
        let mut expected = if is_drained("clock") { vec!["same", "other"] } else { Vec::new() };
        assert!(weir.spend("quick=edited", 100));
        let witness = json!({ "rate_limit": { "unit": "hour", "requests_per_unit": 180_000 } });
        weir.admin_ok("PUT", "/v1/domains/test/limits/quick=witness", &witness.to_string());
        weir.spend("quick=witness", 100);
        weir.write_rules(&RULES.replace("180000", "1"));
        wait_until("the rate is lowered", || weir.buckets("quick=edited")[0]["limit"]["amount"] == 1);
        expected.extend((weir.buckets("quick=witness")[0]["used"].as_u64() > Some(30)).then_some("edited"));
        wait_until("the old rate has refilled a bucket", || !is_drained("witness"));
        eprintln!("checking {expected:?}");
        for client in expected {
            assert!(!weir.spend(&format!("quick={client}"), 100), "{client}");
        }
    });
}

#[test]
fn an_override_keeps_the_other_limits_and_the_rule_s_bucket() {
    on_both_stores(|setup| {
        let weir = setup.rules(RULES).patient().start();
        weir.admin_ok("PUT", "/v1/limits/a", r#"{"rate": 7000}"#);
        assert_eq!(weir.sizes("user=a"), [7000, 5000]);
        weir.admin_ok("PUT", "/v1/boosts/a", r#"{"limits": {"monthly": 6000}}"#);
        assert_eq!(weir.sizes("user=a"), [7000, 6000]);

        assert!(weir.spend("day=a", 10));
        let eleven = r#"{"rate_limit": {"unit": "day", "requests_per_unit": 11}}"#;
        weir.admin_ok("PUT", "/v1/domains/test/limits/day=a", eleven);
        assert_eq!([(); 2].map(|()| weir.client().admits("test", &["day=a"])), [true, false]);

        let old =
            r#"{"format": 1, "overrides": [{"domain": "test", "descriptor": "user=old", "rate": 7000}]}"#;
        weir.admin_ok("POST", "/v1/import", old);
        let backup = weir.admin("GET", "/v1/export", "").body;
        weir.admin_ok("POST", "/v1/import?replace=true", r#"{"format": 1, "overrides": []}"#);
        weir.admin_ok("POST", "/v1/import", &backup);
        assert_eq!([weir.sizes("user=a"), weir.sizes("user=old")], [vec![7000, 6000], vec![7000]]);
    });
}

#[test]
fn a_temporary_override_lies_on_a_lasting_one() {
    on_both_stores(|setup| {
        let weir = setup.rules(RULES).patient().start();
        let lasting = weir.admin_ok(
            "PUT",
            "/v1/limits/a",
            r#"{"rate_limit": {"unit": "month", "requests_per_unit": 77}}"#,
        );
        for rate in [5, 6] {
            weir.admin_ok("PUT", "/v1/limits/a", &json!({ "rate": rate, "expires_in": "1h" }).to_string());
            assert_eq!(weir.sizes("user=a"), [rate, 77]);
        }
        let backup = weir.admin("GET", "/v1/export", "").body;
        let deleted = weir.admin("DELETE", "/v1/limits/a", "");
        assert!(deleted.header("weir-warning").unwrap().contains("is deleted too"));
        weir.admin_ok("POST", "/v1/import", &backup);
        assert_eq!(weir.sizes("user=a"), [6, 77]);

        weir.admin_ok("PUT", "/v1/limits/a", r#"{"rate": 9, "expires_in": 0.05}"#);
        wait_until("the lasting one is back", || weir.report("/v1/limits/a") == lasting);
        assert_eq!(weir.sizes("user=a"), [10, 77]);
    });
}
