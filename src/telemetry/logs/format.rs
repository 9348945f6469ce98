//! One event as one line, in the two formats of envoyproxy/ratelimit.

use std::fmt::{Debug, Display, Write};

use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use crate::telemetry::settings::LogFormat;
use crate::telemetry::text;

const MAX_VALUE_BYTES: usize = 16 * 1024;

pub fn line(format: LogFormat, time: jiff::Timestamp, event: &Event) -> String {
    let level = match *event.metadata().level() {
        Level::ERROR => "error",
        Level::WARN => "warning",
        Level::INFO => "info",
        Level::DEBUG => "debug",
        Level::TRACE => "trace",
    };
    let mut fields = Fields { format, message: String::new(), rest: String::new() };
    event.record(&mut fields);
    let (message, rest) = (Quoted(&fields.message), &fields.rest);
    match format {
        LogFormat::Text => format!("time=\"{time:.3}\" level={level} msg={message}{rest}\n"),
        LogFormat::Json => {
            format!("{{\"@timestamp\":\"{time:.6}\",\"level\":\"{level}\",\"@message\":{message}{rest}}}\n")
        }
    }
}

struct Fields {
    format: LogFormat,
    message: String,
    rest: String,
}

impl Fields {
    fn push(&mut self, field: &Field, value: impl Display) {
        let _ = match self.format {
            LogFormat::Text => write!(self.rest, " {}={value}", field.name()),
            LogFormat::Json => write!(self.rest, ",{}:{value}", Quoted(field.name())),
        };
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || b"-._/:@+".contains(&byte);
        if field.name() == "message" {
            value.clone_into(&mut self.message);
        } else if self.format == LogFormat::Text
            && (1..256).contains(&value.len())
            && value.bytes().all(is_bare)
        {
            self.push(field, value);
        } else {
            self.push(field, Quoted(value));
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.push(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.push(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.push(field, value);
    }
}

/// A JSON string, cut to a bound. Text lines use it too, so no value can begin a line or a field.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let kept = &self.0[..self.0.floor_char_boundary(MAX_VALUE_BYTES)];
        let quotable = kept.replace('\\', "\\\\").replace('"', "\\\"");
        write!(out, "\"{}{}\"", text::escaped(&quotable), if kept.len() < self.0.len() { "…" } else { "" })
    }
}
