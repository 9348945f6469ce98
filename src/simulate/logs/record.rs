//! One line of an access log as named fields, and the request that those describe.

use std::borrow::Cow;

use crate::algorithm::{Micros, SECOND};
use crate::clock::micros;
use crate::rules::requests::{HttpRequest, client_address, client_among};
use crate::simulate::arrivals::instant;
use crate::simulate::simulation::LATEST;

/// The names that the proxies and their documentation give each part of a request, the best first.
pub const USUAL_FIELDS: [(&str, &[&str]); 7] = [
    ("time", &["start_time", "StartUTC", "msec", "timestamp", "time", "time_iso8601", "time_local", "ts"]),
    ("method", &["method", "request_method", "RequestMethod", "request.method"]),
    // A route may have rewritten `path`.
    (
        "path",
        &[
            "x_envoy_origin_path",
            "x_envoy_original_path",
            "request_uri",
            "path",
            "RequestPath",
            "request.uri",
            "uri",
            "request.target",
        ],
    ),
    ("host", &["authority", "host", "RequestHost", "request.host", "vhost"]),
    (
        "address",
        &[
            "downstream_remote_address",
            "downstream_remote_address_without_port",
            "remote_address",
            "remote_addr",
            "client_ip",
            "ClientAddr",
            "request.client_ip",
            "request.remote_ip",
            "request.remote_addr",
            "address",
        ],
    ),
    ("status", &["response_code", "status", "DownstreamStatus"]),
    ("duration", &["request_time", "duration_ms", "duration"]),
];

/// Traefik's `ClientHost` is this header, where it trusts the peer.
const FORWARDED_FOR: [&str; 4] =
    ["x_forwarded_for", "request.headers.x_forwarded_for", "request_x_forwarded_for", "ClientHost"];

/// What wrote a line, as far as its form shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Envoy,
    Istio,
    EnvoyJson,
    Combined,
    IngressNginx,
    TraefikText,
    Traefik,
    Caddy,
    OtherJson,
}

impl Writer {
    pub fn format(self) -> &'static str {
        match self {
            Self::Envoy => "Envoy's default format",
            Self::Istio => "Istio's default format",
            Self::EnvoyJson => "Envoy's JSON",
            Self::Combined => "the combined format",
            Self::IngressNginx => "ingress-nginx's default format",
            Self::TraefikText => "Traefik's common format",
            Self::Traefik => "Traefik's JSON",
            Self::Caddy => "Caddy's JSON",
            Self::OtherJson => "JSON",
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum DurationUnit {
    S,
    Ms,
    Us,
    Ns,
}

/// How the flags say to read a record.
#[derive(Clone, Copy, Default)]
pub struct Reading<'a> {
    pub field_names: &'a [FieldName],
    pub trusted_proxies: Option<usize>,
    pub duration_unit: Option<DurationUnit>,
}

/// `--field NAME=FIELD`
#[derive(Clone)]
pub struct FieldName {
    /// A header, or a part of the request.
    name: String,
    field: String,
}

impl FieldName {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let parts = text.split_once('=').filter(|it| !it.0.is_empty() && !it.1.is_empty());
        let (name, field) = parts.ok_or("expected NAME=FIELD, such as x-org-id=org or time=logged_at")?;
        Ok(Self { name: name.to_owned(), field: field.to_owned() })
    }
}

pub struct Record<'a> {
    pub writer: Writer,
    fields: Vec<(Cow<'a, str>, Cow<'a, [u8]>)>,
}

impl<'a> Record<'a> {
    pub fn of(writer: Writer) -> Self {
        Self { writer, fields: Vec::new() }
    }

    /// Whether this is a request, and not a proxy's own message, a TCP connection or a scanner's garbage.
    pub fn is_request(&self) -> bool {
        let has = |field| self.get(field).is_some();
        match self.writer {
            // Caddy's errors repeat the request.
            Writer::Caddy => self.get("logger").is_some_and(|name| name.starts_with(b"http.log.access")),
            Writer::Traefik => true,
            Writer::EnvoyJson if has("bytes_sent") && self.get("response_code") == Some(b"0") => {
                has("method")
            }
            // JSON may have only the fields that the rules need.
            Writer::EnvoyJson | Writer::OtherJson => {
                !has("level") || ["method", "path", "response_code", "status"].into_iter().any(has)
            }
            _ => has("method"),
        }
    }

    /// Adds a field, unless its value is what logs write for none, or for one that they hide.
    pub fn add(&mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, [u8]>>) {
        let value = value.into();
        if !matches!(&*value, b"" | b"-" | b"REDACTED") {
            self.fields.push((name.into(), value));
        }
    }

    /// Case does not count in a name, nor `-` against `_`, nor a leading `:`, `@` or `http_`.
    pub fn get(&self, wanted: &str) -> Option<&[u8]> {
        let fold = |byte: u8| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
        let is_wanted = |name: &str| {
            let ends_in_it =
                name.len().checked_sub(wanted.len()).and_then(|start| name.split_at_checked(start));
            ends_in_it.is_some_and(|(prefix, rest)| {
                matches!(prefix, "" | ":" | "@" | "http_")
                    && rest.bytes().map(fold).eq(wanted.bytes().map(fold))
            })
        };
        self.fields.iter().find(|(name, _)| is_wanted(name)).map(|(_, value)| &**value)
    }
}

/// The name of a field, and its value.
pub type Found<'a> = (&'a str, &'a [u8]);

pub struct LoggedRequest<'a> {
    pub record: &'a Record<'a>,
    pub reading: Reading<'a>,
}

