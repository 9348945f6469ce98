//! One ADS stream: subscribes, and answers each response with an ACK or a NACK.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost_types::Any;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use super::amended::Amended;
use super::resources;
use super::settings::XdsSettings;
use crate::failure::root_cause;
use crate::proto::envoy::config::core::v3::Node;
use crate::proto::envoy::service::discovery::v3::DiscoveryRequest;
use crate::proto::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use crate::proto::{google, to_struct};

use crate::source::sink::{Sink, announce};

/// go-control-plane answers a NACK with the same rules at once, so NACKs after the first are paced.
const REPEATED_NACK_PAUSE: Duration = Duration::from_secs(1);

/// How far the client has come since the start. It never goes back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Starting,
    /// The first attempt brought no rules.
    Waiting,
    Loaded,
}

pub struct Client {
    pub settings: XdsSettings,
    pub rules: Arc<Mutex<Amended>>,
    pub sink: Arc<dyn Sink>,
    pub progress: watch::Sender<Progress>,
}

pub struct Ended {
    pub cause: String,
    /// The server sent at least one response.
    pub answered: bool,
}

impl Client {
    pub fn reach(&self, progress: Progress) {
        self.progress.send_modify(|so_far| *so_far = progress.max(*so_far));
    }

    pub async fn subscribe(&self, channel: Channel) -> Ended {
        let mut answered = false;
        let Err(status) = self.converse(channel, &mut answered).await;
        let cause = match status.source() {
            Some(error) => root_cause(error),
            None if status.code() == Code::OutOfRange => {
                format!("{} (see XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES)", status.message())
            }
            None => format!("{} ({:?})", status.message(), status.code()),
        };
        Ended { cause, answered }
    }

    async fn converse(&self, channel: Channel, answered: &mut bool) -> Result<Infallible, Status> {
        // The first request names no version. A restarted server counts from the start again, and would
        // hold back new rules whose number happened to be that of ours.
        let mut request = self.first_request();
        let (requests, outgoing) = mpsc::channel(1);
        // If this fails the stream has ended, and the next read says why.
        let send = async |request: &DiscoveryRequest| drop(requests.send(request.clone()).await);
        send(&request).await;
        let mut call = Request::new(ReceiverStream::new(outgoing));
        *call.metadata_mut() = MetadataMap::from_headers(self.settings.headers.clone());
        let mut service = AggregatedDiscoveryServiceClient::new(channel)
            .max_decoding_message_size(self.settings.max_message_bytes);
        let mut responses = service.stream_aggregated_resources(call).await?.into_inner();

        let mut rejected_version = None;
        while let Some(response) = responses.message().await? {
            if response.type_url != resources::TYPE_URL {
                tracing::debug!(response.type_url, "ignored an xDS response that was not asked for");
                continue;
            }
            *answered = true;
            let version = response.version_info;
            let repeated = rejected_version.as_ref() == Some(&version);
            let rejection = self.load(response.resources, repeated).await?;
            if rejection.is_none() {
                request.version_info = version;
                rejected_version = None;
            } else if rejected_version.replace(version).is_some() {
                tokio::time::sleep(REPEATED_NACK_PAUSE).await;
            }
            request.response_nonce = response.nonce;
            request.error_detail =
                rejection.map(|message| google::rpc::Status { code: Code::InvalidArgument.into(), message });
            send(&request).await;
        }
        Err(Status::ok("it closed the stream"))
    }

    fn first_request(&self) -> DiscoveryRequest {
        let node = Node {
            id: self.settings.node_id.clone(),
            metadata: Some(to_struct(self.settings.node_metadata.clone())),
            user_agent_name: "weir".to_owned(),
        };
        DiscoveryRequest { node: Some(node), type_url: resources::TYPE_URL.to_owned(), ..Default::default() }
    }

    /// Puts the good resources in force, and returns what is wrong with the others. A `repeated` rejection is not
    /// logged or counted again.
    async fn load(&self, resources: Vec<Any>, repeated: bool) -> Result<Option<String>, Status> {
        let (rules, sink) = (self.rules.clone(), self.sink.clone());
        // The load runs off this thread, which also answers the health check.
        let load = spawn_blocking(move || {
            let mut rules = rules.lock();
            let (mut load, of_amendments) = rules.load(resources);
            let errors = Vec::from_iter(load.faults.iter().map(|fault| fault.error.to_string()));
            load.faults.extend(of_amendments);
            let has_rules = load.rules.is_some();
            if has_rules || !repeated {
                announce(load, &*sink);
            }
            (has_rules, (!errors.is_empty()).then(|| errors.join("\n")))
        });
        let (has_rules, rejection) = load.await.map_err(|error| Status::internal(error.to_string()))?;
        self.reach(if has_rules { Progress::Loaded } else { Progress::Waiting });
        Ok(rejection)
    }
}
