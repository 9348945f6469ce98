//! `weir explain`: shows which rule a descriptor matches, or why none does.

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::{check, descriptor};
use crate::algorithm::MAX_AMOUNT;
use crate::cli::streams::complain;
use crate::limiter;
use crate::overrides::{Assignment, Tables, Target, json_text};
use crate::rules::explain::{Candidate, Explanation, LimitSummary, PlanSummary, RuleSummary};
use crate::rules::{AmountSource, Applicability, Entry, RuleSet, limit_named_by};

/// The exit status for a mistake in the command or the rules, as distinct from a descriptor that matches nothing.
const CANNOT_EXPLAIN: u8 = 2;

/// Show which rule a descriptor matches, or where matching stops
///
/// For `limits`, the descriptors are one request, and each condition is shown. The exit status is 0 if every
/// descriptor matches a rule or the request meets one of the `limits`, 1 if not, and 2 on an error.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  weir explain --config rules/ --domain shop client=client-42,path=/exports"
)]
pub struct Args {
    /// A rule file, a folder of them, a Kubernetes ConfigMap, or - for standard input
    #[arg(long, short, value_name = "PATH")]
    config: PathBuf,
    /// Needed only if the rules have several domains
    #[arg(long, short)]
    domain: Option<String>,
    /// As if the descriptor's client were assigned this plan. `weir limits show` asks a running service
    #[arg(long)]
    plan: Option<String>,
    /// Print one line of JSON for each descriptor, and for each item of `limits`
    #[arg(long)]
    json: bool,
    /// Entries in the order of Envoy's actions: key=value,key=value
    #[arg(required = true, value_name = "DESCRIPTOR")]
    descriptors: Vec<String>,
}

