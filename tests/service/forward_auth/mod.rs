//! Forward auth: asked directly, and through each proxy's example.

/// Traefik is in no Debian release, so `scripts/test` runs its tests only where it has the program.
macro_rules! for_each_proxy {
    ($($test:ident),*) => {$(
        mod $test {
            use super::Kind;

            #[test]
            fn nginx() {
                super::$test(Kind::Nginx);
            }

            #[test]
            fn caddy() {
                super::$test(Kind::Caddy);
            }

            #[test]
            fn haproxy() {
                super::$test(Kind::HaProxy);
            }

            #[test]
            #[ignore = "needs Traefik"]
            fn traefik() {
                super::$test(Kind::Traefik);
            }
        }
    )*};
}

mod deployed;
mod direct;
mod proxies;
mod threads;

use crate::support::http;
use crate::support::weir::{Setup, Weir};

/// A busy machine must not make the store late.
fn patient() -> Setup {
    Weir::setup().env("WEIR_AUTH_TIMEOUT", "15s").env("WEIR_STORE_TIMEOUT", "15s")
}

/// Sends a request as these bytes, which no client library would, and gives the status of the answer.
fn status_of(port: u16, target: &[u8], headers: &[u8]) -> u16 {
    let request =
        [b"GET ", target, b" HTTP/1.1\r\nhost: test\r\nconnection: close\r\n", headers, b"\r\n"].concat();
    let answer = http::read_until_closed(http::open(port, &request));
    answer
        .get(9..12)
        .and_then(|status| status.parse().ok())
        .unwrap_or_else(|| panic!("no status in {answer:?}"))
}

/// Rules for the domain `api`, in which each value of the entry that `source` makes has this limit.
fn limiting(source: &str, limit: &str) -> String {
    format!(
        "domain: api\nrequests: [[{{ key: k, {source} }}]]\ndescriptors: [{{ key: k, rate_limit: {{ {limit} }} }}]\n"
    )
}

/// [`limiting`], to this many requests a day.
fn daily(source: &str, requests: u32) -> String {
    limiting(source, &format!("unit: day, requests_per_unit: {requests}"))
}

const ORG: &str = "header: x-org-id";
const ACME: &[(&str, &str)] = &[("x-org-id", "acme")];
