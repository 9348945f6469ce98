//! Calls the admin API.

use std::path::PathBuf;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Method, Request, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};

use super::tls::TlsConnector;
use crate::admin::{AdminSettings, Problem, WARNING_HEADER};
use crate::cli::http_client;
use crate::failure::Failure;
use crate::settings::{Reader, admin};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The time for one whole call, which is enough for the largest import.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

/// The service answered with an error status.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(String);

pub struct Client {
    agent: Agent,
    is_tls: bool,
    address: String,
    token: Option<String>,
}

impl Client {
    /// A client for `address`, or else for the admin listener that the environment describes. It speaks TLS if the
    /// address begins with `https://`, or has no scheme and an authority or the listener's certificate is known.
    pub fn new(address: Option<String>, authority: Option<PathBuf>) -> Result<Self, Failure> {
        let mut reader = Reader::from_environment();
        let mut authority = authority.or(admin::authority(&mut reader));
        let address = match address {
            Some(given) => given.trim_end_matches('/').to_owned(),
            None => {
                let AdminSettings { address, tls, .. } = admin::read(&mut reader);
                authority = authority.or(tls.map(|tls| tls.certificate));
                address.ok_or("WEIR_ADMIN_PORT is off; name a service with --address")?.for_local_client()
            }
        };
        let token = admin::secret(&mut reader);
        if let Some(error) = reader.errors.pop() {
            return Err(error.into());
        }
        let (is_tls, address) = match address.split_once("://") {
            None => (authority.is_some(), address),
            Some((scheme @ ("http" | "https"), rest)) => (scheme == "https", rest.to_owned()),
            Some(_) => return Err("--address must be HOST:PORT, or begin with http:// or https://".into()),
        };
        let config = http_client::config(CONNECT_TIMEOUT, CALL_TIMEOUT);
        let agent = if is_tls {
            let connector = ().chain(TcpConnector::default()).chain(TlsConnector::new(authority.as_ref())?);
            Agent::with_parts(config, connector, DefaultResolver::default())
        } else {
            config.new_agent()
        };
        Ok(Self { agent, is_tls, address, token })
    }

    /// Like `send`, for an answer in JSON.
    pub fn json<R: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> Result<R, Failure> {
        let text = self.send(method, path, body)?;
        Ok(serde_json::from_str(&text)
            .map_err(|_| format!("{} is not Weir's admin listener", self.address))?)
    }

    /// Sends one request, prints the answer's warnings, and returns its body.
    pub fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<String, Failure> {
        let answer = self.exchange(method, path, body);
        let answer =
            answer.map_err(|error| format!("cannot reach {}: {}", self.address, self.explain(&error)))?;
        for warning in answer.headers().get_all(WARNING_HEADER) {
            eprintln!("warning: {}", warning.to_str().unwrap_or_default());
        }
        if answer.status().is_success() {
            return Ok(answer.into_body());
        }
        Err(Box::new(Rejected(match serde_json::from_str(answer.body()) {
            Ok(Problem { field: Some(field), detail, .. }) => format!("{field}: {detail}"),
            Ok(Problem { detail, .. }) => detail,
            Err(_) => format!("{} answered {}; is it Weir's admin listener?", self.address, answer.status()),
        })))
    }

    fn explain(&self, error: &ureq::Error) -> String {
        use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
        let has_hung_up = matches!(error, ureq::Error::Io(cause) if matches!(cause.kind(), ConnectionReset | UnexpectedEof));
        match (has_hung_up, self.is_tls) {
            (true, true) => format!("{error}; if the listener has no TLS, begin --address with http://"),
            (true, false) => format!("{error}; if the listener has TLS, begin --address with https://"),
            _ => crate::tls::explain(&format!("{error:?}")).unwrap_or_else(|| error.to_string()),
        }
    }

    fn exchange(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Response<String>, ureq::Error> {
        let scheme = if self.is_tls { "https" } else { "http" };
        let mut request = Request::builder().method(method).uri(format!("{scheme}://{}{path}", self.address));
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let response = if body.is_empty() {
            self.agent.run(request.body(())?)
        } else {
            // The service rejects a wrong token without reading the body. Asking first gets that answer
            // through, where sending a large body would only break the connection.
            self.agent.run(request.header(http::header::EXPECT, "100-continue").body(body)?)
        };
        let (head, mut body) = response?.into_parts();
        // An export can be far larger than the client's default limit.
        let text = body.with_config().limit(u64::MAX).lossy_utf8(true).read_to_string()?;
        Ok(Response::from_parts(head, text))
    }
}

/// Percent-encodes `text` for a path segment.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
