//! What the check says of configurations. `tests/service/check_envoy/` holds its predictions to a real Envoy.

use super::*;
use crate::rules::{LoadOptions, Problems, RuleSet};

const CLIENT: &str = "{ request_headers: { header_name: x-client, descriptor_key: client } }";
const PER_CLIENT: &str = "- { key: client, rate_limit: { unit: second, requests_per_unit: 5 } }";
const HTTP2: &str = "http2_protocol_options: {}";
const FILTER_TYPE: &str = "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit";
const MANAGER_TYPE: &str =
    "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
const SERVICE: &str = "rate_limit_service: { grpc_service: { envoy_grpc: { cluster_name: weir } } }";

/// A bootstrap with the route on line 8, the filter's settings on line 12 and the cluster on line 13.
fn bootstrap(route: &str, filter: &str, cluster: &str) -> String {
    format!(
        "static_resources:
  listeners:
  - filter_chains:
    - filters:
      - typed_config:
          <<: {{ '@type': {MANAGER_TYPE}, use_remote_address: true }}
          route_config:
            virtual_hosts: [{{ routes: [{{ {route} }}] }}]
          http_filters:
          - name: limit
            typed_config:
              {{ '@type': {FILTER_TYPE}, domain: api, {SERVICE}, {filter} }}
  clusters: [{{ name: weir, {cluster} }}]
"
    )
}

fn sending(rate_limits: &str) -> String {
    bootstrap("route: { cluster: b }", &format!("rate_limits: [{rate_limits}]"), HTTP2)
}

fn reviewed(descriptors: &str, envoy: &str) -> Review {
    reviewed_files(descriptors, &[envoy])
}

fn reviewed_files(descriptors: &str, files: &[&str]) -> Review {
    let rules = format!("domain: api\ndescriptors:\n{descriptors}");
    let rules = RuleSet::from_yaml("rules", &rules, &LoadOptions::default()).unwrap();
    let files = Vec::from_iter(files.iter().map(|text| ("envoy".to_owned(), text.as_bytes().to_vec())));
    review(&rules, &Envoys::of_files(&files).unwrap())
}

/// Each problem has its part of `expected`, in which `..` stands for any text.
#[track_caller]
fn assert_problems(problems: &Problems, expected: &[&str]) {
    let lines: Vec<String> = problems.listed.iter().map(ToString::to_string).collect();
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (line, parts) in lines.iter().zip(expected) {
        assert!(parts.split("..").all(|part| line.contains(part)), "{parts:?} is not in {line:?}");
    }
}

#[track_caller]
fn assert_warns(descriptors: &str, envoy: &str, expected: &[&str]) {
    let review = reviewed(descriptors, envoy);
    assert_problems(&review.warnings, expected);
    assert_problems(&review.notes, &[]);
}

#[test]
fn a_descriptor_and_a_rule_that_miss_each_other_are_both_named() {
    let send = |actions: &str| sending(&format!("{{ actions: [{actions}] }}"));
    assert_warns(PER_CLIENT, &send(CLIENT), &[]);
    let unreached = "rules:3: nothing that Envoy sends meets the rule `client`";
    let typo = "envoy:12: the descriptor `clent=*` meets no rule..the rules have `client`";
    assert_warns(PER_CLIENT, &send(&CLIENT.replace("y: client", "y: clent")), &[typo, unreached]);
    let too_long = send(&format!("{CLIENT}, {{ remote_address: {{}} }}"));
    assert_warns(PER_CLIENT, &too_long, &["`remote_address=*` is one entry too many", unreached]);
    let nested =
        format!("- {{ key: client, descriptors: [{}] }}", &PER_CLIENT[2..].replace("client", "path"));
    assert_warns(&nested, &send(CLIENT), &["a further entry, such as `path`", "the rule `client,path`"]);
}

