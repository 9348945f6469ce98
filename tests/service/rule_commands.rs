//! `weir check`, `weir explain` and `weir init`.

use std::fs::{self, File};
use std::process::Command;

use tempfile::TempDir;

use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::process::wait_for;
use crate::support::weir::{self, PROGRAM, Weir, daily, each_user};

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn command_in(folder: &TempDir, arguments: &str) -> Command {
    let mut command = weir::command();
    command.current_dir(folder).args(arguments.split(' '));
    command
}

#[track_caller]
fn assert_ends(command: &mut Command, status: i32, parts: &[&str]) {
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{printed}");
    for part in parts {
        assert!(printed.contains(part), "{part:?} is not in:\n{printed}");
    }
}

#[test]
fn check_passes_good_rules_and_fails_bad_ones() {
    let (bad, odd) = (each_user("unit: day, request_per_unit: 1"), each_user("unit: day"));
    let folder = folder_with(&[("good", &daily(1)), ("bad", &bad), ("odd", &odd)]);
    let check = |arguments: &str| command_in(&folder, &format!("check {arguments}"));
    assert_ends(
        &mut check("good --list"),
        0,
        &["test.user: unit=DAY", "good: 1 rule in 1 domain, no errors"],
    );
    assert_ends(&mut check("bad good"), 1, &["bad:3: error: unknown key", "bad: 1 error", "good: 1 rule"]);
    assert_ends(&mut check("odd"), 0, &["odd:3: warning: "]);
    assert_ends(&mut check("odd --strict"), 1, &["1 warning"]);
    assert_ends(&mut check("missing"), 1, &["missing: error: cannot read"]);
    assert_ends(check("good").env("WEIR_DEFAULT_CHARGE", "cost"), 1, &["did you mean `costs`"]);
}

#[test]
fn check_reads_a_folder_as_the_service_would() {
    let folder = folder_with(&[("a.yaml", &daily(1)), ("a.yaml~", &daily(1)), ("b.yaml", "domain: test")]);
    assert_ends(&mut command_in(&folder, "check ."), 1, &["b.yaml:1: error: domain \"test\"", "1 error"]);
    assert_ends(
        command_in(&folder, "check .").env("MERGE_DOMAIN_CONFIG", "true"),
        0,
        &["1 rule in 1 domain"],
    );
}

#[test]
fn check_reads_a_config_map_from_standard_input() {
    let block = each_user("unit: dya").replace('\n', "\n    ");
    let folder =
        folder_with(&[("map", &format!("apiVersion: v1\nkind: ConfigMap\ndata:\n  a: |\n    {block}"))]);
    let input = File::open(folder.path().join("map")).unwrap();
    assert_ends(command_in(&folder, "check -").stdin(input), 1, &["standard input:7: error: ", "`day`"]);
}

#[test]
fn an_alias_bomb_and_deep_nesting_are_refused_quickly_under_a_memory_cap() {
    let level = |n: usize| {
        format!("- &l{} {{key: k, descriptors: [{}]}}\n", n + 1, vec![format!("*l{n}"); 9].join(","))
    };
    let bomb =
        format!("domain: d\ndescriptors:\n- &l0 {{key: k}}\n{}", (0..20).map(level).collect::<String>());
    let deep =
        format!("domain: d\ndescriptors: {}{}", "[{key: k, descriptors: ".repeat(5_000), "}]".repeat(5_000));
    let folder = folder_with(&[("bomb", &bomb), ("deep", &deep)]);
    for (name, cause) in [("bomb", "aliases are expanded"), ("deep", "nested too deeply")] {
        // The system ends it past 512 MiB, or past ten seconds of processor time.
        let mut capped = Command::new("sh");
        capped.current_dir(&folder).args([
            "-c",
            r#"ulimit -v 524288 && ulimit -t 10 && exec "$0" check "$1""#,
            PROGRAM,
            name,
        ]);
        assert_ends(&mut capped, 1, &[cause]);
    }
}

