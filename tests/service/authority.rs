//! Any `:authority` is served, and whatever else HTTP/2 rejects is counted and logged.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use serde_json::json;

use crate::support::certificates::Authority;
use crate::support::envoy::{Bootstrap, Envoy};
use crate::support::frames::{HELLO, RawClient, framed};
use crate::support::grpc::{Code, request};
use crate::support::process::wait_until;
use crate::support::proto::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use crate::support::weir::{Weir, daily};
use crate::support::{http, runtime};

const ISTIO_NAME: &str = "outbound|8081||limits.ops.svc.cluster.local";

/// As under Istio, a failed call admits. The header `x-filler` goes along with each call.
fn as_under_istio(uses_oghttp2: bool) -> Bootstrap {
    let mut bootstrap = Bootstrap::plain();
    bootstrap.rate_limit_filter()["failure_mode_deny"] = json!(false);
    bootstrap.rate_limit_filter()["rate_limit_service"]["grpc_service"] = json!({
        "envoy_grpc": { "cluster_name": ISTIO_NAME },
        "initial_metadata": [{ "key": "x-filler", "value": "%REQ(x-filler)%" }],
    });
    let options = &mut bootstrap.cluster("weir")["typed_extension_protocol_options"];
    options["envoy.extensions.upstreams.http.v3.HttpProtocolOptions"]["explicit_http_config"] =
        json!({ "http2_protocol_options": { "use_oghttp2_codec": uses_oghttp2 } });
    bootstrap
}

/// The fillers turn HPACK's table over every few calls, and some need a CONTINUATION frame.
#[track_caller]
fn assert_admits_100_of_300(weir: &Weir, mut bootstrap: Bootstrap, user: &str) {
    bootstrap.cluster("weir")["name"] = json!(ISTIO_NAME);
    let envoy = Envoy::start_as_pointed(bootstrap);
    let statuses = (0..300).map(|number| {
        let filler = format!("{number}{}", "~".repeat(if number % 50 == 49 { 40_000 } else { 3 * number }));
        envoy.get("/", &[("x-user", user), ("x-filler", &filler)]).status
    });
    assert_eq!(Vec::from_iter(statuses), [vec![200; 100], vec![429; 200]].concat());
    assert_eq!([weir.stat("weir.rejected.call"), weir.stat("weir.rejected.connection")], [0, 0]);
}

/// A relay for one connection. It cuts each header block into several frames, and each frame into several writes.
fn splitting_relay(server_port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || -> std::io::Result<()> {
        let (mut client, mut server) =
            (listener.accept()?.0, TcpStream::connect(("127.0.0.1", server_port))?);
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut answers, mut to_client) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || std::io::copy(&mut answers, &mut to_client));
        std::io::copy(&mut (&mut client).take(24), &mut server)?;
        let (mut random, mut head) = (fastrand::Rng::with_seed(1), [0; 9]);
        while client.read_exact(&mut head).is_ok() {
            let [a, b, c, kind, flags, ref stream @ ..] = head;
            let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
            client.read_exact(&mut payload)?;
            let frame = |kind, flags, part: &[u8]| {
                [&(part.len() as u32).to_be_bytes()[1..], &[kind, flags], stream, part].concat()
            };
            let bytes = if kind == 1 {
                let (first, second) = payload.split_at(random.usize(..payload.len().min(100)));
                [frame(1, flags & !4, first), frame(9, flags & 4, second)].concat()
            } else {
                frame(kind, flags, &payload)
            };
            for piece in bytes.chunks(random.usize(1..30).max(bytes.len() / 20)) {
                server.write_all(piece)?;
                thread::yield_now();
            }
        }
        server.shutdown(Shutdown::Both)
    });
    port
}

#[test]
fn an_istio_name_is_limited_with_both_of_envoys_codecs_however_its_headers_are_split() {
    let weir = Weir::setup().rules(&daily(100)).start();
    for uses_oghttp2 in [false, true] {
        for port in [weir.port("GRPC_PORT"), splitting_relay(weir.port("GRPC_PORT"))] {
            let mut bootstrap = as_under_istio(uses_oghttp2);
            bootstrap.point("weir", [port]);
            assert_admits_100_of_300(&weir, bootstrap, &format!("{uses_oghttp2}-{port}"));
        }
    }
}