#[test]
fn a_constant_meets_only_the_rule_that_matching_prefers() {
    let rule = |value: &str| PER_CLIENT.replace("client", &format!("generic_key, {value}")) + "\n";
    let rules = rule("value: slow") + &rule("value: 's*'") + &rule("regex: 'f.*'");
    let send = |value: &str| {
        sending(&format!("{{ actions: [{{ generic_key: {{ descriptor_value: '{value}' }} }}] }}"))
    };
    assert_warns(&rules, &send("slow"), &["rules:4", "rules:5"]);
    assert_warns(&rules, &send("fast"), &["rules:3", "rules:4"]);
    assert_warns(&rules, &send("%REQ(x)%"), &[]);
    assert_warns(
        &rules,
        &send("Slow"),
        &["`generic_key=Slow` meets no rule", "rules:3", "rules:4", "rules:5"],
    );
}

#[test]
fn an_exemption_a_sent_limit_and_an_absent_optional_entry_need_no_rule() {
    assert_warns("- { key: client }", &sending(&format!("{{ actions: [{CLIENT}] }}")), &[]);
    assert_warns(
        "",
        &sending(&format!("{{ actions: [{CLIENT}], limit: {{ dynamic_metadata: {{}} }} }}")),
        &[],
    );
    let optional = CLIENT.replace("y: client", "y: user, skip_if_absent: true");
    assert_warns(
        PER_CLIENT,
        &sending(&format!("{{ actions: [{CLIENT}, {optional}] }}")),
        &["`client=*,[user=*]`"],
    );
    let nested =
        format!("- {{ key: client, descriptors: [{}] }}", &PER_CLIENT[2..].replace("client", "user"));
    assert_warns(&nested, &sending(&format!("{{ actions: [{CLIENT}, {optional}] }}")), &[]);
}

#[test]
fn actions_that_envoy_does_not_use_are_named_with_the_reason() {
    let items = format!("rate_limits: [{{ actions: [{CLIENT}] }}]");
    let other = "rate_limits: [{ actions: [{ remote_address: {} }] }]";
    let rules = format!("{PER_CLIENT}\n- {{ key: remote_address }}");
    let off = "typed_per_filter_config: { limit: { '@type': x/envoy.config.route.v3.FilterConfig, disabled: true } }";
    for (route, filter, reason) in [
        (format!("route: {{ {items} }}"), other, "envoy:8 would, but the filter's own `rate_limits` replace"),
        (format!("route: {{ {items} }}"), "stage: 1", "`stage` is not the filter's"),
        ("direct_response: {}".to_owned(), &items, "envoy:12 would, but the filter skips"),
        (format!("route: {{}}, {off}"), &items, "disabled"),
    ] {
        assert_warns(&rules, &bootstrap(&route, filter, HTTP2), &[reason]);
    }
    let costly =
        format!("route: {{ rate_limits: [{{ actions: [{CLIENT}], hits_addend: {{ number: 5 }} }}] }}");
    assert_warns(PER_CLIENT, &bootstrap(&costly, "", HTTP2), &["envoy:8: Envoy ignores `hits_addend`"]);
}

#[test]
fn the_domain_and_the_cluster_must_exist_and_the_cluster_needs_http2() {
    let good = sending(&format!("{{ actions: [{CLIENT}] }}"));
    let wrong_domain =
        ["envoy:12: the rules have no domain \"apis\"..did you mean \"api\"", "rules:3: Envoy sends nothing"];
    assert_warns(PER_CLIENT, &good.replace("domain: api", "domain: apis"), &wrong_domain);
    assert_warns(PER_CLIENT, &good.replace("{ name: weir", "{ name: rls"), &["there is no cluster \"weir\""]);
    let options = |options: &str| {
        let name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
        good.replace(HTTP2, &format!("typed_extension_protocol_options: {{ {name}: {{ {options} }} }}"))
    };
    let lacks = ["envoy:13: the cluster \"weir\" lacks HTTP/2"];
    assert_warns(PER_CLIENT, &good.replace(HTTP2, ""), &lacks);
    assert_warns(PER_CLIENT, &options("explicit_http_config: { http_protocol_options: {} }"), &lacks);
    assert_warns(PER_CLIENT, &options("explicitHttpConfig: { http2ProtocolOptions: {} }"), &[]);
    assert_warns(PER_CLIENT, &options("auto_config: {}"), &[]);
}

