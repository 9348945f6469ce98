//! A domain's `limits`, behind the Envoy of `weir init` and under forward auth.

use serde_json::{Value, json};

use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::http;
use crate::support::process::wait_until;
use crate::support::weir::{Weir, command, on_both_stores};

const TREE: &str = "domain: api
client_key: client
normalize: { path: path }
descriptors: [{ key: masked_remote_address, rate_limit: { unit: day, requests_per_unit: 4 } }]
";
const EXPORTS: &str = "limits:
  - name: exports
    when: { path: /exports* }
    unless: { masked_remote_address: { cidr: 10.0.0.0/8 } }
    per: [client, path]
    unit: day
    requests_per_unit: 1
";

#[track_caller]
fn admin(weir: &Weir, method: &str, path: &str, body: &str) -> Value {
    let answer = http::send(method, &weir.url("WEIR_ADMIN_PORT", path), &[], body).unwrap();
    assert_eq!((answer.status, answer.header("weir-warning")), (200, None), "{answer:?}");
    answer.json()
}

#[test]
fn a_limit_is_added_without_touching_envoy_and_is_all_or_nothing_with_the_tree() {
    on_both_stores(|setup| {
        let weir = setup.rules(TREE).patient().start();
        let mut bootstrap = Bootstrap::read("src/cli/starter/envoy.yaml");
        bootstrap.connection_manager()["xff_num_trusted_hops"] = json!(1);
        let envoy = Envoy::start(bootstrap, &[&weir]);
        let get =
            |org, address, path| envoy.get(path, &[("x-client", org), ("x-forwarded-for", address)]).status;
        assert_eq!([(); 2].map(|()| get("acme", "192.0.2.9", "/exports")), [200, 200]);

        weir.write_rules(&[TREE, EXPORTS].concat());
        wait_until("the limit is in force", || weir.debug_page("/rlconfig").contains("exports"));
        let paths = ["/exports", "/exports/?a=1", "/exports", "/exports/b", "/", "/", "/"];
        // The two refusals cost the address nothing.
        assert_eq!(paths.map(|path| get("acme", "192.0.2.1", path)), [200, 429, 429, 200, 200, 200, 429]);
        // Nor does the address's refusal cost the organisation anything.
        let addresses = ["192.0.2.1", "192.0.2.2", "192.0.2.2"];
        assert_eq!(addresses.map(|address| get("other", address, "/exports")), [429, 200, 429]);
        assert_eq!([(); 5].map(|()| get("acme", "10.1.2.3", "/exports")), [200, 200, 200, 200, 429]);
    });
}

#[test]
fn an_operator_names_a_client_as_with_a_tree() {
    let rules = "domain: api
client_key: client
normalize: { client: lowercase }
limits:
  - { name: all, unit: day, requests_per_unit: 100 }
  - { name: monthly, per: [client], unit: month, requests_per_unit: 50, metered: true }
  - { name: daily, per: [client], unit: day, requests_per_unit: 1 }
  - { name: seats, per: [client], distinct: user, unit: day, requests_per_unit: 1 }";
    on_both_stores(|setup| {
        let weir = setup.rules(rules).patient().start();
        let admits = |user: &str| weir.client().admits("api", &["client=Acme", &format!("user={user}")]);
        assert_eq!(["a", "a"].map(admits), [true, false]);
        let five = r#"{"rate_limit": {"unit": "day", "requests_per_unit": 5}}"#;
        admin(&weir, "PUT", "/v1/limits/acme", five);
        assert_eq!(["a", "b"].map(admits), [true, false]);
        admin(&weir, "PUT", "/v1/domains/api/limits/weir_limit=seats,client=acme", &five.replace('5', "2"));
        assert_eq!(["b", "c", "a"].map(admits), [true, false, true]);

        let shown = admin(&weir, "GET", "/v1/buckets/ACME", "");
        let used =
            shown["buckets"].as_array().unwrap().iter().map(|it| json!([it["limit"]["name"], it["used"]]));
        assert_eq!(Value::from_iter(used), json!([["daily", 4], ["monthly", 4], ["seats", 2]]));
        assert!(shown["override"].is_object());
        let usage = admin(&weir, "GET", "/v1/usage?descriptor=client%3Dacme", "")["usage"].take();
        assert_eq!([&usage[0]["descriptor"], &usage[0]["used"]], [&json!("client=acme"), &json!(4)]);
        assert_eq!(admin(&weir, "DELETE", "/v1/buckets/acme", "")["reset"], 3);
        assert_eq!(weir.client().remaining("api", "other=x"), 96);

        let refusal = http::send("PUT", &weir.url("WEIR_ADMIN_PORT", "/v1/blocks/Acme"), &[], "{}").unwrap();
        assert!(refusal.body.contains("counted as acme"), "{refusal:?}");
        assert_eq!(admin(&weir, "GET", "/v1/unmatched", "")["unmatched"], json!([]));
    });
}

#[test]
fn credits_pay_for_a_limit_and_an_exempt_client_spends_none() {
    let rules = "domain: api
client_key: client
limits: [{ name: wallet, per: [client], unit: month, requests_per_unit: 0, metered: true, credits: true }]";
    on_both_stores(|setup| {
        let weir = setup.rules(rules).patient().start();
        admin(&weir, "POST", "/v1/clients/acme/credits", r#"{"limit": "wallet", "amount": 2, "id": "1"}"#);
        let admits = |()| weir.client().admits("api", &["path=/", "client=acme"]);
        assert!(admits(()));
        admin(&weir, "PUT", "/v1/exemptions/acme", "{}");
        assert_eq!([(); 2].map(admits), [true, true]);
        http::send("DELETE", &weir.url("WEIR_ADMIN_PORT", "/v1/exemptions/acme"), &[], "").unwrap();
        assert_eq!([(); 2].map(admits), [true, false]);
        let row = admin(&weir, "GET", "/v1/usage", "")["usage"][0].take();
        assert_eq!([&row["used"], &row["credits"]], [4, 2]);
    });
}

#[test]
fn forward_auth_reads_a_query_parameter_and_a_cookie() {
    let weir = Weir::start(
        "domain: api
requests: [[{ key: team, query: team }], [{ key: theme, cookie: theme }]]
limits: [{ name: one, per: [team, theme], unit: day, requests_per_unit: 1 }]",
    );
    let status = |(uri, cookie)| {
        let headers = [("x-forwarded-uri", uri), ("cookie", "first=1"), ("cookie", cookie)];
        http::get(&weir.url("PORT", "/auth/api"), &headers).status
    };
    let sent = [
        ("/?team=a", "theme=t"),
        ("/b?x&team=%61", "a=b; theme=t"),
        ("/?team=a", "theme=u"),
        ("/", "theme=t"),
    ];
    assert_eq!(sent.map(status), [200, 429, 200, 200]);
}

#[test]
fn explain_takes_its_descriptors_for_one_request() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rules.yaml"), [TREE, EXPORTS].concat()).unwrap();
    let explain = |descriptors: &[&str]| {
        let mut command = command();
        command.current_dir(&folder).args(["explain", "--config", "rules.yaml"]).args(descriptors);
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    let (is_met, page) = explain(&["path=/exports/?a", "client=acme"]);
    assert!(is_met && page.contains("applies, as weir_limit=exports,client=acme,path=/exports\n"), "{page}");
    let (is_met, page) = explain(&["path=/a", "client=acme"]);
    assert!(!is_met && page.contains("does not apply\n  when: path=/a does not match /exports*"), "{page}");
}
