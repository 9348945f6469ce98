//! Events: things that happen to a client, reported once for the whole fleet in the log and to a webhook.
//!
//! A request only puts an [`Event`] in the [`Outbox`]. The [`Publisher`], on the control thread, does the rest.
//!
//! A penalty is earned by exactly one request, so that request [emits](Outbox::emit) its event. A threshold is
//! different: the request that crosses it may never see its reply, and a refund or a refill lets it be crossed again.
//! So every request that finds a bucket past a threshold [raises](Outbox::raise) it, the outbox drops what this node
//! has raised already, and the publisher asks the store for a `claim`, which only one node gets.

mod backlog;
mod claim;
mod event;
mod outbox;
mod publisher;
mod signature;
mod webhook;

pub use self::backlog::Backlog;
pub use self::claim::{Occasion, Threshold};
pub use self::event::{Event, Kind, Level};
pub use self::outbox::Outbox;
pub use self::publisher::Publisher;
pub use self::signature::Secrets;
pub use self::webhook::{WebhookSettings, WebhookUrl};
