//! Settings, flags and arguments, and what stops a start.

use std::os::unix::process::CommandExt;

use crate::support::grpc::request;
use crate::support::http;
use crate::support::process::{free_port, wait_until};
use crate::support::redis::Redis;
use crate::support::weir::{self, Weir, daily};

#[test]
fn all_bad_settings_are_reported_together() {
    let bad = [
        ("GRPC_PORT", "eighty"),
        ("WEIR_THREADS", "0"),
        ("GRPC_MAX_CONNECTION_AGE", "5"),
        ("SHADOW_MODE", "maybe"),
        ("LOG_LEVEL", "loud"),
        ("BACKEND_TYPE", "memcache"),
    ];
    let report = bad.iter().fold(Weir::setup(), |setup, (name, value)| setup.env(name, value)).failure();
    for (name, _) in bad {
        assert_eq!(report.matches(&format!("error: {name}")).count(), 1, "{name} in {report}");
    }
}

#[test]
fn a_setting_with_no_meaning_gets_one_line() {
    let redis = Redis::start();
    let weir =
        Weir::setup().rules(&daily(1)).redis(&redis).env("REDIS_POOL_SIZE", 4).env("WEIR_THREADS", 3).start();
    weir.process.wait_for_log("is listening");
    assert_eq!(weir.process.log().matches("REDIS_POOL_SIZE has no effect").count(), 1);
}

#[test]
fn a_misspelt_setting_gets_the_nearest_name() {
    let weir =
        Weir::setup().rules(&daily(1)).env("WEIR_THREAD", 2).env("WEIR_SERVICE_HOST", "10.0.0.1").start();
    weir.process.wait_for_log("is listening");
    let log = weir.process.log();
    assert!(log.contains("WEIR_THREAD is not a setting; did you mean WEIR_THREADS?"), "{log}");
    assert!(!log.contains("WEIR_SERVICE_HOST"), "{log}");
}

#[test]
fn bad_rules_stop_the_start() {
    let report = Weir::setup().rules(&daily(1).replace("day", "fortnight")).failure();
    assert!(report.contains("rules.yaml:3") && report.contains("fortnight"), "{report}");
}

#[test]
fn a_node_that_starts_with_a_bad_file_fails_its_domain_and_is_not_ready_until_it_loads() {
    let bad = |domain| daily(1).replace("day", "fortnight").replace("test", domain);
    let setup = || Weir::setup().rules(&bad("test")).file("good.yaml", daily(1).replace("test", "good"));
    let get = |weir: &Weir, path| http::get(&weir.url("PORT", path), &[]);
    let failure = |weir: &Weir, domain| weir.client().send(request(domain, &["user=ann"])).err();

    let forced = setup().env("FORCE_START_WITHOUT_INITIAL_CONFIG", true).start();
    assert!(get(&forced, "/ready").status == 200 && failure(&forced, "test").is_some());

    let weir = setup().file("other.yaml", bad("other")).start();
    assert_eq!([(); 2].map(|()| weir.client().admits("good", &["user=ann"])), [true, false]);
    assert!(failure(&weir, "test").unwrap().message().contains("do not load"));
    assert!(failure(&weir, "unknown").is_none());
    assert_eq!(["/auth/test", "/ready", "/healthcheck"].map(|path| get(&weir, path).status), [503, 503, 200]);

    // A bad file that is removed is missed no longer, and one that is only renamed still is.
    let file = |name| weir.rules_folder().join(name);
    std::fs::rename(file("rules.yaml"), file("renamed.yaml")).unwrap();
    std::fs::remove_file(file("other.yaml")).unwrap();
    wait_until("the removed domain is unknown", || failure(&weir, "other").is_none());
    assert!(get(&weir, "/ready").body.contains("have not loaded") && failure(&weir, "test").is_some());

    // A file that goes bad later takes nothing from the node.
    std::fs::write(file("good.yaml"), bad("good")).unwrap();
    std::fs::write(file("renamed.yaml"), daily(1)).unwrap();
    wait_until("the node is ready", || get(&weir, "/ready").status == 200);
    assert_eq!(
        ["test", "test", "good"].map(|it| weir.client().admits(it, &["user=ann"])),
        [true, false, false]
    );
}