impl<'a> LoggedRequest<'a> {
    /// The field that `--field` gives for `name`.
    fn given(&self, name: &str) -> Option<&'a str> {
        self.reading
            .field_names
            .iter()
            .find(|given| given.name.eq_ignore_ascii_case(name))
            .map(|given| &*given.field)
    }

    fn first_of(&self, fields: &[&'a str]) -> Option<Found<'a>> {
        fields.iter().find_map(|field| Some((*field, self.record.get(field)?)))
    }

    /// The field that `--field` gives for this part or, without one, the first of the usual ones that the line has.
    fn field_of(&self, part: &str) -> Option<Found<'a>> {
        match self.given(part) {
            Some(field) => self.first_of(&[field]),
            None => self.first_of(USUAL_FIELDS.iter().find(|(name, _)| *name == part)?.1),
        }
    }

    pub fn part(&self, name: &str) -> Option<Found<'a>> {
        match name {
            "address" => client_among(self.hops(), self.reading.trusted_proxies.unwrap_or(1)),
            _ => self.field_of(name),
        }
    }

    fn text(&self, name: &str) -> Option<(&'a str, &'a str)> {
        self.field_of(name).and_then(|(field, value)| Some((field, str::from_utf8(value).ok()?)))
    }

    /// The addresses that the request came through, the proxy's peer first, as forward auth gets them.
    fn hops(&self) -> impl Iterator<Item = Found<'a>> {
        let items = |list: Option<Found<'a>>| {
            list.into_iter().flat_map(|(field, list)| {
                list.rsplit(|byte| *byte == b',').map(move |item| (field, item.trim_ascii()))
            })
        };
        let peer = self.field_of("address");
        let forwarded = self.given("address").is_none().then(|| self.first_of(&FORWARDED_FOR)).flatten();
        // Envoy logs the header with its peer appended, and as the downstream address the one that it took from there.
        let is_listed = self.reading.trusted_proxies > Some(1)
            && peer.is_some_and(|(field, peer)| {
                field.starts_with("downstream_")
                    && items(forwarded).any(|(_, hop)| client_address(hop) == client_address(peer))
            });
        items(peer.filter(|_| !is_listed)).chain(items(forwarded))
    }

    /// Whether the address that was taken may be a balancer's: no flag says, and the header names another before it.
    pub fn may_be_from_balancer(&self) -> bool {
        let mut hops = self.hops().filter_map(|(_, hop)| client_address(hop));
        let is_settled = self.reading.trusted_proxies.is_some() || self.given("address").is_some();
        !is_settled && hops.next().is_some_and(|taken| hops.any(|other| other != taken))
    }

    /// When the request began. Its time is an RFC 3339 date, the combined format's date, or a number since the Unix
    /// epoch in any usual unit.
    pub fn time(&self) -> Option<Micros> {
        let (field, text) = self.text("time")?;
        let time = if let Ok(number) = text.parse::<f64>() {
            let in_micros = [1e6, 1e3, 1.0, 1e-3].map(|factor| (number * factor).round() as Micros);
            in_micros.into_iter().find(|time| (1_000_000_000 * SECOND..LATEST).contains(time))
        } else {
            instant(text.parse().or_else(|_| jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text)).ok()?)
        };
        let is_of_end =
            (field == "msec" || self.record.writer == Writer::Caddy) && !self.has_doubtful_duration();
        Some(time?.saturating_sub(is_of_end.then(|| self.duration()).flatten().unwrap_or(0)))
    }

    pub fn has_status_429(&self) -> bool {
        self.text("status").is_some_and(|(_, status)| status == "429")
    }

    /// A bare number whose unit is not known is taken as milliseconds.
    pub fn duration(&self) -> Option<Micros> {
        let (field, text) = self.text("duration")?;
        let Ok(number) = text.parse::<f64>() else { return crate::duration::parse(text).ok().map(micros) };
        let in_micros = match self.unit_of(field).unwrap_or(DurationUnit::Ms) {
            DurationUnit::S => 1e6,
            DurationUnit::Ms => 1e3,
            DurationUnit::Us => 1.0,
            DurationUnit::Ns => 1e-3,
        };
        Some(((number * in_micros).round() as Micros).min(LATEST))
    }

    pub fn has_doubtful_duration(&self) -> bool {
        self.text("duration")
            .is_some_and(|(field, text)| self.unit_of(field).is_none() && text.parse::<f64>().is_ok())
    }

    fn unit_of(&self, field: &str) -> Option<DurationUnit> {
        self.reading.duration_unit.or(match (field, self.record.writer) {
            ("request_time", _) | ("duration", Writer::Caddy) => Some(DurationUnit::S),
            ("duration_ms", _) | ("duration", Writer::Envoy | Writer::Istio | Writer::EnvoyJson) => {
                Some(DurationUnit::Ms)
            }
            ("duration", Writer::Traefik) => Some(DurationUnit::Ns),
            _ => None,
        })
    }
}

impl HttpRequest for LoggedRequest<'_> {
    fn method(&self) -> Option<&[u8]> {
        Some(self.part("method")?.1)
    }

    fn target(&self) -> Option<&[u8]> {
        Some(self.part("path")?.1)
    }

    fn host(&self) -> Option<&[u8]> {
        Some(self.part("host")?.1)
    }

    /// Other text counts as no address, or the clients of a misread log would share one bucket.
    fn address(&self) -> Option<&[u8]> {
        Some(self.part("address")?.1).filter(|text| client_address(text).is_some())
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        match (self.given(name), self.record.writer) {
            (Some(field), _) => self.record.get(field),
            _ if name == "host" => self.host(),
            (None, Writer::Caddy) => self.record.get(&format!("request.headers.{name}")),
            (None, Writer::Traefik) => self.record.get(&format!("request_{name}")),
            // Istio logs this one header under another name.
            _ if name == "x-request-id" => self.record.get(name).or_else(|| self.record.get("request_id")),
            _ => self.record.get(name),
        }
    }
}
