//! TLS for every connection that Weir makes or accepts, by OpenSSL.
//!
//! Certificates are judged by Go's rules, so that one that works with envoyproxy/ratelimit works here. rustls refuses
//! many of those: a self-signed `CA:TRUE` certificate used as a leaf, any version 1 certificate, and P-521 keys.

mod client;
mod explain;
mod handshake;
mod names;
mod pem;
mod server;
#[cfg(test)]
mod tests;
mod trust;

pub use client::{ClientTls, Identity, SettingNames, TlsClient};
pub use explain::explain;
pub use pem::{PemFile, SetupError};
pub use server::TlsServer;
