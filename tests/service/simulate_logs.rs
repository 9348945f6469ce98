//! `weir simulate` on access logs.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::process::wait_until;
use crate::support::weir::{self, Weir};

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    /// The report with single spaces, or the error.
    fn simulate(&self, arguments: &str) -> Result<String, String> {
        let output =
            weir::command().current_dir(&self.0).arg("simulate").args(arguments.split(' ')).output().unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        let lines: Vec<_> =
            report.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
        if output.status.success() {
            Ok(lines.join("\n"))
        } else {
            Err(String::from_utf8(output.stderr).unwrap())
        }
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.simulate(&format!("{arguments} --json")).unwrap()).unwrap()
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

fn each_org(limit: &str) -> String {
    format!(
        "domain: api\nrequests: [[{{ key: org, header: x-org }}]]\ndescriptors: [{{ key: org, rate_limit: {{ name: each, {limit} }} }}]"
    )
}

fn per_minute(requests: u64) -> String {
    each_org(&format!("algorithm: sliding_log, unit: minute, requests_per_unit: {requests}"))
}

fn line(millisecond: u64, org: &str) -> String {
    format!("{}\n", json!({ "start_time": 1_772_366_400_000 + millisecond, "x-org": org }))
}

/// The org named N sends N requests across the end of a minute, and one more an hour later.
fn twenty_orgs() -> String {
    let of_org = |org: u64| {
        (0..org).map(|n| 59_990 + n).chain([3_600_000]).map(move |time| line(time, &org.to_string()))
    };
    (1..=20).flat_map(of_org).collect()
}

