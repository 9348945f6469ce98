//! `weir simulate backend`: a pool's rules in front of a modelled backend.

mod chart;
mod model;
mod schedule;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use self::model::{Scenario, Second, Signal, Stream, latency, mean};
use self::schedule::Schedule;
use super::report::table;
use crate::algorithm::{Micros, SECOND};
use crate::clock::micros;
use crate::failure::Failure;
use crate::rules::{Limit, RuleSet, descriptor};

const MAX_SECONDS: u64 = 3600;
const MAX_ARRIVALS: f64 = 20_000_000.0;
/// The table has about this many rows.
const ROWS: usize = 15;

/// Run a shared pool's rules in front of a modelled backend, which has workers and a queue
///
/// A schedule is a number, followed by any changes: 20,10@30s,20@90s is 20, then 10 from the 30th second,
/// then 20 again.
#[derive(clap::Args)]
#[command(after_help = "Example:
  weir simulate backend --config rules.yaml --send backend=search --rate 240,1200@20s \\
    --workers 20,10@60s,20@100s --service-time 50ms --for 150s --svg pool.svg")]
pub struct Args {
    /// A rule file or folder
    #[arg(long, value_name = "PATH")]
    pub config: PathBuf,
    /// The domain, if the rules have several
    #[arg(long, short)]
    domain: Option<String>,
    /// The descriptor of some requests, with any client and class: key=value,key=value. It can be repeated
    #[arg(long, value_name = "DESCRIPTOR", required = true)]
    send: Vec<String>,
    /// Their average arrivals a second, once for each --send
    #[arg(long, value_name = "SCHEDULE", required = true)]
    rate: Vec<Schedule>,
    /// How many requests the backend serves at a time. The others wait in its queue
    #[arg(long, value_name = "SCHEDULE")]
    workers: Schedule,
    /// How long a worker takes for a request, give or take a fifth
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    service_time: Duration,
    /// Make the service times exponential, with the same mean
    #[arg(long)]
    erratic: bool,
    /// Make one request in a hundred take this long
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    slow: Option<Duration>,
    /// When Envoy gives a request up. The backend still does the work
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = crate::duration::parse)]
    timeout: Duration,
    /// What each request reports to `adapt`
    #[arg(long, default_value = "latency")]
    signal: Signal,
    /// The number of Weir nodes
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=100))]
    nodes: u8,
    /// The simulated time
    #[arg(long = "for", value_name = "DURATION", default_value = "2m", value_parser = crate::duration::parse)]
    length: Duration,
    /// Seed of the arrivals and the service times
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Draw the run into this file
    #[arg(long, value_name = "PATH")]
    svg: Option<PathBuf>,
}

/// Runs the simulation, and gives its report.
pub fn run(args: &Args, rules: Arc<RuleSet>) -> Result<String, Failure> {
    let scenario = scenario(args, rules)?;
    let pool = first_pool(&scenario)?;
    let name = pool.name.as_deref().unwrap_or("A pool");
    let heading = format!("{name} of {}, on {} simulated node(s)", pool.describe(), scenario.nodes);

    let mut by_stream = vec![(0, 0); scenario.streams.len()];
    let seconds = model::run(&scenario, |verdict| {
        if verdict.time >= scenario.seconds as u64 * SECOND / 2 {
            let (offered, admitted) = &mut by_stream[verdict.stream];
            *offered += 1;
            *admitted += u64::from(verdict.is_admitted);
        }
    })?;
    if let Some(path) = &args.svg {
        let adapt = pool.pool.as_ref().and_then(|pool| pool.adapt);
        let target = adapt.filter(|_| matches!(args.signal, Signal::Latency)).map(|adapt| adapt.target);
        std::fs::write(path, chart::draw(&heading, &seconds, pool, target))
            .map_err(|error| format!("{}: {error}", path.display()))?;
    }
    Ok(format!("{heading}\n{}{}", over_time(&seconds), streams(&scenario, &by_stream)))
}

