//! `weir health`: the health check of an image that has no shell and no curl.

use std::process::ExitCode;
use std::time::Duration;

use http::StatusCode;

use super::http_client;
use super::streams::print;
use crate::settings::{Reader, Settings};

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: u64 = 4096;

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
        Ok(Answer { status, body }) => eprintln!("unhealthy: {status} {:?}", body.trim()),
        Err(error) => eprintln!("unhealthy: no answer from {address}: {error}"),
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

fn probe(address: &str, path: &str) -> Result<Answer, ureq::Error> {
    let agent = http_client::agent(TIMEOUT, TIMEOUT);
    let mut response = agent.get(format!("http://{address}{path}")).call()?;
    // The status is the verdict. The body only explains it, so one that cannot be read is left out.
    let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_string();
    Ok(Answer { status: response.status(), body: body.unwrap_or_default() })
}
