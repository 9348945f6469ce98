//! Who may use the API.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;

use super::problem::Problem;
use super::scope::DomainScope;
use super::tokens::{Role, Token, Tokens};
use crate::fleet::Author;
use crate::telemetry::Metrics;

/// This many wrong tokens are answered at once, for people who mistype.
const FREE: u32 = 5;
const STEP: Duration = Duration::from_millis(25);
const MAX_DELAY: Duration = Duration::from_secs(2);
/// A run ends after this long without a wrong token.
const QUIET: Duration = Duration::from_secs(60);

/// Who sends a request, and why.
#[derive(Clone, Debug)]
pub struct Caller {
    pub author: Author,
    pub role: Role,
    pub scope: DomainScope,
}

/// Whether `host` is spelled as a loopback address. No name is resolved, since its owner decides the answer.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

pub struct Access {
    /// `None` if the API asks for no token.
    tokens: Option<Arc<Tokens>>,
    wrong_tokens: WrongTokens,
    metrics: Arc<Metrics>,
}

impl Access {
    pub fn new(tokens: Option<Arc<Tokens>>, metrics: Arc<Metrics>) -> Self {
        Self { tokens, wrong_tokens: WrongTokens::default(), metrics }
    }

    /// Lets a request in if it has a token whose role allows its method, or a loopback `Host` where there are no
    /// tokens, and does not come from a page of another origin.
    pub fn check(&self, method: &Method, headers: &HeaderMap) -> Result<Caller, Problem> {
        let token = self.tokens.as_deref().map(|tokens| self.token_of(headers, tokens)).transpose()?;
        let host = header(headers, HOST.as_str()).unwrap_or_default();
        // After DNS rebinding a hostile page passes the same-origin check, so without a token `Host` must be loopback.
        if token.is_none() && !host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host()))
        {
            let detail = "without WEIR_ADMIN_TOKEN, the Host header must be localhost or a loopback address";
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        require_same_origin(headers, host)?;
        match token {
            Some(Token { name, role: Role::Read, .. }) if !method.is_safe() => {
                let detail = format!("the token {name:?} has the role `read`, and a change needs `write`");
                Err(Problem::new(StatusCode::FORBIDDEN, detail))
            }
            Some(Token { name, role, scope, .. }) => {
                Ok(Caller { author: Author { name: Some(name), reason: None }, role, scope })
            }
            None => {
                Ok(Caller { author: Author::default(), role: Role::Write, scope: DomainScope::default() })
            }
        }
    }

    fn token_of(&self, headers: &HeaderMap, tokens: &Tokens) -> Result<Token, Problem> {
        let detail = "send the token from WEIR_ADMIN_TOKEN, or one from WEIR_ADMIN_TOKENS_FILE, as \
            `Authorization: Bearer TOKEN`";
        let refusal = || Problem::new(StatusCode::UNAUTHORIZED, detail);
        let sent = header(headers, AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let (_, secret) =
            sent.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(refusal)?;
        tokens.find(secret.trim()).ok_or_else(|| {
            self.metrics.wrong_admin_tokens.inc();
            refusal().after(self.wrong_tokens.count(Instant::now()))
        })
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn require_same_origin(headers: &HeaderMap, host: &str) -> Result<(), Problem> {
    // `Sec-Fetch-Site` is preferred to comparing `Origin` with `Host`, which a proxy may have rewritten.
    let is_same_origin = match (header(headers, "sec-fetch-site"), header(headers, ORIGIN.as_str())) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(host))
        }
        (None, None) => true,
    };
    if is_same_origin {
        Ok(())
    } else {
        Err(Problem::new(StatusCode::FORBIDDEN, "pages of another origin may not use this API"))
    }
}

/// Slows the answers to a run of wrong tokens. A right one never waits, so nobody can lock the operators out.
#[derive(Default)]
struct WrongTokens(Mutex<Option<Run>>);

struct Run {
    count: u32,
    last: Instant,
}

impl WrongTokens {
    /// Counts a wrong token, and gives the time for which its answer is held.
    fn count(&self, now: Instant) -> Duration {
        let mut run = self.0.lock();
        let earlier = run.take().filter(|run| now.saturating_duration_since(run.last) < QUIET);
        let count = earlier.map_or(1, |run| run.count.saturating_add(1));
        *run = Some(Run { count, last: now });
        if count == FREE + 1 {
            tracing::warn!("the admin API is getting wrong tokens, and answers them more and more slowly");
        }
        STEP.saturating_mul(count.saturating_sub(FREE)).min(MAX_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_grows_to_a_bound_and_ends_with_the_run() {
        let (wrong, now) = (WrongTokens::default(), Instant::now());
        let delays: Vec<_> = (0..1000).map(|_| wrong.count(now).as_millis()).collect();
        assert_eq!((&delays[..7], delays[999]), (&[0, 0, 0, 0, 0, 25, 50][..], 2000));
        assert_eq!(wrong.count(now + QUIET), Duration::ZERO);
    }
}