pub fn run(args: Args) -> ExitCode {
    let Some(rules) = check::load(&args.config) else { return ExitCode::from(CANNOT_EXPLAIN) };
    let Explained { explanations, limits } = match explain_all(&rules, &args) {
        Ok(explained) => explained,
        Err(error) => {
            complain(format!("error: {error}"));
            return ExitCode::from(CANNOT_EXPLAIN);
        }
    };
    let own = explanations.iter().map(|(asked, explanation)| match args.json {
        true => json_text(explanation),
        false => page(asked, explanation),
    });
    let of_limits = limits.iter().map(|limit| if args.json { json_text(limit) } else { limit_page(limit) });
    let pages = own.chain(of_limits);
    let between = if args.json { "\n" } else { "\n\n" };
    super::print((pages.collect::<Vec<_>>().join(between) + "\n").as_bytes());
    let meets_any = !explanations.is_empty() || limits.iter().any(|limit| limit.explanation.is_some());
    let all_match = meets_any && explanations.iter().all(|(_, explanation)| explanation.rule.is_some());
    if all_match { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

struct Explained {
    /// Each descriptor's text and its way through the tree, unless it is only there for `limits` to read.
    explanations: Vec<(String, Explanation)>,
    limits: Vec<OfLimit>,
}

/// One of the domain's `limits`, and what is in force if it applies.
#[derive(Serialize)]
struct OfLimit {
    #[serde(flatten)]
    applicability: Applicability,
    explanation: Option<Explanation>,
}

fn explain_all(rules: &RuleSet, args: &Args) -> Result<Explained, String> {
    let domain = match (&args.domain, rules.domains()) {
        (Some(named), _) => named.as_str(),
        (None, [only]) => &only.name,
        (None, several) => {
            let names: Vec<&str> = several.iter().take(20).map(|domain| &*domain.name).collect();
            return Err(format!(
                "the rules have several domains; choose with --domain: {}",
                names.join(", ")
            ));
        }
    };
    let known = rules.domain(domain.as_bytes());
    let mut sent =
        args.descriptors.iter().map(|text| descriptor::parse(text)).collect::<Result<Vec<_>, _>>()?;
    sent.iter_mut()
        .zip(std::iter::repeat(known).flatten())
        .for_each(|(it, domain)| *it = domain.normalize.entries(it));
    // The command reads rule files alone, so nothing that an operator has set has a say.
    let tables = Tables::default();
    if let Some(plan) = &args.plan {
        let assignment = Assignment::new(Some(plan), None).map_err(|error| error.to_string())?;
        let clients = Vec::from_iter(sent.iter().filter_map(|entries| Target::client_in(known?, entries)));
        if clients.is_empty() {
            return Err(format!(
                "--plan needs an entry for the domain's `client_key` in {:?}",
                args.descriptors.join(" ")
            ));
        }
        clients.iter().for_each(|client| tables.set(client, Some(&assignment)));
    }
    let explain = |entries: &[Entry]| limiter::explain(rules, &tables, domain, entries);
    let own = args.descriptors.iter().zip(&sent).filter_map(|(text, entries)| {
        let is_facts = known.is_some_and(|it| it.takes_as_facts(entries.iter().map(|entry| &entry.key[..])));
        Some((text.clone(), explain(entries))).filter(|(_, it)| it.rule.is_some() || !is_facts)
    });
    let explanations = own.collect();
    let plan_key = known.and_then(|domain| domain.plan_key.as_deref());
    let plan =
        sent.iter().flatten().find(|entry| Some(&entry.key[..]) == plan_key.map(str::as_bytes)).cloned();
    sent.retain(|entries| limit_named_by(entries).is_none());
    let of_limit = |applicability: Applicability| {
        let made = applicability.descriptor.as_deref().and_then(|text| descriptor::parse(text).ok());
        OfLimit { explanation: made.map(|made| explain(&[&made, plan.as_slice()].concat())), applicability }
    };
    let limits =
        known.filter(|_| !sent.is_empty()).map(|domain| domain.limits.explain(&sent)).unwrap_or_default();
    Ok(Explained { explanations, limits: limits.into_iter().map(of_limit).collect() })
}

fn limit_page(OfLimit { applicability, explanation }: &OfLimit) -> String {
    let Applicability { name, location, descriptor: made, reasons } = applicability;
    let verdict = made.as_ref().map_or("does not apply".to_owned(), |made| format!("applies, as {made}"));
    let in_force = explanation.iter().flat_map(|it| {
        let limits = it.limits.iter().map(|limit| limit_line(limit) + &source(limit, it.plan.as_ref()));
        let replaces = it.rule.iter().flat_map(|rule| &rule.replaces).map(|name| format!("replaces: {name}"));
        limits.chain(it.limits.is_empty().then(|| "unlimited".to_owned())).chain(replaces)
    });
    let lines = reasons.iter().cloned().chain(in_force).map(|line| format!("\n  {line}"));
    descriptor::visible(&format!("{name} ({location}) {verdict}")) + &lines.collect::<String>()
}

fn page(asked: &str, explanation: &Explanation) -> String {
    let mut lines = vec![descriptor::visible(asked)];
    for (number, step) in (1..).zip(&explanation.steps) {
        lines.push(format!("  {number}. {} matches {}", step.entry, placed(&step.matched)));
    }
    lines
        .extend(explanation.side_entries.iter().map(|side| format!("  {} names {}", side.entry, side.names)));
    if let Some(rule) = &explanation.rule {
        lines.push(format!("Rule at {}", rule.location));
        lines.extend(rule_lines(rule, explanation).iter().map(|line| format!("  {line}")));
    }
    if let Some(miss) = &explanation.miss {
        let place = if miss.level == 0 { "the domain".to_owned() } else { format!("level {}", miss.level) };
        lines.push(format!("No limit applies. Matching stopped at {place}: {}", miss.reason));
        lines.extend((!miss.nearest.is_empty()).then(|| "Nearest:".to_owned()));
        lines.extend(miss.nearest.iter().map(|candidate| format!("  {}", placed(candidate))));
    }
    lines.join("\n")
}

fn placed(candidate: &Candidate) -> String {
    match &candidate.location {
        Some(location) => format!("{} ({location})", candidate.name),
        None => candidate.name.clone(),
    }
}

fn rule_lines(rule: &RuleSummary, explanation: &Explanation) -> Vec<String> {
    let plan = explanation.plan.as_ref();
    let missing_holder = rule.holder_key.as_ref().filter(|_| explanation.holder.is_none());
    let notes = [
        plan.filter(|plan| !plan.known)
            .map(|plan| format!("the rules have no plan {:?}, so the default applies", plan.name)),
        rule.limits.is_empty().then(|| "unlimited".to_owned()),
        rule.shadow_mode.then(|| "shadow_mode: it counts, but never refuses".to_owned()),
        rule.quota_mode
            .then(|| "quota_mode: it refuses only if all of the request's quotas are spent".to_owned()),
        (!rule.replaces.is_empty()).then(|| format!("replaces: {}", rule.replaces.join(", "))),
        missing_holder.map(|key| format!("the descriptor has no `{key}` entry to name the holder")),
    ];
    let limits = explanation.limits.iter().map(|limit| limit_line(limit) + &source(limit, plan));
    limits.chain(notes.into_iter().flatten()).collect()
}

/// Where the amount comes from. With no plan named, every amount is the rule's, and that goes without saying.
fn source(limit: &LimitSummary, plan: Option<&PlanSummary>) -> String {
    match (plan, limit.source) {
        (None, _) => String::new(),
        (Some(plan), AmountSource::Plan) => format!(", from the plan {}", plan.name),
        (Some(_), _) => ", from the rule".to_owned(),
    }
}

fn limit_line(limit: &LimitSummary) -> String {
    let details = [
        Some(limit.algorithm.clone()),
        limit.burst.filter(|_| !limit.unlimited).map(|burst| format!("burst {burst}")),
        limit.weight.map(|weight| format!("weight {weight}")),
        limit.time_zone.as_ref().map(|zone| format!("by the calendar of {zone}")),
        limit.hold_timeout_seconds.map(|seconds| format!("hold_timeout {seconds}s")),
        limit.lease.map(|lease| format!("lease {lease}")),
        limit.warn_at.as_ref().map(|shares| format!("warn_at {}", crate::overrides::json_text(shares))),
        limit.cost.map(|cost| format!("cost {cost}")),
        limit.reserve.map(|reserve| format!("reserve {reserve}")),
        limit.penalty.as_ref().map(|it| {
            format!("penalty for {}s, times {} up to {}s", it.for_seconds, it.factor, it.max_seconds)
        }),
        limit.metered.then(|| "metered".to_owned()),
        limit.credits.then(|| "then credits".to_owned()),
        limit.overage.map(|most| match most {
            MAX_AMOUNT => "unlimited overage".to_owned(),
            most => format!("overage {most}"),
        }),
        limit.trial.then(|| "on trial".to_owned()),
        Some(format!("charge {}", limit.charge)),
        Some(format!("on_store_failure {}", limit.on_store_failure)),
    ];
    let name = limit.name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    format!("{name}{} ({})", limit.description, details.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
