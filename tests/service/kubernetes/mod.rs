//! The chart on a real cluster. `scripts/test-kubernetes` starts one, and runs this on its first node. The steps are
//! one test, since they share a release that takes a minute to make.

mod cluster;
mod load;

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use self::cluster::{Pod, TOKEN, apply, attempt, await_that, pods, ready_pods, run};
use self::load::{DAILY, Envoy, Tally};
use crate::support::process::wait_until;
use crate::support::weir::{daily, repository};
use crate::support::{http, left_of_window};

const REPLICAS: usize = 2;
const UPGRADE: &str =
    "helm upgrade --install weir charts/weir --namespace weir --values tests/service/kubernetes/values.yaml";

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn a_fleet_lives_through_what_a_cluster_does_to_it() {
    let began = Instant::now();
    let envoy = install();
    eprintln!("[{:3}s] installed", began.elapsed().as_secs());

    // The counts are daily, so the steps must not straddle midnight.
    let left = left_of_window(Duration::from_secs(86_400));
    std::thread::sleep(if left < Duration::from_secs(600) { left } else { Duration::ZERO });
    assert_eq!(ready_pods("weir")[0].admin("PUT", "/v1/clients/steady", r#"{"plan": "large"}"#).status, 200);
    for pod in ready_pods("weir") {
        wait_until("each pod has the plan", || pod.admin("GET", "/v1/clients/steady", "").status == 200);
    }
    assert_eq!((0..=DAILY).filter(|_| envoy.status("spent") == 200).count(), DAILY);

    let mut admitted = 0;
    let steps: [(&str, fn()); 7] = [
        ("helm test", || drop(run("helm test weir --namespace weir"))),
        ("an upgrade with a bad rule", refuse_a_bad_rule),
        ("two teams", serve_two_teams),
        ("a rolling upgrade", upgrade),
        ("the eviction of every pod", evict_every_pod),
        ("a node's drain", drain),
        ("the loss of the API server", lose_the_api_server),
    ];
    for (name, step) in steps {
        let tally = envoy.load_during(step);
        eprintln!(
            "[{:3}s] {name}: {} of {} calls failed",
            began.elapsed().as_secs(),
            tally.failed,
            tally.sent
        );
        assert_eq!((tally.failed, tally.spent_admitted), (0, 0), "{name}: {tally:?}");
        assert!(tally.newcomers_admitted.iter().all(|count| *count == DAILY), "{name}: {tally:?}");
        admitted += tally.steady_admitted;
        assert_eq!(used_by_steady(&[]), [admitted; 2], "{name}");
    }

    let Tally { sent, failed, steady_admitted, spent_admitted, .. } = envoy.load_during(replace_redis);
    admitted += steady_admitted;
    // The ledger cannot know whether Envoy served the calls that failed, nor whether Redis ran one that was in flight
    // as it stopped. It must report no other gap, and above all no loss of data.
    let used = used_by_steady(&["unanswered", "unconfirmed"]);
    eprintln!(
        "[{:3}s] a new Redis pod: {failed} of {sent} calls failed, {admitted} were admitted, {used:?} are counted and billed",
        began.elapsed().as_secs()
    );
    // A call that failed may have been counted.
    assert!(used.iter().all(|used| (admitted..=admitted + failed).contains(used)));
    assert_eq!((spent_admitted, envoy.status("spent"), envoy.status("steady")), (0, 429, 200));
    assert!(pods("weir").iter().all(|pod| pod.restarts == 0));
}

/// Installs the chart, and the Envoy of the compose example in front of it.
fn install() -> Envoy {
    await_that("both nodes are ready", || {
        attempt("kubectl wait node/node1 node/node2 --for condition=Ready --timeout 1s", "").is_ok()
    });
    run("kubectl apply --filename tests/service/kubernetes/setup.yaml");
    let metadata = json!({ "name": "tokens", "namespace": "weir" });
    let tokens = json!({ "tokens": format!("platform write {TOKEN}") });
    apply(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": tokens }));
    run(UPGRADE);
    await_that("Weir is ready", || ready_pods("weir").len() == REPLICAS);
    assert!(matches!(&pods("weir")[..], [one, other] if one.node != other.node), "the pods are not spread");

    let container = |name: &str, id: &str| {
        let config = fs::read_to_string(repository(&format!("examples/envoy/compose/{name}.yaml"))).unwrap();
        let config = config.replace("address: weir,", "address: weir.weir.svc.cluster.local,");
        let config =
            config.replace("address: backend,", "address: 127.0.0.1,").replace("timeout: 2s", "timeout: 10s");
        let arguments = ["--config-yaml", &config, "--base-id", id, "--concurrency", "1"];
        json!({ "name": name, "image": "weir.test/envoy:1", "args": arguments })
    };
    apply(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": "envoy", "namespace": "ingress", "labels": { "app.kubernetes.io/name": "envoy" } },
        "spec": { "nodeName": "node1", "containers": [container("envoy", "1"), container("backend", "2")] },
    }));
    await_that("Envoy runs", || !ready_pods("envoy").is_empty());
    let envoy = Envoy(pods("envoy").remove(0).address);
    await_that("Envoy reaches Weir", || envoy.status("first") == 200);
    envoy
}

/// What the client's bucket holds, and what it would be billed for.
fn used_by_steady(possible_gaps: &[&str]) -> [usize; 2] {
    let pod = &ready_pods("weir")[0];
    let bucket = pod.admin("GET", "/v1/buckets/steady", "").json();
    let usage = pod.admin("GET", "/v1/usage?descriptor=client=steady", "").json();
    assert_eq!(bucket["assignment"]["plan"], "large");
    let mut gaps = usage["gaps"].as_array().unwrap().iter();
    assert!(gaps.all(|gap| possible_gaps.contains(&gap["cause"].as_str().unwrap())), "{usage}");
    [&bucket["buckets"][0]["used"], &usage["usage"][0]["used"]].map(|used| used.as_u64().unwrap() as usize)
}

fn refuse_a_bad_rule() {
    let state = || (pods("weir"), run("kubectl get configmap weir-rules --namespace weir --output yaml"));
    let before = state();
    let rules = daily(1).replace("unit: day", "unit: dya");
    let complaint =
        attempt(&format!("{UPGRADE} --set-file rules=/dev/stdin --set podLabels.new=1"), &rules).unwrap_err();
    assert!(complaint.contains("rules.yaml:3: error: `unit` cannot be"), "{complaint}");
    assert_eq!(state(), before);
}

fn write_rules(namespace: &str, name: &str, rules: &str) {
    let metadata = json!({ "name": name, "namespace": namespace, "labels": { "weir/rules": "true" } });
    apply(
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { "rules.yaml": rules } }),
    );
}

