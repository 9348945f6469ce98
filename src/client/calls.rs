//! The calls to Weir: the same gRPC method that Envoy uses.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost_types::value::Kind;
use tokio::time::Instant;
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;

use super::error::with_causes;
use super::{Decision, Descriptor, Error, OnFailure};
use crate::proto::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use crate::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use crate::proto::{CHECK_METADATA, LOOK_METADATA};
use crate::throttle::Throttle;

/// The key of the entry that makes a descriptor a report.
const TICKET_KEY: &str = "weir_ticket";

/// Asks Weir about the requests of one domain. Clones are cheap, and share one connection.
///
/// No call is ever repeated, so none is charged twice. While calls fail, a warning goes to `tracing` every 10 s.
///
/// # Example
///
#[cfg_attr(feature = "internals", doc = "```")]
#[cfg_attr(not(feature = "internals"), doc = "```ignore")]
/// use std::time::Duration;
/// use weir_ratelimit::client::{Client, Descriptor, OnFailure};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
/// // Weir is running at `url` with these rules.
/// let rules = "
///     domain: llm
///     descriptors:
///       - key: team
///         rate_limit: { algorithm: token_bucket, unit: year, requests_per_unit: 5000, reserve: 4000 }
/// ";
/// # let folder = tempfile::tempdir()?;
/// # let (_weir, url) = weir_ratelimit::internals::serve(folder.path(), rules).await?;
/// let weir = Client::builder(url, "llm")
///     .timeout(Duration::from_millis(50))
/// #   .timeout(Duration::from_secs(30))
///     .on_failure(OnFailure::Refuse)
///     .build()?;
/// let team = Descriptor::new("team", "search");
///
/// let reservation = weir.reserve([team.clone()]).await;
/// assert!(reservation.decision().is_admitted());
/// assert_eq!(reservation.decision().remaining(), Some(1000));
///
/// // The work turns out to cost 300, so 3,700 go back.
/// reservation.settle(300).await?;
/// assert!(weir.check([team.clone().cost(4700)]).await.is_admitted());
/// assert!(!weir.check([team.cost(1)]).await.is_admitted());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Connection>);

struct Connection {
    service: RateLimitServiceClient<Channel>,
    domain: String,
    timeout: Duration,
    on_failure: OnFailure,
    warnings: Throttle,
}

impl Client {
    pub(super) fn new(channel: Channel, domain: String, timeout: Duration, on_failure: OnFailure) -> Self {
        let service = RateLimitServiceClient::new(channel);
        Self(Arc::new(Connection { service, domain, timeout, on_failure, warnings: Throttle::default() }))
    }

    /// Checks one request against the limits of all its descriptors, in one atomic step. A refused request consumes
    /// nothing. With no descriptors it is admitted, and Weir is not asked.
    pub async fn check(&self, descriptors: impl IntoIterator<Item = Descriptor>) -> Decision {
        self.decision(self.call(descriptors.into_iter().collect(), CHECK_METADATA).await)
    }

    /// The decision that [`check`](Self::check) would give. It changes nothing.
    pub async fn look(&self, descriptors: impl IntoIterator<Item = Descriptor>) -> Decision {
        self.decision(self.call(descriptors.into_iter().collect(), LOOK_METADATA).await)
    }

    /// Like [`check`](Self::check), for a request whose cost is known only afterwards. Each limit with `reserve` takes
    /// that estimate, or the descriptor's own cost, until [`Reservation::settle`] corrects it.
    pub async fn reserve(&self, descriptors: impl IntoIterator<Item = Descriptor>) -> Reservation {
        let descriptors: Vec<Descriptor> = descriptors.into_iter().collect();
        let answer = self.call(descriptors.clone(), CHECK_METADATA).await;
        let ticket = answer.as_ref().ok().and_then(|answer| self.ticket(answer.as_ref()?));
        Reservation { client: self.clone(), descriptors, ticket, decision: self.decision(answer) }
    }

    fn decision(&self, answer: Result<Option<RateLimitResponse>, Error>) -> Decision {
        match answer {
            Ok(answer) => answer.map_or_else(Decision::unlimited, Decision::answered),
            Err(error) => Decision::failed(error, self.0.on_failure),
        }
    }

    fn ticket(&self, answer: &RateLimitResponse) -> Option<String> {
        match &answer.dynamic_metadata.as_ref()?.fields.get(&format!("ticket.{}", self.0.domain))?.kind {
            Some(Kind::StringValue(ticket)) => Some(ticket.clone()),
            _ => None,
        }
    }

    /// Weir's answer, or `None` if there was nothing to ask. `flag` is the metadata that says what kind of call it is.
    async fn call(
        &self,
        descriptors: Vec<Descriptor>,
        flag: &'static str,
    ) -> Result<Option<RateLimitResponse>, Error> {
        if descriptors.is_empty() {
            return Ok(None);
        }
        let Connection { service, domain, timeout, .. } = &*self.0;
        let mut request = tonic::Request::new(RateLimitRequest {
            domain: Bytes::copy_from_slice(domain.as_bytes()),
            descriptors: descriptors.into_iter().map(Descriptor::into_message).collect(),
            hits_addend: 0,
        });
        request.set_timeout(*timeout);
        request.metadata_mut().insert(flag, MetadataValue::from_static("true"));
        let deadline = Instant::now() + *timeout;
        let error = match tokio::time::timeout_at(deadline, service.clone().should_rate_limit(request)).await
        {
            Ok(Ok(answer)) => return Ok(Some(answer.into_inner())),
            // tonic has a timer of its own, which may fire first.
            Ok(Err(status)) if Instant::now() < deadline => Error::Unavailable(
                std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), with_causes),
            ),
            Ok(Err(_)) | Err(_) => Error::TimedOut(*timeout),
        };
        self.warn(&error);
        Err(error)
    }

    fn warn(&self, error: &Error) {
        if self.0.warnings.allows() {
            tracing::warn!(domain = self.0.domain, on_failure = ?self.0.on_failure, "{error}");
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("domain", &self.0.domain).finish_non_exhaustive()
    }
}

/// The estimate that [`Client::reserve`] took for a request. If it is dropped unsettled, the estimate stays charged.
#[derive(Debug)]
#[must_use = "a request is limited only if its decision is obeyed"]
pub struct Reservation {
    client: Client,
    descriptors: Vec<Descriptor>,
    ticket: Option<String>,
    decision: Decision,
}

impl Reservation {
    /// Whether the request may go ahead.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    /// Reports the real cost. Weir charges or returns the difference on each limit with `reserve`, and leaves the
    /// others alone. For a limit with `adapt`, `cost` is the signal.
    ///
    /// # Errors
    ///
    /// [`Error::NothingReserved`] if no estimate was taken, and [`Error::TimedOut`] or [`Error::Unavailable`] if Weir
    /// did not confirm the report.
    pub async fn settle(self, cost: u64) -> Result<(), Error> {
        let ticket = self.ticket.ok_or(Error::NothingReserved)?;
        let reports =
            self.descriptors.into_iter().map(|descriptor| descriptor.and(TICKET_KEY, &ticket).cost(cost));
        self.client.call(reports.collect(), CHECK_METADATA).await.map(drop)
    }
}
