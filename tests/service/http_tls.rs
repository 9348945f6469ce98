//! TLS on the HTTP port.

use std::process::Command;

use crate::support::certificates::Authority;
use crate::support::http;
use crate::support::weir::{Weir, command, daily};

const CALL: &str = r#"{"domain": "test", "descriptors": [{"entries": [{"key": "user", "value": "bob"}]}]}"#;

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn checks_and_probes_come_over_tls_and_in_no_other_way() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let leaf = authority.issue(&["localhost"]);
    let files = [("WEIR_HTTP_TLS_CERT", &leaf.certificate), ("WEIR_HTTP_TLS_KEY", &leaf.key)];
    let setup = Weir::setup().rules(&(daily(2) + "requests: [[{ key: user, header: x-user }]]"));
    let weir = files.iter().fold(setup, |setup, (name, file)| setup.env(name, file)).start();
    let address = format!("https://localhost:{}", weir.port("PORT"));

    // Each status, and whether its request needed a new connection. One that stays open has gone to a worker.
    let thrice = |path: &str, arguments: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--cacert",
            &authority.certificate(),
            "-w",
            "%{http_code}:%{num_connects} ",
        ]);
        let url = format!("{address}{path}");
        printed(curl.args(arguments).args([["-o", "/dev/null", &url]; 3].concat()))
    };
    assert_eq!(thrice("/auth/test", &["-H", "x-user: a\x01nn"]), "200:1 200:0 429:0 ");
    assert_eq!(thrice("/json", &["-d", CALL]), "200:1 200:0 429:0 ");

    assert!(http::send("POST", &weir.url("PORT", "/json"), &[], CALL).is_err());
    weir.process.wait_for_log("unset WEIR_HTTP_TLS_CERT");

    let port = weir.port("PORT").to_string();
    assert_eq!(printed(command().arg("health").envs(files).env("PORT", &port)), "healthy\n");
    let health = |address: &str, trusted: &Authority| {
        printed(command().args(["health", "--address", address, "--cacert", &trusted.certificate()]))
    };
    assert_eq!(health(&address, &authority), "healthy\n");
    assert!(health(&address, &stranger).contains("--cacert"));
    assert!(health(&format!("127.0.0.1:{port}"), &authority).contains("not valid for name"));

    assert!(
        Weir::setup().env("WEIR_HTTP_TLS_KEY", &leaf.key).failure().contains("WEIR_HTTP_TLS_CERT: must name")
    );
}
