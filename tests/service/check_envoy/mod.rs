//! `weir check --envoy` predicts exactly the descriptors that a real Envoy sends.

mod warnings;

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::process::wait_until;
use crate::support::recorder::Recorder;
use crate::support::weir;

const FILTER: &str = "envoy.filters.http.ratelimit";
/// An unsigned token whose `sub` is `ann`.
const TOKEN: &str = "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhbm4ifQ.c2ln";

/// A domain and a descriptor's keys and values. In a prediction, the value `*` is any.
type Descriptor = (String, Vec<(String, String)>);

/// The descriptors that `--list` gives for this configuration, each with its optional entries and without.
fn predicted(configuration: &str) -> BTreeSet<Descriptor> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("envoy"), configuration).unwrap();
    let domains = ["test", "second", "of-route", "network"].map(|name| format!("domain: {name}\n"));
    fs::write(folder.path().join("rules"), domains.join("---\n")).unwrap();
    let output =
        weir::command().current_dir(&folder).args(["check", "--list", "--envoy", "envoy", "rules"]).output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(!report.contains("note: ") && !report.contains("HTTP/2"), "{report}");

    let mut descriptors = BTreeSet::new();
    for line in report.lines().filter(|line| line.contains(" -> ")) {
        let words: Vec<&str> = line.split(' ').collect();
        for with_optional in [true, false] {
            let entries = words[2].split(',').filter(|entry| with_optional || !entry.starts_with('['));
            let entries = entries.map(|entry| entry.trim_matches(['[', ']']).split_once('=').unwrap());
            descriptors.insert((
                words[1].to_owned(),
                entries.map(|(key, value)| (key.into(), value.into())).collect(),
            ));
        }
    }
    descriptors
}

fn sent(recorder: &Recorder) -> BTreeSet<Descriptor> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let mut descriptors = BTreeSet::new();
    for call in recorder.calls() {
        for descriptor in call.descriptors {
            let entries = descriptor.entries.iter().map(|entry| (text(&entry.key), text(&entry.value)));
            descriptors.insert((text(&call.domain), entries.collect()));
        }
    }
    descriptors
}

fn fits((domain, entries): &Descriptor, (predicted_domain, predicted): &Descriptor) -> bool {
    let entry_fits = |((key, value), (same, any)): (&(String, String), &(String, String))| {
        key == same && (value == any || any == "*")
    };
    domain == predicted_domain
        && entries.len() == predicted.len()
        && entries.iter().zip(predicted).all(entry_fits)
}

/// Runs `send` against Envoy. All that arrives was predicted, and all that was predicted arrives, both from the
/// bootstrap and from the running Envoy's config dump. Returns the number of predictions.
fn compare(mut bootstrap: Bootstrap, send: impl Fn(&Envoy)) -> usize {
    let recorder = Recorder::start();
    bootstrap.0["node"] = json!({ "id": "node", "cluster": "edge" });
    let predictions = predicted(&serde_yaml::to_string(&bootstrap.0).unwrap());
    let envoy = Envoy::start_on_ports(bootstrap, [recorder.port]);
    assert_eq!(predicted(&envoy.admin_page("/config_dump")), predictions);

    send(&envoy);
    wait_until("Envoy has no call open", || envoy.stat("cluster.weir.upstream_rq_active") == 0);
    let sent = sent(&recorder);
    let unpredicted: Vec<_> =
        sent.iter().filter(|it| !predictions.iter().any(|other| fits(it, other))).collect();
    let unsent: Vec<_> = predictions.iter().filter(|it| !sent.iter().any(|other| fits(other, it))).collect();
    assert_eq!((unpredicted, unsent), (vec![], vec![]), "sent and not predicted; predicted and not sent");
    predictions.len()
}

fn typed(name: &str, mut message: Value) -> Value {
    message["@type"] = json!(format!("type.googleapis.com/envoy.{name}"));
    message
}

#[test]
fn each_kind_of_action_sends_the_predicted_keys() {
    for is_in_filter in [true, false] {
        let mut items: Vec<Value> = serde_yaml::from_str(include_str!("actions.yaml")).unwrap();
        let mut bootstrap = Bootstrap::plain();
        if is_in_filter {
            bootstrap.rate_limit_filter()["rate_limits"] = json!(items);
        } else {
            // Only a route can have this deprecated action.
            let layer = json!({ "name": "old", "static_layer": { "envoy.features.enable_all_deprecated_features": true } });
            bootstrap.0["layered_runtime"] = json!({ "layers": [layer] });
            let source = json!({ "key": "test", "path": [{ "key": "a" }] });
            items.push(json!({ "actions": [{ "dynamic_metadata": { "descriptor_key": "old", "metadata_key": source } }] }));
            bootstrap.rate_limit_filter()["rate_limits"] = json!([]);
            bootstrap.connection_manager()["route_config"]["virtual_hosts"][0]["routes"][0]["route"]["rate_limits"] =
                json!(items);
        }
        let rule =
            json!({ "header": "x-a", "on_header_present": { "metadata_namespace": "test", "key": "a" } });
        let to_metadata =
            typed("extensions.filters.http.header_to_metadata.v3.Config", json!({ "request_rules": [rule] }));
        let filters = bootstrap.connection_manager()["http_filters"].as_array_mut().unwrap();
        filters.insert(0, json!({ "name": "metadata", "typed_config": to_metadata }));

        let predictions = compare(bootstrap, |envoy| {
            let every_header = [("x-a", "1"), ("x-token", TOKEN), ("x-input", "1")];
            for (path, headers) in [("/?q=1", &every_header[..]), ("/", &[]), ("/", &[("x-input", "")])] {
                assert_eq!(envoy.get(path, headers).status, 200);
            }
        });
        assert!(predictions > items.len());
    }
}