#[test]
fn a_leaky_bucket_needs_a_timeout_longer_than_its_queue() {
    let leaky = PER_CLIENT.replace("unit: second", "algorithm: leaky_bucket, burst: 6, unit: second");
    let with = |timeout: &str| {
        bootstrap("route: {}", &format!("rate_limits: [{{ actions: [{CLIENT}] }}], {timeout}"), HTTP2)
    };
    assert_warns(&leaky, &with(""), &["a timeout of 20ms is too short..waits 1s..only 1 of its burst of 6"]);
    assert_warns(&leaky, &with("timeout: 1s"), &["only 5 of its burst of 6"]);
    for enough in ["timeout: 1.1s", "timeout: { seconds: 2 }", "timeout: 0s"] {
        assert_warns(&leaky, &with(enough), &[]);
    }
}

#[test]
fn a_reserve_and_an_adaptive_pool_need_a_report_with_the_ticket_and_a_cost() {
    let ticket = "{ metadata: { descriptor_key: weir_ticket, \
                  metadata_key: { key: envoy.filters.http.ratelimit, path: [{ key: ticket.api }] } } }";
    let cost = "hits_addend: { format: '%DURATION%' }";
    let whole = sending(&format!(
        "{{ actions: [{CLIENT}] }}, {{ actions: [{CLIENT}, {ticket}], apply_on_stream_done: true, {cost} }}"
    ));
    for (key, more) in
        [("reserve", "reserve: 2"), ("adapt", "algorithm: sliding_window, adapt: { target: 9, min: 1 }")]
    {
        let rules = PER_CLIENT.replace("unit: second", &format!("name: a, {more}, unit: second"));
        assert_warns(&rules, &whole, &[]);
        let nothing = format!("nothing reports to `{key}` at rules:3");
        assert_warns(&rules, &sending(&format!("{{ actions: [{CLIENT}] }}")), &[&nothing]);
        assert_warns(&rules, &whole.replace("done: true", "done: false"), &[&nothing]);
        assert_warns(&rules, &whole.replace("ticket.api", "ticket"), &["never finds its ticket..ticket.api"]);
        assert_warns(
            &rules,
            &whole.replace("domain: api,", "domain: api, metadata_namespace: m,"),
            &["key: m,"],
        );
        assert_warns(&rules, &whole.replace(cost, ""), &["has no `hits_addend`"]);
        for from_client in [
            "{ request_headers: { header_name: x-ticket, descriptor_key: weir_ticket } }",
            "{ query_parameters: { query_parameter_name: ticket, descriptor_key: weir_ticket } }",
            "{ generic_key: { descriptor_value: '%REQ(x-ticket)%', descriptor_key: weir_ticket } }",
        ] {
            assert_warns(
                &rules,
                &whole.replace(ticket, from_client),
                &["a client can write this `weir_ticket`"],
            );
        }
    }
}

#[test]
fn a_concurrency_limit_needs_its_holder_and_a_release() {
    let rules = "- { key: client, rate_limit: { algorithm: concurrency, max_in_flight: 2, hold_timeout: 9s, holder_key: id } }";
    let actions = format!("actions: [{}, {CLIENT}]", CLIENT.replace("client", "id"));
    let release = "apply_on_stream_done: true, hits_addend: { number: 1, is_negative_hits: true }";
    assert_warns(rules, &sending(&format!("{{ {actions} }}, {{ {actions}, {release} }}")), &[]);
    assert_warns(rules, &sending(&format!("{{ {actions} }}")), &["nothing reports to the concurrency limit"]);
    assert_warns(
        rules,
        &sending(&format!("{{ actions: [{CLIENT}] }}")),
        &["no entry `id`, which names the holder", "nothing reports to the concurrency limit"],
    );
}

