//! What a handler takes and what it gives.

use std::collections::HashMap;
use std::io;
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use axum::Json;
use axum::body::Body;
use axum::response::{AppendHeaders, IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream::try_unfold;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::Serialize;
use tokio::runtime::{Builder, Handle, Runtime};

use super::access::Caller;
use super::problem::Problem;
use super::state::Admin;
use crate::fleet::Change;

/// The response header that carries one warning. It can be repeated.
pub const WARNING_HEADER: &str = "weir-warning";
const CHUNK_BYTES: usize = 64 << 10;

/// One thread makes the chunks of all streams. The common pool would start dozens, which take megabytes apiece.
static CHUNK_MAKER: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_current_thread().max_blocking_threads(1).build());

/// A request that has passed the guard, with its query read as `Q`.
pub struct Call<Q> {
    pub admin: Arc<Admin>,
    pub caller: Caller,
    /// The path's parameters, by their names in the route.
    pub path: HashMap<String, String>,
    pub query: Q,
    pub body: Bytes,
}

impl<Q> Call<Q> {
    /// Records a change that has been made, in the audit log and in the log.
    pub fn audit(&self, change: Change) -> impl Future<Output = ()> {
        let Self { admin, caller, .. } = self;
        async {
            // The entry may have a mask. A key that cannot be stored now is stored later.
            let _ = admin.collections.keep_digest_key().await;
            admin.fleet.record(&caller.author, change).await;
        }
    }
}

/// A success whose body is a `T`. With `()` it has none.
pub struct Reply<T>(pub(super) Response, PhantomData<fn() -> T>);

pub type Answer<T> = Result<Reply<T>, Problem>;

pub fn reply<T: Serialize>(body: T) -> Reply<T> {
    Reply(Json(body).into_response(), PhantomData)
}

pub fn no_content() -> Reply<()> {
    Reply(StatusCode::NO_CONTENT.into_response(), PhantomData)
}

impl<T> Reply<T> {
    /// A body that the handler has written itself.
    pub fn file(content_type: &'static str, body: impl Into<Body>) -> Self {
        Self(([(CONTENT_TYPE, content_type)], body.into()).into_response(), PhantomData)
    }

    /// A body of any size. Its parts are made off the control thread, and only as fast as the reader takes them.
    pub fn stream(content_type: &'static str, parts: impl Iterator<Item = String> + Send + 'static) -> Self {
        let chunks = try_unfold(parts.fuse(), |mut parts| {
            let maker = CHUNK_MAKER.as_ref().map_or_else(|_| Handle::current(), |it| it.handle().clone());
            maker.spawn_blocking(move || {
                let mut chunk = String::new();
                while chunk.len() < CHUNK_BYTES
                    && let Some(part) = parts.next()
                {
                    chunk += &part;
                }
                (!chunk.is_empty()).then_some((chunk, parts))
            })
        });
        Self(([(CONTENT_TYPE, content_type)], Body::from_stream(chunks)).into_response(), PhantomData)
    }

    pub fn header(self, name: &'static str, text: &str) -> Self {
        Self(([(name, fit_for_header(text))], self.0).into_response(), PhantomData)
    }

    /// Adds warnings, such as of something that a change will not do.
    pub fn warn(self, warnings: impl IntoIterator<Item = String>) -> Self {
        let headers = warnings.into_iter().map(|text| (WARNING_HEADER, fit_for_header(&text)));
        Self((AppendHeaders(headers), self.0).into_response(), PhantomData)
    }
}

/// A warning can quote an operator's text, so all but printable ASCII is escaped.
fn fit_for_header(text: &str) -> String {
    let escaped =
        |c: char| if matches!(c, ' '..='~') { c.to_string() } else { c.escape_default().to_string() };
    text.chars().map(escaped).collect()
}

/// Keeps long work off the control thread, which also answers the health check.
pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(Problem::internal)
}
