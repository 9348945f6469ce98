//! `weir audit`: who changed what, when and why.

use std::process::ExitCode;

use serde::Deserialize;
use serde_json::Value;

use super::admin::text::{Cell, and_more, joined, labelled};
use super::admin::values::in_words;
use super::admin::{self, ConnectionArgs, with_query};
use crate::admin::import::Imported;
use crate::admin::reports::Report;
use crate::admin::reports::audit::{Audit, AuditQuery, Recorded};

/// Show who changed what, when and why, the newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  weir audit --since 2h\n  weir audit --client client-42")]
pub struct Args {
    #[command(flatten)]
    query: AuditQuery,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub fn run(Args { query, connection }: Args) -> ExitCode {
    admin::run(connection, |session| session.report(&with_query("/v1/audit", &query), describe))
}

fn describe(Report { figures: page, .. }: &Report<Audit>) -> String {
    let more = labelled("There are older ones: add --after ", &page.next);
    let entries = joined(page.entries.iter().map(|entry| Some(one_entry(entry))).chain([more]), "\n\n");
    if entries.is_empty() { "The audit log has no such change.".to_owned() } else { entries }
}

/// A heading that says who changed what, and under it the reason and the values.
fn one_entry(entry: &Recorded) -> String {
    let heading = [
        Some(format!("{}  {} {}", entry.at.cell(), entry.kind.cell(), entry.action.cell())),
        labelled("for ", &entry.descriptor),
        labelled("in ", &entry.domain),
        labelled("by ", &entry.by),
    ];
    let mut lines = vec![Some(joined(heading, " ")), labelled("  reason: ", &entry.reason)];
    if entry.kind == "rules" {
        lines.extend(changed_rules(entry).map(|line| Some(format!("  {line}"))));
    } else {
        let is_import = Imported::deserialize(&entry.new).is_ok();
        lines.push((!is_import).then(|| format!("  before: {}", value(&entry.kind, &entry.old))));
        lines.push(Some(format!("  after:  {}", value(&entry.kind, &entry.new))));
    }
    joined(lines, "\n")
}

fn value(kind: &str, value: &Value) -> String {
    match (kind, value) {
        ("buckets", Value::Array(used)) => {
            format!("{} used", joined(used.iter().map(|it| Some(it.cell())), ", "))
        }
        ("buckets", Value::Number(used)) => format!("{used} used"),
        _ => in_words(kind, value),
    }
}

/// The old or the new value of an entry about the rules.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RulesVersion {
    version: String,
    rules_changed: usize,
}

fn changed_rules(entry: &Recorded) -> impl Iterator<Item = String> {
    let [old, new] =
        [&entry.old, &entry.new].map(|value| RulesVersion::deserialize(value).unwrap_or_default());
    let versions = format!("version: {} -> {}", old.version.cell(), new.version.cell());
    let rules = entry.limits.iter().map(|it| {
        let [old, new] = [&it.old, &it.new].map(|limits| limits.as_deref().unwrap_or("no rule").cell());
        format!("{}: {old} -> {new}", it.rule.cell())
    });
    [versions].into_iter().chain(rules).chain(and_more(new.rules_changed, entry.limits.len()))
}
