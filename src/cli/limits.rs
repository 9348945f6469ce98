//! `weir limits`: the admin API from a terminal.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use http::Method;
use serde_json::{Map, Value};

use super::admin::text::{Cell, joined, row, span, table, word};
use super::admin::values::{InWords, Subject};
use super::admin::{self, CommonArgs, with_query};
use crate::admin::RestoreQuery;
use crate::admin::buckets::{Bucket, BucketState, Buckets, Reset};
use crate::admin::import::{MAX_IMPORT_BYTES, too_large};
use crate::admin::input::{Lifetime, OnlyDomain};
use crate::admin::kinds::overrides::OverrideFields;
use crate::algorithm::MAX_AMOUNT;
use crate::cli::streams::complain;
use crate::overrides::{Block, Boost, Exemption, Override};
use crate::rules::explain::PlanSummary;
use crate::store::usage::Funds;

/// Change a client's limits on a running service, and see who is being refused
///
/// The token, if the service has one, is read from WEIR_ADMIN_TOKEN. The exit status is 0 on success,
/// 1 if the service refuses the request and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir limits top
  weir limits set client-42 --rate 50 --capacity 100 --expires-in 1h
  weir limits set --domain shop --descriptor path=/exports --limits '{unit: hour, requests_per_unit: 10}'")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Show the clients that are refused most, as `weir top` does
    Top,
    /// Show which limits apply and how much is left, without charging
    Show(Subject),
    /// Make the buckets fresh again
    Reset(Subject),
    /// Set an override
    Set {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        spec: OverrideArgs,
    },
    /// Show an override
    Get(Subject),
    /// Delete an override, so that the rules apply again
    Delete(Subject),
    /// List the overrides
    List(OnlyDomain),
    /// Print a backup of all that operators have set
    Export(OnlyDomain),
    /// Restore a backup
    Import {
        /// A file from `export`, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        query: RestoreQuery,
    },
}

#[derive(clap::Args)]
struct OverrideArgs {
    /// Requests a second for a token bucket, in place of the shortest rate limit; it can be a fraction, and 0 refuses everything
    #[arg(long, required_unless_present_any = ["limits", "unlimited"], conflicts_with_all = ["limits", "unlimited"])]
    rate: Option<serde_json::Number>,
    /// The bucket's size, by default one second's worth
    #[arg(long, requires = "rate", conflicts_with_all = ["limits", "unlimited"])]
    capacity: Option<u64>,
    /// A rule's rate_limit or a list of them, in YAML or JSON; each changes the limit with its window
    #[arg(long, value_name = "YAML", value_parser = |text: &str| serde_yaml::from_str::<Value>(text))]
    limits: Option<Value>,
    /// Lift every limit of the descriptor
    #[arg(long, conflicts_with = "limits")]
    unlimited: bool,
    /// Also lift the limits that the override does not name
    #[arg(long)]
    replace_all: bool,
    /// Count but never refuse, or enforce although the rule does not
    #[arg(long, value_name = "BOOL")]
    shadow_mode: Option<bool>,
    /// End the override after this long, such as 30m; until then it lies on top of any lasting one
    #[arg(long, value_name = "DURATION")]
    expires_in: Option<String>,
}

impl From<OverrideArgs> for OverrideFields {
    fn from(
        OverrideArgs { rate, capacity, limits, unlimited, replace_all, shadow_mode, expires_in }: OverrideArgs,
    ) -> Self {
        let (rate_limit, rate_limits) = match limits {
            _ if unlimited => (Some(Map::from_iter([("unlimited".to_owned(), true.into())]).into()), None),
            Some(Value::Array(_)) => (None, limits),
            _ => (limits, None),
        };
        let (capacity, expires_in) = (capacity.map(Into::into), expires_in.map(Lifetime::Duration));
        let replace_all = replace_all.then_some(true);
        Self {
            rate,
            capacity,
            rate_limit,
            rate_limits,
            replace_all,
            shadow_mode,
            expires_in,
            ..Self::default()
        }
    }
}

