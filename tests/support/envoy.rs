//! A real Envoy, with a recording backend behind it.

use std::net::TcpStream;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::hmac;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::backend::Backend;
use super::certificates::Leaf;
use super::http::{self, Answer};
pub use super::process::envoy_program as program;
use super::process::{Process, free_port};
use super::weir::{Weir, repository};

const RATE_LIMIT_FILTER: &str = "envoy.filters.http.ratelimit";
const FLOOD_GUARD: &str = "flood_guard";

/// Envoy's configuration. It has a listener named `front`, and clusters named `weir` and `backend`.
pub struct Bootstrap(pub Value);

impl Bootstrap {
    /// Makes Envoy present `own` to Weir, and trust the authority in the file `authority`.
    pub fn use_mutual_tls(&mut self, own: &Leaf, authority: &str) {
        self.cluster("weir")["transport_socket"] = json!({
            "name": "envoy.transport_sockets.tls",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
                "common_tls_context": {
                    "validation_context": { "trusted_ca": { "filename": authority } },
                    "tls_certificates": [{
                        "certificate_chain": { "filename": own.certificate },
                        "private_key": { "filename": own.key },
                    }],
                },
            },
        });
    }

    /// Sends the header `x-user` as the descriptor `user` in the domain `test`. A failed call gives 500.
    pub fn plain() -> Self {
        Self::read("tests/support/envoy.yaml")
    }

    /// Reads a file of this repository, for a test in which one address plays many clients. So the guard against one
    /// address's flood is taken out, and the timeout is raised to one that a busy machine can keep.
    pub fn read(path: &str) -> Self {
        let mut bootstrap = Self::as_it_stands(path);
        bootstrap.rate_limit_filter()["timeout"] = json!("10s");
        let filters = bootstrap.connection_manager()["http_filters"].as_array_mut().unwrap();
        filters.retain(|filter| filter["name"] != FLOOD_GUARD);
        bootstrap
    }

    pub fn as_it_stands(path: &str) -> Self {
        Self(serde_yaml::from_slice(&std::fs::read(repository(path)).unwrap()).unwrap())
    }

    pub fn listener(&mut self) -> &mut Value {
        named(&mut self.0["static_resources"]["listeners"], "front")
    }

    pub fn flood_guard(&mut self) -> &mut Value {
        &mut named(&mut self.connection_manager()["http_filters"], FLOOD_GUARD)["typed_config"]
    }

    pub fn connection_manager(&mut self) -> &mut Value {
        &mut self.listener()["filter_chains"][0]["filters"][0]["typed_config"]
    }

    pub fn rate_limit_filter(&mut self) -> &mut Value {
        &mut named(&mut self.connection_manager()["http_filters"], RATE_LIMIT_FILTER)["typed_config"]
    }

    pub fn cluster(&mut self, name: &str) -> &mut Value {
        named(&mut self.0["static_resources"]["clusters"], name)
    }

    pub fn point(&mut self, cluster: &str, ports: impl IntoIterator<Item = u16>) {
        let endpoint = |port| json!({ "endpoint": { "address": loopback(port) } });
        let endpoints: Vec<Value> = ports.into_iter().map(endpoint).collect();
        // A cluster of names becomes one of addresses.
        self.cluster(cluster).as_object_mut().unwrap().remove("cluster_type");
        self.cluster(cluster)["load_assignment"] =
            json!({ "cluster_name": cluster, "endpoints": [{ "lb_endpoints": endpoints }] });
    }
}

fn named<'a>(list: &'a mut Value, name: &str) -> &'a mut Value {
    let found = list.as_array_mut().unwrap().iter_mut().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("the bootstrap has nothing named {name}"))
}

fn loopback(port: u16) -> Value {
    json!({ "socket_address": { "address": "127.0.0.1", "port_value": port } })
}

pub struct Envoy {
    pub process: Process,
    pub backend: Backend,
    pub port: u16,
    admin_port: u16,
    _file: NamedTempFile,
}

