//! What pools promise, in seeded runs of the service's own code. `--nocapture` prints the figures.

use std::ops::Range;
use std::sync::Arc;

use super::model::{self, Scenario, Second, Signal, Stream, latency, mean};
use super::schedule::Schedule;
use crate::algorithm::{Micros, SECOND};
use crate::rules::{LoadOptions, RuleSet, descriptor};
use crate::testing::seed;

const MS: Micros = 1000;
const IN_FLIGHT: &str = "algorithm: concurrency, holder_key: id, hold_timeout: 1m";
const CLASSES: &str = "priority_key: priority, priorities: [critical, write, read, test]";

fn window(amount: u64) -> String {
    format!("algorithm: sliding_window, unit: second, requests_per_unit: {amount}")
}

/// `entries` are the side entries, each after a comma.
fn stream(entries: &str, rate: impl ToString) -> Stream {
    let entries = descriptor::parse(&format!("backend=search{entries}")).unwrap();
    Stream { entries, rate: rate.to_string().parse().unwrap() }
}

/// A backend that takes 50 ms and is never short of workers, behind a pool with these keys.
fn scenario(keys: &str, streams: Vec<Stream>, seconds: usize) -> Scenario {
    let plans = "client_key: client\nplan_key: plan\nplans: {triple: {search: {weight: 3}}}\n";
    let plans = if keys.contains("fair_by") { plans } else { "" };
    let rules =
        format!("domain: d\n{plans}descriptors: [{{key: backend, rate_limit: {{name: search, {keys}}}}}]");
    Scenario {
        rules: Arc::new(RuleSet::from_yaml("test", &rules, &LoadOptions::default()).unwrap()),
        domain: "d".into(),
        streams,
        workers: "1000000".parse().unwrap(),
        service_time: 50 * MS,
        is_erratic: false,
        slow_time: None,
        timeout: 15 * SECOND,
        signal: Signal::Latency,
        nodes: 2,
        seconds,
        seed: seed::seed(),
    }
}

#[derive(Clone, Copy, Default)]
struct Rates {
    offered: f64,
    admitted: f64,
}

/// Each stream's rates from second `from` on.
fn rates(scenario: &Scenario, from: usize) -> Vec<Rates> {
    let mut rates = vec![Rates::default(); scenario.streams.len()];
    let one = 1.0 / (scenario.seconds - from) as f64;
    let observe = |verdict: model::Verdict| {
        if verdict.time >= from as u64 * SECOND {
            rates[verdict.stream].offered += one;
            rates[verdict.stream].admitted += one * f64::from(verdict.is_admitted);
        }
    };
    model::run(scenario, observe).unwrap();
    rates
}

fn total(rates: &[Rates]) -> Rates {
    let sum = |of: fn(&Rates) -> f64| rates.iter().map(of).sum();
    Rates { offered: sum(|it| it.offered), admitted: sum(|it| it.admitted) }
}

/// Clients that are alike: how many, the rate of each, and its weight.
#[derive(Clone, Copy)]
struct Clients(usize, f64, f64);

/// Holds a pool that can admit `capacity` a second to the promises of `fair_by`, from second `measured.start` on.
fn assert_fair(keys: &str, capacity: f64, groups: &[Clients], measured: Range<usize>) {
    assert_fair_within(0.1, keys, capacity, groups, measured);
}

/// `tolerance` is how far a heavy client may be from its fair share.
fn assert_fair_within(tolerance: f64, keys: &str, capacity: f64, groups: &[Clients], measured: Range<usize>) {
    let clients = groups.iter().flat_map(|group| std::iter::repeat_n(group, group.0));
    let streams = clients.enumerate().map(|(number, Clients(_, rate, weight))| {
        stream(&format!(",client={number}{}", if *weight > 1.0 { ",plan=triple" } else { "" }), rate)
    });
    let rates = rates(
        &scenario(&format!("{keys}, fair_by: client"), streams.collect(), measured.end),
        measured.start,
    );

    // The max-min fair share of a client of weight one, by bisection.
    let taken_at = |share: f64| groups.iter().map(|it| it.0 as f64 * it.1.min(share * it.2)).sum::<f64>();
    let halve = |(low, high): (f64, f64), _| match low.midpoint(high) {
        middle if taken_at(middle) < capacity => (middle, high),
        middle => (low, middle),
    };
    let (share, _) = (0..40).fold((0.0, capacity), halve);

    let used = total(&rates).admitted / capacity;
    println!("{keys}: {:.1}% used", 100.0 * used);
    let mut rest = &rates[..];
    for Clients(count, rate, weight) in groups {
        let group = rest.split_off(..*count).unwrap();
        let Rates { offered, admitted } = total(group);
        let (percent, each, fair) = (100.0 * admitted / offered, admitted / *count as f64, share * weight);
        println!("  {count} at {rate}: {each:.2} each, {percent:.1}%, of a fair {:.2}", fair.min(*rate));
        if *rate < fair / 2.0 {
            assert!(percent >= 99.0, "{keys}: {percent}% of the clients at {rate}");
            continue;
        }
        for Rates { offered, admitted } in group {
            let error = admitted / fair.min(*offered) - 1.0;
            assert!(error.abs() <= tolerance, "{keys}: {admitted} of {offered}, where {fair} is fair");
        }
    }
    assert!((0.9..=1.02).contains(&used), "{keys}: {used} used");
}