#[test]
fn explain_shows_the_rule_or_where_matching_stopped() {
    let folder = folder_with(&[("a", &daily(5)), ("b", "domain: other")]);
    let explain = |arguments: &str| command_in(&folder, &format!("explain --config {arguments}"));
    assert_ends(&mut explain("a user=ann"), 0, &["Rule at a:3", "5 requests per day (fixed_window"]);
    assert_ends(&mut explain("a usr=ann"), 1, &["stopped at level 1", "Nearest:\n  user (a:3)"]);
    assert_ends(
        &mut explain(". --domain test --json user=ann"),
        0,
        &[r#""description":"5 requests per day""#],
    );
    assert_ends(&mut explain(". user=ann"), 2, &["--domain: test, other"]);
    assert_ends(&mut explain("a user"), 2, &["key=value"]);
}

#[test]
fn a_no_break_space_gets_a_warning_and_is_shown_as_an_escape() {
    let with = |selector: &str| daily(1).replace("key: user", &format!("key: user, {selector}"));
    let folder = folder_with(&[("value", &with("value: a\u{a0}b")), ("regex", &with("regex: a\u{a0}b"))]);
    for name in ["value", "regex"] {
        let warning = format!("{name}:3: warning: `{name}` \"a\\u{{a0}}b\" has a no-break space");
        assert_ends(&mut command_in(&folder, &format!("check --strict {name}")), 1, &[&warning]);
    }
    let explain = |descriptor: &str| {
        let mut command = command_in(&folder, "explain --config value");
        command.arg(descriptor);
        command
    };
    assert_ends(&mut explain("user=a b"), 1, &["the value \"a b\"", "user=a\\u{a0}b (value:3)"]);
    assert_ends(&mut explain("user=a\u{a0}b"), 0, &["1. user=a\\u{a0}b matches"]);
}

#[test]
fn the_folder_of_init_passes_its_own_checks_and_points_to_its_rules() {
    let folder = folder_with(&[]);
    let output = command_in(&folder, "init .").output().unwrap();
    let advice = String::from_utf8(output.stdout).unwrap();
    for (command, result) in
        [("check", "4 descriptors from Envoy, no errors, no warnings"), ("test", "3 passed")]
    {
        let line = advice.lines().find(|line| line.starts_with(&format!("  weir {command} "))).unwrap();
        assert_ends(&mut command_in(&folder, &line["  weir ".len()..]), 0, &[result]);
    }
    let pointer = "The rules are in ./rules.yaml";
    assert_ends(
        &mut command_in(&folder, "check ."),
        1,
        &["envoy.yaml: error: this file holds Envoy's", pointer],
    );
    assert_ends(&mut command_in(&folder, "test --config . tests.yaml"), 2, &[pointer]);
}

#[test]
fn init_overwrites_nothing() {
    let folder = folder_with(&[("envoy.yaml", "mine")]);
    assert_ends(&mut command_in(&folder, "init"), 1, &["envoy.yaml already exists"]);
    assert_eq!(fs::read_to_string(folder.path().join("envoy.yaml")).unwrap(), "mine");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn the_files_of_init_give_a_429_through_envoy() {
    let folder = folder_with(&[]);
    assert_ends(&mut command_in(&folder, "init new"), 0, &["weir --config rules.yaml"]);
    assert_ends(&mut command_in(&folder, "check --strict new/rules.yaml"), 0, &["2 rules"]);
    let path = |name: &str| folder.path().join("new").join(name).display().to_string();
    let weir = Weir::setup().args(&["--config", &path("rules.yaml")]).start();
    let envoy = Envoy::start(Bootstrap::read(&path("envoy.yaml")), &[&weir]);
    let get = |client| envoy.get("/", &[("x-client", client)]);

    let burst: Vec<_> = (0..10).map(|_| get("client-42")).collect();
    assert!(burst.iter().all(|answer| answer.status == 200 && answer.header("ratelimit-limit") == Some("5")));
    let refused =
        wait_for("a refusal", || (0..20).map(|_| get("client-42")).find(|answer| answer.status == 429));
    assert_eq!(refused.header("retry-after"), Some("1"));
    assert_eq!(refused.json()["detail"], "5 requests per second are allowed");
    assert_eq!(get("client-7").status, 200);
}
