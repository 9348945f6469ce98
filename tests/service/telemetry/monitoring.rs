//! `examples/monitoring/` against a real Prometheus.

use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{RULES, Scraped, send_traffic};
use crate::support::grpc::{RateLimitDescriptor, descriptor, request, request_of};
use crate::support::http;
use crate::support::process::{Process, free_port, wait_until};
use crate::support::redis::Redis;
use crate::support::weir::{Weir, repository};

struct Prometheus {
    port: u16,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    /// With the example's configuration, made quicker.
    fn scraping(targets: &[&str]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let mut config = example("prometheus.yaml");
        config["global"] = json!({ "scrape_interval": "500ms", "evaluation_interval": "500ms" });
        config["rule_files"] = json!([repository("examples/monitoring/alerts.yaml")]);
        config["scrape_configs"][0]["static_configs"][0]["targets"] = json!(targets);
        std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let fetched = Some(repository(".tools/prometheus")).filter(|program| program.exists());
        let mut command = Command::new(fetched.unwrap_or("prometheus".into()));
        command.current_dir(&folder).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let mut process = Process::start(command.arg(format!("--web.listen-address=127.0.0.1:{port}")));
        let ready = format!("http://127.0.0.1:{port}/-/ready");
        process
            .wait_until_ready(|| http::send("GET", &ready, &[], "").is_ok_and(|answer| answer.status == 200));
        Self { port, _process: process, _folder: folder }
    }

    fn has_data(&self, query: &str) -> bool {
        let encoded = utf8_percent_encode(query, NON_ALPHANUMERIC);
        let answer =
            http::get(&format!("http://127.0.0.1:{}/api/v1/query?query={encoded}", self.port), &[]).json();
        let series = answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {answer}"));
        series.iter().any(|series| series["value"][1] != "NaN")
    }

    fn raises(&self, alert: &str) -> bool {
        self.has_data(&format!("ALERTS{{alertname=\"{alert}\"}}"))
    }
}

fn example(name: &str) -> Value {
    serde_yaml::from_slice(&std::fs::read(repository("examples/monitoring").join(name)).unwrap()).unwrap()
}

/// The dashboard's queries with their variables filled in, and the alerts' without their thresholds.
fn queries() -> Vec<String> {
    let (dashboard, alerts) = (example("dashboard.json"), example("alerts.yaml"));
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let targets = list(&dashboard["panels"]).into_iter().flat_map(|panel| list(&panel["targets"]));
    let variables =
        list(&dashboard["templating"]["list"]).into_iter().filter(|variable| variable["type"] == "query");
    let all = targets.chain(variables).chain(list(&alerts["groups"][0]["rules"]));
    let wrapping = Regex::new(r"^label_values\((.*), \w+\)$|\s(?:>|==) [0-9.]+$").unwrap();
    let query = |item: Value| {
        let text = wrapping.replace(item["expr"].as_str().or(item["query"].as_str()).unwrap(), "$1");
        text.replace("$__rate_interval", "1m").replace("$job", "weir").replace("$domain", ".*")
    };
    all.map(query).collect()
}

/// Rules for the series that appear only once their feature is used.
const FEATURES: &str = "---
domain: features
client_key: user
plan_key: plan
plans: { pro: { budget: 200 } }
descriptors:
  - { key: user, rate_limit: { name: budget, unit: second, requests_per_unit: 100, reserve: 1 } }
  - { key: closed, rate_limit: { unit: second, requests_per_unit: 0, penalty: { for: 1s } } }
";

#[test]
fn every_query_returns_data_and_alerts_follow_real_trouble() {
    let mut redis = Redis::start();
    let rules = [RULES, FEATURES].concat();
    let one = Scraped::start(Weir::setup().rules(&rules).redis(&redis));
    let mut other = Scraped::start(Weir::setup().rules(&rules).redis(&redis));
    let prometheus = Prometheus::scraping(&[&one.address, &other.address]);
    let queries = queries();
    assert!(queries.len() > 40);
    for query in queries {
        wait_until(&query, || {
            prometheus.has_data(&query) || {
                send_traffic(&one.weir);
                for descriptor in ["user=ann,plan=unknown", "closed=1"] {
                    one.weir.client().call("features", &[descriptor]);
                }
                false
            }
        });
    }

    let free_check = RateLimitDescriptor { hits_addend: Some(0), ..descriptor("closed=1") };
    let client = one.weir.client();
    wait_until("refusals of cost zero raise an alert", || {
        (0..200).for_each(|_| drop(client.send(request_of("features", [free_check.clone()]))));
        prometheus.raises("WeirRefusesMostCalls")
    });
    wait_until("WeirReportsMissing", || prometheus.raises("WeirReportsMissing"));
    wait_until("WeirCallsRejected", || {
        drop(http::send("GET", &one.weir.url("GRPC_PORT", "/"), &[], ""));
        prometheus.raises("WeirCallsRejected")
    });

    let alerts = ["WeirRulesDiffer", "WeirRulesRejected", "WeirNodeDown", "WeirStoreDown", "WeirErrors"];
    alerts.iter().for_each(|alert| assert!(!prometheus.raises(alert), "{alert}"));
    other.weir.write_rules("domain: test");
    wait_until(alerts[0], || prometheus.raises(alerts[0]));
    one.weir.write_rules("domain: [");
    other.weir.process.kill();
    redis.kill();
    for alert in alerts[1..].iter().chain(&["WeirAnswersWithoutStore"]) {
        wait_until(alert, || {
            (0..20).for_each(|_| drop(client.send(request("test", &["user=bob"]))));
            prometheus.raises(alert)
        });
    }
}
