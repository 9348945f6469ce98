//! Recorded traffic through rule files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compare::{Tally, Version};
use super::logs::{DurationUnit, FieldName, Logs, Reading, Translator};
use super::replay::{Detail, Replay, Totals};
use super::report::Report;
use super::timeline::{LOG_RESOLUTION, Share};
use crate::admin::read_assignments;
use crate::failure::Failure;
use crate::input;
use crate::overrides::Tables;
use crate::rules::descriptor::visible;
use crate::rules::{RuleSet, counted};
use crate::settings;

/// A picture shows at most this many requests.
const MAX_DRAWN: u64 = 1_000_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Replaying logs")]
#[group(id = "replay", requires = "log", conflicts_with_all = ["limit", "window", "burst", "algorithm"])]
pub struct Args {
    /// A rule file or folder to run the logs through
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
    /// A log, or - for standard input: the access log of Envoy, Istio, nginx, Apache, Traefik or Caddy, or lines of
    /// `TIME DOMAIN DESCRIPTOR... [cost:N] [refund]`. Several logs are merged by time. One named *.gz is unpacked
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "config")]
    pub log: Vec<PathBuf>,
    /// The domain whose `requests` make descriptors of an access log. Needed only if several domains have that key
    #[arg(long)]
    domain: Option<String>,
    /// The log's field for a header, or for time, method, path, host, address, status or duration
    #[arg(long, value_name = "NAME=FIELD", value_parser = FieldName::parse)]
    field: Vec<FieldName>,
    /// How many of your proxies add to X-Forwarded-For, the one that wrote the log included [default: WEIR_TRUSTED_PROXIES, or 1]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=32))]
    trusted_proxies: Option<u8>,
    /// The unit of the log's durations, where its format does not show it
    #[arg(long, value_name = "UNIT")]
    duration_unit: Option<DurationUnit>,
    /// The clients' plans and billing days, in a file that `weir clients import` takes
    #[arg(long, value_name = "FILE")]
    clients: Option<PathBuf>,
    /// How many lines of each log are held back to be put in order of time
    #[arg(long, value_name = "LINES", default_value_t = 100_000)]
    reorder: usize,
    /// Run the logs through these rules too, and list the clients whom the change would newly refuse
    #[arg(long, value_name = "OLD")]
    compare: Option<PathBuf>,
    /// Give percentiles of each client's peak, and the limit that would spare most clients
    #[arg(long)]
    by_client: bool,
    /// The share of clients to spare. It implies --by-client [default: 99%]
    #[arg(long, value_name = "SHARE", value_parser = Share::parse)]
    spare: Option<Share>,
}

/// `load` reads the rules at a path.
pub fn run(
    args: &Args,
    is_drawn: bool,
    load: impl Fn(&Path) -> Result<Arc<RuleSet>, Failure>,
) -> Result<Report, Failure> {
    let inputs = args.log.iter().chain(&args.config).chain(&args.compare).chain(&args.clients);
    if inputs.filter(|path| *path == Path::new("-")).count() > 1 {
        return Err("only one input can be standard input".into());
    }
    let rules = args.config.as_deref().map(&load).transpose()?.unwrap_or_default();
    let old_rules = args.compare.as_deref().map(&load).transpose()?;
    let assigned = args.clients.as_ref().map(|path| assignments(path, &rules, args.domain.as_deref()));
    let tables = Arc::new(assigned.transpose()?.unwrap_or_default());
    let spare = args.spare.or(args.by_client.then_some(Share::DEFAULT));

    let max_events = if is_drawn { MAX_DRAWN } else { 0 };
    let detail = Detail { max_events, resolution: LOG_RESOLUTION, by_client: spare.is_some() };
    let mut replay = Replay::new(Arc::clone(&rules), Arc::clone(&tables), detail)?;
    let old_detail = Detail { max_events: 0, resolution: 1, by_client: false };
    let mut old_replay = old_rules.clone().map(|rules| Replay::new(rules, tables, old_detail)).transpose()?;
    let mut tally = Tally::default();

    let translator = Translator::new(&rules, old_rules.as_deref(), args.domain.as_deref())?;
    let reading = Reading {
        field_names: &args.field,
        trusted_proxies: trusted_proxies(args)?,
        duration_unit: args.duration_unit,
    };
    let mut logs = Logs::open(&args.log, translator, reading, args.reorder)?;
    while let Some(arrival) = logs.next_arrival()? {
        let outcome = replay.send(arrival.time, &arrival.request, arrival.duration)?;
        let Some(old_replay) = &mut old_replay else { continue };
        let old_request = arrival.under_old_rules.as_deref().unwrap_or(&arrival.request);
        let old_outcome = old_replay.send(arrival.time, old_request, arrival.duration)?;
        outcome.inspect(|outcome| tally.count(Version::New, &rules, &arrival.request, outcome));
        old_outcome.inspect(|outcome| tally.count(Version::Old, &rules, old_request, outcome));
    }

    let mut summary = logs.finish()?;
    let Totals { forwarded, refused, unmatched } = replay.totals;
    let requests = forwarded + refused;
    if args.clients.is_none() && rules.domains().iter().any(|domain| domain.plans().next().is_some()) {
        summary.notes.push(
            "No client has an assigned plan here. Give the assignments with --clients FILE.".to_owned(),
        );
    }
    summary.notes.extend(note_on_unmet_rules(&rules, &replay));
    if is_drawn && requests > MAX_DRAWN {
        summary.notes.push(format!("The picture has only the first {MAX_DRAWN} requests."));
    }
    Ok(Report {
        heading: format!(
            "{requests} requests: {forwarded} forwarded, {refused} refused; {unmatched} met no limit"
        ),
        requests,
        totals: Some(replay.totals),
        timelines: replay.into_timelines(),
        has_same_arrivals: false,
        logs: Some(summary),
        comparison: old_replay.map(|old| tally.finish(old.totals)),
        spare,
    })
}

fn trusted_proxies(args: &Args) -> Result<Option<usize>, Failure> {
    let mut reader = settings::Reader::from_environment();
    let count = args.trusted_proxies.map(usize::from).or_else(|| settings::trusted_proxies(&mut reader));
    reader.errors.first().map_or(Ok(count), |error| Err(error.to_string().into()))
}

/// A rule that no request meets is in no table, and would look like one that refuses nobody. Domains that had no
/// traffic are left out.
fn note_on_unmet_rules(rules: &RuleSet, replay: &Replay) -> Option<String> {
    let limiting = rules.rules().iter().filter(|rule| !rule.limits.is_empty());
    let (met, mut unmet): (Vec<_>, Vec<_>) = limiting.partition(|rule| replay.has_met(rule));
    let used_domains = BTreeSet::from_iter(met.iter().map(|rule| &rule.domain));
    unmet.retain(|rule| used_domains.contains(&rule.domain));
    let first = unmet.first()?;
    Some(format!(
        "No request met {}, the first of which is {} at {}. Check the descriptors, which `requests` makes for an access log.",
        counted(unmet.len(), "rule"),
        visible(&first.path()),
        first.location,
    ))
}

fn assignments(path: &Path, rules: &RuleSet, domain: Option<&str>) -> Result<Tables, Failure> {
    let name = input::name(path);
    let bytes = input::read(path, usize::MAX).map_err(|cause| format!("{name}: {cause}"))?;
    let domain = domain.and_then(|domain| rules.domain(domain.as_bytes()));
    read_assignments(&bytes, rules, domain)
        .map_err(|cause| format!("{name}: {}: {}", cause.field, cause.message).into())
}
