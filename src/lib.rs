//! Weir, a global rate limit service for Envoy and other proxies.
//!
//! [`client`] is the library for programs that use Weir. The default feature `server` adds the service itself: the
//! `weir` program, and `run`, which is its `main`.

#[cfg(feature = "server")]
mod adapt;
#[cfg(feature = "server")]
mod admin;
#[cfg(feature = "server")]
mod algorithm;
#[cfg(feature = "server")]
mod app;
#[cfg(feature = "server")]
mod atomic_file;
#[cfg(feature = "server")]
mod cli;
pub mod client;
#[cfg(feature = "server")]
mod clock;
#[cfg(feature = "server")]
mod dialer;
#[cfg(feature = "server")]
mod duration;
#[cfg(feature = "server")]
mod envoy_config;
#[cfg(feature = "server")]
mod events;
#[cfg(feature = "server")]
mod failure;
#[cfg(feature = "server")]
mod fleet;
#[cfg(feature = "server")]
mod http_client;
#[cfg(feature = "server")]
mod input;
#[cfg(any(all(test, feature = "server"), feature = "internals"))]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "server")]
mod ledger;
#[cfg(feature = "server")]
mod limiter;
#[cfg(feature = "server")]
mod overrides;
mod proto;
#[cfg(feature = "server")]
mod response;
#[cfg(feature = "server")]
mod rules;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod settings;
#[cfg(feature = "server")]
mod shared_state;
#[cfg(feature = "server")]
mod simulate;
#[cfg(feature = "server")]
mod source;
#[cfg(feature = "server")]
mod store;
#[cfg(feature = "server")]
mod telemetry;
#[cfg(test)]
#[cfg(feature = "server")]
mod testing;
mod throttle;
#[cfg(feature = "server")]
mod tls;

#[cfg(feature = "server")]
pub use cli::run;
