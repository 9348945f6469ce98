//! Calls the admin API.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use http::header::{AUTHORIZATION, EXPECT};
use http::{HeaderValue, Method, Request, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::admin::{AdminSettings, Problem, WARNING_HEADER};
use crate::cli::streams::complain;
use crate::failure::Failure;
use crate::http_client::{HttpClient, HttpError, HttpLimits};
use crate::settings::{Reader, admin};
use crate::tls::{ClientTls, SettingNames};

const LIMITS: HttpLimits = HttpLimits {
    connect_timeout: Duration::from_secs(5),
    // Enough for the largest import, and for any export.
    timeout: Duration::from_secs(300),
    max_reply_bytes: usize::MAX,
    max_idle_connections: 0,
};
const TLS_SETTINGS: SettingNames = SettingNames { authority: "--cacert", server_name: "--address" };

/// The service answered with an error status.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(pub String);

pub struct Client {
    last_warnings: RefCell<Vec<HeaderValue>>,
    http: HttpClient,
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
        let tls = is_tls.then(|| ClientTls::trusting(authority, TLS_SETTINGS));
        tls.as_ref().map(ClientTls::load).transpose()?;
        Ok(Self {
            http: HttpClient::new(tls, LIMITS),
            is_tls,
            address,
            token,
            last_warnings: RefCell::default(),
        })
    }

    /// Like `send`, for an answer in JSON.
    pub fn json<R: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> Result<R, Failure> {
        let text = self.send(method, path, body)?;
        Ok(serde_json::from_str(&text)
            .map_err(|_| format!("{} is not Weir's admin listener", self.address))?)
    }

    /// Sends one request, prints the answer's warnings, and returns its body.
    pub fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<String, Failure> {
        let answer = self.exchange(method, path, body)?;
        for warning in answer.headers().get_all(WARNING_HEADER) {
            // Each page of a list repeats the warnings of the one before.
            if !self.last_warnings.borrow().contains(warning) {
                complain(format!("warning: {}", warning.to_str().unwrap_or_default()));
            }
        }
        self.last_warnings.replace(answer.headers().get_all(WARNING_HEADER).iter().cloned().collect());
        if answer.status().is_success() {
            return Ok(answer.into_body());
        }
        Err(Box::new(Rejected(match serde_json::from_str(answer.body()) {
            Ok(Problem { field: Some(field), detail, .. }) => format!("{field}: {detail}"),
            Ok(Problem { detail, .. }) => detail,
            Err(_) => format!("{} answered {}; is it Weir's admin listener?", self.address, answer.status()),
        })))
    }

    fn unreachable(&self, error: HttpError) -> String {
        let hint = match (error.has_hung_up, self.is_tls) {
            (true, true) => "; if the listener has no TLS, begin --address with http://",
            (true, false) => "; if the listener has TLS, begin --address with https://",
            (false, _) => "",
        };
        format!("cannot reach {}: {error}{hint}", self.address)
    }

    fn exchange(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Response<String>, Failure> {
        let scheme = if self.is_tls { "https" } else { "http" };
        let mut request = Request::builder().method(method).uri(format!("{scheme}://{}{path}", self.address));
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        if !body.is_empty() {
            // The service rejects a wrong token without reading the body. Asking first gets that answer
            // through, where sending a large body would only break the connection.
            request = request.header(EXPECT, "100-continue");
        }
        let request =
            request.body(body.into()).map_err(|error| format!("cannot reach {}: {error}", self.address))?;
        let (head, body) =
            self.http.send_blocking(request).map_err(|error| self.unreachable(error))?.into_parts();
        let body = body.map_err(|error| self.unreachable(error))?;
        Ok(Response::from_parts(head, String::from_utf8_lossy(&body).into_owned()))
    }
}

/// Percent-encodes `text` for a path segment.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
