//! `weir call`: asks a running service, and prints the answer as a person would read it.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tonic::metadata::MetadataValue;

use super::admin::text::span;
use super::streams::{complain, print};
use crate::dialer::GrpcTarget;
use crate::failure::{Failure, root_cause};
use crate::proto::envoy::extensions::common::ratelimit::v3::{RateLimitDescriptor, rate_limit_descriptor};
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus};
use crate::proto::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use crate::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use crate::proto::{CHECK_METADATA, LOOK_METADATA, NEVER_FITS_METADATA};
use crate::rules::{TICKET_KEY, Unit, descriptor};
use crate::server::rls::json;
use crate::tls::{ClientTls, Identity, SettingNames};

/// Ask a running service, as Envoy would
///
/// The call is real and is charged, unless it is a look. The exit status is 0 if the request is
/// admitted, 1 if it is refused and 2 if there is no answer.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  weir call shop client=client-42
  weir call shop client=client-42 client=client-42,route=exports --cost 0")]
pub struct Args {
    domain: String,
    /// Each as key=value,key=value
    #[arg(required = true, value_name = "DESCRIPTOR")]
    descriptors: Vec<String>,
    /// The service's gRPC listener, as host:port or unix:PATH
    #[arg(long, short, default_value = "127.0.0.1:8081")]
    address: String,
    /// The cost for each descriptor; 0 is the same as --look, unless a descriptor has a ticket
    #[arg(long)]
    cost: Option<u64>,
    /// Only say what the answer would be, and change nothing
    #[arg(long, conflicts_with = "refund")]
    look: bool,
    /// Give the cost back instead of charging it
    #[arg(long)]
    refund: bool,
    /// How long to wait for the answer
    #[arg(long, default_value = "5s", value_parser = crate::duration::parse)]
    timeout: Duration,
    /// Print the answer in proto3 JSON
    #[arg(long)]
    json: bool,
    /// Use TLS, and trust this CA
    #[arg(long, value_name = "PEM")]
    cacert: Option<PathBuf>,
    /// The client certificate, for mutual TLS
    #[arg(long, value_name = "PEM", requires_all = ["key", "cacert"])]
    cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "PEM", requires = "cert")]
    key: Option<PathBuf>,
    /// The name to expect in the service's certificate, if not the host
    #[arg(long, value_name = "NAME", requires = "cacert")]
    server_name: Option<String>,
}

pub fn run(args: Args) -> ExitCode {
    match call(&args) {
        Ok(Code::OverLimit) => ExitCode::FAILURE,
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            complain(format!("error: {error}"));
            ExitCode::from(2)
        }
    }
}

fn call(args: &Args) -> Result<Code, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (metadata, response, _) = runtime.block_on(send(args, request(args)?))?.into_parts();
    let never_fitting = metadata.get_all(NEVER_FITS_METADATA);
    let never_fitting = Vec::from_iter(never_fitting.iter().filter_map(|it| it.to_str().ok()?.parse().ok()));
    let text = match args.json {
        true => String::from_utf8(json::write_response(&response))? + "\n",
        false => describe(&args.descriptors, &response, &never_fitting)?,
    };
    print(text.as_bytes());
    Ok(response.overall_code())
}

fn request(args: &Args) -> Result<RateLimitRequest, Failure> {
    let to_descriptor = |text: &String| {
        let entries = descriptor::parse(text)?.into_iter();
        Ok(RateLimitDescriptor {
            entries: entries
                .map(|it| rate_limit_descriptor::Entry { key: it.key, value: it.value })
                .collect(),
            limit: None,
            hits_addend: args.cost,
            is_negative_hits: args.refund,
        })
    };
    let descriptors = args.descriptors.iter().map(to_descriptor).collect::<Result<_, Failure>>()?;
    Ok(RateLimitRequest { domain: args.domain.clone().into(), descriptors, hits_addend: 0 })
}

