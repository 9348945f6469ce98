//! A token with domains finds nothing of another domain, and changes nothing there, on any route.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::description::operations;
use super::tokens::{TokenFile, WRITE};
use crate::support::http::Answer;
use crate::support::process::{wait_for, wait_until};
use crate::support::weir::{Weir, on_both_stores};

const SCOPED: &str = "s3cret-of-search";
/// Every name in the other team's domain has this in it.
const MARK: &str = "zebra";
/// The other domain begins like the token's own, so a rule's name fits both.
const OTHER: &str = "search.zebra";

/// A team's rules, with its mark for `@`.
const RULES: &str = "client_key: @user
plans: { @pro: { @monthly: 900 } }
descriptors:
  - { key: @user, rate_limit: { name: @monthly, unit: month, calendar: true, requests_per_unit: 90, metered: true } }
  - { key: @login, rate_limit: { name: @tries, unit: day, requests_per_unit: 1, penalty: { for: 1h } } }
  - key: @backend
    value: shop
    rate_limit: { name: @pool, algorithm: sliding_window, unit: second, requests_per_unit: 900, adapt: { target: 250, min: 1 } }
";

fn rules(domain: &str, mark: &str) -> String {
    format!("domain: {domain}\n{}", RULES.replace('@', mark))
}

/// A route for each kind of value, with a body that sets one.
const VALUES: [(&str, &str); 6] = [
    ("limits/@bob?domain=#", r#"{"rate": 5}"#),
    ("clients/@bob?domain=#", r#"{"plan": "@pro"}"#),
    ("boosts/@bob?domain=#", r#"{"limits": {"@monthly": 7}}"#),
    ("blocks/@bob?domain=#", r#"{"reason": "@abuse"}"#),
    ("pools/#/@backend=shop", r#"{"amount": 5}"#),
    ("domains/#/shadows/@pool", "{}"),
];

fn traffic(weir: &Weir) {
    let client = weir.client();
    for (domain, mark) in [("search", "own"), (OTHER, MARK), ("search.zebr", MARK)] {
        for descriptor in ["@user=@ann", "@login=@ann", "@usr=@ann", "@backend=shop"] {
            client.call(domain, &[&descriptor.replace('@', mark)]);
        }
    }
}

fn all_of(answer: &Answer) -> String {
    format!("{:?} {}", answer.headers, answer.body)
}

/// The operation's URLs: bare, and with each parameter that can point at something. They name the other team's things.
fn urls(path: &str, operation: &Value, penalty: &str) -> Vec<String> {
    let value = |name: &str| match name {
        "domain" => Some(OTHER.to_owned()),
        "client" => Some(format!("{MARK}bob")),
        "descriptor" if path.contains("pools") => Some(format!("{MARK}backend=shop")),
        "descriptor" => Some(format!("{MARK}user={MARK}bob")),
        "rule" => Some(format!("{OTHER}.{MARK}login")),
        "limit" if path.contains("{limit}") => Some(format!("{MARK}pool")),
        "list" => Some("drop".to_owned()),
        "id" => Some(penalty.to_owned()),
        "scope" => Some("fleet".to_owned()),
        "format" => Some("csv".to_owned()),
        "replace" => Some("true".to_owned()),
        _ => None,
    };
    let fill = |part: &str| match part.strip_prefix('{') {
        Some(name) => value(name.trim_end_matches('}')).unwrap_or_else(|| panic!("give {part} a value")),
        None => part.to_owned(),
    };
    let bare = Vec::from_iter(path.split('/').map(fill)).join("/");
    let in_query = operation["parameters"].as_array().into_iter().flatten().filter(|it| it["in"] == "query");
    let names = in_query.map(|it| it["name"].as_str().unwrap());
    names.filter_map(|name| Some(format!("{bare}?{name}={}", value(name)?))).chain([bare.clone()]).collect()
}

#[test]
fn no_operation_shows_or_changes_another_domain() {
    on_both_stores(|setup| {
        let tokens = TokenFile::new();
        tokens
            .write(&format!("ann write {WRITE}\nsearch write {SCOPED} search search-* # the search team\n"));
        let setup = setup.rules(&rules("search", "own")).file("zebra.yaml", rules(OTHER, MARK));
        let weir = tokens.on(setup).patient().start();
        let as_root = |method: &str, url: &str, body: &str| weir.with_token(WRITE, method, url, body);
        let as_team = |method: &str, url: &str, body: &str| weir.with_token(SCOPED, method, url, body);

        for (token, domain, mark) in [(SCOPED, "search", "own"), (WRITE, OTHER, MARK)] {
            for (url, body) in VALUES {
                let url = format!("/v1/{}", url.replace('@', mark).replace('#', domain));
                let answer = weir.with_token(token, "PUT", &url, &body.replace('@', mark));
                assert_eq!(answer.status, 200, "{answer:?}");
            }
        }
        let backup = as_root("GET", &format!("/v1/export?domain={OTHER}"), "").body;
        as_root("POST", "/v1/import?reason=zebra", &backup.replace("abuse", "spam"));
        let file = weir.rules_folder().join("zebra.yaml");
        fs::write(&file, rules(OTHER, MARK).replace("90,", "91,")).unwrap();
        wait_until("the edit is in the audit log", || {
            as_root("GET", "/v1/audit?kind=rules", "").body.contains(MARK)
        });
        fs::write(&file, rules(OTHER, MARK) + "zebra: 1").unwrap();

        // The walk proves something only where a token without domains does find the other team.
        let shown = "limits clients boosts blocks shadows export pools penalties usage refused busiest unmatched rules \
            domains history/refused search nodes status audit";
        for list in shown.split_whitespace() {
            wait_until(list, || {
                traffic(&weir);
                as_root("GET", &format!("/v1/{list}"), "").body.contains(MARK)
            });
        }
        wait_until("the error shows", || as_root("GET", "/v1/nodes", "").body.contains("held back"));
        let penalties = as_root("GET", &format!("/v1/penalties?domain={OTHER}"), "").json();
        let penalty = penalties["penalties"][0]["id"].as_str().unwrap();
        for list in shown.split_whitespace().filter(|list| *list != "nodes") {
            wait_until(&format!("the team finds its own {list}"), || {
                traffic(&weir);
                as_team("GET", &format!("/v1/{list}"), "").body.contains("own")
            });
        }

        let state = || {
            let lists = ["export?", "shadows?", "penalties?", "audit?"];
            lists.map(|list| as_root("GET", &format!("/v1/{list}domain={OTHER}"), "").body)
        };
        let (before, mut walked) = (state(), BTreeSet::new());
        let description = as_team("GET", "/openapi.json", "").json();
        let mut all = Vec::from_iter(operations(&description));
        // The changes may empty the team's own lists, so they come last.
        all.sort_by_key(|(_, method, _)| method != "get");
        for (path, method, operation) in all {
            let example = &operation["requestBody"]["content"]["application/json"]["example"];
            let body = match example {
                _ if path == "/v1/import" => backup.clone(),
                Value::Null => String::new(),
                example => example.to_string(),
            };
            for url in urls(&path, &operation, penalty) {
                let answer = as_team(&method.to_uppercase(), &url, &body);
                assert!(answer.status < 500, "{method} {url}: {answer:?}");
                if url.contains(OTHER) || url.contains(penalty) {
                    assert_eq!(answer.status, 404, "{method} {url}: {answer:?}");
                }
                // An answer may repeat what the request named, and after a change the team's own values have it.
                let named = url.split(['/', '?', '=']).filter(|part| part.contains(MARK));
                let text = named.fold(all_of(&answer), |text, part| text.replace(part, ""));
                assert!(!text.contains(MARK), "{method} {url}: {answer:?}");
                walked.insert(operation["operationId"].to_string());
            }
        }
        assert!(walked.len() > 40);
        assert_eq!(state(), before);

        let after = as_team("GET", "/v1/tail", "").json()["next"].take();
        let page = wait_for("calls are sampled", || {
            traffic(&weir);
            Some(as_team("GET", &format!("/v1/tail?after={}", after.as_str().unwrap()), ""))
                .filter(|it| it.body.contains("ownann"))
        });
        assert!(!page.body.contains(MARK), "{page:?}");

        assert_eq!(
            as_team("GET", "/v1/whoami", "").json()["domains"],
            serde_json::json!(["search", "search-*"])
        );
        weir.write_rules("domain: search\nnonsense: 1");
        let error = wait_for("the team sees its own error", || {
            as_team("GET", "/v1/status", "").json()["rules"]["error"]["message"].as_str().map(str::to_owned)
        });
        assert!(error.contains("rules.yaml:2") && !error.contains(MARK), "{error}");
    });
}
