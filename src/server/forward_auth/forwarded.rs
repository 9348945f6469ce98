//! The client's request, as a proxy describes it in the headers of its check.

use std::cell::Cell;
use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::rules::requests::{HttpRequest, client_among};

static METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
static URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static ORIGINAL_METHOD: HeaderName = HeaderName::from_static("x-original-method");
static ORIGINAL_URL: HeaderName = HeaderName::from_static("x-original-url");

/// Which headers the proxy sets. It passes the others on from the client, so only the check's path may choose.
#[derive(Clone, Copy)]
pub enum Names {
    /// `X-Forwarded-Method`, `-Uri` and `-Host`.
    Forwarded,
    /// ingress-nginx's `X-Original-Method` and `-URL`.
    Original,
}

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
    names: Names,
    trusted_proxies: usize,
    missing: Cell<Option<Missing>>,
}

impl<'a> Forwarded<'a> {
    pub fn new(headers: &'a HeaderMap, names: Names, trusted_proxies: usize) -> Self {
        Self { headers, names, trusted_proxies, missing: Cell::new(None) }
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

    /// The host and the target in `X-Original-URL`. nginx allows any text but a slash after the host's colon, so a
    /// parser of URLs would let a client end the URL there with a `?`.
    fn original_url(&self) -> Option<(&[u8], &[u8])> {
        let after_scheme = self.set_by_proxy(&ORIGINAL_URL)?.splitn(3, |byte| *byte == b'/').nth(2)?;
        let (authority, target) =
            after_scheme.split_at(memchr::memchr(b'/', after_scheme).unwrap_or(after_scheme.len()));
        let end = if authority.starts_with(b"[") {
            memchr::memchr(b']', authority).map(|at| at + 1)
        } else {
            memchr::memchr(b':', authority)
        };
        Some((&authority[..end.unwrap_or(authority.len())], target))
    }
}

impl HttpRequest for Forwarded<'_> {
    fn method(&self) -> Option<&[u8]> {
        self.set_by_proxy(match self.names {
            Names::Forwarded => &METHOD,
            Names::Original => &ORIGINAL_METHOD,
        })
    }

    fn target(&self) -> Option<&[u8]> {
        match self.names {
            Names::Forwarded => self.set_by_proxy(&URI),
            Names::Original => self.original_url().map(|(_, target)| target),
        }
    }

    fn host(&self) -> Option<&[u8]> {
        match self.names {
            Names::Forwarded => self.set_by_proxy(&HOST),
            Names::Original => self.original_url().map(|(host, _)| host),
        }
    }

    fn address(&self) -> Option<&[u8]> {
        let lines = self.headers.get_all(&FOR).iter().rev();
        let from_the_end = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        let address = client_among(from_the_end, self.trusted_proxies);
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
