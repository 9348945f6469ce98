//! What is counted, and how.

use std::path::Path;
use std::time::Duration;

use crate::callgrind::{Callgrind, Counted};
use crate::common::assignments;
use crate::common::contender::Contender;
use crate::common::http1::{Callers, REQUESTS, Route};
use crate::common::load::{Generator, Load, Pace};
use crate::common::rules::{avoid_end_of_day, daily_rules, refusing_rules};
use crate::common::tally::{Call, Outcome};
use crate::common::workload::Shape;
use crate::features::Feature;
use crate::support::process::free_port;
use crate::support::redis::{Redis, server_program};
use crate::whole_request;

/// Longer than anything takes under valgrind.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Redis's timers run once a second, so that a slow run counts little more than a quick one. A process
/// title would overwrite the environment, from which valgrind names its pipes.
const REDIS_CONFIGURATION: &str = "save \"\"\nhz 1\ndynamic-hz no\nset-proc-title no\n";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Row {
    /// The service, `layered`, 128 calls at a time
    Service,
    /// The service, `flood`, 128 calls at a time
    ServiceFlood,
    /// The service, `layered`, with 1,000,000 clients on plans
    ServiceAssignments,
    /// The service, `layered`, refused with `ietf` headers and a body
    ServiceRefusal,
    /// The service, twenty descriptors a request
    ServiceTwenty,
    /// The service, `layered`, as forward auth checks
    ServiceForwardAuth,
    /// The service, `layered`, to `/json`
    ServiceJson,
    /// The service, four facts that meet three `limits`
    ServiceLimits,
    /// The same, among 1,000 `limits`
    ServiceThousandLimits,
    /// The same three `limits`, beside a list of 200,000 blocked ranges
    ServiceList,
    /// Redis, `layered`, 64 calls at a time
    Redis,
    /// Redis, `layered`, a request alone
    RedisAlone,
    /// Redis, `layered` as token buckets, 64 calls at a time
    RedisTokenBuckets,
    /// Redis, `flood`, 64 calls at a time
    RedisFlood,
}

/// What takes the place of a row's own rules, and of its number of clients.
#[derive(Clone, Copy)]
pub struct Variant {
    pub feature: Option<Feature>,
    pub clients: Option<u64>,
}

pub struct Count {
    /// For one request.
    pub instructions: f64,
    /// Requests in one script call, if the service calls any.
    pub group_size: Option<f64>,
}

