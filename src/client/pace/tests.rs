//! Paced clients against Weir's own limiter and headers, on a simulated clock.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{HeaderName, HeaderValue, Method, Request, Response};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt, service_fn};

use super::PaceLayer;
use crate::client::Error;
use crate::clock::{Clock, micros};
use crate::limiter::tests::{engine, request};
use crate::limiter::{Limiter, LimiterSettings};
use crate::response::{self, ResponseSettings};

const SECOND: Duration = Duration::from_secs(1);

type Http = BoxCloneSyncService<Request<()>, Response<()>, Infallible>;

/// A server, and the time and the status of each request that reached it.
struct Server {
    http: Http,
    log: Arc<Mutex<Vec<(Duration, u16)>>>,
}

impl Server {
    /// Answers by `answer`, which is given the time since the start.
    fn new<F>(answer: impl Fn(Duration) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<()>> + Send,
    {
        let (start, log) = (Instant::now(), Arc::<Mutex<Vec<_>>>::default());
        let shared = Arc::clone(&log);
        let http = service_fn(move |_| {
            let (answer, log) = (answer.clone(), Arc::clone(&shared));
            async move {
                let at = start.elapsed();
                let response = answer(at).await;
                log.lock().push((at, response.status().as_u16()));
                sleep(Duration::from_millis(fastrand::u64(1..=3))).await;
                Ok(response)
            }
        });
        Self { http: Http::new(http), log }
    }

    /// Always gives this status and these headers.
    fn fixed(status: u16, headers: &'static [(&str, &str)]) -> Self {
        let builder =
            move || headers.iter().fold(Response::builder(), |it, (name, value)| it.header(*name, *value));
        Self::new(move |_| async move { builder().status(status).body(()).unwrap() })
    }

    /// Has one limit for all callers, whose first window begins at a random time.
    fn limited(limit: &str, response: &str) -> Self {
        let rules =
            format!("response: {{ {response} }}\ndescriptors: [{{ key: k, rate_limit: {{ {limit} }} }}]");
        let epoch = 1_800_000_000_000_000 + fastrand::u64(..1_000_000);
        let clock = Clock::manual(epoch);
        let settings = LimiterSettings { memory_buckets: 1024, ..LimiterSettings::default() };
        let limiter = Limiter::embedded(engine(&rules, settings, &clock));
        Self::new(move |at| {
            let (clock, limiter) = (clock.clone(), limiter.clone());
            async move {
                clock.set(epoch + micros(at));
                let request = request("k=all");
                let outcome = limiter.check(&request).await.unwrap();
                let mut answer = Response::builder().status(if outcome.admitted { 200 } else { 429 });
                for header in
                    response::Response::new(&ResponseSettings::default(), &request, &outcome).headers
                {
                    let name = HeaderName::try_from(header.name).unwrap();
                    answer = answer.header(name, HeaderValue::try_from(&*header.value).unwrap());
                }
                answer.body(()).unwrap()
            }
        })
    }

    async fn send(&self, layer: &PaceLayer, method: Method) -> Result<u16, Error> {
        let request = Request::builder().method(method).body(()).unwrap();
        let response = layer.layer(self.http.clone()).oneshot(request).await;
        response.map(|response| response.status().as_u16()).map_err(|error| *error.downcast().unwrap())
    }

    /// Runs clients that each have their own pace, and `callers` who send as fast as it lets them.
    async fn flood(&self, clients: usize, callers: usize, time: Duration) {
        let layers: Vec<_> = (0..clients).map(|_| PaceLayer::new()).collect();
        let caller = async |layer| while self.send(layer, Method::GET).await.is_ok() {};
        let all = join_all(layers.iter().cycle().take(clients * callers).map(caller));
        timeout(time, all).await.expect_err("a request was throttled");
    }

    /// The requests admitted a second, and the share of all that were refused, within this span of seconds.
    fn figures(&self, from: u32, to: u32) -> (f64, f64) {
        let log = self.log.lock();
        let within = log.iter().filter(|(at, _)| (from * SECOND..to * SECOND).contains(at));
        let admitted = within.clone().filter(|(_, status)| *status == 200).count() as f64;
        (admitted / f64::from(to - from), 1.0 - admitted / within.count() as f64)
    }

    fn times(&self) -> Vec<f64> {
        self.log.lock().iter().map(|(at, _)| at.as_secs_f64()).collect()
    }
}

fn hundred_a_second(algorithm: &str, headers: &str) -> Server {
    let limit = format!("algorithm: {algorithm}, unit: second, requests_per_unit: 100");
    Server::limited(&limit, &format!("retry_after: true, headers: {headers}"))
}

#[tokio::test(start_paused = true)]
async fn twenty_clients_share_a_limit_that_they_were_not_told() {
    for algorithm in ["fixed_window", "sliding_window", "sliding_log", "token_bucket"] {
        for headers in ["ratelimit", "ietf", "null"] {
            fastrand::seed(1);
            let server = hundred_a_second(algorithm, headers);
            server.flood(20, 1, 30 * SECOND).await;
            let (rate, refused) = server.figures(10, 30);
            assert!(
                rate >= 90.0 && refused < 0.05,
                "{algorithm}, {headers}: {rate} a second, {refused} refused"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_client_with_many_callers_finds_a_high_limit_and_a_small_burst() {
    fastrand::seed(1);
    for (limit, rate) in [
        ("unit: second, requests_per_unit: 2000", 2000.0),
        ("algorithm: token_bucket, unit: minute, requests_per_unit: 6000, burst: 100", 100.0),
    ] {
        let server = Server::limited(limit, "retry_after: true, headers: ratelimit");
        server.flood(1, 16, 10 * SECOND).await;
        let (admitted, refused) = server.figures(4, 10);
        assert!(admitted > 0.8 * rate && refused < 0.05, "{limit}: {admitted} a second, {refused} refused");
    }
}

#[tokio::test(start_paused = true)]
async fn the_rate_falls_on_refusals_and_rises_slowly_afterwards() {
    fastrand::seed(1);
    let status = |at: Duration| if (1..4).contains(&at.as_secs()) { 429 } else { 200 };
    let server = Server::new(move |at| async move {
        sleep(Duration::from_millis(48)).await;
        Response::builder().status(status(at)).header("retry-after", "1").body(()).unwrap()
    });
    server.flood(1, 1, 70 * SECOND).await;
    let [before, after, later, at_last] =
        [(0, 1), (6, 8), (20, 22), (68, 70)].map(|(from, to)| server.figures(from, to).0);
    assert!(after < 0.7 * before && after < later && later < 0.9 * before, "{before}, {after}, {later}");
    assert!(at_last >= 0.9 * before, "{before}, {at_last}");
}

#[tokio::test(start_paused = true)]
async fn retries_are_bounded_and_obey_retry_after_with_jitter() {
    fastrand::seed(1);
    let mut gaps = Vec::new();
    for _ in 0..20 {
        let server = Server::fixed(429, &[("retry-after", "8")]);
        assert_eq!(server.send(&PaceLayer::new().retries(1), Method::POST).await.unwrap(), 429);
        let [first, second] = server.times()[..] else { panic!("{:?}", server.times()) };
        gaps.push(second - first);
    }
    gaps.sort_by(f64::total_cmp);
    assert!(gaps[0] >= 8.0 && gaps[19] <= 10.01 && gaps[19] - gaps[0] > 1.0, "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn without_retry_after_the_pause_doubles() {
    let server = Server::fixed(429, &[]);
    assert_eq!(server.send(&PaceLayer::new().retries(4), Method::GET).await.unwrap(), 429);
    let times = server.times();
    assert_eq!(times.len(), 5);
    for (pair, least) in times.windows(2).zip([1.0, 2.0, 4.0, 8.0]) {
        assert!((least..least * 1.3).contains(&(pair[1] - pair[0])), "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_503_only_an_idempotent_request_is_sent_again() {
    for (method, sent) in [(Method::PUT, 4), (Method::POST, 1)] {
        let server = Server::fixed(503, &[("retry-after", "1")]);
        assert_eq!(server.send(&PaceLayer::new(), method).await.unwrap(), 503);
        assert_eq!(server.times().len(), sent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_limit_pauses_the_client_before_any_refusal() {
    let server = Server::fixed(200, &[("ratelimit", "\"a\";r=0;t=5")]);
    let layer = PaceLayer::new();
    for _ in 0..3 {
        assert_eq!(server.send(&layer, Method::GET).await.unwrap(), 200);
    }
    assert!(server.times().windows(2).all(|pair| pair[1] - pair[0] >= 5.0), "{:?}", server.times());
}

#[tokio::test(start_paused = true)]
async fn a_pause_past_the_longest_wait_fails_calls_at_once_until_it_ends() {
    let (server, layer, start) =
        (Server::fixed(429, &[("retry-after", "3600")]), PaceLayer::new(), Instant::now());
    assert_eq!(server.send(&layer, Method::GET).await.unwrap(), 429);
    assert!(matches!(server.send(&layer, Method::GET).await, Err(Error::Throttled(_))));
    assert!(start.elapsed() < SECOND && server.times().len() == 1);
    sleep(3600 * SECOND).await;
    assert_eq!(server.send(&layer, Method::GET).await.unwrap(), 429);
    assert_eq!(server.times().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn no_caller_waits_past_the_longest_wait() {
    let server = Server::limited("unit: second, requests_per_unit: 5", "retry_after: true");
    let (layer, start) = (PaceLayer::new().max_wait(5 * SECOND), Instant::now());
    let answers = join_all((0..200).map(|_| server.send(&layer, Method::GET))).await;
    assert!(start.elapsed() < 5 * SECOND + SECOND / 10);
    let admitted = answers.iter().filter(|answer| matches!(answer, Ok(200))).count();
    assert!((15..=30).contains(&admitted), "{admitted}");
}
