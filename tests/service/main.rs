//! Tests of the running binary, with real servers around it. They are one program, so that they link once.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "helpers fail a test by panicking"
)]

#[path = "../support/mod.rs"]
pub mod support;

mod admin;
mod authority;
mod billing;
mod budgets;
mod certificates;
mod chart;
mod check_envoy;
mod client_library;
mod commands;
mod conformance;
mod costs;
mod docker;
mod example_rules;
mod examples;
mod forward_auth;
mod grpc_connection;
mod grpc_listener;
mod grpc_strain;
mod grpc_tls;
mod health_command;
mod hot_swap;
mod http_listeners;
mod http_tls;
mod imports;
mod in_flight;
mod kubernetes;
mod logins;
mod looks;
mod manual;
mod no_redis;
mod penalties;
mod plans;
mod pools;
mod promise;
mod recipes_hold;
mod redis;
mod released_data;
mod responses;
mod rule_commands;
mod simulate;
mod simulate_logs;
mod soak;
mod starting;
mod stopping;
mod telemetry;
mod test_command;
mod through_envoy;
mod whole_request;
mod wrong_protocol;
mod xds;
