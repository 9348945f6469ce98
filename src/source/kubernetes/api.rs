//! Calls to the Kubernetes API server, as the pod's service account.

use std::fs;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::failure::{Failure, root_cause};
use crate::http_client::{HttpClient, HttpLimits};
use crate::tls::{ClientTls, SettingNames};

/// Where the kubelet mounts a service account.
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const LIMITS: HttpLimits = HttpLimits {
    connect_timeout: Duration::from_secs(5),
    timeout: Duration::from_secs(10),
    max_reply_bytes: 64 << 20,
    max_idle_connections: 2,
};

/// How often the log repeats that a call fails.
pub const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

/// An answer that is not a success.
#[derive(Debug, thiserror::Error)]
#[error("the Kubernetes API answers {status}: {message}")]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
}

impl Refusal {
    /// Reads a `Status` object.
    pub fn of(status: StatusCode, body: &Value) -> Self {
        Self { status, message: body["message"].as_str().unwrap_or_default().to_owned() }
    }
}

pub fn has_status(error: &Failure, status: StatusCode) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == status)
}

/// Whether the same call may work later, without an operator's help.
pub fn may_pass(error: &Failure) -> bool {
    !has_status(error, StatusCode::NOT_FOUND) && !has_status(error, StatusCode::FORBIDDEN)
}

pub struct Api {
    client: HttpClient,
    server: String,
    /// The pod's own namespace.
    pub namespace: String,
}

impl Api {
    pub fn in_pod(server: &str) -> Result<Self, Failure> {
        let namespace = account_file("namespace")?;
        let names = SettingNames {
            authority: "the service account's ca.crt",
            server_name: "KUBERNETES_SERVICE_HOST",
        };
        let tls = ClientTls::trusting(Some(Path::new(ACCOUNT).join("ca.crt")), names);
        tls.load()?;
        Ok(Self { client: HttpClient::new(Some(tls), LIMITS), server: server.to_owned(), namespace })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        self.send(Method::GET, path, None).await
    }

    /// The body of a `PATCH` is a merge patch.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Failure> {
        let (head, body) = self.client.send(self.request(method, path, body)?).await?.into_parts();
        if !head.status.is_success() {
            return Err(refusal(head.status, &body.unwrap_or_default()));
        }
        Ok(serde_json::from_slice(&body?)?)
    }

    /// Opens a watch. The caller bounds its time.
    pub async fn watch(&self, path: &str) -> Result<Lines, Failure> {
        let (head, body) = self.client.open(self.request(Method::GET, path, None)?).await?.into_parts();
        let mut lines = Lines { body, unread: Vec::new() };
        if !head.status.is_success() {
            return Err(refusal(head.status, &lines.next().await?.unwrap_or_default()));
        }
        Ok(lines)
    }

    fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Request<Bytes>, Failure> {
        let content_type =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(format!("https://{}/api/v1/{path}", self.server));
        // The kubelet replaces the token before it expires, so it is read for each call.
        let request = request.header(AUTHORIZATION, format!("Bearer {}", account_file("token")?));
        Ok(request
            .header(CONTENT_TYPE, content_type)
            .body(body.map(Value::to_string).unwrap_or_default().into())?)
    }
}

fn account_file(name: &str) -> Result<String, String> {
    let text = fs::read_to_string(Path::new(ACCOUNT).join(name)).map_err(|error| {
        format!(
            "cannot read {ACCOUNT}/{name}: {error}. Run Weir in a pod that has automountServiceAccountToken"
        )
    })?;
    Ok(text.trim().to_owned())
}

fn refusal(status: StatusCode, body: &[u8]) -> Failure {
    Refusal::of(status, &serde_json::from_slice(body).unwrap_or_default()).into()
}

/// The body of a watch, which has one event on each line.
pub struct Lines {
    body: Incoming,
    unread: Vec<u8>,
}

impl Lines {
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                return Ok(Some(self.unread.drain(..=end).collect()));
            } else if self.unread.len() > LIMITS.max_reply_bytes {
                return Err("an event of the watch is too large".into());
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.unread.extend_from_slice(
                &frame.map_err(|error| root_cause(&error))?.into_data().unwrap_or_default(),
            );
        }
    }
}
