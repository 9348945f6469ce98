//! The Helm chart. `scripts/test` runs these tests where it finds `helm`.

use std::fs;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::chart::{Release, helm};
use crate::support::http;
use crate::support::process::{free_port, wait_until};
use crate::support::redis::Redis;
use crate::support::weir::{self, Weir, daily};

#[test]
#[ignore = "needs helm"]
fn it_passes_the_linter_and_refuses_a_mistyped_value() {
    helm(&["lint", "--strict"]).unwrap();
    helm(&[
        "lint",
        "--strict",
        "--set",
        "redis.url=mine:6379,rulesConfigMap=mine,networkPolicy.enabled=false",
    ])
    .unwrap();
    for (setting, complaint) in
        [("replicaCount=2", "replicaCount"), ("redis.ulr=mine", "ulr"), ("rules=", "give `rules`")]
    {
        assert!(helm(&["template", "weir", "--set", setting]).unwrap_err().contains(complaint), "{setting}");
    }
    let chart: Value = serde_yaml::from_str(&helm(&["show", "chart"]).unwrap()).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[test]
#[ignore = "needs helm"]
fn the_probes_and_the_test_follow_the_http_port_to_tls() {
    let schemes = |release: &Release| {
        ["startupProbe", "readinessProbe", "livenessProbe"]
            .map(|it| release.container("weir")[it]["httpGet"]["scheme"].clone())
    };
    assert_eq!(schemes(&Release::render(&[])), ["HTTP"; 3]);
    let release = Release::render(&[
        r#"env.WEIR_HTTP_TLS_CERT="/tls/tls.crt""#,
        r#"extraVolumes=[{"name": "tls", "secret": {"secretName": "weir-tls"}}]"#,
        r#"extraVolumeMounts=[{"name": "tls", "mountPath": "/tls"}]"#,
    ]);
    assert_eq!(schemes(&release), ["HTTPS"; 3]);
    let test = &release.object("Pod", "weir-test")["spec"];
    assert_eq!(test["containers"][0]["args"], json!(["health", "--cacert", "/tls/tls.crt"]));
    assert_eq!([&test["volumes"][0]["name"], &test["containers"][0]["volumeMounts"][0]["name"]], ["tls"; 2]);
}

#[test]
#[ignore = "needs helm"]
fn weir_takes_its_settings_and_answers_on_its_ports() {
    let redis = Redis::start();
    let ports = json!({ "grpc": free_port(), "http": free_port(), "metrics": free_port() });
    let release = Release::render(&[
        &format!("ports={ports}"),
        &format!("redis.url={}", json!(redis.address())),
        r#"rulesConfigMap="mine""#,
        &format!("admin.port={}", free_port()),
    ]);
    let setup = Weir::setup().redis_at("").env("REDIS_SOCKET_TYPE", "").rules(Release::render(&[]).rules());
    let weir =
        release.variables().into_iter().fold(setup, |setup, (name, value)| setup.env(name, value)).start();

    let get = |port: u16, path: &str| http::get(&format!("http://127.0.0.1:{port}{path}"), &[]);
    for (port, path) in release.probes() {
        wait_until(path, || get(port, path).status == 200);
    }
    assert_eq!(weir.port("GRPC_PORT"), release.port("grpc"));
    assert_eq!(weir.client().call("api", &["client=ann"]).statuses[0].limit_remaining, 9);
    assert!(get(release.port("metrics"), "/metrics").body.contains("ratelimit_service_total_requests"));
    let log = weir.process.log();
    assert!(
        log.contains("counted in Redis")
            && !log.contains("has no effect")
            && !log.contains("is not a setting"),
        "{log}"
    );
}

#[test]
#[ignore = "needs helm"]
fn its_objects_refer_to_each_other() {
    let release = Release::render(&["shutdownDelaySeconds=40", "redis.memoryMiB=1024"]);
    assert_eq!(release.objects.len(), 21);
    for name in ["weir", "weir-redis"] {
        let labels = &release.pod(name)["metadata"]["labels"];
        assert_eq!(release.object("Service", name)["spec"]["selector"], *labels);
        assert_eq!(release.object("Deployment", name)["spec"]["selector"]["matchLabels"], *labels);
        assert_eq!(release.object("NetworkPolicy", name)["spec"]["podSelector"]["matchLabels"], *labels);
    }
    let pod = release.pod("weir");
    let may_reach_redis = &release.object("NetworkPolicy", "weir-redis")["spec"]["ingress"][0]["from"][0];
    assert_eq!(may_reach_redis["podSelector"]["matchLabels"], pod["metadata"]["labels"]);
    assert_eq!(
        release.object("PodDisruptionBudget", "weir")["spec"]["selector"]["matchLabels"],
        pod["metadata"]["labels"]
    );
    assert_eq!(release.object("Service", "weir-stable")["spec"]["selector"], pod["metadata"]["labels"]);
    assert_eq!(release.object("ConfigMap", "weir-rules")["metadata"]["labels"]["weir/rules"], "true");
    assert_eq!(
        release.object("Role", "weir-last-good")["rules"][0]["resourceNames"],
        json!(["weir-last-good"])
    );
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 60);
    for variable in [("WEIR_KUBERNETES_NAMESPACES", "default"), ("WEIR_SHUTDOWN_DELAY", "40s")] {
        assert!(release.variables().contains(&variable), "{variable:?}");
    }
    assert_eq!(release.container("weir-redis")["args"][4], "768mb");
    let claim = &release.pod("weir-redis")["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"];
    assert_eq!(*claim, release.object("PersistentVolumeClaim", "weir-redis")["metadata"]["name"]);

    // A port without peers must have no rule, since one with an empty `from` lets everyone in.
    let rules = release.object("NetworkPolicy", "weir")["spec"]["ingress"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(rules.iter().map(|rule| &rule["ports"][0]["port"])),
        ["grpc", "metrics", "http"]
    );
    let test_pod = &release.object("Pod", "weir-test")["metadata"]["labels"];
    assert_eq!(rules[2]["from"], json!([{ "podSelector": { "matchLabels": test_pod } }]));

    let alone = Release::render(&[
        r#"redis.url="mine:6379""#,
        r#"rulesConfigMap="mine""#,
        "networkPolicy.enabled=false",
    ]);
    assert_eq!(
        Vec::from_iter(alone.objects.iter().map(|it| &it["kind"])),
        [
            "PodDisruptionBudget",
            "ServiceAccount",
            "ConfigMap",
            "Service",
            "Service",
            "Deployment",
            "Pod",
            "Job"
        ]
    );
    assert_eq!(alone.pod("weir")["spec"]["volumes"][0]["configMap"]["name"], "mine");
}

