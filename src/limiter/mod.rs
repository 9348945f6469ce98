//! The limiter: [`Limiter::check`] takes a [`Request`] and gives an [`Outcome`].
//!
//! Every protocol comes in through that function or its variants in `unanswered`, and nothing outside this folder
//! touches a rule's counters, a lease or the store on a request's behalf. A check has four parts:
//!
//! 1. *Classify.* `expand` applies the domain's `normalize` and `limits`. Each descriptor has an
//!    [`Intent`](request::Intent). A block may refuse the request outright, and an exemption may lift its limits.
//! 2. *Resolve.* `resolve` finds the limits in force for each descriptor: an operator's, Envoy's or the rule's with
//!    the client's `terms`. `prepare` makes one [`AppliedLimit`] of each, with its bucket and its cost.
//! 3. *Decide.* `stages` gives each applied limit its [`CheckOutcome`], nearly always from one call to the store, and
//!    `outcome` sums those up in a verdict.
//! 4. *Record.* `accounting`, `events` and `observe` count it, and `reservations` writes its ticket.
//!
//! Each part owns its state. `engine` holds the parts, and `check` calls them in this order.
//!
//! # Example
//!
//! The rules allow each `client` 5 a second and 1,000 a day, and the `service` 100 a second. A request
//! has the descriptors `service=api` and `client=ann`, and Ann has used her 5 for this second.
//!
//! | Applied limit | The store says | Charged |
//! |---|---|---|
//! | `service=api`, 100 a second | room, 40 left | no |
//! | `client=ann`, 5 a second | no room for 300 ms | no |
//! | `client=ann`, 1,000 a day | room, 995 left | no |
//!
//! One limit has no room, so the request is refused and none of the three is charged. The outcome's
//! `refused_by` is the second limit, from which `response` writes `Retry-After: 1`.

mod accounting;
mod active;
mod applied;
mod call_log;
mod check;
mod deadlines;
mod engine;
mod events;
mod expand;
mod inspect;
mod lowered_rates;
mod observe;
mod outcome;
mod penalty_notes;
mod pools;
mod prepare;
mod request;
mod reservations;
mod resolve;
mod second_look;
mod settings;
mod stages;
mod terms;
#[cfg(test)]
pub mod tests;
mod ticket;
mod unanswered;
mod upkeep;

pub use self::active::{RuleHits, rule_name};
pub use self::applied::{AppliedLimit, CheckOutcome};
pub use self::check::Limiter;
pub use self::deadlines::longest_hold;
pub use self::engine::{Engine, EngineInputs};
pub use self::inspect::InspectedBucket;
pub use self::observe::{
    CallDescriptor, Cause, CauseKind, MissKind, Sample, SeenDescriptor, Sighting, TapFilter, Unmatched,
};
pub use self::outcome::{DescriptorStatus, Outcome, RequestError, Verdict};
pub use self::penalty_notes::{MAX_LISTED_PENALTIES, PenaltyId, PenaltyNote};
pub use self::pools::sizes::class_sizes;
pub use self::prepare::ResolvedDescriptor;
pub use self::request::{Descriptor, Request, SentLimit};
pub use self::resolve::explain;
pub use self::settings::LimiterSettings;
#[cfg(any(test, feature = "internals"))]
pub use self::ticket::Ticket;