impl Row {
    /// `None` if the row means nothing for this contender. Callgrind's profile is copied to `profile`.
    pub fn count(self, variant: Variant, contender: &Contender, profile: Option<&Path>) -> Option<Count> {
        let needs_weir = matches!(
            self,
            Self::RedisTokenBuckets
                | Self::ServiceLimits
                | Self::ServiceThousandLimits
                | Self::ServiceList
                | Self::ServiceAssignments
                | Self::ServiceRefusal
                | Self::ServiceForwardAuth
        );
        if (needs_weir || variant.feature.is_some_and(|it| it != Feature::Plain)) && !contender.is_weir() {
            return None;
        }
        avoid_end_of_day();
        let is_of_redis =
            matches!(self, Self::Redis | Self::RedisAlone | Self::RedisTokenBuckets | Self::RedisFlood);
        let callgrind = Callgrind::new(is_of_redis && contender.is_weir());
        let load = Load { clients: variant.clients.unwrap_or(self.load().clients), ..self.load() };
        let contender = contender
            .with_rules(variant.feature.map_or_else(|| self.rules(), |feature| feature.rules(load.clients)))
            .weir_env("WEIR_THREADS", 1)
            .weir_env("WEIR_AUTH_TIMEOUT", format!("{}s", TIMEOUT.as_secs()))
            .weir_env("WEIR_HTTP_TIMEOUT", format!("{}s", TIMEOUT.as_secs()))
            .weir_env("WEIR_STORE_TIMEOUT", format!("{}s", TIMEOUT.as_secs()))
            .weir_env("WEIR_REDIS_STALL_TIMEOUT", format!("{}s", TIMEOUT.as_secs()));
        let (redis, service, counted);
        if self == Self::ServiceAssignments {
            redis = Redis::start();
            assignments::import(&contender.setup_at(&redis.address()).start());
            service = assignments::start(
                contender.setup_at(&redis.address()).command(callgrind.command(contender.path())),
            );
            assert_eq!(service.client().remaining("bench", "client=client-1"), 3_000_000);
            counted = service.process.id();
        } else if !is_of_redis {
            redis = Redis::start();
            let setup = contender.setup_at(&redis.address()).command(callgrind.command(contender.path()));
            // Callgrind cannot follow the signals by which Go preempts.
            service =
                if contender.is_weir() { setup } else { setup.env("GODEBUG", "asyncpreemptoff=1") }.start();
            counted = service.process.id();
        } else {
            redis =
                Redis::start_by(callgrind.command(server_program()), free_port(), REDIS_CONFIGURATION, &[]);
            service = contender.setup_at(&redis.address()).start();
            counted = redis.id();
        }

        variant.feature.inspect(|feature| feature.prepare(&service, load.clients));
        if self == Self::ServiceList {
            whole_request::import_list(&service);
        }
        let calls = if load.in_flight == 1 { 512 } else { 4096 };
        let mut generator = Generator::new(load, &service);
        let mut callers = match self {
            Self::ServiceForwardAuth => Some(Callers::connect(Route::ForwardAuth, load, &service)),
            Self::ServiceJson => Some(Callers::connect(Route::Json, load, &service)),
            _ => None,
        };
        let mut run = || {
            generator.rewind();
            let tally = callers.as_mut().map_or_else(|| generator.run_to(calls), |it| it.repeat(calls));
            assert_eq!(tally.failures(), 0, "calls to {} failed", contender.name);
            tally
        };
        // The first run makes the buckets, and spends those that are to refuse.
        run();
        let scripts_before = redis.script_calls();
        let Counted { instructions, decisions, profile: text } = callgrind.count(counted, || {
            let is_spent = |call: &Call| call.from_flooder || self == Self::ServiceRefusal;
            let wrong = run().only(|call| is_spent(call) != (call.outcome == Outcome::Refused));
            assert_eq!(wrong.calls.len(), 0, "{} gave wrong verdicts", contender.name);
        });
        let scripts = decisions.unwrap_or_else(|| redis.script_calls() - scripts_before);
        if let Some(profile) = profile {
            std::fs::write(profile, text).unwrap();
        }
        Some(Count {
            instructions: instructions as f64 / calls as f64,
            group_size: (scripts > 0).then(|| calls as f64 / scripts as f64),
        })
    }

    fn rules(self) -> String {
        match self {
            Self::RedisTokenBuckets => include_str!("token_buckets.yaml").to_owned(),
            Self::ServiceAssignments => assignments::rules(),
            Self::ServiceRefusal => refusing_rules(),
            Self::ServiceForwardAuth => daily_rules() + REQUESTS,
            Self::ServiceLimits | Self::ServiceList => whole_request::rules(3),
            Self::ServiceThousandLimits => whole_request::rules(1000),
            _ => daily_rules(),
        }
    }

    fn load(self) -> Load {
        let usual = Load { pace: Pace::Bursts, deadline: TIMEOUT, ..Load::of(Shape::Layered) };
        match self {
            Self::Service | Self::ServiceAssignments | Self::ServiceForwardAuth | Self::ServiceJson => usual,
            Self::ServiceLimits | Self::ServiceThousandLimits | Self::ServiceList => {
                Load { shape: whole_request::shape(), ..usual }
            }
            Self::ServiceFlood => Load { shape: Shape::Flood, ..usual },
            Self::ServiceRefusal => Load { clients: 500, ..usual },
            Self::ServiceTwenty => Load { shape: Shape::EverNew(20), ..usual },
            Self::Redis | Self::RedisTokenBuckets => Load { in_flight: 64, ..usual },
            Self::RedisFlood => Load { shape: Shape::Flood, in_flight: 64, ..usual },
            Self::RedisAlone => Load { in_flight: 1, ..usual },
        }
    }
}
