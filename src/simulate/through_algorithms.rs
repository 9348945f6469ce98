//! The same arrivals through each algorithm, with a limit that the flags describe.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::arrivals::{self, Pattern};
use super::replay::{Detail, Replay};
use super::report::{self, Report};
use crate::algorithm::{Algorithm, MAX_AMOUNT, Micros};
use crate::clock::micros;
use crate::failure::Failure;
use crate::input;
use crate::limiter::{Descriptor, Request};
use crate::rules::{Entry, LoadOptions, RuleSet};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Requests allowed in a window
    #[arg(long, required_unless_present = "log", value_parser = clap::value_parser!(u64).range(1..=MAX_AMOUNT))]
    limit: Option<u64>,
    /// The window, in whole seconds
    #[arg(long, default_value = "1s", value_parser = whole_seconds)]
    window: Duration,
    /// The size of the token bucket and the leaky bucket [default: the limit]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=MAX_AMOUNT))]
    burst: Option<u64>,
    /// The algorithms to run [default: all five]
    #[arg(long, value_delimiter = ',', value_parser = algorithm)]
    algorithm: Vec<Algorithm>,

    /// Arrival times, separated by commas
    #[arg(long, value_name = "TIMES")]
    at: Option<String>,
    /// A file of arrival times, or - for standard input
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Generate the arrivals
    #[arg(long, requires = "rate")]
    pattern: Option<Pattern>,
    /// The pattern's average arrivals a second
    #[arg(long, requires = "pattern")]
    rate: Option<f64>,
    /// The pattern's length [default: ten windows]
    #[arg(long = "for", value_name = "DURATION", requires = "pattern", value_parser = crate::duration::parse)]
    length: Option<Duration>,
    /// Seed of the random patterns
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn whole_seconds(text: &str) -> Result<Duration, String> {
    let window = crate::duration::parse(text)?;
    let is_whole = window.subsec_nanos() == 0 && !window.is_zero();
    is_whole.then_some(window).ok_or_else(|| "a window is a whole number of seconds".to_owned())
}

fn algorithm(name: &str) -> Result<Algorithm, String> {
    let found = Algorithm::RATES.into_iter().find(|algorithm| algorithm.name() == name);
    found.ok_or_else(|| format!("expected one of {}", Algorithm::RATES.map(Algorithm::name).join(", ")))
}

pub fn run(args: &Args) -> Result<Report, Failure> {
    let times = times(args)?;
    let entries = vec![Entry { key: "key".into(), value: "value".into() }];
    let descriptors = vec![Descriptor { entries, ..Descriptor::default() }];
    let request = Request { domain: "simulation".into(), descriptors, ..Request::default() };

    let algorithms = if args.algorithm.is_empty() { &Algorithm::RATES[..] } else { &args.algorithm };
    let (limit, seconds) = (args.limit.unwrap_or(1), args.window.as_secs());
    let burst = args.burst.unwrap_or(limit);
    let window = report::duration(micros(args.window));
    let mut report = Report {
        heading: format!("{} requests against a limit of {limit} per {window}, burst {burst}", times.len()),
        requests: times.len() as u64,
        has_same_arrivals: true,
        ..Report::default()
    };
    for algorithm in algorithms {
        let burst = if algorithm.has_burst() { format!(", burst: {burst}") } else { String::new() };
        let rules = format!(
            "{{domain: simulation, descriptors: [{{key: key, rate_limit: {{name: {algorithm}, algorithm: {algorithm}, \
             unit: second, unit_multiplier: {seconds}, requests_per_unit: {limit}{burst}}}}}]}}"
        );
        let rules = RuleSet::from_yaml("the flags", &rules, &LoadOptions::default())?;
        let detail = Detail { max_events: u64::MAX, resolution: u64::MAX, by_client: false };
        let mut replay = Replay::new(Arc::new(rules), Arc::default(), detail)?;
        for time in &times {
            replay.send(*time, &request, None)?;
        }
        report.totals = (algorithms.len() == 1).then_some(replay.totals);
        report.timelines.extend(replay.into_timelines());
    }
    Ok(report)
}

fn times(args: &Args) -> Result<Vec<Micros>, Failure> {
    match (&args.at, &args.file, args.pattern.zip(args.rate)) {
        (Some(list), ..) => arrivals::parse("--at", list),
        (_, Some(file), _) => {
            let name = input::name(file);
            let bytes = input::read(file, usize::MAX).map_err(|cause| format!("{name}: {cause}"))?;
            arrivals::parse(&name, &input::text(&bytes))
        }
        (.., Some((pattern, rate))) => {
            let length = args.length.unwrap_or(args.window.saturating_mul(10));
            pattern.generate(rate, micros(length), micros(args.window), args.seed)
        }
        _ => Ok(Vec::new()),
    }
}