/// `rate_limits` with one constant, which says where they were written.
fn naming(place: &str) -> Value {
    json!([{ "actions": [{ "generic_key": { "descriptor_value": place } }] }])
}

fn per_route(settings: Value) -> Value {
    typed("extensions.filters.http.ratelimit.v3.RateLimitPerRoute", settings)
}

/// Routes that each differ in where their descriptors come from. Each has a virtual host of its own.
fn hosts() -> Vec<(&'static str, Value, Value)> {
    let own = |name: &str| json!({ "cluster": "backend", "rate_limits": naming(&format!("{name}-route")) });
    let with = |name: &str, settings: Value| json!({ "route": own(name), "typed_per_filter_config": { FILTER: settings } });
    let wrapped = |wrapper: Value| typed("config.route.v3.FilterConfig", wrapper);
    let of_host = |name: &str| json!({ FILTER: per_route(json!({ "rate_limits": naming(&format!("{name}-host-config")) })) });
    let staged = json!([{ "stage": { "value": 1 }, "actions": naming("stage-1")[0]["actions"] }, { "stage": 2, "actions": naming("stage-2")[0]["actions"] }]);
    let weighted = json!({ "name": "backend", "weight": 1, "typed_per_filter_config": { FILTER: per_route(json!({ "rate_limits": naming("weight") })) } });
    let mut deprecated = own("deprecated");
    deprecated["include_vh_rate_limits"] = json!(true);
    vec![
        ("bare", json!({ "route": { "cluster": "backend" } }), json!({})),
        ("own", json!({ "route": own("own") }), json!({})),
        ("deprecated", json!({ "route": deprecated }), json!({})),
        ("staged", json!({ "route": { "cluster": "backend", "rate_limits": staged } }), json!({})),
        ("include", with("include", per_route(json!({ "vh_rate_limits": "INCLUDE" }))), json!({})),
        (
            "ignore",
            json!({ "route": { "cluster": "backend" } }),
            json!({ FILTER: per_route(json!({ "vh_rate_limits": "IGNORE" })) }),
        ),
        ("lower", with("lower", per_route(json!({ "vh_rate_limits": "include" }))), json!({})),
        ("numbered", with("numbered", per_route(json!({ "vh_rate_limits": 1 }))), json!({})),
        ("config", with("config", per_route(json!({ "rate_limits": naming("config") }))), of_host("config")),
        ("inherit", json!({ "route": own("inherit") }), of_host("inherit")),
        ("domain", with("domain", per_route(json!({ "domain": "of-route" }))), of_host("domain")),
        (
            "wrapped",
            with(
                "wrapped",
                wrapped(json!({ "config": per_route(json!({ "rate_limits": naming("wrapped") })) })),
            ),
            json!({}),
        ),
        ("disabled", with("disabled", wrapped(json!({ "disabled": true }))), of_host("disabled")),
        ("enabled", with("enabled", wrapped(json!({ "config": {} }))), of_host("enabled")),
        (
            "weighted",
            json!({ "route": { "weighted_clusters": { "clusters": [weighted] } } }),
            of_host("weighted"),
        ),
        ("direct", json!({ "direct_response": { "status": 200 } }), of_host("direct")),
    ]
}

#[test]
fn each_route_takes_its_descriptors_from_the_predicted_place() {
    let variants = [(json!([]), false), (naming("filter"), false), (json!([]), true)];
    let counts = variants.map(|(of_filter, is_disabled)| {
        let mut bootstrap = Bootstrap::plain();
        let host = |(name, mut route, settings): (&str, Value, Value)| {
            route["match"] = json!({ "prefix": "/" });
            let rate_limits = naming(&format!("{name}-host"));
            json!({ "name": name, "domains": [name], "routes": [route], "rate_limits": rate_limits, "typed_per_filter_config": settings })
        };
        bootstrap.connection_manager()["route_config"]["virtual_hosts"] = hosts().into_iter().map(host).collect();

        let mut second = bootstrap.rate_limit_filter().clone();
        bootstrap.rate_limit_filter()["rate_limits"] = of_filter;
        let descriptors = json!([{ "entries": [{ "key": "listener", "value": "front" }, { "key": "kind", "value": "tcp" }] }]);
        let network = json!({
            "stat_prefix": "network", "domain": "network", "descriptors": descriptors,
            "timeout": second["timeout"], "rate_limit_service": second["rate_limit_service"],
        });
        for (key, value) in [("domain", json!("second")), ("stage", json!(1)), ("rate_limits", json!([]))] {
            second[key] = value;
        }
        let filters = bootstrap.connection_manager()["http_filters"].as_array_mut().unwrap();
        filters[0]["disabled"] = json!(is_disabled);
        filters.insert(1, json!({ "name": "second", "typed_config": second }));
        let network = typed("extensions.filters.network.ratelimit.v3.RateLimit", network);
        let chain = bootstrap.0["static_resources"]["listeners"][0]["filter_chains"][0]["filters"].as_array_mut().unwrap();
        chain.insert(0, json!({ "name": "network", "typed_config": network }));

        compare(bootstrap, |envoy| {
            for (name, ..) in hosts() {
                assert_eq!(envoy.get("/", &[("host", name)]).status, 200, "{name}");
            }
        })
    });
    assert_eq!(counts, [18, 9, 14]);
}
