//! The certificates that people make by hand, in every role, against peers that use other TLS libraries.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use crate::support::certificate_kinds::{Issued, Recipe, rsa_key};
use crate::support::certificates::Leaf;
use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::grpc::request;
use crate::support::process::free_port;
use crate::support::redis::Redis;
use crate::support::sentinel::MASTER_NAME;
use crate::support::tls_front::TlsFront;
use crate::support::weir::{self, Setup, Weir, daily};
use crate::support::xds::XdsServer;

/// Runs `test` with a leaf, the file of its authority, and whether the leaf names `localhost`.
fn with_each_kind(test: impl Fn(&Leaf, &str, bool)) {
    let self_signed = Recipe { key: rsa_key(2048), ..Recipe::authority() }.self_signed();
    eprintln!("self-signed");
    test(&self_signed.files, &self_signed.files.certificate, true);
    eprintln!("version 1");
    test(&Recipe::version_1().signed_by(&self_signed).files, &self_signed.files.certificate, false);
}

fn on_tls_redis(url: &str, own: &Leaf, authority: &str) -> Setup {
    Weir::setup()
        .rules(&daily(1))
        .redis_at(url)
        .env("REDIS_TLS", true)
        .env("REDIS_TLS_CACERT", authority)
        .env("REDIS_TLS_CLIENT_CERT", &own.certificate)
        .env("REDIS_TLS_CLIENT_KEY", &own.key)
}

fn assert_limits(weir: &Weir, user: &str) {
    assert_eq!([(); 2].map(|()| weir.client().admits("test", &[user])), [true, false]);
}

#[test]
fn to_redis_in_both_versions_of_tls() {
    with_each_kind(|leaf, authority, has_name| {
        let port = free_port();
        let redis = Redis::start_tls(port, &leaf.certificate, &leaf.key, authority);
        for version in ["TLSv1.2", "TLSv1.3"] {
            redis.call(&["CONFIG", "SET", "tls-protocols", version]);
            let setup = on_tls_redis(&format!("localhost:{port}"), leaf, authority);
            let weir = setup.env("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", !has_name).start();
            assert_limits(&weir, &format!("user={version}"));
        }
    });
}

#[test]
fn to_redis_by_the_systems_authorities() {
    let (own, port) = (Recipe::authority().self_signed(), free_port());
    let Leaf { certificate, key } = &own.files;
    let _redis = Redis::start_tls(port, certificate, key, certificate);
    let setup = on_tls_redis(&format!("localhost:{port}"), &own.files, "");
    assert_limits(&setup.env("SSL_CERT_FILE", certificate).start(), "user=ann");
}

#[test]
fn to_redis_under_a_trusted_intermediate() {
    let (root, port) = (Recipe::authority().self_signed(), free_port());
    let intermediate = Recipe::authority().signed_by(&root);
    let issued = Recipe::default().signed_by(&intermediate);
    let own = &issued.files;
    let _redis = Redis::start_tls(port, &own.certificate, &own.key, &root.files.certificate);
    let setup = on_tls_redis(&format!("localhost:{port}"), own, &intermediate.files.certificate);
    assert_limits(&setup.start(), "user=ann");
}

#[test]
fn to_a_sentinel_and_its_leader() {
    with_each_kind(|leaf, authority, _| {
        let (leader_port, port) = (free_port(), free_port());
        let _leader = Redis::start_tls(leader_port, &leaf.certificate, &leaf.key, authority);
        let configuration = format!(
            "tls-port {port}\ntls-cert-file {}\ntls-key-file {}\ntls-ca-cert-file {authority}\n\
             tls-replication yes\nsentinel monitor {MASTER_NAME} 127.0.0.1 {leader_port} 1\n",
            leaf.certificate, leaf.key
        );
        let _sentinel = Redis::start_configured(free_port(), &configuration, &["--sentinel"]);
        let setup = on_tls_redis(&format!("{MASTER_NAME},localhost:{port}"), leaf, authority);
        let setup = setup.env("REDIS_TYPE", "sentinel").env("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", true);
        assert_limits(&setup.start(), "user=ann");
    });
}

