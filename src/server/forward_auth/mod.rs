//! Forward auth: `/auth/{domain}`, which nginx, Traefik, Caddy and HAProxy ask before they pass a request on.
//!
//! The check carries the client's own headers, and Caddy adds the client's query. So the domain comes from the path
//! alone, and nothing that a client can write is an error: a proxy may admit a request whose check fails.

mod answer;
mod forwarded;
mod tolerant;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use http::HeaderMap;
use percent_encoding::percent_decode_str;

use self::answer::Dialect;
use self::forwarded::{Forwarded, Names};
pub use self::tolerant::Tolerant;
use crate::limiter::{Descriptor, Limiter, Request, RequestError};
use crate::response::{self, ResponseSettings};
use crate::throttle::Throttle;

const PREFIX: &str = "/auth/";
/// The time between two warnings of one kind. Each is about a mistake that every request repeats.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct ForwardAuthSettings {
    /// The number of proxies that append to `X-Forwarded-For`, at least one.
    pub trusted_proxies: usize,
    /// How long the proxy waits for a check. Unlike Envoy it does not say, and a header could be the client's.
    pub timeout: Duration,
    /// The most connections that the workers take together.
    pub max_connections: usize,
}

/// What the threads' [`ForwardAuth`]s have in common.
pub struct Shared {
    pub settings: ForwardAuthSettings,
    answers: Arc<ResponseSettings>,
    no_requests: Throttle,
    header_missing: Throttle,
}

impl Shared {
    pub fn new(settings: ForwardAuthSettings, answers: Arc<ResponseSettings>) -> Self {
        let [no_requests, header_missing] = [(); 2].map(|()| Throttle::every(WARNING_INTERVAL));
        Self { settings, answers, no_requests, header_missing }
    }
}

/// What the path of a check says.
pub struct Route {
    domain: Bytes,
    dialect: Dialect,
    names: Names,
}

impl Route {
    /// `None` for a path that is not forward auth's.
    pub fn of(path: &str) -> Option<Self> {
        let rest = path.strip_prefix(PREFIX)?;
        let (domain, proxy) = rest.split_once('/').unwrap_or((rest, ""));
        let (dialect, names) = match proxy {
            "" => (Dialect::Plain, Names::Forwarded),
            "nginx" => (Dialect::Nginx, Names::Forwarded),
            "ingress-nginx" => (Dialect::Nginx, Names::Original),
            _ => return None,
        };
        let domain = Cow::from(percent_decode_str(domain)).into_owned();
        (!domain.is_empty()).then(|| Self { domain: domain.into(), dialect, names })
    }
}

/// Whether these bytes are the beginning of a check, under any method.
pub fn begins_check(bytes: &[u8]) -> bool {
    let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    method > 0 && bytes[method..].strip_prefix(b" ").is_some_and(|path| path.starts_with(PREFIX.as_bytes()))
}

/// Answers the checks of one thread.
pub struct ForwardAuth {
    limiter: Limiter,
    shared: Arc<Shared>,
}

impl ForwardAuth {
    pub fn new(limiter: Limiter, shared: Arc<Shared>) -> Self {
        Self { limiter, shared }
    }

    pub async fn answer(&self, Route { domain, dialect, names }: Route, headers: HeaderMap) -> Response {
        let timeout = Some(self.shared.settings.timeout);
        let mut request = Request { domain, hits: 1, timeout, is_check: true, ..Request::default() };
        match self.descriptors(&request.domain, headers, names) {
            // There is nothing to limit, and Envoy would make no call.
            Some(descriptors) if descriptors.is_empty() => return answer::admitted(Vec::new()),
            Some(descriptors) => request.descriptors = descriptors,
            None => return self.answer_without_rules(request).await,
        }
        let Ok((request, outcome)) = self.limiter.check_in_task(request).await else {
            return answer::unavailable();
        };
        let response = response::Response::for_forward_auth(&self.shared.answers, &request, &outcome);
        if outcome.admitted { answer::admitted(response.headers) } else { answer::refused(response, dialect) }
    }

    /// The descriptors to check. `None` if the rules lack the domain, or its `requests`.
    fn descriptors(&self, domain: &[u8], headers: HeaderMap, names: Names) -> Option<Vec<Descriptor>> {
        let rules = self.limiter.rules();
        let domain = rules.domain(domain).filter(|domain| domain.requests.is_some())?;
        let request = Forwarded::new(&headers, names, self.shared.settings.trusted_proxies);
        let descriptors = domain
            .descriptors_of(&request)
            .map(|entries| Descriptor { entries, ..Descriptor::default() })
            .collect();
        if let Some(missing) = request.missing()
            && self.shared.header_missing.allows()
        {
            tracing::warn!(domain = &*domain.name, "{missing}");
        }
        Some(descriptors)
    }

    /// Answers a check that can limit nothing. The limiter still gets it, so that it is counted as Envoy's would be:
    /// as an unknown domain, or as a call with no descriptors.
    async fn answer_without_rules(&self, mut request: Request) -> Response {
        match self.limiter.rules().domain(&request.domain) {
            None => request.descriptors.push(Descriptor::default()),
            Some(domain) if self.shared.no_requests.allows() => tracing::warn!(
                domain = &*domain.name,
                "forward auth fails every check of this domain, since its rules have no `requests`; add that key"
            ),
            Some(_) => {}
        }
        match self.limiter.check(&request).await {
            Ok(_) | Err(RequestError::NoDescriptors) => answer::no_rules(),
            Err(_) => answer::unavailable(),
        }
    }
}