#[test]
fn three_unequal_clients_share_fairly() {
    let clients = [Clients(1, 10_000.0, 1.0), Clients(1, 500.0, 1.0), Clients(1, 100.0, 1.0)];
    assert_fair(&window(1200), 1200.0, &clients, 3..6);
}

#[test]
fn a_client_alone_gets_nearly_all() {
    assert_fair(&window(120), 120.0, &[Clients(1, 1000.0, 1.0)], 2..6);
}

#[test]
fn twenty_floods_leave_twenty_light_clients_alone() {
    assert_fair(&window(1000), 1000.0, &[Clients(20, 2000.0, 1.0), Clients(20, 5.0, 1.0)], 2..4);
}

#[test]
fn a_plan_s_weight_multiplies_a_share() {
    let clients = [Clients(1, 2000.0, 3.0), Clients(1, 2000.0, 1.0), Clients(1, 10.0, 1.0)];
    assert_fair(&window(400), 400.0, &clients, 4..9);
}

#[test]
fn ten_thousand_clients_share_fairly() {
    assert_fair(&window(2000), 2000.0, &[Clients(10, 500.0, 1.0), Clients(9990, 0.1, 1.0)], 3..8);
}

/// The fair share is 12, which is below the factor of the linear rule.
#[test]
fn ten_thousand_clients_share_fairly_when_hundreds_are_heavy() {
    assert_fair(&window(4570), 4570.0, &[Clients(300, 40.0, 1.0), Clients(9700, 0.1, 1.0)], 3..7);
}

/// A pool of a hundred or fewer has only a few free units by which to tell heavy clients apart.
#[test]
fn a_small_pool_protects_light_clients_and_shares_the_rest_roughly() {
    let clients = [Clients(2, 200.0, 1.0), Clients(2, 60.0, 1.0), Clients(2, 1.0, 1.0)];
    assert_fair_within(0.3, &window(60), 60.0, &clients, 3..20);
    let clients = [Clients(1, 4000.0, 1.0), Clients(1, 2000.0, 1.0), Clients(5, 10.0, 1.0)];
    assert_fair_within(0.2, &format!("{IN_FLIGHT}, max_in_flight: 100"), 2000.0, &clients, 1..4);
}

#[test]
fn critical_traffic_passes_a_flood_of_the_rest() {
    let token_bucket = "algorithm: token_bucket, unit: second, requests_per_unit: 500".to_owned();
    let fair = format!("{}, fair_by: client", window(500));
    let in_flight = format!("{IN_FLIGHT}, max_in_flight: 250");
    for keys in [window(500), token_bucket, fair, in_flight] {
        let class = |name: &str, rate| {
            let client = if keys.contains("fair_by") { format!(",client={name}") } else { String::new() };
            stream(&format!(",priority={name}{client}"), rate)
        };
        let streams =
            vec![class("critical", 300), class("write", 100), class("read", 1200), class("odd", 1200)];
        let scenario =
            Scenario { service_time: 500 * MS, ..scenario(&format!("{keys}, {CLASSES}"), streams, 8) };
        let rates = rates(&scenario, 3);
        let shares = Vec::from_iter(rates.iter().map(|it| it.admitted / it.offered));
        let used = total(&rates).admitted / 500.0;
        println!("{keys}: {shares:.3?} admitted, {used:.3} used");
        assert!(shares[0] >= 0.99 && (0.85..=1.02).contains(&used), "{keys}: {shares:?}, {used}");
        assert!(shares[1] > 0.8 && shares[2] > shares[3], "{keys}: {shares:?}");
    }
}

/// Eight workers serve 160 a second, and four serve 80.
fn adaptive(keys: &str, rate: &str, workers: &str, seconds: usize) -> Scenario {
    Scenario { workers: workers.parse().unwrap(), ..scenario(keys, vec![stream("", rate)], seconds) }
}

