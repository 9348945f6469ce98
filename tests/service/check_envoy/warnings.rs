//! For each warning, a real Envoy does what it warns of. With the fix that it names, the check passes and the limit
//! holds.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::http;
use crate::support::process::wait_until;
use crate::support::recorder::Recorder;
use crate::support::weir::{self, Weir};

const USER: &str = "{ request_headers: { header_name: x-user, descriptor_key: user } }";
const PATH: &str = "{ request_headers: { header_name: ':path', descriptor_key: path } }";
const TICKET: &str = "{ metadata: { descriptor_key: weir_ticket, \
                      metadata_key: { key: envoy.filters.http.ratelimit, path: [{ key: ticket.test }] } } }";
const TWO_A_DAY: &str = "rate_limit: { algorithm: sliding_log, unit: day, requests_per_unit: 2 }";

const FILTER: &str = "/http_filters/0/typed_config";
const HOST: &str = "/route_config/virtual_hosts/0";
const ROUTE: &str = "/route_config/virtual_hosts/0/routes/0";
const ACTION: &str = "/route_config/virtual_hosts/0/routes/0/route";

/// An Envoy that admits a request whose call fails, as by default, and the rules behind it.
#[derive(Clone)]
struct Setup {
    bootstrap: Value,
    rules: String,
}

impl Setup {
    /// Each user gets two requests.
    fn new() -> Self {
        let setup = Self { bootstrap: Bootstrap::plain().0, rules: String::new() };
        setup.set(FILTER, "failure_mode_deny: false").rule(&format!("key: user, {TWO_A_DAY}"))
    }

    fn rule(self, rule: &str) -> Self {
        Self { rules: format!("domain: test\ndescriptors: [{{ {rule} }}]\n"), ..self }
    }

    /// Sets keys at this place in the connection manager.
    fn set(self, place: &str, keys: &str) -> Self {
        self.set_in(&format!("/listeners/0/filter_chains/0/filters/0/typed_config{place}"), keys)
    }

    fn set_in(mut self, place: &str, keys: &str) -> Self {
        let keys: serde_json::Map<String, Value> = serde_yaml::from_str(&format!("{{ {keys} }}")).unwrap();
        self.bootstrap["static_resources"].pointer_mut(place).unwrap().as_object_mut().unwrap().extend(keys);
        self
    }

    fn sending(self, items: &str) -> Self {
        self.set(FILTER, &format!("rate_limits: [{items}]"))
    }

    /// What `weir check --strict` says of the running Envoy if it fails, and the statuses of three requests in turn.
    /// In `path` and in the headers, `{n}` is the request's number.
    fn run(&self, path: &str, headers: &[(&str, &str)]) -> (Option<String>, [u16; 3]) {
        let weir = Weir::setup().patient().rules(&self.rules).start();
        let envoy = Envoy::start(Bootstrap(self.bootstrap.clone()), &[&weir]);
        let statuses = ["1", "2", "3"].map(|number| {
            let values = Vec::from_iter(headers.iter().map(|(_, value)| value.replace("{n}", number)));
            let numbered = headers.iter().zip(&values).map(|((name, _), value)| (*name, &**value));
            let status = envoy
                .get(&path.replace("{n}", number), &Vec::from_iter(numbered.chain([("x-user", "ann")])))
                .status;
            wait_for_reports(&envoy);
            status
        });
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("dump"), envoy.admin_page("/config_dump")).unwrap();
        fs::write(folder.path().join("rules"), &self.rules).unwrap();
        let check = weir::command()
            .current_dir(&folder)
            .args(["check", "--strict", "--envoy", "dump", "rules"])
            .output()
            .unwrap();
        ((!check.status.success()).then(|| String::from_utf8(check.stdout).unwrap()), statuses)
    }

    #[track_caller]
    fn gives(&self, path: &str, headers: &[(&str, &str)], statuses: [u16; 3]) {
        assert_eq!(self.run(path, headers), (None, statuses));
    }

    #[track_caller]
    fn is_warned_of(&self, warning: &str, path: &str, headers: &[(&str, &str)], statuses: [u16; 3]) {
        let (report, got) = self.run(path, headers);
        assert!(report.as_ref().is_some_and(|it| it.contains(warning)), "{warning:?} is not in {report:?}");
        assert_eq!(got, statuses, "{warning}");
    }
}

const LIMITED: [u16; 3] = [200, 200, 429];
const UNLIMITED: [u16; 3] = [200; 3];
const SPENT_AT_ONCE: [u16; 3] = [200, 429, 429];

