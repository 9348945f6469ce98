//! `weir health`: the health check of an image that has no shell and no curl.

use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};

use super::streams::{complain, print};
use crate::failure::Failure;
use crate::http_client::{HttpClient, HttpLimits};
use crate::settings::{Reader, Settings};

const TIMEOUT: Duration = Duration::from_secs(2);
const LIMITS: HttpLimits =
    HttpLimits { connect_timeout: TIMEOUT, timeout: TIMEOUT, max_reply_bytes: 4096, max_idle_connections: 0 };

/// Ask a running service whether it is ready for traffic
///
/// The exit status is 0 if /ready passes, and otherwise 1.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir health --address 127.0.0.1:8080")]
pub struct Args {
    /// The service's HTTP listener as host:port, by default where HOST and PORT put it
    #[arg(long, short)]
    address: Option<String>,
    /// Ask /healthcheck instead, for a probe that restarts the service
    #[arg(long)]
    live: bool,
}

pub fn run(args: Args) -> ExitCode {
    let address = args.address.unwrap_or_else(own_address);
    let path = if args.live { "/healthcheck" } else { "/ready" };
    match probe(&address, path) {
        Ok(Answer { status: StatusCode::OK, .. }) => {
            print(b"healthy\n");
            return ExitCode::SUCCESS;
        }
        Ok(Answer { status, body }) => complain(format!("unhealthy: {status} {:?}", body.trim())),
        Err(error) => complain(format!("unhealthy: no answer from {address}: {error}")),
    }
    ExitCode::FAILURE
}

fn own_address() -> String {
    Settings::read(&mut Reader::from_environment(), None).server.http.for_local_client()
}

struct Answer {
    status: StatusCode,
    body: String,
}

fn probe(address: &str, path: &str) -> Result<Answer, Failure> {
    let request = Request::get(format!("http://{address}{path}")).body(Bytes::new())?;
    let (head, body) = HttpClient::new(None, LIMITS).send_blocking(request)?.into_parts();
    // The status is the verdict. The body only explains it, so one that cannot be read is left out.
    Ok(Answer { status: head.status, body: String::from_utf8_lossy(&body.unwrap_or_default()).into_owned() })
}