fn by_latency(limit: &str) -> String {
    format!("{limit}, adapt: {{target: 250, min: 2}}")
}

fn run(scenario: &Scenario) -> Vec<Second> {
    model::run(scenario, drop).unwrap()
}

/// Asserts that from 12 s after the workers were halved, at 10 s, the backend is calm and busy.
fn assert_copes(name: &str, seconds: &[Second], least_goodput: f64) {
    for span in seconds[22..34].chunks(3) {
        let (p90, goodput) = (latency(span, 0.9).unwrap() / MS, mean(span, |it| it.served) / 80.0);
        println!("{name}: p90 {p90} ms, goodput {goodput:.2}");
        assert!(p90 < 500 && goodput >= least_goodput, "{name}: p90 {p90} ms, goodput {goodput}");
    }
}

fn assert_halves_and_recovers(limit: &str) {
    let seconds = run(&adaptive(&by_latency(limit), "100,480@10s", "8,4@10s,8@34s", 84));
    assert_copes(limit, &seconds, 0.8);
    let is_recovered = |span: &[Second]| mean(span, |it| it.served) >= 0.9 * 160.0;
    let took = seconds[34..].windows(3).position(is_recovered).expect("no recovery in 50 s") + 3;
    println!("{limit}: recovered in {took} s");
    assert!(is_recovered(&seconds[79..]) && latency(&seconds[79..], 0.9).unwrap() < 500 * MS);
}

#[test]
fn a_rate_follows_a_capacity_that_halves_and_recovers() {
    assert_halves_and_recovers(&window(320));
}

#[test]
fn an_amount_in_flight_follows_a_capacity_that_halves_and_recovers() {
    assert_halves_and_recovers(&format!("{IN_FLIGHT}, max_in_flight: 80"));
}

#[test]
fn a_capacity_that_halves_is_found_through_timeouts_by_utilisation_and_by_a_token_bucket() {
    let halving = |keys: &str| adaptive(keys, "100,240@10s", "8,4@10s", 34);
    assert_copes("timeouts", &run(&Scenario { timeout: SECOND, ..halving(&by_latency(&window(320))) }), 0.8);
    let token_bucket = "algorithm: token_bucket, unit: second, requests_per_unit: 320, burst: 80";
    assert_copes("token bucket", &run(&halving(&by_latency(token_bucket))), 0.8);
    // A target of 80% leaves workers idle on purpose.
    let utilisation = halving(&format!("{}, adapt: {{target: 80, min: 2}}", window(320)));
    assert_copes("utilisation", &run(&Scenario { signal: Signal::Utilisation, ..utilisation }), 0.5);
}

#[test]
fn under_steady_overload_the_amount_is_steady_and_the_same_on_one_node_and_on_nine() {
    let means = [1, 9].map(|nodes| {
        let seconds = run(&Scenario { nodes, ..adaptive(&by_latency(&window(320)), "240", "4", 75) });
        let mean = mean(&seconds[15..], |it| it.amount);
        let swing = seconds[15..].iter().map(|it| (it.amount as f64 / mean - 1.0).abs()).fold(0.0, f64::max);
        println!("{nodes} nodes: the amount stays within {:.1}% of {mean:.1}", 100.0 * swing);
        assert!(swing <= 0.2, "{nodes} nodes: {swing}");
        mean
    });
    assert!(means.iter().all(|mean| (mean / 80.0 - 1.0).abs() < 0.1), "{means:?}");
}

#[test]
fn a_healthy_backend_with_a_few_very_slow_requests_sheds_nothing() {
    for rate in ["100", "3"] {
        let healthy = adaptive(&by_latency(&window(320)), rate, "30", 60);
        let seconds = run(&Scenario { slow_time: Some(10 * SECOND), is_erratic: true, ..healthy });
        assert!(rate == "3" || latency(&seconds, 1.0) == Some(10 * SECOND));
        assert!(seconds[5..].iter().all(|it| it.admitted == it.offered && it.amount == 320), "at {rate}");
    }
}

#[test]
fn a_schedule_is_a_number_and_its_changes_in_order() {
    let schedule: Schedule = "20, 10@30s,0.5@2m".parse().unwrap();
    assert_eq!([0, 29, 30, 120].map(|second| schedule.at(second * SECOND)), [20.0, 20.0, 10.0, 0.5]);
    for wrong in ["", "-1", "nan", "1e9", "5@1s", "5,6", "5,6@2s,7@1s", "5,6@soon"] {
        assert!(wrong.parse::<Schedule>().is_err(), "{wrong}");
    }
}