#[test]
fn with_no_rules_named_it_says_how_to_name_them() {
    let report = Weir::setup().env("RUNTIME_ROOT", "").failure();
    assert!(report.contains("--config PATH"), "{report}");
}

#[test]
fn a_port_in_use_stops_the_start() {
    let first = Weir::start(&daily(1));
    let report = Weir::setup().rules(&daily(1)).env("GRPC_PORT", first.port("GRPC_PORT")).failure();
    assert!(report.contains(&format!("cannot listen for gRPC on {}", first.grpc_address())), "{report}");
}

#[test]
fn an_absent_redis_does_not_stop_the_start() {
    let weir = Weir::setup().rules(&daily(1)).redis_at(&format!("127.0.0.1:{}", free_port())).start();
    assert_eq!(weir.healthcheck().status, 200);
}

#[test]
fn settings_for_redis_with_no_url_stop_a_start_that_would_count_in_memory() {
    let rules = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&rules, daily(1)).unwrap();
    let setup = Weir::setup().args(&["--config", rules.path().to_str().unwrap()]).env("BACKEND_TYPE", "");
    let setup = setup.env("REDIS_AUTH", "hunter2").env("REDIS_TLS", true).env("REDIS_TYPE", "cluster");
    let report = setup.env("REDIS_URL", "").failure();
    for part in ["REDIS_URL: is empty", "(REDIS_AUTH, REDIS_TLS, REDIS_TYPE)", "BACKEND_TYPE=memory"] {
        assert!(report.contains(part) && !report.contains("hunter2"), "{report}");
    }
}

#[test]
fn flags_beat_variables_and_one_line_says_what_is_listening() {
    let (redis, port) = (Redis::start(), free_port());
    let rules = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&rules, daily(1)).unwrap();
    let flags = [
        "--config",
        rules.path().to_str().unwrap(),
        "--redis",
        &redis.url(),
        "--http-port",
        &port.to_string(),
    ];
    let weir = Weir::setup().env("LOG_LEVEL", "").args(&["serve", "--shadow"]).args(&flags).start();
    weir.process.wait_for_log("\n");
    let (grpc, debug) = (weir.grpc_address(), weir.port("DEBUG_PORT"));
    let line = weir.process.log();
    let ports =
        format!("Weir is listening on {grpc} (gRPC), 127.0.0.1:{port} (HTTP), 127.0.0.1:{debug} (debug)");
    assert!(line.starts_with(&ports) && line.ends_with("1 rule counted in Redis\n"), "{line}");
    assert_eq!(line.lines().count(), 1);
    assert_eq!([(); 2].map(|()| weir.client().admits("test", &["user=ann"])), [true, true]);
    assert_eq!(weir.client().remaining("test", "user=ann"), 0);
}

#[test]
fn stray_arguments_are_tolerated_only_under_the_name_ratelimit() {
    let strays = ["--quotaRateLimitServiceAddr=:8082", "--shadow", "-v", "2"];
    for (name, first) in
        [("/bin/ratelimit", "--unknown"), ("/bin/ratelimit", "/bin/ratelimit"), ("weir", "/bin/ratelimit")]
    {
        let mut command = weir::command();
        command.arg0(name).arg(first).args(strays);
        let weir = Weir::setup().rules(&daily(0)).command(command).start();
        assert!(weir.client().admits("test", &["user=ann"]), "--shadow was lost");
        weir.process.wait_for_log("ignored 4 unknown");
    }
    let mut strict = Weir::setup().args(&strays).spawn();
    assert_eq!(strict.process.wait_for_exit().code(), Some(2));
}
