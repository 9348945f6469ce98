//! Every example, found by its files, passes the checks that a team would run in CI.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::weir::{self, repository};

/// Each folder of examples, at any depth, and that of `weir init`.
pub fn folders() -> Vec<PathBuf> {
    let (mut found, mut waiting) = (Vec::new(), vec![repository("examples"), repository("src/cli/starter")]);
    while let Some(folder) = waiting.pop() {
        waiting.extend(
            fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()),
        );
        found.push(folder);
    }
    found
}

pub fn rules_in(folder: &Path) -> Option<PathBuf> {
    ["rules.yaml", "rules"].map(|name| folder.join(name)).into_iter().find(|path| path.exists())
}

/// What the command printed, if it failed or could not follow something.
fn complaint(command: &str, first: &Path, second: &Path) -> Option<String> {
    let output = weir::command().args(command.split(' ')).args([first, second]).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (!output.status.success() || printed.contains(": note: ")).then_some(printed)
}

#[track_caller]
fn assert_all_pass(complaints: Vec<Option<String>>) {
    assert!(complaints.len() >= 7, "only {} examples were found", complaints.len());
    let complaints: String = complaints.into_iter().flatten().collect();
    assert!(complaints.is_empty(), "{complaints}");
}

#[test]
fn all_rules_have_tests_that_pass() {
    let test = |folder: PathBuf| {
        Some(complaint("test --strict --config", &rules_in(&folder)?, &folder.join("tests.yaml")))
    };
    assert_all_pass(folders().into_iter().filter_map(test).collect());
}

#[test]
fn each_bootstrap_fits_the_nearest_rules() {
    let check = |bootstrap: PathBuf| {
        complaint("check --strict --envoy", &bootstrap, &bootstrap.ancestors().find_map(rules_in).unwrap())
    };
    let bootstraps =
        folders().into_iter().map(|folder| folder.join("envoy.yaml")).filter(|path| path.exists());
    assert_all_pass(bootstraps.map(check).collect());
}