/// No window ends while the test runs, so not one verdict may differ.
#[test]
fn a_real_envoy_s_logs_give_the_refusals_that_it_gave() {
    let rules = "domain: test
client_key: agent
requests:
  - [{ key: agent, header: user-agent }]
  - [{ key: agent, header: user-agent }, { key: path, from: path }]
  - [{ key: remote_address, from: address }]
descriptors:
  - key: agent
    rate_limit: { algorithm: sliding_log, unit: day, requests_per_unit: 12 }
    descriptors: [{ key: path, value: /export, rate_limit: { algorithm: token_bucket, unit: day, requests_per_unit: 3 } }]
  - { key: remote_address, rate_limit: { algorithm: sliding_log, unit: day, requests_per_unit: 45 } }";
    let folder = Folder::with(&[("rules", rules), ("none", "domain: test")]);
    let path = |name: &str| folder.0.path().join(name);
    let mut bootstrap = Bootstrap::plain();
    let header = |name, key| json!({ "request_headers": { "header_name": name, "descriptor_key": key } });
    let agent = header("user-agent", "agent");
    bootstrap.rate_limit_filter()["rate_limits"] = json!([{ "actions": [agent] }, { "actions": [agent, header(":path", "path")] }, { "actions": [{ "remote_address": {} }] }]);
    let logger = |name: &str, format: Value| {
        let kind = "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog";
        json!({ "name": name, "typed_config": { "@type": kind, "path": path(name), "log_format": format } })
    };
    let fields = json!({
        "start_time": "%START_TIME%", "response_code": "%RESPONSE_CODE%", "path": "%REQ(X-ENVOY-ORIGINAL-PATH?:PATH)%",
        "downstream_remote_address": "%DOWNSTREAM_REMOTE_ADDRESS%", "user-agent": "%REQ(USER-AGENT)%",
    });
    let manager = bootstrap.connection_manager();
    manager["access_log"] =
        json!([logger("default", Value::Null), logger("json", json!({ "json_format": fields }))]);
    manager["route_config"]["virtual_hosts"][0]["routes"][0]["route"]["prefix_rewrite"] =
        json!("/rewritten/");
    for key in ["use_remote_address", "normalize_path", "merge_slashes"] {
        manager[key] = json!(true);
    }
    let weir = Weir::start(rules);
    let envoy = Envoy::start(bootstrap, &[&weir]);

    let agents = ["plain", "with space, and comma", r#"with" "quotes"#, "a=b", "plain", "rare"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut refusals = BTreeMap::<String, u64>::new();
    for _ in 0..100 {
        let (agent, path) =
            (random.choice(agents).unwrap(), random.choice(["/", "/a", "/export", "//a/../export"]).unwrap());
        let status = envoy
            .get(path, &[("user-agent", agent), ("x-forwarded-for", &format!("10.0.0.{}", random.u8(..)))])
            .status;
        if status != 200 {
            assert_eq!(status, 429);
            *refusals.entry(format!("agent={}", agent.replace(',', "\\,"))).or_default() += 1;
        }
    }
    let refused: u64 = refusals.values().sum();
    assert_eq!(refused, 55);

    for log in ["default", "json"] {
        wait_until("the log is written", || {
            fs::read_to_string(path(log)).is_ok_and(|log| log.matches('\n').count() == 100)
        });
        let report = folder.json(&format!("--config rules --log {log} --compare none"));
        assert_eq!(
            ["forwarded", "refused", "logged_429", "skipped"].map(|key| &report[key]),
            [45, refused, refused, 0]
        );
        let of_client =
            |it: &Value| (it["client"].as_str().unwrap().to_owned(), it["after"].as_u64().unwrap());
        let replayed: BTreeMap<_, _> =
            report["compare"]["newly_refused"].as_array().unwrap().iter().map(of_client).collect();
        assert_eq!(replayed, refusals, "{log}");
        assert!(report["limits"].as_array().unwrap().iter().all(|limit| limit["refused"] != 0), "{report:#}");
    }
}

#[test]
fn the_limit_that_by_client_suggests_spares_that_share() {
    let folder = Folder::with(&[("rules", &per_minute(5)), ("log", &twenty_orgs())]);
    let text = folder.simulate("--config rules --log log --spare 90%").unwrap();
    let peaks = "each: 20 clients, whose peaks in any 1m are p50 10, p90 18, p99 20, p99.9 20, max 20";
    assert_has(
        &text,
        &[peaks, "A limit of 18 per 1m spares 90% of them; 2 clients asked for more.", "org=20 20 21 15"],
    );
    let spare = |flags: &str| {
        folder.json(&format!("--config rules --log log {flags}"))["limits"][0]["by_client"]["spare"].take()
    };
    assert_eq!(spare("--spare 0.9"), json!({ "share": 0.9, "limit": 18, "clients_above": 2 }));
    assert_eq!(spare("--by-client")["limit"], 20);

    folder.write("lax", per_minute(1000));
    let clients_refused = |rules: String| {
        folder.write("rules", rules);
        folder.json("--config rules --log log --compare lax")["compare"]["newly_refused"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!([17, 18].map(per_minute).map(clients_refused), [3, 2]);
    assert_eq!(clients_refused(each_org("algorithm: token_bucket, unit: minute, requests_per_unit: 18")), 2);
}

#[test]
fn compare_tells_the_newly_refused_from_those_who_were_already() {
    let folder = Folder::with(&[("new", &per_minute(17)), ("old", &per_minute(19)), ("log", &twenty_orgs())]);
    let change = |client: &str, before: u64, after: u64| json!({ "client": client, "before": before, "after": after, "by": "each" });
    let expected = json!({
        "old": { "forwarded": 229, "refused": 1 },
        "newly_refused": [change("org=19", 0, 2), change("org=18", 0, 1)],
        "refused_more": [change("org=20", 1, 3)],
        "refused_less": [],
    });
    assert_eq!(folder.json("--config new --log log --compare old")["compare"], expected);
    let text = folder.simulate("--config new --log log --compare old").unwrap();
    assert_has(&text, &["newly refuses 2 clients, refuses 1 more often and 0 less often", "org=19 0 2 each"]);
    let back = folder.json("--config old --log log --compare new");
    assert_eq!(
        (&back["compare"]["newly_refused"], &back["compare"]["refused_less"][2]["client"]),
        (&json!([]), &json!("org=18"))
    );

    // The old rules made one descriptor for everyone.
    folder.write("old", per_minute(19).replace("header: x-org", "value: all"));
    assert_eq!(folder.json("--config new --log log --compare old")["compare"]["old"]["forwarded"], 38);
}

#[test]
fn clients_are_replayed_on_their_assigned_plans() {
    let rules = per_minute(18) + "\nclient_key: org\nplans: { pro: { each: 100 } }";
    let files =
        [("rules", &*rules), ("log", &twenty_orgs()), ("good", "org,plan\n20,pro\n"), ("bad", "org\n20\n")];
    let folder = Folder::with(&files);
    assert_has(&folder.simulate("--config rules --log log").unwrap(), &["3 refused", "--clients FILE"]);
    let report = folder.json("--config rules --log log --clients good");
    assert_eq!(
        (&report["limits"][0]["refused"], &report["limits"][1], &report["notes"]),
        (&json!(1), &Value::Null, &json!([]))
    );
    assert_has(&folder.simulate("--config rules --log log --clients bad").unwrap_err(), &["bad: line 1: "]);
}

#[test]
fn the_logs_of_several_servers_are_merged_by_time() {
    let log = |offset: u64| (0..4).map(|minute| line(minute * 60_000 + offset, "a")).collect::<String>();
    let folder =
        Folder::with(&[("rules", &per_minute(1)), ("one", &log(0)), ("joined", &(log(0) + &log(1)))]);
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(log(1).as_bytes()).unwrap();
    folder.write("two.gz", packed.finish().unwrap());
    let counts = |logs: &str| {
        let report = folder.json(&format!("--config rules --log {logs}"));
        ["forwarded", "refused", "skipped"].map(|key| report[key].as_u64().unwrap())
    };
    assert_eq!(counts("one two.gz --reorder 1"), [4, 4, 0]);
    assert_eq!(counts("joined"), [4, 4, 0]);
    assert_eq!(counts("joined --reorder 1"), [4, 1, 3]);
}

#[test]
fn a_holder_is_released_after_its_request_s_duration() {
    let rules = each_org("algorithm: concurrency, max_in_flight: 1, hold_timeout: 1m, holder_key: id")
        .replace("x-org }", "x-org }, { key: id, header: x-request-id }");
    let request =
        |time: u64| line(time, "a").replace('}', &format!(r#","request_id":"r{time}","duration":100}}"#));
    let folder = Folder::with(&[("rules", &rules), ("log", &[0, 99, 100, 150, 200].map(request).concat())]);
    assert_has(&folder.simulate("--config rules --log log").unwrap(), &["3 forwarded, 2 refused"]);
}

#[test]
fn unix_seconds_are_seconds_and_small_numbers_stay_milliseconds() {
    let folder = Folder::with(&[("rules", &per_minute(1))]);
    for (times, refused) in [
        (["1772366400", "1772370000"], 0),
        (["1772366400000", "1772366403600"], 1),
        (["999999000", "1000002600"], 1),
    ] {
        folder.write("log", times.map(|time| format!("{time} api org=a\n")).concat());
        assert_eq!(folder.json("--config rules --log log")["refused"], refused, "{times:?}");
        let by_flags = format!("--limit 1 --window 1m --algorithm sliding_log --at {}", times.join(","));
        assert_eq!(folder.json(&by_flags)["refused"], refused, "{times:?}");
    }
}

#[test]
fn what_a_log_lacks_is_said_and_a_log_without_descriptors_is_an_error() {
    let combined = r#"203.0.113.9 - - [01/Mar/2026:12:00:01 +0000] "GET / HTTP/1.1" 200 5 "-" "curl""#;
    let by_address =
        each_org("unit: second, requests_per_unit: 1").replace("]]", "], [{ key: org, from: address }]]");
    let folder = Folder::with(&[
        ("rules", &per_minute(1)),
        ("by-address", &by_address),
        ("bare", "domain: api"),
        ("two", &format!("{}\n---\n{}", per_minute(1), per_minute(2).replace("api", "web"))),
        ("combined", combined),
        ("json", &(line(0, "a") + &line(1, "a") + &line(2, "-") + "junk")),
        ("own", "0 api org=a\n1 api org=-\n2 api org=a b\n3 api org=-"),
        ("junk", "hello\nworld"),
        ("empty", ""),
    ]);
    for (arguments, parts) in [
        (
            "rules --log json",
            &["3 requests: 2 forwarded, 1 refused; 1 met no limit", "1, the first at json:4: not in"][..],
        ),
        ("two --log json --domain web", &["3 forwarded"]),
        (
            "rules --log own",
            &["1 requests", "Skipped 3 of 4 lines", "2, the first at own:2: a value is absent", "own:3"],
        ),
        ("by-address --log combined", &["No line has `x-org`", "The log has whole seconds"]),
    ] {
        assert_has(&folder.simulate(&format!("--config {arguments}")).unwrap(), parts);
    }
    for (arguments, part) in [
        ("rules --log combined", "--field x-org=FIELD"),
        ("rules --log junk", "2, the first at junk:1"),
        ("rules --log empty", "there are no requests"),
        ("rules --log missing", "missing: No such file"),
        ("bare --log json", "the rules need `requests`"),
        ("two --log json", "choose with --domain: api, web"),
        ("two --log json --domain wbe", "no domain \"wbe\""),
        ("junk --log json", "junk:"),
        ("- --log -", "only one input"),
        ("rules --log json --spare 101", "such as 99%"),
        ("rules --limit 1 --at 0", "--log"),
    ] {
        assert_has(&folder.simulate(&format!("--config {arguments}")).unwrap_err(), &[part]);
    }
}

#[test]
fn the_rules_of_init_replay_a_log_as_they_stand() {
    let line = r#"{"start_time": "2026-03-01T00:00:00Z", "x-client": "ann", "downstream_remote_address": "203.0.113.9:4000"}"#;
    let folder = Folder::with(&[("access.log", &format!("{line}\n").repeat(15))]);
    assert!(weir::command().current_dir(&folder.0).arg("init").output().unwrap().status.success());
    let report = folder.json("--config rules.yaml --log access.log");
    assert_eq!([&report["forwarded"], &report["refused"]], [10, 5]);
}

#[test]
fn a_rule_that_no_request_meets_is_named() {
    let rules = "domain: api
descriptors:
  - { key: org, rate_limit: { unit: minute, requests_per_unit: 5 } }
  - { key: route, value: exports, rate_limit: { unit: minute, requests_per_unit: 2 } }
  - { key: health, rate_limit: { unlimited: true } }
---
domain: idle
descriptors: [{ key: org, rate_limit: { unit: minute, requests_per_unit: 5 } }]";
    let folder = Folder::with(&[
        ("rules.yaml", rules),
        ("some.log", "0 api org=a"),
        ("rest.log", "0 api route=exports"),
    ]);
    let report = folder.simulate("--config rules.yaml --log some.log").unwrap();
    assert_has(&report, &["No request met 1 rule, the first of which is api.route_exports at rules.yaml:4"]);
    assert_eq!(folder.json("--config rules.yaml --log some.log rest.log")["notes"], json!([]));
}

#[test]
fn the_report_shows_how_a_line_was_read_and_each_doubt_with_its_flag() {
    let by_address = per_minute(1).replace("header: x-org", "from: address");
    let in_flight = each_org("algorithm: concurrency, max_in_flight: 1, hold_timeout: 1m, holder_key: id")
        .replace("x-org }", "x-org }, { key: id, header: id }");
    let combined = |start: &str, end: &str| {
        format!(
            "{start} - - [01/Mar/2026:13:00:01 +0100] \"GET /a?key=secret HTTP/1.1\" 200 5 \"-\" \"curl\"{end}\n"
        )
    };
    let timed = |second: u64| {
        format!(
            "{}\n",
            json!({ "time": 1_772_366_400 + second, "x-org": "a", "id": second, "duration": 1.5 })
        )
    };
    let folder = Folder::with(&[
        ("rules", &by_address),
        ("in-flight", &in_flight),
        ("balanced", &(combined("10.0.0.1", " \"1.1.1.1\"") + &combined("10.0.0.1", " \"2.2.2.2\""))),
        ("hidden", &combined("10.0.0.1", "").repeat(100)),
        ("named", &combined("client.example", "")),
        ("some-named", &(combined("client.example", "") + &combined("1.1.1.1", ""))),
        (
            "compose",
            &(combined("edge-1 | 1.1.1.1", "")
                + &combined("edge-2 | 2.2.2.2", "")
                + &combined("app-1 | 3.3.3.3", "")),
        ),
        ("timed", &(timed(0) + &timed(1))),
    ]);
    let sample = "balanced:1 was read as the combined format:\ntime 2026-03-01T12:00:01Z, from time_local\nmethod GET, from method\n\
                  path /a, from path\naddress 10.0.0.1, from remote_addr\nstatus 200, from status\nsends org=10.0.0.1\n";
    for (arguments, parts) in [
        ("rules --log balanced", &[sample, "1 refused", "--trusted-proxies 2"][..]),
        ("rules --log balanced --trusted-proxies 2", &["address 1.1.1.1, from x_forwarded_for", "0 refused"]),
        ("rules --log hidden", &["The only address is 10.0.0.1"]),
        ("rules --log some-named", &["no address in 1 request", "--field address=FIELD"]),
        ("rules --log compose", &["several services: app, edge."]),
        ("in-flight --log timed", &["duration 1.5ms, from duration", "0 refused", "--duration-unit"]),
        ("in-flight --log timed --duration-unit s", &["duration 1.5s", "1 refused"]),
    ] {
        assert_has(&folder.simulate(&format!("--config {arguments}")).unwrap(), parts);
    }
    assert_has(
        &folder.simulate("--config rules --log named").unwrap_err(),
        &["`remote_addr` has \"client.example\""],
    );
    for settled in ["rules --log balanced --trusted-proxies 1", "in-flight --log timed --duration-unit ms"] {
        assert_eq!(folder.json(&format!("--config {settled}"))["notes"], json!([]), "{settled}");
    }
}
