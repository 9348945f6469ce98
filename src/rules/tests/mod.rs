mod amendments;
mod calendar;
mod diff;
mod errors;
mod explain;
mod files;
mod limits;
mod manifests;
mod matching;
mod mismatch;
mod plans;
mod pools;
mod requests;
mod schema;
mod sizes;
mod warnings;
mod whole_request;

use super::{Entry, Limit, LoadOptions, RuleSet};

fn load_with(text: &str, options: &LoadOptions) -> RuleSet {
    RuleSet::from_yaml("rules.yaml", text, options).unwrap_or_else(|error| panic!("{error}"))
}

fn load(text: &str) -> RuleSet {
    load_with(text, &LoadOptions::default())
}

fn refusal(text: &str) -> String {
    RuleSet::from_yaml("rules.yaml", text, &LoadOptions::default()).expect_err(text).to_string()
}

/// A file of domain `d` whose descriptors, given without their braces, start on line 3.
fn file(descriptors: &[&str]) -> String {
    descriptors
        .iter()
        .fold("domain: d\ndescriptors:\n".to_owned(), |text, keys| text + "  - {" + keys + "}\n")
}

fn file_with_limit(keys: &str) -> String {
    file(&[&format!("key: k, rate_limit: {{{keys}}}")])
}

fn limit(keys: &str) -> Limit {
    load(&file_with_limit(keys)).rules()[0].limits[0].clone()
}

fn entries(text: &str) -> Vec<Entry> {
    let entry =
        |(key, value): (&str, &str)| Entry { key: key.to_owned().into(), value: value.to_owned().into() };
    text.split(',').map(|pair| entry(pair.split_once('=').unwrap())).collect()
}

/// The line of the rule that a descriptor matches in domain `d`.
fn line_matched(rules: &RuleSet, descriptor: &str) -> Option<usize> {
    rules.domain(b"d").unwrap().find(&entries(descriptor)).rule?.location.line
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in:\n{message}");
    }
}
