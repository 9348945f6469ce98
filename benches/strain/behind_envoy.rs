//! The service itself is the bottleneck, behind a real Envoy with the example's settings for its cluster.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::callers::{DEADLINE, LENGTH, ONSET, from_envoy, saturating, spend_the_flooder};
use crate::common::contender::Contender;
use crate::common::load::{Generator, Load};
use crate::common::rules::daily_rules;
use crate::common::workload::Shape;
use crate::report::Finding;
use crate::report::Target::AtLeast;
use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::process::PATIENCE;
use crate::support::starver::Starver;
use crate::support::weir::Weir;

/// Ten times the example's, for which its bound on open calls is chosen, and ten times Envoy's default.
const TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), DEADLINE];
/// What the service gets of every 20 ms. With more, twice its capacity would saturate Envoy's one thread. With much
/// less, nearly all of it would go on being stopped and woken.
const QUOTA: Duration = Duration::from_millis(1);

/// Each in a second.
struct Rates {
    requests: f64,
    verdicts: f64,
}

pub fn starved(contender: &Contender) -> Vec<Finding> {
    let running = contender.with_rules(daily_rules()).start();
    spend_the_flooder(&running.service);

    let mut patient = bootstrap(PATIENCE);
    patient.cluster("weir").as_object_mut().unwrap().remove("circuit_breakers");
    let capacity = rates(patient, &running.service, saturating(Shape::Single)).verdicts;
    let load = Load { deadline: PATIENCE, ..from_envoy(Shape::Single, 2.0 * capacity) };
    let finding = |timeout: Duration| {
        let Rates { requests, verdicts } = rates(bootstrap(timeout), &running.service, load);
        let strain =
            format!("The service starved behind Envoy, twice its capacity, a timeout of {timeout:?}");
        // Envoy's rate falls short of twice the capacity if the machine could not keep up.
        let detail = format!("{verdicts:.0} ÷ {capacity:.0}; Envoy took {requests:.0}");
        Finding::new(&strain, "Answers in time ÷ capacity", AtLeast(0.7), verdicts / capacity, detail)
    };
    TIMEOUTS.map(finding).into()
}

/// Every request counts as the flooder's, and a failed call refuses too, so none takes the backend's time.
fn bootstrap(timeout: Duration) -> Bootstrap {
    let mut bootstrap = Bootstrap::read("examples/envoy/envoy.yaml");
    // The starved node answers this many calls within the timeouts that are tried.
    bootstrap.cluster("weir")["circuit_breakers"]["thresholds"][0]["max_requests"] = json!(256);
    let filter = bootstrap.rate_limit_filter();
    filter["domain"] = json!("bench");
    filter["timeout"] = json!(format!("{}s", timeout.as_secs_f64()));
    filter["failure_mode_deny"] = json!(true);
    let flooder = json!({ "generic_key": { "descriptor_key": "client", "descriptor_value": "flooder" } });
    filter["rate_limits"] = json!([{ "actions": [flooder] }]);
    bootstrap
}

/// To Envoy the generator's calls are plain HTTP/2 requests. Its own counter tells which got a verdict.
fn rates(bootstrap: Bootstrap, service: &Weir, load: Load) -> Rates {
    let envoy = Envoy::start(bootstrap, &[service]);
    assert_eq!(envoy.get("/", &[]).status, 429);
    let _starver = Starver::start(service.process.id(), QUOTA);
    let mut generator = Generator::at_port(load, envoy.port);
    generator.run_for(2 * ONSET);
    let counters = || {
        ["http.front.downstream_rq_total", "cluster.backend.ratelimit.over_limit"]
            .map(|name| envoy.stat(name))
    };
    let before = counters();
    let started = Instant::now();
    generator.run_for(LENGTH);
    let after = counters();
    let [requests, verdicts] =
        [0, 1].map(|at| (after[at] - before[at]) as f64 / started.elapsed().as_secs_f64());
    Rates { requests, verdicts }
}