pub fn run(args: Args) -> ExitCode {
    admin::run(args.common, |session| match args.action {
        Action::Top => session.report("/v1/refused?scope=fleet", super::top::refused_now),
        Action::Show(subject) => session.get(&subject.path("buckets"), buckets),
        Action::Reset(subject) => session.change(Method::DELETE, &subject.path("buckets"), Vec::new(), reset),
        Action::Get(subject) => session.get_value::<Override>(&subject.path("limits")),
        Action::Set { subject, spec } => session.put_value::<Override>(&subject.path("limits"), spec.into()),
        Action::Delete(subject) => session.delete(&subject.path("limits")),
        Action::List(query) => session.list::<Override>(query.into()),
        Action::Export(query) => session.download(&with_query("/v1/export", &query)).inspect(|backup| {
            if backup.len() > MAX_IMPORT_BYTES {
                complain(format!("warning: this backup is too large to restore at once: {}", too_large()));
            }
        }),
        Action::Import { file, query } => session.import(&with_query("/v1/import", &query), &file),
    })
}

fn buckets(report: &Buckets) -> String {
    let explanation = &report.explanation;
    let source = match (&report.r#override, &explanation.rule) {
        (Some(fields), _) => format!("an override: {}", Override::in_words(fields)),
        (None, Some(rule)) => format!("the rule at {}", rule.location.cell()),
        (None, None) => format!("no rule: {}", explanation.miss.as_ref().map_or("", |it| &it.reason).cell()),
    };
    let blocked_by = explanation.blocked_by.cell();
    let titles = ["NAME", "LIMIT", "ALGORITHM", "LEFT", "USED", "FRESH IN", "FROM"];
    let lines = [
        Some(format!("{} in {} has {source}", report.descriptor.cell(), report.domain.cell())),
        Some(format!("In the log: {}", report.digest.cell())).filter(|_| report.digest != report.descriptor),
        report.block.as_ref().map(|block| format!("{blocked_by}: {}", Block::in_words(block))),
        report
            .exemption
            .as_ref()
            .map(|it| format!("{}: {}", explanation.exempted_by.cell(), Exemption::in_words(it))),
        explanation.list.as_ref().map(|list| match &explanation.exempted_by {
            Some(range) => format!("{}: exempt by the list {}", range.cell(), list.cell()),
            None => format!("{blocked_by}: blocked by the list {}", list.cell()),
        }),
        explanation.plan.as_ref().map(|it| plan(it, report.plan_seen_at)),
        report.is_plan_unknown.then(|| UNKNOWN_PLAN.to_owned()),
        report.assignment.as_ref().and_then(|it| it.billing_day).map(|day| format!("Billing day: {day}")),
        report.boost.as_ref().map(|boost| format!("Boost: {}", Boost::in_words(boost))),
        Some(table(titles, report.buckets.iter().map(bucket_row), "No limit applies.")),
    ];
    joined(lines, "\n")
}

const UNKNOWN_PLAN: &str =
    "Plan: not known, since Envoy names it and no call was seen lately; these are the default plan's amounts";

fn plan(plan: &PlanSummary, seen_at: Option<jiff::Timestamp>) -> String {
    let seen_at = seen_at.map(|at| format!(" at {at}")).unwrap_or_default();
    let named_by = if plan.named_by == "envoy" { "named by Envoy" } else { "assigned" };
    let unknown = if plan.known { "" } else { "; the rules do not have it, so the default applies" };
    format!("Plan: {}, {named_by}{seen_at}{unknown}", plan.name.cell())
}

fn bucket_row(Bucket { limit, state, funds, .. }: &Bucket) -> [String; 7] {
    let (left, used, fresh_in) = match state {
        BucketState::Read { fresh_in_seconds, .. } if let Some(funds) = funds => {
            let Funds { allowance, max_overage, included, credits, overage, balance } = *funds;
            let most =
                if max_overage == MAX_AMOUNT { "unlimited".to_owned() } else { max_overage.to_string() };
            let left = [
                Some(format!("{} of {allowance}", allowance.saturating_sub(included))),
                limit.credits.then(|| format!("{balance} credits")),
                (max_overage + overage > 0).then(|| format!("overage at {overage} of {most}")),
            ];
            (joined(left, ", "), Some(included + credits + overage), Some(span(*fresh_in_seconds)))
        }
        BucketState::Read { size, used, remaining, fresh_in_seconds, .. } => {
            let left =
                if limit.unlimited { "unlimited".to_owned() } else { format!("{remaining} of {size}") };
            (left, Some(*used), Some(span(*fresh_in_seconds)))
        }
        BucketState::Unread { error } => (error.clone(), None, None),
    };
    row![limit.name, limit.description, limit.algorithm, left, used, fresh_in, word(&limit.source)]
}

fn reset(Reset { reset }: &Reset) -> String {
    format!("Reset {reset} bucket{}.", if *reset == 1 { "" } else { "s" })
}