#[test]
fn what_cannot_be_followed_is_noted_and_blames_no_rule() {
    let custom = reviewed(
        PER_CLIENT,
        &sending("{ actions: [{ extension: { typed_config: { '@type': x/my.Action } } }] }"),
    );
    assert_problems(&custom.notes, &["envoy:12: the action \"my.Action\" was not followed"]);
    assert_problems(&custom.warnings, &[]);

    let by_rds =
        bootstrap("", "", HTTP2).replace("route_config:", "rds:\n            route_config_name: main");
    let by_rds = reviewed(PER_CLIENT, &by_rds);
    assert_problems(&by_rds.notes, &["envoy:8: these routes come by RDS", "rules:3: as far as was followed"]);
    assert_problems(&by_rds.warnings, &[]);

    let by_lds = reviewed(PER_CLIENT, "dynamic_resources: { lds_config: { ads: {} } }");
    assert_problems(&by_lds.notes, &["envoy:1: the listeners that LDS", "rules:3: as far as was followed"]);
    assert_problems(&by_lds.warnings, &["envoy: no rate limit filter was found"]);
}

#[test]
fn a_dump_joins_its_listeners_to_delivered_routes_filters_and_clusters() {
    let dump = format!(
        "configs:
- dynamic_active_clusters: [{{ cluster: {{ name: weir }} }}]
- ecds_filters:
  - ecds_filter:
      name: limit
      typed_config:
        '@type': type.googleapis.com/udpa.type.v1.TypedStruct
        type_url: {FILTER_TYPE}
        value: {{ domain: api, {SERVICE} }}
- dynamic_listeners:
  - active_state:
      listener:
        default_filter_chain:
          filters:
          - typed_config:
              '@type': {MANAGER_TYPE}
              rds: {{ route_config_name: main }}
              http_filters: [{{ name: limit, config_discovery: {{}} }}]
- dynamic_route_configs:
  - route_config:
      name: main
      virtual_hosts: [{{ routes: [{{ route: {{}} }}], rate_limits: [{{ actions: [{CLIENT}] }}] }}]
"
    );
    assert_warns(PER_CLIENT, &dump, &["envoy:2: the cluster \"weir\" lacks HTTP/2"]);
    assert_eq!(reviewed(PER_CLIENT, &dump).descriptors, ["envoy:22: api client=* -> rules:3"]);
}

#[test]
fn json_is_read_with_any_of_its_escapes() {
    let yaml =
        bootstrap("name: smile, route: {}", &format!("rate_limits: [{{ actions: [{CLIENT}] }}]"), HTTP2);
    let json = serde_yaml::from_str::<serde_json::Value>(&yaml).unwrap().to_string();
    assert_warns(PER_CLIENT, &json.replace('/', r"\/"), &[]);
    assert_warns(PER_CLIENT, &json.replace("smile", r"\ud83d\ude00"), &[]);
}

#[test]
fn a_domain_that_serves_forward_auth_needs_no_envoy_but_one_that_envoy_calls_is_held_to_it() {
    let rules = format!(
        "{PER_CLIENT}\n- {{ key: remote_address }}\nrequests: [[{{ key: client, header: x-client }}]]"
    );
    assert_warns(&rules, &sending(""), &[]);
    assert_warns(&rules, &sending("{ actions: [{ remote_address: {} }] }"), &["meets the rule `client`"]);
}

#[test]
fn a_file_that_is_not_envoy_s_is_an_error() {
    let error = |text: &str| Envoys::of_files(&[("file".into(), text.into())]).err().unwrap().to_string();
    assert!(error("domain: api").starts_with("file: this is neither an Envoy bootstrap"));
    assert!(error("").starts_with("file: this is neither"));
    assert!(error("a: 1\nstatic_resources: [}").starts_with("file:2: this is not valid YAML"));
}

