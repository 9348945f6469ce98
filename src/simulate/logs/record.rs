//! One line of an access log as named fields, and the request that those describe.

use std::borrow::Cow;

use crate::algorithm::{Micros, SECOND};
use crate::rules::requests::HttpRequest;
use crate::simulate::arrivals::instant;
use crate::simulate::simulation::LATEST;

/// The names that Envoy's documentation, Istio, Envoy Gateway and nginx give each part of a request, the best first.
const USUAL_FIELDS: [(&str, &[&str]); 7] = [
    ("time", &["start_time", "timestamp", "time", "time_iso8601", "time_local", "msec", "ts"]),
    ("method", &["method", "request_method"]),
    ("path", &["path", "x_envoy_origin_path", "request_uri", "uri"]),
    ("host", &["authority", "host"]),
    (
        "address",
        &[
            "downstream_remote_address",
            "downstream_remote_address_without_port",
            "remote_address",
            "remote_addr",
            "client_ip",
            "address",
            "x_forwarded_for",
        ],
    ),
    ("status", &["response_code", "status"]),
    ("duration", &["duration"]),
];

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

#[derive(Default)]
pub struct Record<'a> {
    fields: Vec<(Cow<'a, str>, Cow<'a, [u8]>)>,
}

impl<'a> Record<'a> {
    /// Adds a field, unless its value is the `-` or the empty text that logs write for none.
    pub fn add(&mut self, name: impl Into<Cow<'a, str>>, value: impl Into<Cow<'a, [u8]>>) {
        let value = value.into();
        if !matches!(&*value, b"" | b"-") {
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

pub struct LoggedRequest<'a> {
    pub record: &'a Record<'a>,
    pub field_names: &'a [FieldName],
}

impl LoggedRequest<'_> {
    /// The field that `--field` gives for `name` or, without one, the first of `usual` that the line has.
    fn find(&self, name: &str, usual: &[&str]) -> Option<&[u8]> {
        match self.field_names.iter().find(|given| given.name.eq_ignore_ascii_case(name)) {
            Some(given) => self.record.get(&given.field),
            None => usual.iter().find_map(|field| self.record.get(field)),
        }
    }

    fn part(&self, name: &str) -> Option<&[u8]> {
        self.find(name, USUAL_FIELDS.iter().find(|(part, _)| *part == name)?.1)
    }

    fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.part(name)?).ok()
    }

    /// An RFC 3339 date, the combined format's date, or a number since the Unix epoch in any usual unit.
    pub fn time(&self) -> Option<Micros> {
        let text = self.text("time")?;
        if let Ok(number) = text.parse::<f64>() {
            let in_micros = [1e6, 1e3, 1.0, 1e-3].map(|factor| (number * factor).round() as Micros);
            return in_micros.into_iter().find(|time| (1_000_000_000 * SECOND..LATEST).contains(time));
        }
        instant(text.parse().or_else(|_| jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text)).ok()?)
    }

    pub fn has_status_429(&self) -> bool {
        self.text("status") == Some("429")
    }

    /// The log has it in milliseconds.
    pub fn duration(&self) -> Option<Micros> {
        Some((self.text("duration")?.parse::<f64>().ok()? * 1000.0) as Micros)
    }
}

impl HttpRequest for LoggedRequest<'_> {
    fn method(&self) -> Option<&[u8]> {
        self.part("method")
    }

    fn target(&self) -> Option<&[u8]> {
        self.part("path")
    }

    fn host(&self) -> Option<&[u8]> {
        self.part("host")
    }

    /// Of a list, the last: that is the one which the proxy added, and the client cannot choose.
    fn address(&self) -> Option<&[u8]> {
        self.part("address")?.rsplit(|byte| *byte == b',').next()
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        // Istio logs this one header under another name.
        self.find(name, &[name, if name == "x-request-id" { "request_id" } else { name }])
    }
}
