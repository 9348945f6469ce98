//! Weir's limits in a service's own code, and a pace for the requests that a program sends.
//!
//! | Item | For |
//! |---|---|
//! | [`Client`] | Asking Weir: check a request, or reserve a cost and settle it later. |
//! | [`LimitLayer`] | Limiting a service's routes through Weir, as a tower layer. |
//! | [`PaceLayer`] | Keeping outgoing HTTP requests within any server's limit, as a tower layer. It needs no Weir. |
//!
//! All three run on tokio. Without the crate's default features, none of the server is built:
//!
//! ```toml
//! [dependencies]
//! weir-ratelimit = { version = "0.2", default-features = false }
//! ```

mod builder;
mod calls;
mod decision;
mod descriptor;
mod error;
mod limit;
mod pace;

pub use self::builder::Builder;
pub use self::calls::{Client, Reservation};
pub use self::decision::{Decision, OnFailure};
pub use self::descriptor::Descriptor;
pub use self::error::Error;
pub use self::limit::{Limit, LimitLayer};
pub use self::pace::{Pace, PaceLayer};

type BoxFuture<T> = std::pin::Pin<Box<dyn Future<Output = T> + Send>>;