impl Envoy {
    /// With [`Bootstrap::plain`].
    pub fn before(weir: &Weir) -> Self {
        Self::start(Bootstrap::plain(), &[weir])
    }

    /// Moves every listener to a free port, and points the clusters at `weirs` and a new backend.
    pub fn start(bootstrap: Bootstrap, weirs: &[&Weir]) -> Self {
        Self::start_on_ports(bootstrap, weirs.iter().map(|weir| weir.port("GRPC_PORT")))
    }

    /// Like `start`, for any rate limit services on these ports.
    pub fn start_on_ports(mut bootstrap: Bootstrap, ports: impl IntoIterator<Item = u16>) -> Self {
        bootstrap.point("weir", ports);
        Self::start_as_pointed(bootstrap)
    }

    /// Like `start`, for a bootstrap that already says where Weir is.
    pub fn start_as_pointed(mut bootstrap: Bootstrap) -> Self {
        let backend = Backend::start();
        bootstrap.point("backend", [backend.port]);
        let Bootstrap(mut config) = bootstrap;
        let (port, admin_port) = (free_port(), free_port());
        for listener in config["static_resources"]["listeners"].as_array_mut().unwrap() {
            listener["address"] = loopback(if listener["name"] == "front" { port } else { free_port() });
        }
        config["admin"] = json!({ "address": loopback(admin_port) });
        let file = NamedTempFile::with_suffix(".json").unwrap();
        std::fs::write(&file, config.to_string()).unwrap();
        let mut command = Command::new(program());
        command.args(["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"]);
        command.args(["--file-flush-interval-msec", "20", "--config-path"]).arg(file.path());
        let mut process = Process::start(&mut command);
        let ready = format!("http://127.0.0.1:{admin_port}/ready");
        process.wait_until_ready(|| {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
                && http::send("GET", &ready, &[], "").is_ok_and(|answer| answer.status == 200)
        });
        Self { process, backend, port, admin_port, _file: file }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    #[track_caller]
    pub fn get(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        http::get(&self.url(path), headers)
    }

    /// Sends a request that the backend will hold, and does not wait. Dropping the stream hangs up.
    pub fn hold(&self, path: &str, headers: &[(&str, &str)]) -> TcpStream {
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let request =
            format!("GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\nx-hold: 1\r\n{headers}\r\n");
        http::open(self.port, request.as_bytes())
    }

    /// A page of Envoy's admin port, such as `/config_dump`.
    pub fn admin_page(&self, path: &str) -> String {
        http::get(&format!("http://127.0.0.1:{}{path}", self.admin_port), &[]).body
    }

    /// One of Envoy's own counters or gauges, such as `cluster.weir.upstream_cx_total`.
    pub fn stat(&self, name: &str) -> u64 {
        let page = self.admin_page(&format!("/stats?filter={name}"));
        http::number_in(&page, name).unwrap_or_else(|| panic!("Envoy has no {name}"))
    }

    /// The sum of the counters whose names end so. Envoy makes some only when it first counts.
    pub fn stat_sum(&self, ending: &str) -> u64 {
        let page = self.admin_page(&format!("/stats?filter={ending}$"));
        page.lines().filter_map(|line| line.rsplit_once(": ")?.1.parse::<u64>().ok()).sum()
    }
}

/// An `authorization` header with these claims, signed with the key of the recipe for plans.
pub fn example_token(mut claims: Value) -> String {
    claims["iss"] = json!("https://login.example");
    let body = format!("{}.{}", BASE64.encode(r#"{"alg":"HS256"}"#), BASE64.encode(claims.to_string()));
    let key = hmac::Key::new(hmac::HMAC_SHA256, b"an-example-key-that-everyone-knows");
    format!("Bearer {body}.{}", BASE64.encode(hmac::sign(&key, body.as_bytes())))
}
