//! A release that arrives just after the next check. tokio's clock is paused, so each time here is exact.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::{engine, request};
use crate::clock::Clock;
use crate::limiter::{Limiter, LimiterSettings};

const RULES: &str = "descriptors:
- {key: k, rate_limit: {algorithm: concurrency, max_in_flight: 1, holder_key: id}}
- {key: day, rate_limit: {unit: day, requests_per_unit: 9}}
- {key: always, rate_limit: {unit: day, requests_per_unit: 9, charge: always}}
- {key: closed, rate_limit: {unit: day, requests_per_unit: 0}}";

async fn with_its_place_taken() -> Limiter {
    let limiter = Limiter::embedded(engine(RULES, LimiterSettings::default(), &Clock::manual(0)));
    assert_eq!(limiter.ask(&request("k=v,id=first")).await, "OK 0");
    limiter
}

/// The answer to a check whose place is released after `release_ms`, and the milliseconds that it took.
async fn race(descriptors: &str, timeout_ms: u64, release_ms: u64) -> (String, u128) {
    let (limiter, started) = (with_its_place_taken().await, Instant::now());
    let check = async {
        let answer = limiter.ask(&request(descriptors).within(Duration::from_millis(timeout_ms))).await;
        (answer, started.elapsed().as_millis())
    };
    let release = async {
        sleep(Duration::from_millis(release_ms)).await;
        limiter.ask(&request("k=v,id=first").refunded()).await
    };
    tokio::join!(check, release).0
}

#[tokio::test(start_paused = true)]
async fn a_check_waits_briefly_for_a_release_and_is_charged_once() {
    assert_eq!(race("k=v,id=next day=v", 20, 2).await, ("OK 0 8".to_owned(), 3));
    assert_eq!(race("k=v,id=next day=v", 2000, 25).await, ("OK 0 8".to_owned(), 31));
    assert_eq!(race("k=v,id=next day=v", 2000, 99).await, ("OVER - 9".to_owned(), 31));
    assert_eq!(race("k=v,id=next day=v", 20, 9).await, ("OVER - 9".to_owned(), 7));
}

#[tokio::test(start_paused = true)]
async fn a_check_that_lacks_more_or_has_been_charged_is_refused_at_once() {
    assert_eq!(race("k=v,id=next closed=v", 2000, 2).await, ("OVER - -".to_owned(), 0));
    assert_eq!(race("k=v,id=next always=v", 2000, 2).await, ("OVER - 8".to_owned(), 0));
}

#[tokio::test(start_paused = true)]
async fn no_more_checks_wait_than_there_are_places() {
    let limiter = with_its_place_taken().await;
    for _ in 0..2 {
        let started = Instant::now();
        let time = async |id| {
            limiter.ask(&request(&format!("k=v,id={id}"))).await;
            started.elapsed().as_millis()
        };
        assert_eq!(join_all((0..3).map(time)).await, [31, 0, 0]);
    }
}
