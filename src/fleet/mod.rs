//! What nodes tell each other, so that any one of them can answer for all.
//!
//! None of it is on the request's path. Once a second a node reads its own counters (`sampling`) and then, if the
//! store is Redis, writes what it found and reads who else is there (`exchange`). The other nodes' figures are read
//! only when an operator asks (`figures`). A node also keeps its own history in memory, which is all there is on
//! the embedded store, and what it falls back on while Redis is down.
//!
//! # Example
//!
//! A client floods node C, and an operator has the console open on node A.
//!
//! 1. At the turn of the second C finds 900 refusals. It stores its [`Summary`], in which the client leads the
//!    most refused, and adds the 900 to that second's cell of the history.
//! 2. The console asks A for `/v1/refused?scope=fleet`. A reads the live nodes' summaries and sums them.
//! 3. The operator blocks the client. A adds an entry to the audit log, under the name of the operator's token.
//! 4. Node D starts an hour later. It reads the flood from the history, and the block from the audit log.
//!
//! # Files
//!
//! | File | Its job |
//! |---|---|
//! | `roster`, `summary`, `counts`, `history`, `activity`, `tail`, `audit` | One kind of record each. |
//! | `node` | [`Fleet`], with the tables and the collection of `shared_state` that hold those records. |
//! | `sampling`, `exchange` | The work of each second. |
//! | `figures`, `penalties` | The fleet's figures and running penalties, as the admin API asks for them. |
//! | `changes`, `rule_changes` | Recording and listing changes. |

mod activity;
mod audit;
mod changes;
mod counts;
mod exchange;
mod figures;
mod history;
mod node;
mod penalties;
mod roster;
mod rule_changes;
mod sampling;
mod summary;
mod tail;
#[cfg(test)]
mod tests;

pub use self::activity::Activity;
pub use self::audit::{AuditEntry, AuditFilter, AuditLog, Author, Change, LimitChange};
pub use self::counts::{Counts, id_of, series_of_domain};
pub use self::figures::{Coverage, Scope};
pub use self::history::{HOUR, Span};
#[cfg(any(test, feature = "internals"))]
pub use self::history::{History, RefusedClient};
pub use self::node::{Fleet, FleetInputs, FleetSettings};
pub use self::penalties::RunningPenalty;
pub use self::roster::{NodeRecord, rules_versions};
pub use self::summary::{Client, ClientNames, RuleClients, Summary};