#[test]
fn an_istio_name_is_limited_over_tls() {
    let authority = Authority::generate();
    let (own, envoys) = (authority.issue(&["weir"]), authority.issue(&["envoy"]));
    let weir = Weir::setup()
        .rules(&daily(100))
        .env("GRPC_SERVER_USE_TLS", true)
        .env("GRPC_SERVER_TLS_CERT", &own.certificate)
        .env("GRPC_SERVER_TLS_KEY", &own.key)
        .start();
    let mut bootstrap = as_under_istio(false);
    bootstrap.point("weir", [weir.port("GRPC_PORT")]);
    bootstrap.use_mutual_tls(&envoys, &authority.certificate());
    assert_admits_100_of_300(&weir, bootstrap, "ann");
}

#[test]
fn an_istio_name_is_limited_over_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weir.sock");
    let weir = Weir::setup().rules(&daily(100)).env("GRPC_UDS", path.display()).start();
    let mut bootstrap = as_under_istio(true);
    let endpoint = json!({ "endpoint": { "address": { "pipe": { "path": path } } } });
    bootstrap.cluster("weir")["load_assignment"] =
        json!({ "cluster_name": "weir", "endpoints": [{ "lb_endpoints": [endpoint] }] });
    assert_admits_100_of_300(&weir, bootstrap, "ann");
}

#[test]
fn odd_hosts_are_served_on_both_ports() {
    let weir = Weir::start(&daily(0));
    let mut client = RawClient::connect(weir.port("GRPC_PORT"));
    let body = r#"{"domain":"test","descriptors":[{"entries":[{"key":"user","value":"ann"}]}]}"#;
    for host in [ISTIO_NAME, "", "café", "a b", "/run/weir.sock", "a:b:c", "%2Frun"] {
        let stream = client.begin_with(&[(":authority", host)], &[("host", host)]);
        client.send_last(stream, &framed(&request("test", &["user=ann"])));
        assert_eq!(client.verdict(stream), Some(Code::OverLimit), "{host}");

        let status = |host: &str, path: &str| {
            let head = format!("POST {path} HTTP/1.1\r\nhost: {host}\r\nconnection: close");
            let request = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            http::read_until_closed(http::open(weir.port("PORT"), request.as_bytes()))[9..12].to_owned()
        };
        assert_eq!(status(host, "/json"), "429", "{host}");
        assert_eq!(status(host, "/auth/test"), status("weir", "/auth/test"), "{host}");
    }
}

#[test]
fn what_http2_rejects_is_counted_and_logged() {
    let weir = Weir::start(&daily(0));
    let port = weir.port("GRPC_PORT");
    let mut client = RawClient::connect(port);
    let cancelled = client.begin_with(&[], &[]);
    client.reset(cancelled);
    for forbidden in [("connection", "close"), ("te", "gzip"), ("content-length", "many")] {
        let stream = client.begin_with(&[], &[forbidden]);
        client.send_last(stream, &framed(&request("test", &["user=ann"])));
        assert_eq!(client.verdict(stream), None);
    }
    let mut oversized = tonic::Request::new(request("test", &["user=ann"]));
    for _ in 0..30 {
        oversized.metadata_mut().append("x-large", "a".repeat(10_000).parse().unwrap());
    }
    let mut grpc = RateLimitServiceClient::new(weir.client().channel);
    assert!(runtime().block_on(grpc.should_rate_limit(oversized)).is_err());
    wait_until("each reset is counted", || weir.stat("weir.rejected.call") == 4);
    assert_eq!(weir.stat("weir.rejected.connection"), 0);

    let unknown_index = [HELLO, b"\0\0\x01\x01\x04\0\0\0\x01\xfe"].concat();
    let openings: [&[u8]; 3] =
        [&unknown_index, b"PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n", b"GET / HTTP/1.1\r\n\r\n"];
    for (count, opening) in (1..).zip(openings) {
        let _open = http::open(port, opening);
        wait_until("the connection is counted", || weir.stat("weir.rejected.connection") == count);
    }
    for warning in ["reset a call", "ended a connection"] {
        weir.process.wait_for_log(&format!("HTTP/2 {warning} on the gRPC port"));
    }
    let log = weir.process.log();
    assert!(log.contains("PROTOCOL_ERROR: its headers") && log.contains("PROTOCOL_ERROR: a frame"), "{log}");
    assert!(log.matches("HTTP/2 reset a call").count() < 4, "{log}");
}
