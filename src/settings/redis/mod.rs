//! `BACKEND_TYPE` and the `REDIS_*` variables.

mod location;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use self::location::{Kind, locate};
use super::Reader;
use crate::store::redis::{Auth, ClockSource, Endpoint, Login, RedisSettings, ServerConfig, Topology};
use crate::tls::ClientTls;

const MIN_STALL_TIMEOUT: Duration = Duration::from_millis(20);
const MEMCACHE_SUFFIXES: [&str; 9] = [
    "HOST_PORT",
    "MAX_IDLE_CONNS",
    "SRV",
    "SRV_REFRESH",
    "TLS",
    "TLS_CLIENT_CERT",
    "TLS_CLIENT_KEY",
    "TLS_CACERT",
    "TLS_SKIP_HOSTNAME_VERIFICATION",
];

/// The settings that have no meaning without Redis, beside those that begin with `REDIS_`.
const ONLY_FOR_REDIS: [&str; 7] = [
    "CACHE_KEY_PREFIX",
    "WEIR_ADOPT_COUNTERS",
    "WEIR_BATCH_WAIT",
    "WEIR_CLOCK",
    "WEIR_NODES",
    "WEIR_REDIS_STALL_TIMEOUT",
    "WEIR_STORE_QUEUE",
];

#[derive(Clone, Copy, PartialEq)]
enum Backend {
    Redis,
    Memory,
    Memcache,
}

/// The settings for Redis, or `None` for the embedded store.
pub fn read(reader: &mut Reader, config_flag_given: bool) -> Option<RedisSettings> {
    let backends = [("redis", Backend::Redis), ("memory", Backend::Memory), ("memcache", Backend::Memcache)];
    let backend = reader.choice("BACKEND_TYPE", &backends);
    let has_per_second = reader.flag("REDIS_PERSECOND", false);
    let is_named = reader.text("REDIS_URL").is_some() || has_per_second;
    let uses_redis = backend.map_or(is_named || !config_flag_given, |backend| backend == Backend::Redis);
    match backend {
        Some(Backend::Memcache) => reader.refuse(
            "BACKEND_TYPE",
            "memcached cannot check several limits in one atomic step; use redis, or memory on a single node",
        ),
        Some(Backend::Memory) if is_named => {
            reader.notes.push("BACKEND_TYPE=memory: the Redis that is named is not used".to_owned());
        }
        _ => {}
    }

    let main = server(reader, "REDIS_", "/var/run/nutcracker/ratelimit.sock", uses_redis);
    let per_second_default = "/var/run/nutcracker/ratelimitpersecond.sock";
    let per_second = server(reader, "REDIS_PERSECOND_", per_second_default, uses_redis && has_per_second);
    let health_check_active_connection = reader.flag("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", false);
    for name in ["INITIAL_INTERVAL", "MAX_INTERVAL", "MAX_ELAPSED_TIME"] {
        reader.ignore(
            &format!("REDIS_STARTUP_{name}"),
            "Weir starts without Redis and keeps trying to reach it",
        );
    }
    reader.ignore("REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR", "Weir always reconnects after READONLY");
    for suffix in MEMCACHE_SUFFIXES {
        reader.ignore(&format!("MEMCACHE_{suffix}"), "Weir does not use memcached");
    }
    if !uses_redis && !reader.is_set("BACKEND_TYPE") {
        refuse_settings_for_redis(reader);
    }
    Some(RedisSettings { main: main?, per_second, health_check_active_connection })
}

/// Stops a start that falls back to the embedded store although its settings expect Redis. The URL has probably gone
/// missing, and each node would admit the whole limit.
fn refuse_settings_for_redis(reader: &mut Reader) {
    // Only known names count, since Kubernetes sets `REDIS_PORT` and others for a Service named `redis`.
    let prefixed = reader.known.iter().map(String::as_str).filter(|name| name.starts_with("REDIS_"));
    let set: Vec<&str> = prefixed.chain(ONLY_FOR_REDIS).filter(|name| reader.is_set(name)).collect();
    if !set.is_empty() {
        let cause = format!(
            "is empty, but there are settings for Redis ({}). Set it or --redis, or set BACKEND_TYPE=memory to \
             count in this process alone",
            set.join(", ")
        );
        reader.refuse("REDIS_URL", cause);
    }
}

