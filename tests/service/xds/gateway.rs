//! Envoy Gateway's deployment of its rate limit service, for the process and for the image.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::{DOMAIN, USER, daily, without_unit};
use crate::support::certificates::{Authority, Leaf};
use crate::support::deployments::{ENVOY_GATEWAY, REDIS_AND_FILES, variables};
use crate::support::grpc::{Client, request};
use crate::support::process::{free_port, wait_until};
use crate::support::redis::Redis;
use crate::support::weir::Weir;
use crate::support::xds::{XdsServer, mutual_tls};
use crate::support::{avoid_end_of_hour, http};

/// Where a running Weir listens, each as `host:port`.
pub struct Listeners {
    pub grpc: String,
    pub http: String,
    pub metrics: String,
}

/// The certificates that Envoy Gateway makes: RSA keys in PKCS#1, and no extended key usage.
pub struct Gateway {
    authority: Authority,
    control_plane: Leaf,
}

impl Gateway {
    /// Writes the rate limit service's files into `certs`.
    pub fn new(certs: &Path) -> Self {
        let authority = Authority::generate();
        let service = authority.issue_rsa(&["*.envoy-gateway-system", "envoy-ratelimit"]);
        for (name, from) in
            [("ca.crt", authority.certificate()), ("tls.crt", service.certificate), ("tls.key", service.key)]
        {
            fs::copy(from, certs.join(name)).unwrap();
        }
        Self { control_plane: authority.issue_rsa(&["envoy-gateway", "localhost"]), authority }
    }

    fn xds_server(&self, address: SocketAddr) -> XdsServer {
        XdsServer::start(address, "envoy-ratelimit", Some(mutual_tls(&self.control_plane, &self.authority)))
    }

    fn envoy(&self, grpc: &str) -> Client {
        let Leaf { certificate, key } = self.authority.issue_rsa(&["*.envoy-gateway-system"]);
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(fs::read(self.authority.certificate()).unwrap()))
            .identity(Identity::from_pem(fs::read(certificate).unwrap(), fs::read(key).unwrap()))
            .domain_name("envoy-ratelimit");
        Client::over(Endpoint::from_shared(format!("https://{grpc}")).unwrap().tls_config(tls).unwrap())
    }

    /// Takes a Weir whose xDS server at `xds` is not up yet through rules, an update, a bad update and a
    /// restart of that server.
    pub fn exercise(&self, weir: &Listeners, xds: SocketAddr) {
        let healthcheck = format!("http://{}/healthcheck", weir.http);
        let is_alive = || http::send("GET", &healthcheck, &[], "").is_ok_and(|answer| answer.status == 200);
        wait_until("the liveness probe passes with no rules", is_alive);
        let ready = || http::get(&format!("http://{}/ready", weir.http), &[]).status;
        assert_eq!(ready(), 503);
        let envoy = self.envoy(&weir.grpc);
        wait_until("gRPC is served", || envoy.health("ratelimit").is_ok());
        // An OK would admit every request, even under failure_mode_deny.
        assert_eq!(envoy.send(request(DOMAIN, &[USER])).unwrap_err().code(), tonic::Code::Unavailable);

        let server = self.xds_server(xds);
        server.deliver(&[daily(2)]);
        wait_until("the node is ready", || ready() == 200);
        avoid_end_of_hour();
        assert_eq!([(); 3].map(|()| envoy.admits(DOMAIN, &[USER])), [true, true, false]);
        drop(server);
        assert!(is_alive() && !envoy.admits(DOMAIN, &[USER]), "the rules stay while the server is away");

        // These are version 1 again, like the rules in force.
        let server = self.xds_server(xds);
        server.deliver(&[daily(5)]);
        assert_eq!(envoy.remaining(DOMAIN, USER), 3);
        server.deliver(&[daily(10)]);
        assert_eq!(envoy.remaining(DOMAIN, USER), 8);

        let nack = server.exchange(&[without_unit()]);
        let cause = nack.error_detail.unwrap().message;
        assert!(cause.contains("httproute/default/shop") && cause.contains("no `unit`"), "{cause}");
        assert_eq!(nack.version_info, "2");
        assert_eq!(envoy.remaining(DOMAIN, USER), 8);

        server.deliver(&[daily(20)]);
        assert_eq!(envoy.remaining(DOMAIN, USER), 18);
        let metrics = http::get(&format!("http://{}/metrics", weir.metrics), &[]).body;
        for line in ["ratelimit_service_config_load_success 4", "ratelimit_service_config_load_error 1"] {
            assert!(metrics.lines().any(|found| found == line), "no {line} in {metrics}");
        }
    }
}

/// Only the paths and addresses differ from the real ones. The image's test has those too.
#[test]
fn works_in_envoy_gateways_environment() {
    let certs = tempfile::tempdir().unwrap();
    let (gateway, redis) = (Gateway::new(certs.path()), Redis::start());
    let (xds_port, metrics) = (free_port(), format!("127.0.0.1:{}", free_port()));
    let mut setup = Weir::setup();
    for (name, value) in variables(&[REDIS_AND_FILES, ENVOY_GATEWAY]) {
        setup = setup.env(name, value.replace("/certs", certs.path().to_str().unwrap()));
    }
    let weir = setup
        .redis(&redis)
        .env("CONFIG_GRPC_XDS_SERVER_URL", format!("localhost:{xds_port}"))
        .env("PROMETHEUS_ADDR", &metrics)
        .start();

    let http = format!("127.0.0.1:{}", weir.port("PORT"));
    gateway
        .exercise(&Listeners { grpc: weir.grpc_address(), http, metrics }, ([127, 0, 0, 1], xds_port).into());
}