fn scenario(args: &Args, rules: Arc<RuleSet>) -> Result<Scenario, Failure> {
    if args.send.len() != args.rate.len() {
        return Err(format!(
            "there are {} of --send and {} of --rate; give one rate for each",
            args.send.len(),
            args.rate.len()
        )
        .into());
    }
    let seconds = args.length.as_secs();
    if !(1..=MAX_SECONDS).contains(&seconds) {
        return Err("--for must be from 1s to 1h".into());
    }
    if args.rate.iter().map(Schedule::most).sum::<f64>() * seconds as f64 > MAX_ARRIVALS {
        return Err(format!("--rate and --for may give more than {MAX_ARRIVALS} requests; lower one").into());
    }
    let stream = |(text, rate): (&String, &Schedule)| {
        let entries = descriptor::parse(text).map_err(|cause| format!("--send {text}: {cause}"))?;
        Ok(Stream { entries, rate: rate.clone() })
    };
    Ok(Scenario {
        domain: rules
            .chosen_domain(args.domain.as_deref(), "name one with --domain")?
            .name
            .to_string()
            .into(),
        rules,
        streams: args.send.iter().zip(&args.rate).map(stream).collect::<Result<_, Failure>>()?,
        workers: args.workers.clone(),
        service_time: micros(args.service_time),
        is_erratic: args.erratic,
        slow_time: args.slow.map(micros),
        timeout: micros(args.timeout),
        signal: args.signal,
        nodes: args.nodes.into(),
        seconds: seconds as usize,
        seed: args.seed,
    })
}

/// The limit that the picture is about: the first stream's pool, or else its first limit. Every stream must meet one.
fn first_pool(scenario: &Scenario) -> Result<&Limit, Failure> {
    let limit_of = |stream: &Stream| {
        let rule =
            scenario.rules.domain(&scenario.domain).and_then(|domain| domain.find(&stream.entries).rule);
        let limits = rule.map_or(&[][..], |rule| &rule.limits);
        limits.iter().find(|limit| limit.pool.is_some()).or(limits.first()).ok_or_else(|| {
            format!("--send {} meets no limit; `weir explain` says why", descriptor::write(&stream.entries))
        })
    };
    Ok(scenario.streams.iter().map(limit_of).collect::<Result<Vec<_>, _>>()?[0])
}

fn over_time(seconds: &[Second]) -> String {
    let step = seconds.len().div_ceil(ROWS);
    let millis = |latency: Option<Micros>| latency.map_or("-".to_owned(), |it| format!("{}ms", it / 1000));
    let header = ["from", "offered/s", "admitted/s", "served/s", "amount", "median", "p90"];
    let rows = seconds.chunks(step).enumerate().map(|(index, span)| {
        let counts: [fn(&Second) -> u64; 4] =
            [|it| it.offered, |it| it.admitted, |it| it.served, |it| it.amount];
        let mut row = vec![format!("{}s", index * step)];
        row.extend(counts.map(|count| format!("{:.0}", mean(span, count))));
        row.extend([0.5, 0.9].map(|share| millis(latency(span, share))));
        row
    });
    table(&header, rows)
}

/// `counts` has what each stream offered in the second half of the run, and how much of it was admitted.
fn streams(scenario: &Scenario, counts: &[(u64, u64)]) -> String {
    let header = ["in the second half", "offered/s", "admitted/s", "admitted"];
    let per_second = |count: u64| format!("{:.1}", 2.0 * count as f64 / scenario.seconds as f64);
    let rows = scenario.streams.iter().zip(counts).map(|(stream, &(offered, admitted))| {
        let percent = format!("{:.1}%", 100.0 * admitted as f64 / offered.max(1) as f64);
        vec![descriptor::write(&stream.entries), per_second(offered), per_second(admitted), percent]
    });
    table(&header, rows)
}