/// The listener, the route configuration and the cluster of an Envoy that sends `client` by RDS.
fn resources() -> [serde_json::Value; 3] {
    [
        format!(
            "filterChains: [{{ filters: [{{ typedConfig: {{ '@type': {MANAGER_TYPE}, rds: {{ routeConfigName: main }},
               httpFilters: [{{ name: limit, typedConfig: {{ '@type': {FILTER_TYPE}, domain: api, {SERVICE} }} }}] }} }}] }}]"
        ),
        format!("{{ name: main, virtualHosts: [{{ routes: [{{ route: {{}} }}], rateLimits: [{{ actions: [{CLIENT}] }}] }}] }}"),
        "{ name: weir, connectTimeout: 1s }".to_owned(),
    ]
    .map(|text| serde_yaml::from_str(&text).unwrap())
}

#[test]
fn each_form_in_which_a_tool_prints_an_envoy_is_followed_to_its_cluster() {
    use serde_json::json;
    let [listener, routes, cluster] = resources();
    let sections = [
        json!({ "dynamicListeners": [{ "activeState": { "listener": listener } }] }),
        json!({ "dynamicRouteConfigs": [{ "routeConfig": routes }] }),
        json!({ "dynamicActiveClusters": [{ "cluster": cluster }] }),
    ];
    let by_pod = |inner| json!({ "namespace": { "pod": inner } });
    let delivered = |resource| json!({ "resources": [resource] }).to_string();
    let bootstrap =
        json!({ "dynamic_resources": { "lds_config": {} }, "static_resources": { "clusters": [cluster] } });
    let data = json!({ "envoy.json": bootstrap.to_string(), "lds.json": delivered(&listener), "rds.json": delivered(&routes), "x": "{" });
    let forms = [
        vec![by_pod(json!({ "configs": sections }))],
        vec![json!({ "xds": { "namespace/gateway": { "configs": sections } } })],
        sections.iter().cloned().map(by_pod).collect(),
        vec![json!([cluster]), json!([routes]), json!([listener])],
        vec![
            json!({ "kind": "List", "items": [{ "kind": "Service" }, { "kind": "ConfigMap", "data": data }] }),
        ],
    ];
    for form in forms {
        let files = Vec::from_iter(form.iter().map(|file| serde_yaml::to_string(file).unwrap()));
        let review = reviewed_files(PER_CLIENT, &Vec::from_iter(files.iter().map(String::as_str)));
        assert_problems(&review.warnings, &["the cluster \"weir\" lacks HTTP/2"]);
        assert_problems(&review.notes, &[]);
        assert_eq!(review.descriptors.len(), 1, "{files:#?}");
    }
}

#[test]
fn a_bootstrap_in_a_config_map_keeps_its_lines() {
    let inner = bootstrap("route: {}", &format!("rate_limits: [{{ actions: [{CLIENT}] }}]"), "");
    let indented: String = inner.lines().map(|line| format!("    {line}\n")).collect();
    let manifest = format!("kind: Deployment\n---\nkind: ConfigMap\ndata:\n  envoy.yaml: |\n{indented}");
    assert_warns(PER_CLIENT, &manifest, &["envoy:18: the cluster"]);
    let backend = "  backend.yaml: 'static_resources: { listeners: [{ name: plain }] }'";
    assert_warns(PER_CLIENT, &(manifest + backend), &["envoy:18: the cluster"]);
}

