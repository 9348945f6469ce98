//! The wiring: builds the running service from its settings, and stops it.

mod consequences;
mod health;
mod installer;
mod migration;
mod service;
mod signals;
mod stores;

pub use self::service::Service;
pub use self::signals::Signals;
