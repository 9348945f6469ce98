//! Keeps a cluster's slot map fresh.

use std::time::Duration;

use fred::prelude::Value;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::config::{Endpoint, ServerConfig};
use super::connection::within;
use super::deployment::{Deployment, LayoutPublisher};
use super::fault::{Fault, FaultKind};
use super::layout::Layout;
use super::login::{self, Role};

/// The time between readings of the slot map while nothing seems wrong.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between readings, however many calls are redirected or shards are down.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(200);
/// How long a node has to answer before the next one is asked as well.
const HEAD_START: Duration = Duration::from_millis(100);

/// What one node knows of the cluster.
struct ClusterView {
    layout: Layout,
    /// Every node, replicas too.
    members: Vec<Endpoint>,
}

pub async fn follow(deployment: &Deployment, seeds: &[Endpoint], mut publisher: LayoutPublisher) {
    let mut known = Vec::new();
    loop {
        // A different node is asked first each time, since one that is cut off from the rest has an old map.
        let mut nodes: Vec<Endpoint> = seeds.iter().filter(|seed| !known.contains(*seed)).cloned().collect();
        nodes.extend_from_slice(&known);
        fastrand::shuffle(&mut nodes);
        match first_answer(&nodes, &deployment.config).await {
            Ok(ClusterView { layout, members }) => {
                known = members;
                publisher.found(layout);
            }
            Err(fault) => {
                publisher.failed(fault);
                deployment.refresh.notify_one();
            }
        }
        tokio::time::sleep(MIN_REFRESH_INTERVAL).await;
        let _ = tokio::time::timeout(REFRESH_INTERVAL, deployment.refresh.notified()).await;
    }
}

async fn first_answer(nodes: &[Endpoint], config: &ServerConfig) -> Result<ClusterView, Fault> {
    let mut waiting = nodes.iter();
    let mut asked = FuturesUnordered::new();
    let mut faults = Vec::new();
    loop {
        asked.extend(waiting.next().map(|node| read(node, config)));
        match tokio::time::timeout(HEAD_START, asked.next()).await {
            Ok(Some(Ok(answer))) => return Ok(answer),
            Ok(Some(Err(fault))) => faults.push(fault),
            Ok(None) => {
                let fault = Fault::most_telling(&faults);
                return Err(fault.unwrap_or_else(|| FaultKind::Unusable.because("no node is named")));
            }
            Err(_) => {}
        }
    }
}

async fn read(node: &Endpoint, config: &ServerConfig) -> Result<ClusterView, Fault> {
    let connection = login::open(node, config, Role::Data).await?;
    let ranges = within(config.connect_timeout, connection.call("CLUSTER SLOTS", Vec::new()));
    let ranges = ranges.await?.map_err(|reply| {
        if ["support disabled", "unknown command", "unsupported command"]
            .iter()
            .any(|sign| reply.contains(sign))
        {
            FaultKind::Unusable.because("it is not a Cluster node: set REDIS_TYPE=single")
        } else {
            Fault::from_reply(&reply)
        }
    })?;
    let mut owners = Vec::new();
    let mut members = Vec::new();
    for range in ranges.into_array() {
        let Value::Array(range) = range else { continue };
        let [first, last, primary, replicas @ ..] = range.as_slice() else { continue };
        if let (Some(first), Some(last), Some(primary)) = (number(first), number(last), member(primary, node))
        {
            owners.push((first..=last, primary));
        }
        for address in replicas.iter().chain([primary]).filter_map(|entry| member(entry, node)) {
            if !members.contains(&address) {
                members.push(address);
            }
        }
    }
    if owners.is_empty() {
        return Err(FaultKind::Unreachable.because("the cluster has no slots assigned"));
    }
    Ok(ClusterView { layout: Layout::of(owners), members })
}

fn member(entry: &Value, asked: &Endpoint) -> Option<Endpoint> {
    let Value::Array(entry) = entry else { return None };
    let [host, port, ..] = entry.as_slice() else { return None };
    let host = if host.is_null() { String::new() } else { host.as_string()? };
    Some(Endpoint::Tcp { host, port: number(port)? }.relative_to(asked))
}

fn number(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}