#[test]
fn envoy_filters_are_joined_where_they_can_meet() {
    let patching = |app: &str, target: &str, context: &str, value: &str| {
        format!(
            "kind: EnvoyFilter\nspec:\n  workloadSelector: {{ labels: {{ app: {app} }} }}\n  configPatches:
  - {{ applyTo: {target}, match: {{ context: {context} }}, patch: {{ value: {{ {value} }} }} }}"
        )
    };
    let filter = format!("name: limit, typed_config: {{ '@type': {FILTER_TYPE}, domain: api, {SERVICE} }}");
    let filter = patching("edge", "HTTP_FILTER", "GATEWAY", &filter);
    let cluster = patching("edge", "CLUSTER", "ANY", &format!("name: weir, {HTTP2}"));
    let items = format!("rate_limits: [{{ actions: [{CLIENT}] }}]");
    let apart = &["rules:3..would, but their `context` or `workloadSelector`"][..];
    for (actions, warnings) in [
        (patching("edge", "VIRTUAL_HOST", "GATEWAY", &items), &[][..]),
        (patching("edge", "HTTP_ROUTE", "ANY", &format!("route: {{ {items} }}")), &[]),
        (patching("edge", "VIRTUAL_HOST", "SIDECAR_INBOUND", &items), apart),
        (patching("shop", "VIRTUAL_HOST", "GATEWAY", &items), apart),
    ] {
        let review = reviewed_files(PER_CLIENT, &[&actions, &filter, &cluster]);
        assert_problems(&review.warnings, warnings);
        assert_problems(&review.notes, &["envoy:5..istioctl proxy-config all"]);
    }
    let old =
        reviewed(PER_CLIENT, &patching("edge", "HTTP_FILTER", "ANY", "name: envoy.rate_limit, config: {}"));
    assert_problems(&old.notes, &["API v2", "as far as was followed"]);
    assert_problems(&old.warnings, &["no rate limit filter"]);
}

#[test]
fn an_alias_means_the_latest_anchor_of_its_name() {
    let other = CLIENT.replace("client", "other");
    let envoy = sending("{ actions: [*action] }");
    let envoy = format!(
        "!ignore one: [&action {other}, &action {CLIENT}] # &action\n!ignore two: &next {other}\n{envoy}"
    );
    assert_warns(PER_CLIENT, &envoy, &[]);
}

#[test]
fn a_dump_s_version_decides_whether_a_cost_can_read_the_response() {
    let item = format!(
        "{{ actions: [{CLIENT}], apply_on_stream_done: true, hits_addend: {{ format: '%RESP(x)%' }} }}"
    );
    let [mut listener, routes, _] = resources();
    let filter = "/filterChains/0/filters/0/typedConfig/httpFilters/0/typedConfig";
    listener.pointer_mut(filter).unwrap()["rateLimits"] = serde_yaml::from_str(&item).unwrap();
    let dump = |minor: u32| {
        format!(
            "configs:
- bootstrap: {{ node: {{ user_agent_build_version: {{ version: {{ major_number: 1, minor_number: {minor} }} }} }} }}
- static_clusters: [{{ cluster: {{ name: weir, {HTTP2} }} }}]
- static_listeners: [{{ listener: {listener} }}]
- dynamic_route_configs: [{{ route_config: {routes} }}]"
        )
    };
    assert_warns(PER_CLIENT, &dump(39), &["this is Envoy 1.39..use Envoy 1.40"]);
    assert_warns(PER_CLIENT, &dump(40), &[]);
}

#[test]
fn limits_over_the_whole_request_are_met_by_facts_from_any_descriptor() {
    let limit = "unit: day, requests_per_unit: 1";
    let rules = format!(
        "{PER_CLIENT}
normalize: {{ path: path, client: lowercase }}
limits:
- {{ name: a, when: {{ path: /login }}, unless: {{ remote_address: {{ cidr: 10.0.0.0/8 }} }}, per: [client], {limit} }}
- {{ name: b, per: [remote_address], distinct: client, {limit} }}"
    );
    let path = "{ request_headers: { header_name: ':path', descriptor_key: path } }";
    let facts = format!("{{ actions: [{CLIENT}] }}, {{ actions: [{{ remote_address: {{}} }}] }}");
    assert_warns(&rules, &sending(&format!("{facts}, {{ actions: [{path}] }}")), &[]);
    assert_warns(&rules, &sending(&facts), &["rules:6: nothing that Envoy sends meets"]);
}
