//! The client's request, as a proxy describes it in the headers of its check.

use std::cell::Cell;
use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::rules::requests::HttpRequest;

static METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
static URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// A header that the rules need and the proxy did not send. It displays as a warning.
#[derive(Clone, Copy)]
pub struct Missing(&'static HeaderName);

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match self.0 == FOR {
            true => "all such requests share the address `unknown`",
            false => "the descriptors that need it are not limited",
        };
        write!(f, "a forward auth check has no {}, so {effect}; have the proxy set it", self.0)
    }
}

pub struct Forwarded<'a> {
    headers: &'a HeaderMap,
    trusted_proxies: usize,
    missing: Cell<Option<Missing>>,
}

impl<'a> Forwarded<'a> {
    pub fn new(headers: &'a HeaderMap, trusted_proxies: usize) -> Self {
        Self { headers, trusted_proxies, missing: Cell::new(None) }
    }

    /// One of the proxy's headers that was asked for in vain.
    pub fn missing(&self) -> Option<Missing> {
        self.missing.get()
    }

    /// The last value, since one that a client sent would stand before the proxy's.
    fn set_by_proxy(&self, name: &'static HeaderName) -> Option<&[u8]> {
        let value = self.headers.get_all(name).iter().next_back();
        if value.is_none() {
            self.missing.set(Some(Missing(name)));
        }
        value.map(HeaderValue::as_bytes)
    }
}

impl HttpRequest for Forwarded<'_> {
    fn method(&self) -> Option<&[u8]> {
        self.set_by_proxy(&METHOD)
    }

    fn target(&self) -> Option<&[u8]> {
        self.set_by_proxy(&URI)
    }

    fn host(&self) -> Option<&[u8]> {
        self.set_by_proxy(&HOST)
    }

    /// Each trusted proxy has appended the address of its peer, so the client's is that far from the end, and all
    /// before it is the client's own text. With too few addresses it is the last, as in Envoy.
    fn address(&self) -> Option<&[u8]> {
        let from_the_end = || {
            self.headers
                .get_all(&FOR)
                .iter()
                .rev()
                .flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','))
        };
        let address =
            from_the_end().nth(self.trusted_proxies.saturating_sub(1)).or_else(|| from_the_end().next());
        if address.is_none() {
            self.missing.set(Some(Missing(&FOR)));
        }
        Some(address.unwrap_or_default())
    }

    fn cookie_headers(&self) -> impl Iterator<Item = &[u8]> {
        self.headers.get_all(http::header::COOKIE).iter().map(HeaderValue::as_bytes)
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        // The check's own `Host` may name Weir.
        if name == "host" { self.host() } else { self.headers.get(name).map(HeaderValue::as_bytes) }
    }
}