#[test]
#[ignore = "needs helm"]
fn values_arrive_as_they_were_given() {
    let env = json!({ "WEIR_MEMORY_BUCKETS": 4_000_000, "USE_PROMETHEUS": false, "CACHE_KEY_PREFIX": "a: \"b\" }", "LOG_LEVEL": null });
    let release = Release::render(&[&format!("env={env}")]);
    let variables = release.variables();
    for variable in
        [("WEIR_MEMORY_BUCKETS", "4000000"), ("USE_PROMETHEUS", "false"), ("CACHE_KEY_PREFIX", "a: \"b\" }")]
    {
        assert!(variables.contains(&variable), "{variable:?} is not in {variables:?}");
    }
    assert!(!variables.iter().any(|(name, _)| *name == "LOG_LEVEL"));

    let (rules, manifest) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
    let two_domains = format!("{}---\n{}", daily(1), daily(2).replace("test", "other"));
    for text in [two_domains.clone(), format!("\u{feff}{}", two_domains.replace('\n', " \r\n"))] {
        fs::write(&rules, text).unwrap();
        let rendered =
            helm(&["template", "weir", "--set-file", &format!("rules={}", rules.path().display())]);
        fs::write(&manifest, rendered.unwrap()).unwrap();
        let report =
            weir::command().args(["check", "--strict"]).arg(manifest.path()).output().unwrap().stdout;
        let report = String::from_utf8(report).unwrap();
        assert!(report.ends_with("2 rules in 2 domains, no errors, no warnings\n"), "{report}");
    }
}

#[test]
#[ignore = "needs helm"]
fn the_usual_values_reach_their_objects() {
    let affinity = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": {} } });
    let release = Release::render(&[
        r#"image={"tag": 20270101, "digest": "sha256:0a1b", "pullPolicy": "Always"}"#,
        r#"priorityClassName="edge""#,
        r#"podLabels={"build": 20270101, "app.kubernetes.io/name": "other"}"#,
        r#"commonLabels={"team": "edge"}"#,
        r#"serviceAccount={"name": "mine", "annotations": {"role": "r"}}"#,
        &format!("affinity={affinity}"),
        r#"serviceMonitor={"enabled": true, "labels": {"release": "prometheus"}}"#,
        r#"autoscaling={"enabled": true, "maxReplicas": 7}"#,
        r#"rulesNamespaces=["*"]"#,
    ]);
    let pod = release.pod("weir");
    assert_eq!(release.container("weir")["image"], "registry.example.com/weir:20270101@sha256:0a1b");
    let labels = ["build", "team", "app.kubernetes.io/name"].map(|name| &pod["metadata"]["labels"][name]);
    assert_eq!(labels, ["20270101", "edge", "weir"]);
    assert_eq!(["priorityClassName", "serviceAccountName"].map(|name| &pod["spec"][name]), ["edge", "mine"]);
    assert_eq!(pod["spec"]["affinity"], affinity);
    assert_eq!(release.object("ServiceAccount", "mine")["metadata"]["annotations"]["role"], "r");
    assert_eq!(release.object("ClusterRoleBinding", "default:weir")["subjects"][0]["name"], "mine");
    assert!(!release.variables().iter().any(|(name, _)| *name == "WEIR_KUBERNETES_NAMESPACES"));
    assert_eq!(release.object("HorizontalPodAutoscaler", "weir")["spec"]["maxReplicas"], 7);
    assert!(release.object("Deployment", "weir")["spec"]["replicas"].is_null());
    assert!(release.objects.iter().all(|object| object["metadata"]["labels"]["team"] == "edge"));

    let wanted =
        release.object("ServiceMonitor", "weir")["spec"]["selector"]["matchLabels"].as_object().unwrap();
    let is_scraped = |service| {
        wanted
            .iter()
            .all(|(name, value)| release.object("Service", service)["metadata"]["labels"][name] == *value)
    };
    assert_eq!(["weir", "weir-stable", "weir-redis"].map(is_scraped), [true, false, false]);
}

#[test]
#[ignore = "needs helm"]
fn a_secret_of_the_users_beats_the_charts_redis() {
    // Kubernetes gives a variable its value in `env`, or else in the last of `envFrom`.
    let release = Release::render(&[r#"envFrom=[{"secretRef": {"name": "mine"}}]"#]);
    let sources = release.container("weir")["envFrom"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(sources[1..].iter().map(|it| &it["secretRef"]["name"])),
        ["weir-redis", "mine"]
    );
    assert!(!release.variables().iter().any(|(name, _)| *name == "REDIS_URL"));
    assert!(!Release::render(&["redis.enabled=false"]).manifest.contains("weir-redis"));
}