/// Reads every variable that starts with `prefix`, so that none is reported as unknown. Gives the
/// server's settings only if it `is_used` and they are valid.
fn server(
    reader: &mut Reader,
    prefix: &'static str,
    default_url: &str,
    is_used: bool,
) -> Option<ServerConfig> {
    let name = |suffix: &str| format!("{prefix}{suffix}");
    let kinds = [("single", Kind::Single), ("sentinel", Kind::Sentinel), ("cluster", Kind::Cluster)];
    let kind = reader.choice(&name("TYPE"), &kinds).unwrap_or(Kind::Single);
    let socket_types = [("unix", true), ("tcp", false), ("tcp4", false), ("tcp6", false)];
    let wants_socket = reader.choice(&name("SOCKET_TYPE"), &socket_types);
    let url = reader.text_or(&name("URL"), default_url);
    let mut auth = login(reader, &name("AUTH"));
    let mut sentinel_auth = login(reader, &name("SENTINEL_AUTH"));
    let wants_tls = reader.flag(&name("TLS"), false);
    let tls = tls(reader);
    let key_prefix = reader.text_or("CACHE_KEY_PREFIX", "");
    let clock = reader.choice("WEIR_CLOCK", &[("store", ClockSource::Store), ("node", ClockSource::Node)]);
    let connect_timeout = reader.parsed(&name("TIMEOUT"), crate::duration::parse);
    let stall_timeout = reader.duration_from("WEIR_REDIS_STALL_TIMEOUT", MIN_STALL_TIMEOUT);
    for suffix in ["POOL_SIZE", "POOL_ON_EMPTY_BEHAVIOR"] {
        reader.ignore(&name(suffix), "each thread has one connection to each primary");
    }
    for suffix in ["PIPELINE_WINDOW", "PIPELINE_LIMIT", "CLUSTER_PIPELINE_PARALLELISM"] {
        reader.ignore(&name(suffix), "requests that wait for Redis travel together in one call");
    }
    // The variables that both servers share are read twice.
    let mut seen = std::collections::BTreeSet::new();
    reader.errors.retain(|error| seen.insert(error.clone()));
    if !is_used {
        return None;
    }

    let located = locate(kind, &url, wants_socket);
    let (topology, extras) = located.map_err(|cause| reader.refuse(&name("URL"), cause)).ok()?;
    let uses_tls = wants_tls || extras.tls;
    if uses_tls && matches!(topology, Topology::Single(Endpoint::Unix(_))) {
        reader.refuse(&name("TLS"), "TLS cannot be used on a Unix socket");
    }
    let from_url = if kind == Kind::Sentinel { &mut sentinel_auth } else { &mut auth };
    *from_url = extras.complete(from_url.clone());
    if extras.user.as_ref().is_some_and(|user| user != "default") && !matches!(from_url, Auth::Fixed(_)) {
        reader.notes.push(format!(
            "{}: the user is ignored, since the URL has no password; write redis://USER:PASSWORD@HOST, or \
             USER:PASSWORD in a password file",
            name("URL")
        ));
    }
    if extras.has_unknown_options {
        reader
            .notes
            .push(format!("{}: options other than username, password and db are ignored", name("URL")));
    }
    let defaults = ServerConfig::new(topology);
    let stall_timeout = stall_timeout.unwrap_or(defaults.stall_timeout);
    // In envoyproxy/ratelimit REDIS_TIMEOUT covers only the dial, so it may be too short for a handshake.
    let connect_timeout =
        connect_timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(defaults.connect_timeout);
    Some(ServerConfig {
        variable_prefix: prefix,
        auth,
        sentinel_auth,
        database: extras.database,
        tls: uses_tls.then_some(tls),
        key_prefix,
        clock: clock.unwrap_or(defaults.clock),
        connect_timeout: connect_timeout.max(stall_timeout),
        stall_timeout,
        ..defaults
    })
}

fn login(reader: &mut Reader, name: &str) -> Auth {
    let file_name = format!("{name}_FILE");
    match (reader.text(name), reader.text(&file_name)) {
        (Some(_), Some(_)) => {
            reader.refuse(&file_name, format!("set either this or {name}, not both"));
            Auth::None
        }
        (Some(text), None) => Auth::Fixed(Login::parse(&text)),
        (None, file) => file.map_or(Auth::None, |path| Auth::File(path.into())),
    }
}

fn tls(reader: &mut Reader) -> ClientTls {
    let authority = reader.text("REDIS_TLS_CACERT").map(PathBuf::from);
    ClientTls {
        identity: reader.identity("REDIS_TLS_CLIENT_CERT", "REDIS_TLS_CLIENT_KEY"),
        checks_name: !reader.flag("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", false),
        ..ClientTls::also_trusting(authority, ServerConfig::TLS_SETTINGS)
    }
}
