//! Prepaid credits and overage, as operators and clients meet them.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{charge, get_usage, usage_command};
use crate::support::cluster::Cluster;
use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::http::{self, Answer};
use crate::support::in_parallel;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Setup, Weir, command, on_both_stores};

fn rules(keys: &str) -> String {
    format!(
        "domain: saas
client_key: org
response: {{ headers: ietf, retry_after: true, body: problem }}
requests: [[{{ header: x-org, key: org }}]]
descriptors:
  - key: org
    rate_limit: {{ name: yearly, unit: year, metered: true, credits: true, {keys} }}
"
    )
}

fn top_up(weir: &Weir, id: &str, amount: i64) -> Answer {
    weir.admin("POST", "/v1/clients/acme/credits", &json!({ "amount": amount, "id": id }).to_string())
}

fn balance(weir: &Weir) -> i64 {
    weir.admin("GET", "/v1/clients/acme/credits", "").json()["balance"].as_i64().unwrap()
}

fn split(weir: &Weir) -> Value {
    let row = &get_usage(weir, "").json()["usage"][0];
    json!([row["used"], row["included"], row["credits"], row["overage"]])
}

fn race(setup: impl Fn() -> Setup, shard_by: &str) {
    let rules = rules("requests_per_unit: 1000, overage: 250").replace("saas", "test").replace("org", "user");
    let nodes = [(); 2].map(|()| setup().rules(&(rules.clone() + shard_by)).patient().start());
    assert_eq!(top_up(&nodes[0], "invoice-1", 500).status, 200);
    assert_eq!(balance(&nodes[1]), 500);
    let mut bootstrap = Bootstrap::plain();
    bootstrap.rate_limit_filter()["timeout"] = json!("60s");
    let envoy = Envoy::start(bootstrap, &[&nodes[0], &nodes[1]]);
    let statuses = in_parallel(50, |_| {
        let agent = http::agent();
        Vec::from_iter(
            (0..100).map(|_| agent.get(envoy.url("/")).header("x-user", "acme").call().unwrap().status()),
        )
    });
    let count = |status: u16| statuses.iter().flatten().filter(|it| **it == status).count();
    assert_eq!([count(200), count(429)], [1750, 3250]);
    assert_eq!((split(&nodes[1]), balance(&nodes[0])), (json!([1750, 1000, 500, 250]), 0));
}

#[test]
fn racing_requests_get_exactly_the_allowance_the_credits_and_the_overage() {
    let redis = Redis::start();
    race(|| Weir::setup().redis(&redis), "");
}

#[test]
fn they_do_so_on_a_cluster_too() {
    let cluster = Cluster::start();
    race(|| Weir::setup().redis_at(&cluster.url()).env("REDIS_TYPE", "cluster"), "shard_by: user");
}

