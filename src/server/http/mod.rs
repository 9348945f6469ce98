//! The HTTP listeners. They run on the control thread, away from the gRPC calls, all but [the checks](ServicePort).

mod idle;
mod json;
mod routes;
mod server;

pub use self::json::JsonFrom;
pub use self::routes::debug_routes;
pub(super) use self::server::Server;
pub use self::server::{Delay, HandOver, HttpLimits, ServicePort, serve, serve_with_tls};
