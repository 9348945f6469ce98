//! What the commands that call the admin API have in common.

pub mod client;
mod session;
pub mod text;
pub mod values;

pub use self::session::{CommonArgs, ConnectionArgs, Session, run, with_query};