async fn send(args: &Args, request: RateLimitRequest) -> Result<tonic::Response<RateLimitResponse>, Failure> {
    let unreachable = |error: &dyn Error| format!("cannot reach {}: {}", args.address, root_cause(error));
    let channel = target(args)?.connect().await.map_err(|error| unreachable(&error))?;
    let is_report =
        request.descriptors.iter().flat_map(|it| &it.entries).any(|entry| entry.key == TICKET_KEY);
    let mut request = tonic::Request::new(request);
    let is_look = args.look || (args.cost == Some(0) && !is_report);
    let flag = if is_look { LOOK_METADATA } else { CHECK_METADATA };
    request.metadata_mut().insert(flag, MetadataValue::from_static("true"));
    request.set_timeout(args.timeout);
    match RateLimitServiceClient::new(channel).should_rate_limit(request).await {
        Ok(response) => Ok(response),
        Err(status) => Err(match status.source() {
            Some(error) => unreachable(error).into(),
            None => format!("{} answered {:?}: {}", args.address, status.code(), status.message()).into(),
        }),
    }
}

fn target(args: &Args) -> Result<GrpcTarget, Failure> {
    let identity = args.cert.clone().zip(args.key.clone());
    let settings = SettingNames { authority: "--cacert", server_name: "--server-name" };
    let tls = (args.cacert.is_some() || args.address.starts_with("https://")).then(|| ClientTls {
        identity: identity.map(|(certificate, key)| Identity { certificate, key }),
        server_name: args.server_name.clone(),
        ..ClientTls::trusting(args.cacert.clone(), settings)
    });
    GrpcTarget::new(&args.address, tls, args.timeout)
}

/// `never_fitting` has the positions of the descriptors for which no wait would help.
fn describe(
    descriptors: &[String],
    response: &RateLimitResponse,
    never_fitting: &[usize],
) -> Result<String, std::fmt::Error> {
    let mut text = format!("{}\n", response.overall_code().as_str_name());
    let width = descriptors.iter().map(|descriptor| descriptor.chars().count()).max().unwrap_or(0);
    for (index, (descriptor, status)) in descriptors.iter().zip(&response.statuses).enumerate() {
        writeln!(text, "  {descriptor:width$}  {}", describe_status(status, never_fitting.contains(&index)))?;
    }
    for (title, headers) in [
        ("Headers for the client", &response.response_headers_to_add),
        ("Headers for the backend", &response.request_headers_to_add),
    ] {
        if !headers.is_empty() {
            writeln!(text, "{title}:")?;
        }
        for header in headers {
            writeln!(text, "  {}: {}", header.key, header.value)?;
        }
    }
    if !response.raw_body.is_empty() {
        writeln!(text, "Body:\n  {}", String::from_utf8_lossy(&response.raw_body).trim_end())?;
    }
    Ok(text)
}

fn describe_status(status: &DescriptorStatus, never_fits: bool) -> String {
    let refused = status.code() == Code::OverLimit;
    let Some(limit) = &status.current_limit else {
        return match status.limit_remaining {
            _ if refused => "refused".to_owned(),
            0 => "no limit applies".to_owned(),
            u32::MAX => "unlimited".to_owned(),
            left => format!("{left} left"),
        };
    };
    let window = match (Unit::from_number(limit.unit), limit.unit_multiplier) {
        (None, _) => "in flight".to_owned(),
        (Some(unit), Some(multiplier @ 2..)) => format!("per {multiplier} {}s", unit.name()),
        (Some(unit), _) => format!("per {}", unit.name()),
    };
    let left = if refused { "over the limit".to_owned() } else { format!("{} left", status.limit_remaining) };
    let name = if limit.name.is_empty() { String::new() } else { format!(" ({})", limit.name) };
    if never_fits {
        return format!("{left}; {} {window}{name}, so no wait makes this cost fit", limit.requests_per_unit);
    }
    let reset = status.duration_until_reset.filter(|reset| reset.seconds > 0).map(|reset| {
        format!(", {} in {}", if refused { "retry" } else { "full again" }, span(reset.seconds as f64))
    });
    format!("{left}; {} {window}{name}{}", limit.requests_per_unit, reset.unwrap_or_default())
}
