//! What every request passes through: the access check, the bounds on its body, the reason for a change, and the
//! security headers.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::access::Access;
use super::import::{MAX_IMPORT_BYTES, too_large};
use super::kinds::lists;
use super::problem::Problem;
use super::{backup, client_import, console, description, input};
use crate::overrides::RangeList;
use crate::server::MemoryBudget;
use crate::server::read_body;

const MAX_BODY_BYTES: usize = 64 << 10;
/// An import of this size or more waits for its turn, since it takes a few times its size in memory.
const LARGE_IMPORT_BYTES: u64 = 4 << 20;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const SECURITY_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    access: Access,
    body_timeout: Duration,
    unfinished: MemoryBudget,
    large_import: Arc<Semaphore>,
}

pub async fn run(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let response = match guard.admit(request).await {
        Ok((request, _)) if request.method().is_safe() => next.run(request).await,
        // A change has a task of its own, so that a caller who hangs up cannot leave it made and not recorded.
        Ok((request, turn)) => {
            let change = next.run(request).inspect(|_| drop(turn));
            tokio::spawn(change).await.map_err(Problem::internal).into_response()
        }
        Err(problem) => problem.into_response(),
    };
    (SECURITY_HEADERS, response).into_response()
}

impl Guard {
    pub fn new(access: Access, body_timeout: Duration) -> Self {
        let unfinished = MemoryBudget::new("admin", 2 * MAX_IMPORT_BYTES);
        Self { access, body_timeout, unfinished, large_import: Arc::new(Semaphore::new(1)) }
    }

    /// Refuses an import that says that it is too large, and has one that is large, or of unknown size, wait.
    async fn turn_for(&self, size: Option<u64>) -> Result<Option<OwnedSemaphorePermit>, Problem> {
        match size {
            Some(..LARGE_IMPORT_BYTES) => return Ok(None),
            Some(bytes) if bytes > MAX_IMPORT_BYTES as u64 => {
                return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, too_large()));
            }
            _ => {}
        }
        let busy = |_| {
            Problem::new(StatusCode::TOO_MANY_REQUESTS, "another large import is running; try again after it")
        };
        Ok(timeout(self.body_timeout, Arc::clone(&self.large_import).acquire_owned())
            .await
            .map_err(busy)?
            .ok())
    }

    /// Checks access and then reads the body, so that an unauthorised caller's body is never read. The request
    /// leaves with its `Caller`, and with its turn if it is a large import.
    async fn admit(&self, request: Request) -> Result<(Request, Option<OwnedSemaphorePermit>), Problem> {
        let path = request.uri().path();
        let is_public = path == description::PATH || console::is_public(path);
        let caller =
            (!is_public).then(|| self.access.check(request.method(), request.headers())).transpose()?;
        let is_list = path.starts_with(lists::PATH_OF_ONE);
        let is_import = is_list || [backup::IMPORT_PATH, client_import::PATH].contains(&path);
        let max_bytes = if is_list {
            RangeList::MAX_BYTES
        } else if is_import {
            MAX_IMPORT_BYTES
        } else {
            MAX_BODY_BYTES
        };
        let turn = if is_import { self.turn_for(request.body().size_hint().exact()).await? } else { None };
        let request = read_body(request, max_bytes, self.body_timeout, &self.unfinished).await;
        let request = request.map_err(|(status, detail)| Problem::new(status, detail))?;
        let Some(mut caller) = caller else { return Ok((request, turn)) };

        let (mut head, body) = request.into_parts();
        // The body is already in memory, so this neither waits nor fails.
        let body: Bytes = to_bytes(body, max_bytes).await.unwrap_or_default();
        caller.author.reason = input::reason_of(&head.uri, if is_import { &[] } else { &body })?;
        head.extensions.insert(caller);
        Ok((Request::from_parts(head, Body::from(body)), turn))
    }
}
