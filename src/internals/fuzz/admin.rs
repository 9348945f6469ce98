//! Calls to the admin API, one a line, as `METHOD PATH BODY`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, StatusCode};
use serde_json::Value;
use tower::ServiceExt;

use super::node::{Node, block_on};
use crate::adapt::Adapter;
use crate::admin::Admin;
use crate::fleet::{Fleet, FleetInputs, FleetSettings};
use crate::overrides::{Collections, OverrideSettings};

use crate::rules::Entry;
use crate::shared_state::SharedState;

const MAX_CALLS: usize = 8;

pub fn admin(input: &[u8]) -> bool {
    let (node, all, routes) = start();
    let calls = input.split(|byte| *byte == b'\n').take(MAX_CALLS).filter_map(|line| {
        let mut parts = line.splitn(3, |byte| *byte == b' ');
        call(&routes, parts.next()?, parts.next()?, parts.next().unwrap_or_default())
    });
    let statuses = Vec::from_iter(calls.map(|(status, _)| status));

    let (_, backup) = call(&routes, b"GET", b"/v1/export", b"").unwrap();
    let (_, _, restored) = start();
    let (status, answer) = call(&restored, b"POST", b"/v1/import", &backup).unwrap();
    assert_eq!(status, StatusCode::OK, "{answer:?} for the backup {backup:?}");
    assert_eq!(call(&restored, b"GET", b"/v1/export", b"").unwrap().1, backup);

    let overridden = all.overrides.values(None, None).map(|(target, _)| target);
    for target in overridden.chain(all.blocks.values(None, None).map(|(target, _)| target)) {
        node.ask_about(target.domain(), &target.entries());
    }
    let assigned = all.assignments.values(None, None).map(|(target, _)| target);
    for target in assigned.chain(all.boosts.values(None, None).map(|(target, _)| target)) {
        let key =
            node.limiter.rules().domain(target.domain().as_bytes()).and_then(|it| it.client_key.clone());
        let entry = Entry { key: key.unwrap_or_default().into(), value: target.name().to_owned().into() };
        node.ask_about(target.domain(), &[entry]);
    }
    !statuses.is_empty() && statuses.iter().all(StatusCode::is_success)
}

fn start() -> (Node, Collections, Router) {
    let node = Node::with_every_feature();
    let settings = OverrideSettings { keeping: Default::default(), max_overrides: 4, max_clients: 4 };
    let state = SharedState::in_memory(node.clock.clone());
    let collections = Collections::open(&settings, &state, &node.inputs.tables).unwrap();
    let admin = Admin {
        scope: Default::default(),
        limiter: node.limiter.clone(),
        metrics: Arc::clone(&node.inputs.metrics),
        collections: collections.clone(),
        ledger: node.limiter.open_ledger(&state, &collections.spending).unwrap(),
        fleet: Fleet::new(
            FleetSettings::default(),
            FleetInputs::embedded(node.limiter.clone(), &node.inputs, state.clone()),
        )
        .unwrap(),
        pools: Adapter::new(state, node.inputs.pools.clone(), node.inputs.tables.clone(), Arc::default()),
        deployments: vec![],
    };
    (node, collections, admin.routes(None, Duration::from_secs(60)))
}

/// The answer's status and body, or `None` if the method or the path is not valid HTTP.
fn call(routes: &Router, method: &[u8], path: &[u8], body: &[u8]) -> Option<(StatusCode, Bytes)> {
    let request = Request::builder().method(method).uri(path).header("host", "localhost");
    let request = request.body(Body::from(body.to_vec())).ok()?;
    let has_answer = request.method() != http::Method::HEAD;
    let (head, answer) = block_on(routes.clone().oneshot(request)).unwrap().into_parts();
    let answer = block_on(axum::body::to_bytes(answer, usize::MAX)).unwrap();
    assert!(!head.status.is_server_error(), "{}: {answer:?}", head.status);
    if head.status.is_client_error() && has_answer && method != b"CONNECT" {
        let problem = serde_json::from_slice::<Value>(&answer).unwrap_or_default();
        assert!(problem["detail"].is_string(), "{} without a reason: {answer:?}", head.status);
    }
    Some((head.status, answer))
}