/// Gives a team's domain a new limit, and returns how long that takes to be in force on every pod.
fn edit(team: &str, limit: u64) -> Duration {
    let (pods, began) = (ready_pods("weir"), Instant::now());
    write_rules(team, "limits", &daily(limit).replace("test", team));
    wait_until("the edit is in force", || pods.iter().all(|pod| pod.limit_in(team) == Some(limit)));
    began.elapsed()
}

fn await_event(namespace: &str, name: &str, text: &str) {
    await_that(text, || {
        run(&format!("kubectl describe configmap {name} --namespace {namespace}")).contains(text)
    });
}

fn assert_limits(search: u64, shop: u64) {
    for pod in ready_pods("weir") {
        assert_eq!(["search", "shop"].map(|team| pod.limit_in(team)), [Some(search), Some(shop)], "{pod:?}");
    }
}

/// It leaves a typo and a refused claim in place, so every later pod starts with them there.
fn serve_two_teams() {
    write_rules("search", "oldest", "domain: search-extras");
    let mut times = vec![edit("search", 100), edit("shop", 200)];

    write_rules("search", "limits", &daily(101).replace("test", "search").replace("unit: day", "unit: dya"));
    await_event("search", "limits", "search/limits/rules.yaml:3: `unit` cannot be \"dya\"");
    times.push(edit("shop", 201));

    write_rules("search", "oldest", &daily(1).replace("test", "shop"));
    await_event("search", "oldest", "domain \"shop\" belongs to the namespace shop");
    times.push(edit("shop", 202));
    assert_limits(100, 202);
    assert!(!run("kubectl describe configmap limits --namespace shop").contains("RulesRejected"));

    // The times include kubectl's own. A busy machine can slow any one of them.
    eprintln!("edits were in force on all pods after {times:.2?}");
    assert!(times.iter().any(|time| *time < Duration::from_secs(2)));
    let metrics = http::get(&format!("http://{}:9090/metrics", pods("weir")[0].address), &[]).body;
    assert!(metrics.contains(r#"weir_rules_held_back{file="search/limits/rules.yaml"} 1"#), "{metrics}");

    for denied in [
        "get secrets --namespace weir",
        "list configmaps --namespace ingress",
        "patch configmap/limits --namespace shop",
    ] {
        let answer =
            attempt(&format!("kubectl auth can-i {denied} --as system:serviceaccount:weir:weir"), "");
        assert!(answer.unwrap_err().starts_with("no"), "{denied}");
    }
}

/// Waits until as many new pods are ready, and checks that they limit both teams.
fn await_successors(old: &[Pod]) {
    await_that("the new pods are ready", || {
        let ready = ready_pods("weir");
        ready.len() == REPLICAS && ready.iter().all(|pod| old.iter().all(|old| old.name != pod.name))
    });
    assert_limits(100, 202);
}

/// Calls would fail as a pod ends, so the load must go on until then.
fn await_end_of_old_pods() {
    await_that("the old pods have ended", || pods("weir").len() == REPLICAS);
}

fn upgrade() {
    let (old, redis) = (pods("weir"), pods("redis"));
    run(&format!("{UPGRADE} --set podLabels.release=2"));
    await_successors(&old);
    assert_eq!(pods("redis"), redis);
}

/// The last pod of the upgrade is still stopping as this begins, and ends in the course of it.
fn evict_every_pod() {
    let old = ready_pods("weir");
    // The new pods then all land on the node that is drained next.
    run("kubectl cordon node1");
    old.iter().for_each(Pod::evict);
    await_successors(&old);
    run("kubectl uncordon node1");
    await_end_of_old_pods();
}

/// Envoy and Redis are on the other node.
fn drain() {
    let old = pods("weir");
    assert!(old.iter().all(|pod| pod.node == "node2"));
    // A team that takes Weir's access away stops no pod from starting, and keeps its rules.
    run("kubectl delete rolebinding weir:weir --namespace shop");
    run("kubectl delete pod weir-test --namespace weir");
    run("kubectl drain node2 --timeout 240s");
    await_successors(&old);
    await_end_of_old_pods();
}

fn lose_the_api_server() {
    let pods = ready_pods("weir");
    attempt("bash", "kill -9 $(cat /run/kube-apiserver.pid)").unwrap();
    await_that("the API server is back", || {
        assert!(pods.iter().all(|pod| pod.limit_in("search") == Some(100)));
        attempt("kubectl get --raw /readyz", "").is_ok()
    });
    edit("search", 102);
    await_event("search", "limits", "RulesLoaded");

    run("kubectl delete configmap limits --namespace search");
    wait_until("the domain is gone", || pods.iter().all(|pod| pod.limit_in("search").is_none()));
}

fn replace_redis() {
    let old = pods("redis").remove(0);
    run(&format!("kubectl delete pod {} --namespace weir", old.name));
    await_that("there is a new Redis", || ready_pods("redis").iter().any(|pod| pod.name != old.name));
    for pod in ready_pods("weir") {
        await_that("each pod has found it", || {
            pod.admin("GET", "/v1/buckets/steady", "").json()["buckets"][0]["used"].is_u64()
        });
    }
}
