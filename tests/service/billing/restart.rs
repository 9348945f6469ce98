//! What the embedded store keeps across a restart.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::{DOMAIN, RULES, admin, charge, gaps, report, rows, send, usage, usage_command};
use crate::support::http;
use crate::support::process::wait_until;
use crate::support::weir::{Setup, Weir, command, repository};

fn setup(folder: &Path) -> Setup {
    Weir::setup().rules(RULES).env("WEIR_STATE_FILE", folder.join("state").display())
}

#[test]
fn a_stop_loses_nothing_and_a_crash_only_what_came_after_the_last_save() {
    let folder = TempDir::new().unwrap();
    let counts = folder.path().join("state.counts");
    fs::copy(repository("tests/data/stored-0.1.0/state"), folder.path().join("state")).unwrap();
    let mut weir = setup(folder.path()).env("WEIR_STATE_SAVE_INTERVAL", "1h").start();
    assert!(charge(&weir.client(), "org=acme", 90));
    weir.process.wait_for_log("limit.warning");
    weir.process.signal("TERM");
    assert!(weir.process.wait_for_exit().success());
    assert_eq!(fs::metadata(&counts).unwrap().permissions().mode() & 0o777, 0o600);

    let mut weir = setup(folder.path()).env("WEIR_STATE_SAVE_INTERVAL", "20ms").start();
    assert_eq!(usage(&weir, ""), rows([("org=acme", 90)]));
    assert!(charge(&weir.client(), "org=acme", 10) && charge(&weir.client(), "org=last", 1));
    weir.process.wait_for_log("limit.spent");
    assert!(!weir.process.log().contains("limit.warning"), "the warning came again");
    // The second save that has `last` began after both charges.
    let has = |name: &str| fs::read(&counts).unwrap().windows(name.len()).any(|it| it == name.as_bytes());
    wait_until("the counts are saved", || has("org=last"));
    assert!(charge(&weir.client(), "org=later", 1));
    wait_until("they are saved again", || has("org=later"));
    weir.process.kill();

    let weir = setup(folder.path()).start();
    let (status, csv, _) = usage_command(&weir, &["--format", "csv"]);
    assert!(
        [r#""org=acme",100,"#, r#""org=last",1,"#, r#""org=later",1,"#].iter().all(|row| csv.contains(row)),
        "{csv}"
    );
    assert_eq!((status, gaps(&weir)), (3, vec!["unclean_stop".to_owned()]));
    assert!(!weir.client().admits(DOMAIN, &["org=acme"]));
}

#[test]
fn a_damaged_file_stops_the_start_and_is_left_as_it_is() {
    let folder = TempDir::new().unwrap();
    let counts = folder.path().join("state.counts");
    for (content, cause) in
        [("", "cut short"), ("weir-counts 1\nabc", "cut short"), ("weir-counts 3\n", "a newer Weir's")]
    {
        fs::write(&counts, content).unwrap();
        let message = setup(folder.path()).failure();
        assert!(message.contains("state.counts") && message.contains(cause), "{message}");
        assert_eq!(fs::read_to_string(&counts).unwrap(), content);
    }
}

#[test]
fn a_save_that_fails_is_logged_shown_and_tried_again() {
    let folder = TempDir::new().unwrap();
    let weir = setup(folder.path()).env("WEIR_STATE_SAVE_INTERVAL", "20ms").start();
    let obstacle = folder.path().join("state.counts.new");
    fs::create_dir(&obstacle).unwrap();
    assert!(charge(&weir.client(), "org=acme", 1));
    weir.process.wait_for_log("usage and buckets cannot be saved");
    wait_until("the gauge shows it", || weir.stat("weir.state.saving_fails") == 1);
    fs::remove_dir(&obstacle).unwrap();
    weir.process.wait_for_log("usage and buckets are saved again");
    wait_until("the gauge clears", || weir.stat("weir.state.saving_fails") == 0);
}

#[test]
fn a_last_save_that_fails_is_a_failed_exit_and_a_gap() {
    let folder = TempDir::new().unwrap();
    let mut weir = setup(folder.path()).env("WEIR_STATE_SAVE_INTERVAL", "1h").start();
    let obstacle = folder.path().join("state.counts.new");
    fs::create_dir(&obstacle).unwrap();
    assert!(charge(&weir.client(), "org=acme", 1));
    assert_eq!(weir.stop(), Some(1));
    fs::remove_dir(&obstacle).unwrap();
    assert_eq!(gaps(&weir.again().start()), ["unclean_stop"]);
}

const PLANS: &str = "domain: saas
client_key: org
descriptors:
  - { key: org, rate_limit: { name: yearly, unit: year, requests_per_unit: 5000, reserve: 4000, metered: true } }
  - { key: login, rate_limit: { algorithm: sliding_log, unit: minute, unit_multiplier: 5, requests_per_unit: 1 } }
plans: { pro: { yearly: 9000 } }";

#[test]
fn by_default_a_clean_restart_keeps_everything_and_an_open_ticket_still_settles() {
    let mut weir = Weir::start(PLANS);
    admin(&weir, "PUT", "clients/acme", r#"{"plan": "pro"}"#);
    admin(&weir, "PUT", "blocks/org=rogue", "{}");
    let ticket = send(&weir, "org=acme", 0).unwrap();
    assert!(weir.client().admits(DOMAIN, &["login=ann"]));
    assert_eq!(weir.stop(), Some(0));
    let folder = weir.working_folder().join(format!("weir-data/{}", weir.port("GRPC_PORT")));
    assert_eq!(fs::read_to_string(folder.join(".gitignore")).unwrap(), "*\n");
    assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);

    let weir = weir.again().start();
    report(&weir, &ticket, 100);
    assert_eq!(usage(&weir, ""), rows([("org=acme", 100)]));
    let client = weir.client();
    assert_eq!(["org=rogue", "login=ann"].map(|text| client.admits(DOMAIN, &[text])), [false; 2]);
    assert!(charge(&client, "org=acme", 8900) && !charge(&client, "org=acme", 1));
}

#[test]
fn nothing_is_written_until_there_is_something_to_keep_or_if_the_state_is_off() {
    let mut idle = Weir::start(&PLANS.replace("metered: true", "metered: false"));
    let mut off = Weir::setup().rules(PLANS).env("WEIR_STATE_FILE", "off").start();
    admin(&off, "PUT", "blocks/org=rogue", "{}");
    send(&off, "org=acme", 0);
    for weir in [&mut idle, &mut off] {
        assert_eq!(weir.stop(), Some(0));
        assert_eq!(fs::read_dir(weir.working_folder()).unwrap().count(), 1, "only the rules are there");
    }
}

#[test]
fn where_it_cannot_write_it_refuses_what_must_last_and_says_how_to_opt_out() {
    let unwritable = |rules: &str| {
        let mut command = command();
        command.current_dir("/proc/self");
        Weir::setup().rules(rules).command(command)
    };
    let message = unwritable(PLANS).failure();
    assert!(message.contains("rules.yaml:4") && message.contains("or to `off`"), "{message}");
    let mut weir = unwritable(&PLANS.replace("metered: true", "metered: false")).start();
    let answer = http::send("PUT", &weir.url("WEIR_ADMIN_PORT", "/v1/blocks/org=rogue"), &[], "{}").unwrap();
    assert!(answer.status == 409 && answer.body.contains("or to `off`"), "{answer:?}");
    assert!(weir.client().admits(DOMAIN, &["org=rogue"]));
    assert_eq!(weir.stop(), Some(0));
    admin(&unwritable(PLANS).env("WEIR_STATE_FILE", "off").start(), "PUT", "blocks/org=rogue", "{}");
}