#[test]
fn a_top_up_counts_once_through_two_nodes_and_after_a_restart() {
    let redis = Redis::start();
    let mut nodes =
        [(); 2].map(|()| Weir::setup().rules(&rules("requests_per_unit: 0")).redis(&redis).start());
    let answers = in_parallel(8, |number| top_up(&nodes[number % 2], "invoice-81", 5000));
    assert!(
        answers.iter().all(|answer| answer.status == 200 && answer.json()["balance"] == 5000),
        "{answers:?}"
    );
    assert_eq!(answers.iter().filter(|answer| answer.header("weir-warning").is_none()).count(), 1);
    nodes.iter_mut().for_each(|node| assert_eq!(node.stop(), Some(0)));

    let [node, _] = nodes;
    let weir = node.again().start();
    assert_eq!(top_up(&weir, "invoice-81", 5000).json()["balance"], 5000);
    assert_eq!([top_up(&weir, "invoice-81", 6000).status, top_up(&weir, " ", 1).status], [409, 400]);
    let audit = weir.admin("GET", "/v1/audit?client=acme", "").body;
    assert_eq!(audit.matches("invoice-81").count(), 1, "{audit}");

    let address = format!("127.0.0.1:{}", weir.port("WEIR_ADMIN_PORT"));
    let credits = |arguments: &[&str]| {
        let output = command().arg("credits").args(arguments).args(["--address", &address]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let expected = "acme: a balance of 4500 for yearly, after 0 spent of 4500\n";
    assert_eq!(credits(&["add", "acme", "-500", "--id", "refund-1"]), expected);
    assert!(credits(&["show", "acme"]).contains("refund-1    -500"), "{}", credits(&["show", "acme"]));
}

#[test]
fn a_rename_warns_of_stranded_credits_and_a_move_brings_each_balance_once() {
    on_both_stores(|setup| {
        let old = rules("requests_per_unit: 0");
        let (weir, new) = (setup.rules(&old).patient().start(), old.replace("yearly", "prepaid"));
        let address = format!("127.0.0.1:{}", weir.port("WEIR_ADMIN_PORT"));
        let run = |arguments: &str| {
            let mut command = command();
            let output =
                command.current_dir(weir.working_folder()).args(arguments.split(' ')).output().unwrap();
            (
                output.status.code().unwrap(),
                String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
            )
        };
        let ask = |arguments: &str| run(&format!("{arguments} --address {address}"));
        let assert_says = |(status, text): (i32, String), expected: i32, part: &str| {
            assert!(status == expected && text.contains(part), "{status}: {text}")
        };
        std::fs::write(weir.working_folder().join("old.yaml"), &old).unwrap();
        std::fs::write(weir.working_folder().join("new.yaml"), &new).unwrap();
        let diff = "diff --strict old.yaml new.yaml";
        assert_says(run(diff), 1, r#"the credits of "yearly" stop applying, since"#);
        let renamed =
            r#"stays under "yearly", so invoice that too; "prepaid" starts at zero, and each client has"#;
        assert_says(ask(diff), 1, renamed);
        assert_says(ask(diff), 1, ", 1 warning");

        for client in ["acme", "spent", "idle"] {
            assert_says(ask(&format!("credits add {client} 100 --id first")), 0, "100");
        }
        assert!(charge(&weir.client(), "org=spent", 100));
        let stranded = r#"the credits of "yearly" stop applying to 2 clients"#;
        assert_says(ask(diff), 1, stranded);
        assert_says(ask("credits move saas yearly prepaid"), 1, "change the rules first");

        assert!(charge(&weir.client(), "org=acme", 30));
        weir.write_rules(&new);
        weir.process.wait_for_log(&stranded.replace('"', r#"\""#));
        weir.process.wait_for_log(&renamed.replace('"', r#"\""#));
        wait_until("the audit log has it", || {
            weir.admin("GET", "/v1/audit", "").body.contains("to 2 clients")
        });
        assert_says(ask("credits move saas yaerly prepaid"), 1, "no client has ever had");
        assert_says(ask("credits move saas yearly perpaid"), 1, r#"has credits: "prepaid""#);

        in_parallel(4, |_| assert_says(ask("credits move saas yearly prepaid"), 0, "Moved"));
        assert_says(ask("credits move saas yearly prepaid"), 0, "Moved 0 from yearly to prepaid");
        assert_says(ask("credits show acme --limit yearly"), 0, "a balance of 0 ");
        for client in ["idle", "spent"] {
            assert_says(ask(&format!("credits add {client} 100 --id first")), 0, r#"already under "yearly""#);
        }
        assert_says(ask("credits show spent"), 0, "a balance of 0 ");
        assert_says(ask("credits show idle"), 0, "a balance of 100 ");
        assert_says(ask("audit"), 0, "amount 170");
        assert!(!charge(&weir.client(), "org=acme", 71) && charge(&weir.client(), "org=acme", 20));

        weir.write_rules(&old);
        weir.process.wait_for_log("saas credits prepaid");
        wait_until("the old name is back", || ask("credits move saas prepaid yearly").0 == 0);
        assert_eq!(balance(&weir), 50);
    });
}

#[test]
fn the_stored_format_of_a_wallet_stays() {
    let redis = Redis::start();
    let weir = Weir::setup().rules(&rules("requests_per_unit: 0")).redis(&redis).start();
    let grant = json!({
        "domain": "saas", "descriptor": "client=acme,limit=yearly,id=1", "amount": 9, "at": "1970-01-01T00:00:05Z",
    });
    weir.admin("POST", "/v1/import", &json!({ "format": 1, "grants": [grant] }).to_string());
    assert!(charge(&weir.client(), "org=acme", 3));
    let parts = ["saas", "yearly", "acme"].map(|part| [&part.len().to_le_bytes(), part.as_bytes()].concat());
    let key = format!("w1{{FrtB}}c1:{}:0116bb41-5000000", &blake3::hash(&parts.concat()).to_hex()[..32]);
    assert_eq!(redis.call(&["GET", &key]).bytes(), [0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(redis.call(&["TTL", &key]).integer(), -1);
}

#[test]
fn no_restore_gives_credit_twice() {
    on_both_stores(|setup| {
        let weir = setup.rules(&rules("requests_per_unit: 0")).start();
        top_up(&weir, "first", 100);
        assert!(charge(&weir.client(), "org=acme", 30));
        let backup = weir.admin("GET", "/v1/export", "").body;

        let elsewhere = Weir::start(&rules("requests_per_unit: 0"));
        top_up(&elsewhere, "after the loss", 80);
        assert!(charge(&elsewhere.client(), "org=acme", 80));
        for _ in 0..2 {
            assert_eq!(elsewhere.admin("POST", "/v1/import", &backup).status, 200);
        }
        assert!(!charge(&elsewhere.client(), "org=acme", 71) && charge(&elsewhere.client(), "org=acme", 70));

        top_up(&weir, "second", 5);
        assert!(charge(&weir.client(), "org=acme", 50));
        assert_eq!(weir.admin("POST", "/v1/import?replace=true", &backup).status, 200);
        assert_eq!(balance(&weir), 25);
    });
}

#[test]
fn a_node_that_starts_in_an_outage_has_its_usage_paid_for_under_the_clients_terms() {
    let folder = TempDir::new().unwrap();
    let mut redis = Redis::start_with(&["--appendonly", "yes", "--dir", folder.path().to_str().unwrap()]);
    let rules = rules("requests_per_unit: 0, on_store_failure: allow") + "plans: { pro: { yearly: 20 } }";
    let mut weir = Weir::setup().rules(&rules).redis(&redis).start();
    top_up(&weir, "first", 100);
    assert_eq!(weir.admin("PUT", "/v1/clients/acme", r#"{"plan": "pro"}"#).status, 200);
    weir.stop();
    redis.kill();
    let mut weir = weir.again().spawn();
    weir.wait_until_listening();
    assert!(charge(&weir.client(), "org=acme", 70));
    redis.restart();
    wait_until("it is billed", || split(&weir) == json!([70, 20, 50, 0]));
    assert_eq!(balance(&weir), 50);
}

#[test]
fn credits_outlive_the_eviction_of_every_bucket() {
    let redis = Redis::start_with(&["--maxmemory-policy", "volatile-ttl"]);
    let weir = Weir::setup().rules(&rules("requests_per_unit: 10, overage: 1")).redis(&redis).start();
    top_up(&weir, "first", 100);
    assert!(charge(&weir.client(), "org=acme", 40));
    redis.call(&["CONFIG", "SET", "maxmemory", "1"]);
    wait_until("the bucket is evicted", || redis.info("db0").is_some_and(|it| it.contains("expires=0")));
    redis.call(&["CONFIG", "SET", "maxmemory", "0"]);
    assert!(!charge(&weir.client(), "org=acme", 72));
    wait_until("Redis takes writes", || charge(&weir.client(), "org=acme", 71));
    wait_until("all is billed", || split(&weir) == json!([111, 10, 100, 1]));
    assert!(usage_command(&weir, &["--format", "csv"]).1.ends_with(",0,\"\",10,100,1\n"));
}

#[test]
fn clients_and_operators_hear_what_is_spent() {
    on_both_stores(|setup| {
        let weir = setup.rules(&rules("requests_per_unit: 4, overage: 1, warn_at: [0.4, 0.7]")).start();
        top_up(&weir, "first", 2);
        let ask = || http::get(&weir.url("PORT", "/auth/saas"), &[("x-org", "acme")]);
        let balances = [(); 7].map(|()| ask().header("ratelimit-balance").unwrap().to_owned());
        assert_eq!(balances, ["2", "2", "2", "2", "1", "0", "0"]);
        let refusal = ask();
        assert!(refusal.status == 429 && refusal.header("retry-after").is_some(), "{refusal:?}");
        assert_eq!(refusal.header("ratelimit-scope"), Some("org"));
        let body = refusal.json();
        assert_eq!(
            json!([body["limit"], body["scope"], body["waiting_helps"]]),
            json!(["yearly", "org", true])
        );

        let events = ["limit.warning", "credits.spent", "overage.began", "limit.spent"];
        wait_until("the events are logged", || {
            events.map(|it| weir.process.log().matches(it).count()) == [2, 1, 1, 1]
        });

        weir.write_rules(&rules("requests_per_unit: 0"));
        wait_until("an empty wallet advises no wait", || ask().header("retry-after").is_none());
        assert_eq!((ask().status, &ask().json()["waiting_helps"]), (429, &json!(false)));
    });
}