fn wait_for_reports(envoy: &Envoy) {
    for gauge in [
        "http.front.downstream_rq_active",
        "cluster.weir.upstream_rq_pending_active",
        "cluster.weir.upstream_rq_active",
    ] {
        wait_until("any report is answered", || envoy.stat(gauge) == 0);
    }
}

fn report(actions: &str, cost: &str) -> String {
    format!("{{ actions: [{actions}], apply_on_stream_done: true, hits_addend: {{ {cost} }} }}")
}

#[test]
fn calls_that_fail_meet_no_rule_or_are_never_made() {
    let options =
        "/clusters/0/typed_extension_protocol_options/envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let both_protocols =
        "explicit_http_config: null, use_downstream_protocol_config: { http2_protocol_options: {} }";
    let of_host = Setup::new().sending("").set(HOST, &format!("rate_limits: [{{ actions: [{USER}] }}]"));
    let ignoring = "typed_per_filter_config: { envoy.filters.http.ratelimit: { vh_rate_limits: ignore, \
                    '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute } }";
    let router = Setup::new()
        .bootstrap
        .pointer("/static_resources/listeners/0/filter_chains/0/filters/0/typed_config/http_filters/1")
        .cloned();
    let off = |key: &str| {
        Setup::new().set(FILTER, &format!("{key}: {{ runtime_key: k, default_value: {{ numerator: 0 }} }}"))
    };
    for (setup, warning) in [
        (Setup::new().set_in(options, both_protocols), "follows the downstream protocol"),
        (Setup::new().set_in(options, "explicit_http_config: { http_protocol_options: {} }"), "lacks HTTP/2"),
        (
            Setup::new()
                .set(FILTER, "rate_limit_service: { grpc_service: { envoy_grpc: { cluster_name: wier } } }"),
            "there is no cluster",
        ),
        (Setup::new().set(FILTER, "domain: tests"), "the rules have no domain"),
        (Setup::new().sending(&format!("{{ actions: [{USER}, {USER}] }}")), "meets no rule"),
        (Setup::new().set("", &format!("http_filters: [{}]", router.unwrap())), "no rate limit filter"),
        (of_host.clone().set(ROUTE, ignoring), "`vh_rate_limits` is IGNORE"),
        (off("filter_enabled"), "`filter_enabled` is 0%"),
        (off("filter_enforced"), "`filter_enforced` is 0%"),
    ] {
        setup.is_warned_of(warning, "/", &[], UNLIMITED);
    }
    Setup::new().gives("/", &[], LIMITED);
    of_host.gives("/", &[], LIMITED);
}

#[test]
fn an_address_that_the_client_names() {
    let claimed = &[("x-forwarded-for", "203.0.113.{n}")];
    let setup = Setup::new()
        .sending("{ actions: [{ remote_address: {} }] }")
        .rule(&format!("key: remote_address, {TWO_A_DAY}"));
    setup.is_warned_of("without `use_remote_address: true`", "/", claimed, UNLIMITED);
    let mended = setup.set("", "use_remote_address: true");
    mended.gives("/", claimed, LIMITED);
    let balanced = mended.set("", "xff_num_trusted_hops: 1");
    balanced.gives("/", &[("x-forwarded-for", "203.0.113.{n}, 198.51.100.1")], LIMITED);
    balanced.gives("/", &[("x-forwarded-for", "203.0.113.1, 198.51.100.{n}")], UNLIMITED);
}

#[test]
fn a_path_that_the_client_spells() {
    let sending = Setup::new().sending(&format!("{{ actions: [{PATH}] }}"));
    let rule = |selector: &str| sending.clone().rule(&format!("key: path, {selector} {TWO_A_DAY}"));
    let shared = rule("value: /login*, share_threshold: true,");
    let of_limits = |how: &str| Setup {
        rules: format!(
            "domain: test\nlimits: [{{ name: a, {how}, algorithm: sliding_log, unit: day, requests_per_unit: 2 }}]\n"
        ),
        ..sending.clone().sending(&format!("{{ actions: [{USER}] }}, {{ actions: [{PATH}] }}"))
    };
    let by_prefix = of_limits("when: { path: /login* }, per: [user]");
    for (mut setup, path, warning) in [
        (of_limits("when: { path: /login }, per: [user]"), "/login?n={n}", "with its query"),
        (of_limits("per: [user, path]"), "/login?n={n}", "with its query"),
        (by_prefix.clone(), "//login", "`merge_slashes`"),
        (rule("value: /login,"), "/login?n={n}", "with its query"),
        (rule(""), "/login?n={n}", "with its query"),
        (shared.clone(), "//login", "`merge_slashes`"),
    ] {
        setup.is_warned_of(warning, path, &[], UNLIMITED);
        setup.rules += "normalize: { path: path }";
        setup.gives(path, &[], LIMITED);
    }
    for setup in [shared, by_prefix] {
        setup.set("", "normalize_path: true, merge_slashes: true").gives("//login?n={n}", &[], LIMITED);
    }

    let matching = |how: &str| {
        let action =
            format!("descriptor_value: v, headers: [{{ name: ':path', string_match: {{ {how}: /login }} }}]");
        Setup::new()
            .sending(&format!("{{ actions: [{{ header_value_match: {{ {action} }} }}] }}"))
            .rule(&format!("key: header_match, {TWO_A_DAY}"))
    };
    matching("exact").is_warned_of("\"/login?n=1\" does not match", "/login?n=1", &[], UNLIMITED);
    matching("prefix").gives("/login?n=1", &[], LIMITED);
}

