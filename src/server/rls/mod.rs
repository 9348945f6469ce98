//! `ShouldRateLimit`'s messages, in protobuf and in JSON: from Envoy's to the limiter's request, and from its outcome
//! back.

mod decode;
mod encode;
pub mod json;
#[cfg(test)]
mod tests;

#[cfg(feature = "internals")]
pub use self::decode::from_message;
pub use self::decode::{flag, grpc_timeout, read_request};
pub use self::encode::{to_message, verdict, write_answer};
