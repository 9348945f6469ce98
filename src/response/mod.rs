//! What a caller is told beside the verdict: headers, a body and metadata, in no protocol's types. A
//! protocol's adapter in `server/` copies a [`Response`] into its own message.
//!
//! Envoy escapes nothing, so headers and bodies hold only numbers and text from the rules, never text from
//! the request.

mod headers;
mod metadata;
mod problem;
mod settings;

use std::borrow::Cow;

pub use self::headers::Header;
use self::metadata::Metadata;
pub use self::settings::{HeaderNames, ResponseSettings};
use crate::limiter::{AppliedLimit, Outcome, Request, ResolvedDescriptor};
use crate::rules::{HeaderStyle, ResponseOptions};

#[derive(Default)]
pub struct Response<'a> {
    /// Headers for the response to the client.
    pub headers: Vec<Header<'a>>,
    /// Headers for the request on its way to the backend.
    pub request_headers: Vec<Header<'a>>,
    /// The body of a refusal. It is empty unless the domain asks for one.
    pub body: Cow<'a, str>,
    /// Fields for the proxy's access log and its other filters.
    pub metadata: Metadata,
}

impl<'a> Response<'a> {
    pub fn new(settings: &'a ResponseSettings, request: &Request, outcome: &'a Outcome) -> Self {
        let options = outcome.domain().and_then(|domain| domain.response).unwrap_or_default();
        Self::with_options(options, settings, request, outcome)
    }

    /// The proxies that use forward auth add nothing of their own, so a refusal always has `Retry-After` and a body.
    /// The `RateLimit` headers are sent too, unless the domain or the environment has made a choice.
    pub fn for_forward_auth(settings: &'a ResponseSettings, request: &Request, outcome: &'a Outcome) -> Self {
        let headers = settings.response_headers.is_none().then_some(HeaderStyle::RateLimit);
        let chosen = outcome.domain().and_then(|domain| domain.response);
        let options = chosen.unwrap_or(ResponseOptions { headers, ..ResponseOptions::default() });
        Self::with_options(
            ResponseOptions { retry_after: true, problem_body: true, ..options },
            settings,
            request,
            outcome,
        )
    }

    fn with_options(
        options: ResponseOptions,
        settings: &'a ResponseSettings,
        request: &Request,
        outcome: &'a Outcome,
    ) -> Self {
        let mut response = Self::default();
        if outcome.is_oversized {
            return response;
        }
        let refused_by = outcome.refused_by();
        response.metadata = metadata::build(settings.dynamic_metadata, request, outcome, refused_by);
        let refusing = refused_by.map(|(_, applied)| applied);
        match (options.headers, &settings.response_headers) {
            (Some(style), _) => {
                let binding = if outcome.within_limits { headers::tightest_shown(outcome) } else { refusing };
                response.headers = binding.map_or_else(Vec::new, |it| headers::in_style(style, outcome, it));
                response.headers.extend(headers::balance(outcome));
            }
            (None, Some(names)) => response.headers = headers::compatible(names, request, outcome),
            (None, None) => {}
        }
        if let Some(names) = &settings.request_headers {
            response.request_headers = headers::compatible(names, request, outcome);
        }

        if outcome.admitted {
            response.headers.extend(headers::warning(outcome));
        } else if options.retry_after || options.problem_body {
            response.explain_refusal(options, outcome, refused_by);
        }
        response
    }

    fn explain_refusal(
        &mut self,
        options: ResponseOptions,
        outcome: &Outcome,
        refused_by: Option<(&ResolvedDescriptor, &'a AppliedLimit)>,
    ) {
        let (wait, body) = match (&outcome.blocked, refused_by) {
            (Some(blocked), _) => (blocked.retry_in, options.problem_body.then_some(problem::BLOCKED.into())),
            (None, Some((descriptor, limit))) if let Some(spent) = problem::Spent::of(descriptor, limit) => {
                self.headers
                    .extend(options.headers.map(|_| Header::new("RateLimit-Scope", spent.scope.clone())));
                (limit.retry_in(), options.problem_body.then(|| spent.body().into()))
            }
            (None, Some((_, limit))) => {
                (limit.retry_in(), options.problem_body.then(|| problem::body(limit)))
            }
            (None, None) => return,
        };
        if options.retry_after {
            self.headers.extend(headers::retry_after(wait, options.retry_jitter));
        }
        // Only a refusal gets the content type, which would corrupt the backend's own response.
        if let Some(body) = body {
            self.headers.push(Header::new("Content-Type", problem::CONTENT_TYPE));
            self.body = body;
        }
    }
}

#[cfg(test)]
impl Response<'static> {
    /// A response that a test's helper can return.
    pub fn leaked(settings: ResponseSettings, request: &Request, outcome: Outcome) -> Self {
        Self::new(Box::leak(Box::new(settings)), request, Box::leak(Box::new(outcome)))
    }

    /// A field of the metadata, or null.
    pub fn field(&self, name: &str) -> serde_json::Value {
        self.metadata.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone()).unwrap_or_default()
    }
}