#[test]
fn a_check_s_cost_that_envoy_ignores_or_cannot_read() {
    let item = |cost: &str| format!("{{ actions: [{USER}], hits_addend: {{ {cost} }} }}");
    let of_route = Setup::new().sending("").set(ACTION, &format!("rate_limits: [{}]", item("number: 2")));
    of_route.is_warned_of("Envoy ignores `hits_addend`", "/", &[], LIMITED);
    Setup::new().sending(&item("number: 2")).gives("/", &[], SPENT_AT_ONCE);
    Setup::new().sending(&item("format: '%RESP(x-cost)%'")).is_warned_of(
        "before there is one",
        "/",
        &[("x-reply-x-cost", "1")],
        UNLIMITED,
    );

    let from_client = Setup::new().sending(&item("format: '%REQ(x-cost)%'"));
    let (report, statuses) = from_client.run("/", &[]);
    assert_eq!(statuses, UNLIMITED);
    let advice =
        report.unwrap().split('`').find(|part| part.starts_with("%CEL")).unwrap().replace("NAME", "x-cost");
    let mended = Setup::new().sending(&item(&format!("format: {}", json!(advice))));
    mended.gives("/", &[], LIMITED);
    mended.gives("/", &[("x-cost", "none")], LIMITED);
    mended.gives("/", &[("x-cost", "2")], SPENT_AT_ONCE);
}

/// Each user has 10, and a request's check costs nothing.
fn charging_afterwards(actions: &str, cost: &str) -> Setup {
    let check = format!("{{ actions: [{actions}], hits_addend: {{ number: 0 }} }}");
    let limit = "rate_limit: { algorithm: token_bucket, unit: day, requests_per_unit: 10 }";
    Setup::new().sending(&format!("{check}, {}", report(actions, cost))).rule(&format!("key: user, {limit}"))
}

/// Where WEIR_TEST_ENVOY names an Envoy before 1.40, this shows the warning of that version.
#[test]
fn a_cost_from_the_response() {
    let answer = &[("x-reply-x-cost", "10")];
    let (warning, statuses) = charging_afterwards(USER, "format: '%RESP(x-cost)%'").run("/", answer);
    match warning {
        Some(warning) => {
            assert!(warning.contains("use Envoy 1.40 or later") && statuses == UNLIMITED, "{warning}")
        }
        None => assert_eq!(statuses, SPENT_AT_ONCE),
    }
}

/// The backend is a gRPC service, whose answer ends with the trailer `grpc-status: 0`: Weir's own health check.
#[test]
fn a_cost_from_a_trailer() {
    let setup = charging_afterwards(USER, "format: '%TRAILER(grpc-status)%'");
    setup.is_warned_of("from a trailer", "/", &[], UNLIMITED);

    let (recorder, backend) = (Recorder::start(), Weir::start(&setup.rules));
    let mut bootstrap = Bootstrap(
        setup
            .set(ACTION, "cluster: grpc")
            .set("", "http_protocol_options: { enable_trailers: true }")
            .bootstrap,
    );
    let mut cluster = bootstrap.cluster("weir").clone();
    cluster["name"] = json!("grpc");
    bootstrap.0["static_resources"]["clusters"].as_array_mut().unwrap().push(cluster);
    bootstrap.point("grpc", [backend.port("GRPC_PORT")]);
    let envoy = Envoy::start_on_ports(bootstrap, [recorder.port]);
    let request = "POST /grpc.health.v1.Health/Check HTTP/1.1\r\nhost: test\r\nconnection: close\r\nx-user: ann\r\nte: trailers\r\n\
                   content-type: application/grpc\r\ncontent-length: 5\r\n\r\n\0\0\0\0\0";
    let answer = http::read_until_closed(http::open(envoy.port, request.as_bytes()));
    assert!(answer.contains("\r\n0\r\ngrpc-status: 0"), "{answer:?}");
    wait_for_reports(&envoy);
    assert_eq!(recorder.calls().len(), 1);
}

