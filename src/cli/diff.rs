//! `weir diff`: says what a change of the rules does, before it is made.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Deserialize;

use super::admin::client::Client;
use super::admin::{Session, with_query};
use super::check;
use super::streams::{complain, print};
use crate::admin::input::{OnlyDomain, PageSize};
use crate::admin::kinds::Resource;
use crate::admin::kinds::credits::{GrantFields, SpendingFields};
use crate::admin::values::{ListQuery, Page, View};
use crate::failure::Failure;
use crate::overrides::{Assignment, Boost, Override, Owner};
use crate::rules::descriptor::{self, visible};
use crate::rules::diff::{DomainChange, LostCredits, Pair, Placed, pairs, stranded_plan};
use crate::rules::wording::{limit_in_words, plan_in_words, rule_keys_in_words};
use crate::rules::{Domain, RuleSet, counted, quoted};
use crate::telemetry::secrets;

const CANNOT_COMPARE: u8 = 2;

/// Say what a change of the rules does: to limits, to their buckets, and to the plans, credits and overrides in use
///
/// The exit status is 2 on an error, and under --strict 1 on a warning.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  git show main:rules.yaml | weir diff --strict --address weir:6080 - rules.yaml"
)]
pub struct Args {
    /// The rules in force: a file, a folder, a ConfigMap, or - for standard input
    old: PathBuf,
    /// The rules to come
    new: PathBuf,
    /// Ask this admin listener which plans, credits, boosts and overrides are in use. The token is read from WEIR_ADMIN_TOKEN
    #[arg(long, short, value_name = "HOST:PORT")]
    address: Option<String>,
    /// Speak TLS, and trust the authorities in this PEM file; by default WEIR_ADMIN_CACERT
    #[arg(long, value_name = "FILE", requires = "address")]
    cacert: Option<PathBuf>,
    /// The amendments in force, if they are not those of WEIR_AMENDMENTS
    #[arg(long, value_name = "PATH")]
    old_amendments: Option<PathBuf>,
    /// Exit with status 1 if buckets start afresh, or something in use stops applying
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args) -> ExitCode {
    let (Some(old), Some(new)) =
        (check::load_amended(&args.old, args.old_amendments), check::load(&args.new))
    else {
        return ExitCode::from(CANNOT_COMPARE);
    };
    let pairs = pairs(&old, &new);
    let mut lines = Vec::from_iter(pairs.iter().filter_map(limit_change).chain(domain_changes(&old, &new)));
    let afresh = |pair: &Pair| {
        let (cause, new) = (pair.cause_of_fresh_buckets()?, pair.new?);
        let name = new
            .limit?
            .name
            .as_deref()
            .map_or_else(|| new.limit.map(|it| it.describe()), |it| Some(quoted(it)))?;
        Some(format!("{}: the buckets of {name} start afresh, since {cause}", new.place()))
    };
    let renamed = |pair: &Pair| Some(format!("{}: {}", pair.new?.place(), pair.renamed_usage()?));
    let mut warnings = Vec::from_iter(pairs.iter().flat_map(|pair| [afresh(pair), renamed(pair)]).flatten());
    if args.address.is_some() {
        let session = Client::new(args.address, args.cacert).map(|client| Session {
            client,
            as_json: true,
            reason: None,
        });
        match session.and_then(|session| stranded(&session, &old, &new)) {
            Ok(stranded) => warnings.extend(stranded),
            Err(error) => {
                complain(format!("error: {error}"));
                return ExitCode::from(CANNOT_COMPARE);
            }
        }
    } else {
        warnings.extend(LostCredits::all(&old, &new).iter().map(|lost| lost_credits(lost, None)));
    }
    let summary = format!("{}, {}\n", counted(lines.len(), "change"), counted(warnings.len(), "warning"));
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.push(summary);
    print(lines.join("\n").as_bytes());
    if args.strict && !warnings.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn limit_change(Pair { old, new }: &Pair) -> Option<String> {
    let words = |Placed { rule, limit, .. }: &Placed| {
        let replaces = rule.replaces.iter().map(|name| format!("replaces {name}"));
        let limit = limit.map_or_else(|| "unlimited".to_owned(), limit_in_words);
        visible(
            &[limit]
                .into_iter()
                .chain(rule_keys_in_words(rule))
                .chain(replaces)
                .collect::<Vec<_>>()
                .join("; "),
        )
    };
    let [old, new] = [old, new].map(|it| it.as_ref().map(|placed| (placed.place(), words(placed))));
    change(old, new)
}

/// Each side is a place and what is there.
fn change(old: Option<(String, String)>, new: Option<(String, String)>) -> Option<String> {
    match (old, new) {
        (None, Some((place, words))) => Some(format!("added   {place}\n  + {words}")),
        (Some((place, words)), None) => Some(format!("removed {place}\n  - {words}")),
        (Some(old), Some(new)) if old != new => {
            let moved = if old.0 == new.0 { String::new() } else { format!(" (was {})", old.0) };
            Some(format!("changed {}{moved}\n  - {}\n  + {}", new.0, old.1, new.1))
        }
        _ => None,
    }
}

/// The changes to plans, and to the keys that say who is on them.
fn domain_changes(old: &RuleSet, new: &RuleSet) -> Vec<String> {
    let parts = |rules: &RuleSet| {
        let of_domain = |domain: &Domain| {
            let plans = domain.plans().map(|(name, plan)| (format!("plan {name}"), plan_in_words(plan)));
            let keys = [("client_key", &domain.client_key), ("plan_key", &domain.plan_key)];
            let keys = keys.into_iter().filter_map(|(name, key)| Some((name.to_owned(), key.clone()?)));
            let spellings =
                domain.normalize.iter().map(|(key, word)| (format!("normalize {key}"), word.to_owned()));
            let place = |(part, words): (String, String)| {
                (visible(&format!("{}: {part}", domain.name)), visible(&words))
            };
            Vec::from_iter(plans.chain(keys).chain(spellings).map(place))
        };
        BTreeMap::from_iter(rules.domains().iter().flat_map(of_domain))
    };
    let (old, new) = (parts(old), parts(new));
    let of_place = |place: &String| {
        let [old, new] = [&old, &new].map(|parts| Some((place.clone(), parts.get(place)?.clone())));
        change(old, new)
    };
    BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter_map(of_place).collect()
}

/// What is in use on the service, applies under the old rules, and does not under the new.
fn stranded(session: &Session, old: &RuleSet, new: &RuleSet) -> Result<Vec<String>, Failure> {
    let mut warnings = Vec::new();
    for change in DomainChange::all(old, new) {
        let mut warn = |text: String| warnings.push(visible(&format!("{}: {text}", change.old.name)));
        let query = || ListQuery { domain: Some(change.old.name.to_string()), ..ListQuery::default() };
        for (plan, cause) in change.lost_plans() {
            let mut clients = 0;
            for_each::<Assignment>(session, ListQuery { plan: Some(plan.to_owned()), ..query() }, |_| {
                clients += 1
            })?;
            if clients > 0 {
                warn(stranded_plan(plan, cause, clients));
            }
        }
        for_each::<Override>(session, query(), |View { place, .. }| {
            if descriptor::parse(place.name()).is_ok_and(|entries| change.strands_override(&entries)) {
                warn(format!(
                    "the override of {} no longer meets a rule",
                    descriptor::masked_text(place.name())
                ));
            }
        })?;
        let names = |rules: &RuleSet, domain: &Domain| {
            BTreeSet::from_iter(rules.named_limits(domain).iter().filter_map(|it| it.limit.name.clone()))
        };
        let same_clients = change.new.filter(|new| new.client_key == change.old.client_key);
        let lost =
            &names(old, change.old) - &same_clients.map(|domain| names(new, domain)).unwrap_or_default();
        for_each::<Boost>(session, query(), |View { place, fields }| {
            for name in lost.iter().filter(|name| fields.limits.get(&***name).is_some()) {
                let client =
                    secrets::masked_text(change.old.client_key.as_deref().unwrap_or_default(), place.name());
                warn(format!("the boost of {} for {client} stops applying", quoted(name)));
            }
        })?;
    }
    for of_domain in LostCredits::all(old, new).chunk_by(|one, other| one.domain == other.domain) {
        let clients = clients_with_credits(session, of_domain[0].domain)?;
        warnings.extend(
            of_domain.iter().filter_map(|lost| Some(lost_credits(lost, Some(*clients.get(lost.limit)?)))),
        );
    }
    Ok(warnings)
}

fn lost_credits(lost: &LostCredits, clients: Option<usize>) -> String {
    visible(&format!("{}: {}", lost.domain, lost.in_words(clients)))
}

/// How many clients have a balance, by the name of the limit. Only a backup lists every client's credits.
fn clients_with_credits(session: &Session, domain: &str) -> Result<BTreeMap<String, usize>, Failure> {
    #[derive(Deserialize)]
    struct Wallets {
        grants: Vec<View<GrantFields>>,
        spending: Vec<View<SpendingFields>>,
    }

    let query = OnlyDomain { domain: Some(domain.to_owned()) };
    let Wallets { grants, spending } = session.fetch(&with_query("/v1/export", &query))?;
    let granted = grants.iter().map(|it| (&it.place, "id", i128::from(it.fields.amount)));
    let spent = spending.iter().map(|it| (&it.place, "place", -it.fields.net()));
    let mut balances: BTreeMap<_, i128> = BTreeMap::new();
    for (place, last_key, amount) in granted.chain(spent) {
        let (owner, _) = Owner::parse(domain, place.name(), last_key)?;
        *balances.entry((owner.limit, owner.client)).or_default() += amount;
    }
    let mut clients = BTreeMap::new();
    for ((limit, _), _) in balances.into_iter().filter(|(_, balance)| *balance != 0) {
        *clients.entry(limit).or_default() += 1;
    }
    Ok(clients)
}

fn for_each<K: Resource>(
    session: &Session,
    query: ListQuery,
    mut each: impl FnMut(View<K::Fields>),
) -> Result<(), Failure> {
    let path = with_query(&format!("/v1/{}", K::PATH), &ListQuery { limit: PageSize::MAX, ..query });
    session.pages(&path, |Page::<K> { list, next }| {
        list.into_values().flatten().for_each(&mut each);
        next
    })
}
