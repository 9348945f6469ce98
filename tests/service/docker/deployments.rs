//! The image, started as each deployment starts it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use super::engine::{Network, docker, image, mount, open_to_all};
use crate::support::certificates::Authority;
use crate::support::chart::Release;
use crate::support::deployments::{ENVOY_GATEWAY, ISTIO, REDIS_AND_FILES, variables};
use crate::support::grpc::Client;
use crate::support::process::wait_until;
use crate::support::weir::daily;
use crate::support::{avoid_end_of_hour, http};
use crate::xds::gateway::{Gateway, Listeners};

const RESTRICTED: [&str; 3] = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"];

/// The arguments of `docker run` for a pod that has `command: [/bin/ratelimit]`.
fn as_ratelimit(environment: &str, flags: &[&str]) -> Vec<String> {
    let mut arguments: Vec<String> = variables(&[REDIS_AND_FILES, environment])
        .map(|(name, value)| format!("--env={name}={value}"))
        .collect();
    arguments.extend(flags.iter().map(|flag| (*flag).to_owned()));
    arguments.extend(["--entrypoint=/bin/ratelimit".to_owned(), image("WEIR_IMAGE")]);
    arguments
}

/// Writes a ConfigMap's one file as the kubelet does: in a new hidden folder, behind a swapped link.
fn write_config_map(folder: &Path, generation: u32, rules: &str) {
    let name = format!("..{generation}");
    fs::create_dir(folder.join(&name)).unwrap();
    fs::write(folder.join(&name).join("config.yaml"), rules).unwrap();
    open_to_all(folder);
    symlink(name, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    if generation == 1 {
        symlink("..data/config.yaml", folder.join("config.yaml")).unwrap();
    } else {
        fs::remove_dir_all(folder.join(format!("..{}", generation - 1))).unwrap();
    }
}

#[test]
#[ignore = "needs Docker: scripts/test-docker"]
fn works_in_istios_environment() {
    let (network, config_map) = (Network::create(), TempDir::new().unwrap());
    let redis = network.redis();
    write_config_map(config_map.path(), 1, &daily(2));
    let weir = network.run(&as_ratelimit(ISTIO, &[&mount(config_map.path(), "/data/ratelimit/config")]));
    weir.wait_until_healthy();
    assert_eq!(weir.inspect()["Config"]["User"], "65532:65532");

    avoid_end_of_hour();
    let envoy = Client::connect(&format!("http://{}", weir.address(8081)));
    assert_eq!([(); 3].map(|()| envoy.admits("test", &["user=ann"])), [true, true, false]);
    assert!(docker(&["exec", &redis.id, "redis-cli", "keys", "*"]).contains("w1{"), "the count is in Redis");

    write_config_map(config_map.path(), 2, &daily(5));
    wait_until("the new limit is in force", || envoy.remaining("test", "user=ann") == 3);
    let rules = http::get(&format!("http://{}/rlconfig", weir.address(6070)), &[]).body;
    assert!(rules.starts_with("test.user: unit=DAY requests_per_unit=5"), "{rules}");
}

#[test]
#[ignore = "needs Docker: scripts/test-docker"]
fn works_in_envoy_gateways_environment() {
    let (network, certs) = (Network::create(), TempDir::new().unwrap());
    let (_redis, gateway, host) = (network.redis(), Gateway::new(certs.path()), network.host_address());
    let (certs, control_plane) = (mount(certs.path(), "/certs"), format!("--add-host=envoy-gateway:{host}"));
    let flags = [&RESTRICTED[..], &["--user=65534:65534", &certs, &control_plane]].concat();
    let weir = network.run(&as_ratelimit(ENVOY_GATEWAY, &flags));

    let [grpc, http, metrics] = [8081, 8080, 19001].map(|port| weir.address(port));
    gateway.exercise(&Listeners { grpc, http, metrics }, (host, 18001).into());
    weir.stop();
}

#[test]
#[ignore = "needs Docker and helm: scripts/test-docker"]
fn works_as_the_chart_runs_it() {
    let release = Release::render(&[r#"redis.url="redis:6379""#, r#"rulesConfigMap="mine""#]);
    let spec = release.container("weir");
    let text = |value: &Value| value.as_str().unwrap().to_owned();

    let (network, config_map) = (Network::create(), TempDir::new().unwrap());
    let _redis = network.redis();
    write_config_map(config_map.path(), 1, Release::render(&[]).rules());
    let mut arguments = Vec::from(RESTRICTED.map(str::to_owned));
    arguments.extend(release.variables().iter().map(|(name, value)| format!("--env={name}={value}")));
    arguments.extend([
        mount(config_map.path(), &text(&spec["volumeMounts"][0]["mountPath"])),
        image("WEIR_IMAGE"),
    ]);
    arguments.extend(spec["args"].as_array().unwrap().iter().map(text));
    let weir = network.run(&arguments);
    weir.wait_for_log("with 1 rule counted in Redis");

    let url = |port: &str| format!("http://{}", weir.address(release.port(port)));
    for (port, path) in release.probes() {
        assert_eq!(http::get(&format!("http://{}{path}", weir.address(port)), &[]).status, 200);
    }
    assert_eq!(Client::connect(&url("grpc")).call("api", &["client=ann"]).statuses[0].limit_remaining, 9);
    assert!(http::get(&(url("metrics") + "/metrics"), &[]).body.contains("ratelimit_service_total_requests"));
    assert!(!weir.log().contains("has no effect") && !weir.log().contains("is not a setting"));
}

#[test]
#[ignore = "needs Docker: scripts/test-docker"]
fn where_grpc_demands_a_certificate_json_is_closed_to_other_hosts_unless_it_is_opened() {
    let (network, config_map, authority) =
        (Network::create(), TempDir::new().unwrap(), Authority::generate());
    let (_redis, leaf, ca) = (network.redis(), authority.issue(&["weir.mesh.test"]), authority.certificate());
    write_config_map(config_map.path(), 1, &daily(2));
    let folder = Path::new(&ca).parent().unwrap();
    let flags = [
        mount(config_map.path(), "/data/ratelimit/config"),
        mount(folder, folder.to_str().unwrap()),
        "--env=GRPC_SERVER_USE_TLS=true".to_owned(),
        format!("--env=GRPC_SERVER_TLS_CERT={}", leaf.certificate),
        format!("--env=GRPC_SERVER_TLS_KEY={}", leaf.key),
        format!("--env=GRPC_CLIENT_TLS_CACERT={ca}"),
    ];
    let status_with = |more: &[&str]| {
        let flags = Vec::from_iter(flags.iter().map(String::as_str).chain(more.iter().copied()));
        let weir = network.run(&as_ratelimit(ISTIO, &flags));
        weir.wait_until_healthy();
        let refund = r#"{"domain": "test", "descriptors": [{"entries": [{"key": "user", "value": "ann"}], "isNegativeHits": true}]}"#;
        http::post(&format!("http://{}/json", weir.address(8080)), refund).status
    };
    assert_eq!([status_with(&[]), status_with(&["--env=WEIR_JSON_FROM=anywhere"])], [403, 200]);
}
