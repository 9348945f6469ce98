//! What the environment asks of every domain's responses, under envoyproxy/ratelimit's variables.

#[derive(Clone, Debug, Default)]
pub struct ResponseSettings {
    /// Set if responses get headers for the limit, what remains and the reset. A domain's own `response.headers`
    /// takes their place.
    pub response_headers: Option<HeaderNames>,
    /// Set if requests get the same three headers on their way to the backend.
    pub request_headers: Option<HeaderNames>,
    /// The metadata repeats the request and has the `metadata` of the rules that passed.
    pub dynamic_metadata: bool,
}

#[derive(Clone, Debug)]
pub struct HeaderNames {
    pub limit: String,
    pub remaining: String,
    pub reset: String,
}

pub(super) const STANDARD_NAMES: [&str; 3] = ["RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset"];

impl Default for HeaderNames {
    fn default() -> Self {
        let [limit, remaining, reset] = STANDARD_NAMES.map(str::to_owned);
        Self { limit, remaining, reset }
    }
}
