//! The admin listener: the operators' API and the console.
//!
//! A request passes `guard` and then goes to the handler that `routes` names. A handler takes a `Call` with its
//! query and gives a `Reply` or a `Problem`. The structs of each query, body and reply lie beside their handler. The
//! commands use the same structs, and `/openapi.json` is generated from them, with their comments.

mod access;
mod backup;
pub mod buckets;
mod call;
pub mod client_import;
mod console;
pub mod credit_moves;
pub mod credits;
mod description;
mod guard;
pub mod import;
pub mod input;
pub mod kinds;
pub mod penalties;
pub mod pools;
mod problem;
pub mod reports;
mod routes;
mod scope;
mod settings;
mod shadows;
mod state;
pub mod subject;
#[cfg(test)]
mod tests;
mod tokens;
pub mod usage;
pub mod values;

pub use self::access::is_loopback;
pub use self::backup::RestoreQuery;
pub use self::call::WARNING_HEADER;
pub use self::client_import::read_assignments;
pub use self::problem::Problem;
pub use self::scope::DomainScope;
pub use self::settings::AdminSettings;
pub use self::state::Admin;
pub use self::tokens::{LEAST_TOKEN_BYTES, Token, Tokens};
