//! A node on the embedded store. Each input gets a new one, so that a finding repeats by itself.

use std::sync::{Arc, LazyLock};

use tokio::runtime::{Builder, Runtime};

use crate::algorithm::{Micros, SECOND};
use crate::clock::Clock;
use crate::limiter::{Descriptor, Engine, EngineInputs, Limiter, LimiterSettings, Request};
use crate::proto::envoy::service::ratelimit::v3::RateLimitResponse;
use crate::response::{HeaderNames, ResponseSettings};
use crate::rules::{Entry, LoadOptions, RuleSet};
use crate::server::rls::{json, to_message};

/// The time at which every input starts, in January 2027.
pub const START: Micros = 1_800_000_000 * SECOND;

pub struct Node {
    pub limiter: Limiter,
    pub clock: Clock,
    pub inputs: EngineInputs,
    answers: ResponseSettings,
}

impl Node {
    pub fn new(rules: Arc<RuleSet>) -> Self {
        let clock = Clock::manual(START);
        let settings = LimiterSettings { hold_answers: false, ..LimiterSettings::default() };
        let inputs = EngineInputs { clock: clock.clone(), ..EngineInputs::default() };
        let engine = Engine::new(settings, inputs.clone());
        engine.install(rules);
        let limiter = Limiter::embedded(engine);
        let names = || Some(HeaderNames::default());
        let answers =
            ResponseSettings { response_headers: names(), request_headers: names(), dynamic_metadata: true };
        Self { answers, limiter, clock, inputs }
    }

    pub fn with_every_feature() -> Self {
        static RULES: LazyLock<Arc<RuleSet>> = LazyLock::new(|| {
            let text = include_str!("every_feature.yaml");
            Arc::new(RuleSet::from_yaml("every_feature.yaml", text, &LoadOptions::default()).unwrap())
        });
        Self::new(Arc::clone(&RULES))
    }

    /// Sends the request three times, the last a little later, and checks what holds for every answer. Only an empty
    /// request gets none: Envoy admits a request whose call fails.
    pub fn ask(&self, request: &Request) -> Vec<RateLimitResponse> {
        let answer = |pause| {
            self.clock.set(self.clock.now() + pause);
            let outcome = block_on(self.limiter.check(request));
            let answer = outcome.map(|outcome| to_message(&self.answers, request, &outcome));
            let is_empty = request.domain.is_empty() || request.descriptors.is_empty();
            assert_eq!(answer.is_err(), is_empty, "{answer:?}");
            answer.ok()
        };
        let answers = Vec::from_iter([0, 0, 1_300_000].into_iter().filter_map(answer));
        let oversized = || to_message(&self.answers, &Request::default(), &self.limiter.check_unread());
        for answer in &answers {
            assert!(answer.statuses.len() == request.descriptors.len() || *answer == oversized());
            assert!(!told(answer).any(|text| text.contains(char::is_control)), "{answer:?}");
        }
        if let Some(answer) = answers.last() {
            serde_json::from_slice::<serde_json::Value>(&json::write_response(answer))
                .expect("/json writes JSON");
        }
        answers
    }

    pub fn ask_about(&self, domain: &str, entries: &[Entry]) {
        let descriptors = vec![Descriptor { entries: entries.to_vec(), ..Descriptor::default() }];
        self.ask(&Request { domain: domain.to_owned().into(), descriptors, ..Request::default() });
    }
}

/// All that Envoy passes on as it is: the headers and the body.
pub fn told(answer: &RateLimitResponse) -> impl Iterator<Item = &str> {
    let headers = answer.response_headers_to_add.iter().chain(&answer.request_headers_to_add);
    headers
        .flat_map(|header| [&*header.key, &*header.value])
        .chain([str::from_utf8(&answer.raw_body).unwrap()])
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().unwrap();
    }
    RUNTIME.with(|runtime| runtime.block_on(future))
}
