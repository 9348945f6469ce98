//! Sends what has changed since the last flush as StatsD or DogStatsD lines, by TCP or UDP.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use regex::Captures;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket, lookup_host};

use super::catalog;
use crate::telemetry::Metrics;
use crate::telemetry::family::Value;
use crate::telemetry::instruments::Distribution;
use crate::telemetry::series::STATS;
use crate::telemetry::settings::{Dialect, StatsdSettings, TagSuffix};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// A datagram of this size fits an Ethernet frame.
const MAX_DATAGRAM_BYTES: usize = 1432;
/// With a pause after each burst, a receiver's default buffer does not overflow.
const DATAGRAMS_IN_BURST: usize = 32;

#[derive(Clone)]
pub struct Statsd {
    settings: Arc<StatsdSettings>,
    metrics: Arc<Metrics>,
    sent: Arc<Mutex<Sent>>,
}

impl Statsd {
    pub fn new(settings: &StatsdSettings, metrics: Arc<Metrics>) -> Self {
        Self { settings: Arc::new(settings.clone()), metrics, sent: Arc::default() }
    }

    /// StatsD is on by default and often has no server, so a failure is only a debug line.
    pub async fn flush(&self) {
        let send = async { if self.settings.udp { self.send_udp().await } else { self.send_tcp().await } };
        let result = tokio::time::timeout(FLUSH_TIMEOUT, send).await.unwrap_or_else(|late| Err(late.into()));
        if let Err(error) = result {
            tracing::debug!(host = self.settings.host, port = self.settings.port, %error, "cannot reach StatsD");
        }
    }

    async fn lines(&self) -> io::Result<String> {
        let Self { settings, metrics, sent } = self.clone();
        Ok(tokio::task::spawn_blocking(move || sent.lock().advance(&metrics, &settings)).await?)
    }

    /// Counts are taken only once a new connection stands, so they outlast a server's absence.
    async fn send_tcp(&self) -> io::Result<()> {
        let mut stream = TcpStream::connect((self.settings.host.as_str(), self.settings.port)).await?;
        stream.write_all(self.lines().await?.as_bytes()).await?;
        stream.shutdown().await
    }

    async fn send_udp(&self) -> io::Result<()> {
        let addresses = lookup_host((self.settings.host.as_str(), self.settings.port)).await?;
        // UDP cannot tell which address listens. Agents on `localhost` mostly take IPv4 alone.
        let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
        let socket = match address {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
        };
        for (index, datagram) in datagrams(self.lines().await?.as_bytes()).enumerate() {
            socket.send_to(datagram, address).await?;
            if (index + 1) % DATAGRAMS_IN_BURST == 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        Ok(())
    }
}

/// Splits the text into datagrams of whole lines. A line too long for a datagram travels alone.
pub fn datagrams(mut lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let is_end = |byte: &u8| *byte == b'\n';
        let fitting = lines[..lines.len().min(MAX_DATAGRAM_BYTES)].iter().rposition(is_end);
        let end = fitting.or_else(|| lines.iter().position(is_end))?;
        lines.split_off(..=end)
    })
}

/// A timer is sent as at most this many values a flush, which is enough for a 99th percentile.
const MAX_TIMER_VALUES: u64 = 500;

/// The totals at the last flush, by name. Those of a rule are kept in its `RuleCounters`.
#[derive(Default)]
pub struct Sent(HashMap<String, Value>);

impl Sent {
    pub fn advance(&mut self, metrics: &Metrics, settings: &StatsdSettings) -> String {
        let mut lines = Lines { text: String::new(), settings };
        let before = std::mem::take(&mut self.0);
        for family in catalog::families(metrics) {
            let names: Vec<_> = family.samples.iter().map(|(label, _)| family.dotted_name(label)).collect();
            for (name, (_, value)) in names.into_iter().zip(family.samples) {
                match (&value, before.get(&name)) {
                    (Value::Counter(now), Some(Value::Counter(then))) => {
                        lines.count(&name, now.wrapping_sub(*then))
                    }
                    (Value::Counter(now), _) => lines.count(&name, *now),
                    // A leading minus would mean a decrease.
                    (Value::Gauge(gauge), _) => lines.push(&name, format_args!("{}|g", gauge.max(&0))),
                    (Value::Histogram(now), Some(Value::Histogram(then))) => {
                        lines.timer(&name, &now.since(then))
                    }
                    (Value::Histogram(now), _) => lines.timer(&name, now),
                }
                self.0.insert(name, value);
            }
        }
        for counters in metrics.series.all() {
            for (stat, count) in STATS.iter().zip(counters.take_unsent()).filter(|(_, count)| *count > 0) {
                lines.count(&format!("{}.{}.{stat}", catalog::RULE_PREFIX, counters.path()), count);
            }
        }
        lines.text
    }
}

struct Lines<'a> {
    text: String,
    settings: &'a StatsdSettings,
}

impl Lines<'_> {
    fn count(&mut self, name: &str, count: u64) {
        if count > 0 {
            self.push(name, format_args!("{count}|c"));
        }
    }

    /// Evenly spaced quantiles stand for the values, with a sample rate that restores their number.
    fn timer(&mut self, name: &str, observed: &Distribution) {
        let total = observed.count();
        let values = total.min(MAX_TIMER_VALUES);
        let rate = if values < total { format!("|@{}", values as f64 / total as f64) } else { String::new() };
        for index in 0..values {
            let share = (index as f64 + 0.5) / values as f64;
            let value = observed.quantile(share).ceil() / observed.steps_per_statsd_unit();
            self.push(name, format_args!("{value}|ms{rate}"));
        }
    }

    fn push(&mut self, name: &str, value: impl Display) {
        let Self { text, settings } = self;
        match &settings.dialect {
            Dialect::Statsd => {
                let _ = write!(text, "{name}{}:{value}", TagSuffix(&settings.tags));
            }
            Dialect::DogStatsd(mogrifiers) => {
                let mut tags = settings.tags.clone();
                let found = mogrifiers.iter().find_map(|rule| Some((rule, rule.pattern.captures(name)?)));
                let renamed = found.map(|(rule, groups)| {
                    // A comma from a request must not begin another tag.
                    let expanded = |template| expand(template, &groups).replace(',', "_");
                    tags.extend(rule.tags.iter().map(|(tag, value)| (tag.clone(), expanded(value))));
                    expand(&rule.name, &groups)
                });
                let _ = write!(text, "{}:{value}", renamed.as_deref().unwrap_or(name));
                for (index, (tag, value)) in tags.iter().enumerate() {
                    let _ = write!(text, "{}{tag}:{value}", if index == 0 { "|#" } else { "," });
                }
            }
        }
        text.push('\n');
    }
}

/// Unlike in `Captures::expand`, `$1_x` is group 1 and then `_x`.
fn expand(template: &str, groups: &Captures) -> String {
    let mut parts = template.split('$');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (digits, rest) = part.split_at(part.bytes().take_while(u8::is_ascii_digit).count());
        let _ = match digits.parse().ok().filter(|index| *index < groups.len()) {
            Some(index) => write!(text, "{}{rest}", groups.get(index).map_or("", |group| group.as_str())),
            None => write!(text, "${part}"),
        };
    }
    text
}
