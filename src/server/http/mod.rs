//! The HTTP listeners. They run on the control thread, away from the gRPC calls, all but [forward auth](ServicePort).

mod idle;
mod routes;
mod server;

pub use self::routes::debug_routes;
pub use self::server::{Delay, HandOver, HttpLimits, ServicePort, serve, serve_with_tls};