#[test]
fn a_report_that_reads_what_the_route_changes() {
    let host = USER.replace("x-user", "':authority'");
    let overwriting = "request_headers_to_add: [{ header: { key: x-user, value: other }, append_action: OVERWRITE_IF_EXISTS_OR_ADD }]";
    for (action, place, change) in [
        (USER, ROUTE, "request_headers_to_remove: [x-user]"),
        (USER, HOST, overwriting),
        (&host, ACTION, "host_rewrite_literal: other"),
        (&USER.replace("x-user", "':path'"), ACTION, "prefix_rewrite: /other"),
    ] {
        let warning = format!("after the route's `{}`", change.split(':').next().unwrap());
        charging_afterwards(action, "number: 10").set(place, change).is_warned_of(
            &warning,
            "/",
            &[],
            UNLIMITED,
        );
    }
    let kept = "{ metadata: { descriptor_key: user, metadata_key: { key: kept, path: [{ key: user }] } } }";
    let mut mended =
        charging_afterwards(kept, "number: 10").set(ROUTE, "request_headers_to_remove: [x-user]");
    let rule =
        json!({ "header": "x-user", "on_header_present": { "metadata_namespace": "kept", "key": "user" } });
    let keeper = super::typed(
        "extensions.filters.http.header_to_metadata.v3.Config",
        json!({ "request_rules": [rule] }),
    );
    let mut bootstrap = Bootstrap(mended.bootstrap);
    bootstrap.connection_manager()["http_filters"]
        .as_array_mut()
        .unwrap()
        .insert(0, json!({ "name": "keep", "typed_config": keeper }));
    mended.bootstrap = bootstrap.0;
    mended.gives("/", &[], SPENT_AT_ONCE);
}

#[test]
fn a_reservation_or_a_place_that_is_not_settled() {
    let check = format!("{{ actions: [{USER}] }}");
    let reserving = Setup::new().rule("key: user, rate_limit: { name: a, algorithm: token_bucket, unit: day, requests_per_unit: 10, reserve: 4 }");
    let with = |setup: &Setup, report: &str| setup.clone().sending(&format!("{check}, {report}"));
    let without_cost = format!("{{ actions: [{TICKET}], apply_on_stream_done: true }}");
    reserving.is_warned_of("nothing reports to `reserve`", "/", &[], LIMITED);
    with(&reserving, &report(&TICKET.replace("ticket.test", "ticket"), "number: 10")).is_warned_of(
        "never finds its ticket",
        "/",
        &[],
        LIMITED,
    );
    with(&reserving, &without_cost).is_warned_of("the real cost never arrives", "/", &[], LIMITED);
    with(&reserving, &report(TICKET, "number: 10")).gives("/", &[], SPENT_AT_ONCE);

    let in_flight = |more: &str| {
        Setup::new().rule(&format!(
            "key: user, rate_limit: {{ algorithm: concurrency, max_in_flight: 2, hold_timeout: 1h, {more} }}"
        ))
    };
    in_flight("").is_warned_of("nothing reports to the concurrency limit", "/", &[], LIMITED);
    with(&in_flight(""), &without_cost).gives("/", &[], UNLIMITED);

    // A holder that asks again keeps its one place.
    let (by_holder, holder) = (in_flight("holder_key: id"), USER.replace("y: user", "y: id"));
    by_holder.is_warned_of("has no entry `id`", "/", &[], LIMITED);
    by_holder.sending(&format!("{{ actions: [{USER}, {holder}] }}, {without_cost}")).gives(
        "/",
        &[],
        UNLIMITED,
    );
}

#[test]
fn a_timeout_that_is_shorter_than_a_leaky_bucket_s_queue() {
    let leaky = |rate: &str| {
        Setup::new().rule(&format!("key: user, rate_limit: {{ algorithm: leaky_bucket, burst: 3, {rate} }}"))
    };
    leaky("unit: hour, requests_per_unit: 1").is_warned_of(
        "only 1 of its burst of 3",
        "/",
        &[],
        SPENT_AT_ONCE,
    );
    leaky("unit: second, requests_per_unit: 2").gives("/", &[], UNLIMITED);
}