#[test]
fn a_bad_certificate_of_redis_is_explained_to_the_caller_and_in_the_log() {
    let root = Recipe::authority().self_signed();
    let own = Recipe::default().signed_by(&root);
    let cases: [(Issued, &str); 3] = [
        (Recipe { days: [-2, -1], ..Recipe::default() }.signed_by(&root), "GMT: renew it"),
        (Recipe::version_1().signed_by(&root), "or set REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true"),
        (Recipe::authority().self_signed(), "if it is self-signed, in REDIS_TLS_CACERT"),
    ];
    for (served, fix) in cases {
        let port = free_port();
        let authority = &root.files.certificate;
        let _redis = Redis::start_tls(port, &served.files.certificate, &served.files.key, authority);
        let weir = on_tls_redis(&format!("localhost:{port}"), &own.files, authority).start();
        let error = weir.client().send(request("test", &["user=ann"])).unwrap_err();
        assert!(error.message().ends_with(fix), "{error}");
        weir.process.wait_for_log(fix);
    }
}

#[test]
fn on_the_grpc_port_in_both_directions() {
    with_each_kind(|leaf, authority, has_name| {
        let weir = Weir::setup()
            .rules(&daily(1))
            .env("GRPC_SERVER_USE_TLS", true)
            .env("GRPC_SERVER_TLS_CERT", &leaf.certificate)
            .env("GRPC_SERVER_TLS_KEY", &leaf.key)
            .env("GRPC_CLIENT_TLS_CACERT", authority)
            .start();
        let mut bootstrap = Bootstrap::plain();
        bootstrap.use_mutual_tls(leaf, authority);
        let envoy = Envoy::start(bootstrap, &[&weir]);
        assert_eq!([(); 2].map(|()| envoy.get("/", &[("x-user", "ann")]).status), [200, 429]);

        let mut openssl = Command::new("openssl");
        openssl.args(["s_client", "-tls1_3", "-verify_return_error", "-connect", &weir.grpc_address()]);
        openssl.args(["-CAfile", authority, "-cert", &leaf.certificate, "-key", &leaf.key]);
        let output = openssl.stdin(Stdio::null()).output().unwrap();
        assert!(output.status.success(), "{output:?}");

        let mut call = weir::command();
        call.args(["call", "test", "user=bob", "--address", &weir.grpc_address()]);
        call.args(["--server-name", "localhost", "--cacert", authority]);
        let output = call.args(["--cert", &leaf.certificate, "--key", &leaf.key]).output().unwrap();
        let is_nameless = String::from_utf8_lossy(&output.stderr).contains("no subject alternative name");
        assert!(if has_name { output.status.success() } else { is_nameless }, "{output:?}");
    });
}

#[test]
fn to_an_xds_server() {
    with_each_kind(|leaf, authority, has_name| {
        // xDS has no setting that skips the name, so a nameless certificate can only be Weir's own.
        let other = Recipe::authority().self_signed();
        let served = if has_name { leaf } else { &other.files };
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let server = XdsServer::start(address, "default", None);
        let front = TlsFront::start(served, authority, address.port());
        let weir = Weir::setup()
            .env("CONFIG_TYPE", "GRPC_XDS_SOTW")
            .env("FORCE_START_WITHOUT_INITIAL_CONFIG", true)
            .env("CONFIG_GRPC_XDS_SERVER_URL", format!("localhost:{}", front.port))
            .env("CONFIG_GRPC_XDS_SERVER_USE_TLS", true)
            .env("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &served.certificate)
            .env("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &leaf.certificate)
            .env("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &leaf.key)
            .start();
        server.deliver(&[crate::xds::daily(7)]);
        assert!(weir.debug_page("/rlconfig").contains("requests_per_unit=7"));
    });
}
