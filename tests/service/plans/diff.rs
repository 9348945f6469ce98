//! `weir diff`, and the warnings of the reload that it describes.

use std::fs;

use super::{RULES, ok, setup};
use crate::support::process::wait_for;
use crate::support::weir::command;

#[test]
fn a_change_that_starts_buckets_afresh_or_strands_a_plan_is_told_before_and_after() {
    let old = RULES.replace(
        "plans:",
        "  - { key: ip, rate_limit: { name: ip, unit: day, requests_per_unit: 9 } }\nplans:",
    );
    let weir = setup().rules(&old).start();
    for (path, body) in [
        ("/v1/clients/a", r#"{"plan": "pro"}"#),
        ("/v1/clients/b", r#"{"plan": "pro"}"#),
        ("/v1/boosts/a", r#"{"limits": {"ip": 5}}"#),
        ("/v1/domains/saas/limits/ip=x", r#"{"rate": 1}"#),
        ("/v1/limits/a", r#"{"rate": 1}"#),
    ] {
        ok(&weir, "PUT", path, body);
    }
    let address = format!("127.0.0.1:{}", weir.port("WEIR_ADMIN_PORT"));
    let diff = |new: &str, flags: &[&str]| {
        fs::write(weir.working_folder().join("new.yaml"), new).unwrap();
        let mut command = command();
        command
            .current_dir(weir.working_folder())
            .arg("diff")
            .args(flags)
            .arg(weir.rules_folder())
            .arg("new.yaml");
        let output = command.output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    let strict = ["--strict", "--address", &address];
    assert_eq!(diff(&old, &strict), (0, "no changes, no warnings\n".to_owned()));
    let (status, page) = diff(&old.replace("unit: 9", "unit: 8").replace("enterprise", "unused"), &strict);
    assert!(
        status == 0
            && page.contains("changed saas: ip\n  - ip: 9 requests per day\n  + ip: 8 requests per day\n"),
        "{page}"
    );
    assert!(
        page.contains("added   saas: plan unused\n") && page.ends_with("3 changes, no warnings\n"),
        "{page}"
    );
    assert_eq!(diff("domain: [", &[]).0, 2);

    let new = RULES.replace("calendar: true, ", "").replace("pro:", "plus:");
    assert_eq!([diff(&new, &[]).0, diff(&new, &["--strict"]).0], [0, 1]);
    let (status, page) = diff(&new, &strict);
    let both = [
        "start afresh, since its algorithm, its window, its calendar",
        "stops applying to 2 clients, since it is gone",
    ];
    let only_before = [
        "removed saas: ip\n",
        "override of ip=x no longer meets a rule",
        "boost of \"ip\" for a stops",
        "4 warnings",
    ];
    assert!(status == 1 && both.iter().chain(&only_before).all(|text| page.contains(text)), "{page}");

    weir.write_rules(&new);
    let entry = wait_for("the reload is in the audit log", || {
        let entry = ok(&weir, "GET", "/v1/audit", "")["entries"][0]["limits"].take();
        entry.as_array().is_some_and(|limits| !limits.is_empty()).then(|| entry.to_string())
    });
    assert!(both.iter().all(|text| entry.contains(text) && weir.process.log().contains(text)), "{entry}");
}
