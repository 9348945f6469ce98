//! The bodies of the targets in `fuzz/`. Each takes any bytes, panics on a fault, and says whether Weir
//! accepted them. None opens a file or a socket.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a finding is a panic")]

mod admin;
mod http2;
mod node;
mod requests;
mod rules;
mod settings;
mod stored;
#[cfg(test)]
mod tests;
mod tickets;

pub use self::admin::admin;
pub use self::http2::http2;
pub use self::requests::requests;
pub use self::rules::rules;
pub use self::settings::settings;
pub use self::stored::stored;
pub use self::tickets::tickets;
