//! `weir health`: the health check of an image that has no shell and no curl.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};

use super::streams::{complain, print};
use crate::failure::Failure;
use crate::http_client::{HttpClient, HttpLimits};
use crate::settings::{Reader, Settings};
use crate::tls::{ClientTls, SettingNames};

const TIMEOUT: Duration = Duration::from_secs(2);
const LIMITS: HttpLimits =
    HttpLimits { connect_timeout: TIMEOUT, timeout: TIMEOUT, max_reply_bytes: 4096, max_idle_connections: 0 };
const TLS_SETTINGS: SettingNames = SettingNames { authority: "--cacert", server_name: "--address" };

/// Ask a running service whether it is ready for traffic
///
/// The exit status is 0 if /ready passes, and otherwise 1.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir health --address 127.0.0.1:8080")]
pub struct Args {
    /// The service's HTTP listener as host:port, with https:// for TLS; by default where HOST and PORT put it
    #[arg(long, short)]
    address: Option<String>,
    /// Speak TLS, and trust the authorities in this PEM file; with no address, by default WEIR_HTTP_TLS_CERT
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Ask /healthcheck instead, for a probe that restarts the service
    #[arg(long)]
    live: bool,
}

pub fn run(args: Args) -> ExitCode {
    let (address, tls) = listener(args.address, args.cacert);
    let path = if args.live { "/healthcheck" } else { "/ready" };
    match probe(&address, tls, path) {
        Ok(Answer { status: StatusCode::OK, .. }) => {
            print(b"healthy\n");
            return ExitCode::SUCCESS;
        }
        Ok(Answer { status, body }) => complain(format!("unhealthy: {status} {:?}", body.trim())),
        Err(error) => complain(format!("unhealthy: no answer from {address}: {error}")),
    }
    ExitCode::FAILURE
}

/// The listener's host and port, and its TLS.
fn listener(address: Option<String>, authority: Option<PathBuf>) -> (String, Option<ClientTls>) {
    let trusting = |authority| ClientTls::trusting(authority, TLS_SETTINGS);
    let Some(address) = address else {
        let own = Settings::read(&mut Reader::from_environment(), None).server;
        let authority = authority.or(own.http_tls.map(|tls| tls.certificate));
        // The certificate is for the name by which others know the service, and not for this address.
        let tls = authority.map(|file| ClientTls { checks_name: false, ..trusting(Some(file)) });
        return (own.http.for_local_client(), tls);
    };
    match address.trim_end_matches('/').split_once("://") {
        Some(("https", rest)) => (rest.to_owned(), Some(trusting(authority))),
        Some(("http", rest)) => (rest.to_owned(), None),
        _ => (address, authority.map(|file| trusting(Some(file)))),
    }
}

struct Answer {
    status: StatusCode,
    body: String,
}

fn probe(address: &str, tls: Option<ClientTls>, path: &str) -> Result<Answer, Failure> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let request = Request::get(format!("{scheme}://{address}{path}")).body(Bytes::new())?;
    let (head, body) = HttpClient::new(tls, LIMITS).send_blocking(request)?.into_parts();
    // The status is the verdict. The body only explains it, so one that cannot be read is left out.
    Ok(Answer { status: head.status, body: String::from_utf8_lossy(&body.unwrap_or_default()).into_owned() })
}
