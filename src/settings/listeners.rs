//! Where Weir listens, how many threads answer, and how it stops.

use std::path::PathBuf;
use std::time::Duration;

use super::Reader;
use crate::server::forward_auth::ForwardAuthSettings;
use crate::server::grpc::GrpcSettings;
use crate::server::http::{HttpLimits, JsonFrom};
use crate::server::{Address, Lifetime, ServerSettings, TlsSettings};
use crate::tls::Identity;

/// Each thread has its own connections to Redis, and more threads make smaller groups. Past this many
/// Redis is the limit, so a large machine with no CPU limit gets no more by default.
const MOST_THREADS_BY_DEFAULT: usize = 8;
const HOUR: Duration = Duration::from_secs(3600);

pub fn read(reader: &mut Reader) -> ServerSettings {
    let grpc = grpc(reader);
    // `/json` takes the same calls as gRPC, and would be a way around its client certificates.
    let demands_certificates = grpc.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
    let json_from = reader
        .choice("WEIR_JSON_FROM", &[("anywhere", JsonFrom::Anywhere), ("loopback", JsonFrom::Loopback)]);
    ServerSettings {
        grpc,
        json_from: json_from.unwrap_or(if demands_certificates {
            JsonFrom::Loopback
        } else {
            JsonFrom::Anywhere
        }),
        http: address(reader, "HOST", "PORT", 8080),
        http_tls: https(reader, "WEIR_HTTP_TLS_CERT", "WEIR_HTTP_TLS_KEY"),
        debug: address(reader, "DEBUG_HOST", "DEBUG_PORT", 6070),
        http_limits: HttpLimits {
            max_connections: reader.number("WEIR_HTTP_MAX_CONNECTIONS", 1..=1_000_000).unwrap_or(1024),
            timeout: endless_if_zero(reader.duration("WEIR_HTTP_TIMEOUT", Duration::from_secs(30))),
            routes_read_bodies: false,
        },
        forward_auth: forward_auth(reader),
        health_needs_rules: reader.flag("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", false),
        shutdown_delay: reader.duration("WEIR_SHUTDOWN_DELAY", Duration::from_secs(5)),
        drain_timeout: reader.duration("WEIR_DRAIN_TIMEOUT", Duration::from_secs(10)),
    }
}

fn grpc(reader: &mut Reader) -> GrpcSettings {
    let tcp = address(reader, "GRPC_HOST", "GRPC_PORT", 8081);
    // This follows the container's CPU limit.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    GrpcSettings {
        address: reader.text("GRPC_UDS").map_or(tcp, |path| Address::Unix(path.into())),
        threads: reader
            .number("WEIR_THREADS", 1..=256)
            .unwrap_or((cores - 1).clamp(1, MOST_THREADS_BY_DEFAULT)),
        max_connections: reader.number("WEIR_GRPC_MAX_CONNECTIONS", 1..=1_000_000).unwrap_or(50_000),
        lifetime: Lifetime {
            age: endless_if_zero(reader.duration("GRPC_MAX_CONNECTION_AGE", 24 * HOUR)),
            grace: endless_if_zero(reader.duration("GRPC_MAX_CONNECTION_AGE_GRACE", HOUR)),
        },
        tls: tls(reader),
    }
}

pub fn trusted_proxies(reader: &mut Reader) -> Option<usize> {
    reader.number("WEIR_TRUSTED_PROXIES", 1..=32)
}

fn forward_auth(reader: &mut Reader) -> ForwardAuthSettings {
    ForwardAuthSettings {
        trusted_proxies: trusted_proxies(reader).unwrap_or(1),
        timeout: endless_if_zero(reader.duration("WEIR_AUTH_TIMEOUT", Duration::from_secs(1))),
        // Each held call has a connection, so this is above the default of WEIR_MAX_HELD_CALLS.
        max_connections: reader.number("WEIR_AUTH_MAX_CONNECTIONS", 1..=1_000_000).unwrap_or(16_384),
    }
}

fn address(reader: &mut Reader, host: &str, port: &str, default_port: u16) -> Address {
    Address::Tcp {
        host: reader.host(host, "0.0.0.0"),
        port: reader.number(port, 0..=u16::MAX).unwrap_or(default_port),
    }
}

fn endless_if_zero(duration: Duration) -> Duration {
    if duration.is_zero() { Lifetime::ENDLESS } else { duration }
}

/// The TLS of an HTTP listener, which has it if its files are named.
pub fn https(reader: &mut Reader, certificate: &str, key: &str) -> Option<TlsSettings> {
    let Identity { certificate, key } = reader.identity(certificate, key)?;
    Some(TlsSettings { certificate, key, client_ca: None, client_name: None })
}

fn tls(reader: &mut Reader) -> Option<TlsSettings> {
    const NAMES: [&str; 4] =
        ["GRPC_SERVER_TLS_CERT", "GRPC_SERVER_TLS_KEY", "GRPC_CLIENT_TLS_CACERT", "GRPC_CLIENT_TLS_SAN"];
    reader
        .ignore("GRPC_SERVER_TLS_CA_CERT", "client certificates are checked against GRPC_CLIENT_TLS_CACERT");
    if !reader.flag("GRPC_SERVER_USE_TLS", false) {
        for name in NAMES {
            reader.ignore(name, "GRPC_SERVER_USE_TLS is off");
        }
        return None;
    }
    let [certificate, key, client_ca, client_name] = NAMES.map(|name| reader.text(name));
    for (name, _) in NAMES.iter().zip([&certificate, &key]).filter(|(_, value)| value.is_none()) {
        reader.refuse(name, "must name a PEM file when GRPC_SERVER_USE_TLS is on");
    }
    if client_name.is_some() && client_ca.is_none() {
        reader.refuse("GRPC_CLIENT_TLS_SAN", "cannot be checked without GRPC_CLIENT_TLS_CACERT");
    }
    let client_ca = client_ca.map(PathBuf::from);
    Some(TlsSettings { certificate: certificate?.into(), key: key?.into(), client_ca, client_name })
}

#[cfg(test)]
#[test]
fn client_certificates_close_json_to_other_hosts_unless_it_is_opened() {
    let from = |variables: &[(&str, &str)]| read(&mut Reader::new(variables.iter().copied())).json_from;
    let all = [
        ("GRPC_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_TLS_CERT", "certificate.pem"),
        ("GRPC_SERVER_TLS_KEY", "key.pem"),
        ("GRPC_CLIENT_TLS_CACERT", "authority.pem"),
        ("WEIR_JSON_FROM", "anywhere"),
    ];
    assert_eq!(
        [3, 4, 5].map(|count| from(&all[..count])),
        [JsonFrom::Anywhere, JsonFrom::Loopback, JsonFrom::Anywhere]
    );
}
