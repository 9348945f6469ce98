//! A domain's `requests` key: how an HTTP request becomes descriptors where no Envoy makes them.
//!
//! ```yaml
//! requests:
//!   - [{ key: org, header: x-org-id }, { key: path, from: path }]
//!   - [{ key: remote_address, from: address }]
//! ```
//!
//! Under these rules, `GET //a/../b?c` from 203.0.113.9 with `X-Org-Id: acme` has the descriptors
//! `org=acme,path=/b` and `remote_address=203.0.113.9`. Without that header it has only the second.

pub(super) mod address;
mod parameters;
pub(super) mod path;

use bytes::Bytes;

pub use self::address::{client_among, parse as client_address};
use super::{Entry, SideEntries, Word, parse_address};

/// One IPv6 subscriber has at least a /64, and can send from any address in it.
pub const DEFAULT_IPV6_PREFIX: u8 = 64;
/// The key under which Envoy writes every address as a range.
pub(super) const MASKED_KEY: &str = "masked_remote_address";

/// An HTTP request as a proxy or an access log describes it. Each part is the raw text, or `None` if it is not known.
pub trait HttpRequest {
    fn method(&self) -> Option<&[u8]>;
    /// The path with its query, or a whole URL.
    fn target(&self) -> Option<&[u8]>;
    fn host(&self) -> Option<&[u8]>;
    /// The client's address, with or without a port.
    fn address(&self) -> Option<&[u8]>;
    /// The first value of the header, whose `name` is in lower case.
    fn header(&self, name: &str) -> Option<&[u8]>;

    /// The values of the `Cookie` header. HTTP/2 sends one for each cookie.
    fn cookie_headers(&self) -> impl Iterator<Item = &[u8]> {
        self.header("cookie").into_iter()
    }
}

/// The lists under `requests`. Each makes one descriptor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requests {
    pub lists: Vec<Vec<EntryTemplate>>,
}

/// Makes one entry of a descriptor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EntryTemplate {
    pub key: String,
    pub source: ValueSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ValueSource {
    /// The header with this name, which is in lower case.
    Header(String),
    Part(Part),
    Query(String),
    Cookie(String),
    Constant(String),
}

/// What `from` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Path,
    Method,
    Host,
    Address { ipv6_prefix: u8 },
}

impl Word for Part {
    const CHOICES: &'static [Self] =
        &[Self::Path, Self::Method, Self::Host, Self::Address { ipv6_prefix: DEFAULT_IPV6_PREFIX }];

    fn word(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Method => "method",
            Self::Host => "host",
            Self::Address { .. } => "address",
        }
    }
}

impl Requests {
    /// The entries of each descriptor of the request. A side entry that the request lacks is left out. Any other
    /// takes its descriptor with it. `side_entries` tells which of a descriptor's entries are which.
    pub fn descriptors(
        &self,
        request: &impl HttpRequest,
        side_entries: impl Fn(&[Entry]) -> SideEntries,
    ) -> impl Iterator<Item = Vec<Entry>> {
        self.lists.iter().filter_map(move |list| {
            let mut missing = Vec::new();
            let mut entries = Vec::with_capacity(list.len());
            for (index, template) in list.iter().enumerate() {
                entries.push(template.entry(request).unwrap_or_else(|| {
                    missing.push(index);
                    template.with_value(Vec::new())
                }));
            }
            if missing.is_empty() {
                return Some(entries);
            }
            let side = side_entries(&entries);
            for index in missing.into_iter().rev() {
                side.contains(index).then(|| entries.remove(index))?;
            }
            (!entries.is_empty()).then_some(entries)
        })
    }

    /// The longest prefix by which an entry with this key counts IPv6 clients. `None` if none holds an address.
    fn ipv6_prefix_of(&self, key: &[u8]) -> Option<u8> {
        let with_key = self.lists.iter().flatten().filter(|template| template.key.as_bytes() == key);
        let prefixes = with_key.filter_map(|template| match template.source {
            ValueSource::Part(Part::Address { ipv6_prefix }) => Some(ipv6_prefix),
            _ => None,
        });
        prefixes.max()
    }
}

/// The value that requests have for the client whose address `entry` names, such as `2001:db8::/64` for
/// `2001:db8::7`. `None` if the value is no address or a range of several clients, or if addresses are sent whole.
pub fn address_as_sent(requests: Option<&Requests>, entry: &Entry) -> Option<String> {
    let range = parse_address(&entry.value)?;
    let is_masked = entry.key == MASKED_KEY;
    // Envoy's prefix is not known here, but it always writes one.
    let assumed = (is_masked && !entry.value.contains(&b'/')).then_some(DEFAULT_IPV6_PREFIX);
    let ipv6_prefix = requests.and_then(|requests| requests.ipv6_prefix_of(&entry.key)).or(assumed)?;
    address::is_one_client(range, ipv6_prefix).then(|| address::write(range.addr(), ipv6_prefix, is_masked))
}

/// Whether requests can have the entry's range as their value.
pub fn may_be_sent_as_range(requests: Option<&Requests>, entry: &Entry) -> bool {
    entry.key == MASKED_KEY || address_as_sent(requests, entry).is_some()
}

impl EntryTemplate {
    /// `None` if the request lacks the value.
    pub fn entry(&self, request: &impl HttpRequest) -> Option<Entry> {
        let value = match &self.source {
            ValueSource::Header(name) => request.header(name)?.to_vec(),
            ValueSource::Query(name) => parameters::query(request.target()?, name)?,
            ValueSource::Cookie(name) => {
                request.cookie_headers().find_map(|header| parameters::cookie(header, name))?.to_vec()
            }
            ValueSource::Constant(value) => value.clone().into_bytes(),
            ValueSource::Part(Part::Path) => path::normalise(request.target()?),
            ValueSource::Part(Part::Method) => request.method()?.to_ascii_uppercase(),
            ValueSource::Part(Part::Host) => address::host_name(request.host()?),
            ValueSource::Part(Part::Address { ipv6_prefix }) => {
                address::client(request.address()?, *ipv6_prefix, self.key == MASKED_KEY).into_bytes()
            }
        };
        Some(self.with_value(value))
    }

    fn with_value(&self, value: Vec<u8>) -> Entry {
        Entry { key: Bytes::copy_from_slice(self.key.as_bytes()), value: value.into() }
    }
}
