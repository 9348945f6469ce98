//! The service's own limiter on a simulated clock, for `weir simulate` and `weir test`. `simulation` is one such node.
//!
//! `through_algorithms` takes its traffic from `arrivals`, and `through_rules` from `logs`. Both send it to a `replay`,
//! which keeps a `timeline` for each limit. The resulting `report` is written as text, as `json` or as `svg`.
//! In `backend`, what is admitted changes what happens next. `rule_tests` compares the answers with those expected.

mod arrivals;
pub mod backend;
mod compare;
pub mod json;
mod logs;
mod replay;
pub mod report;
pub mod rule_tests;
mod simulation;
pub mod svg;
pub mod through_algorithms;
pub mod through_rules;
mod timeline;
mod xml;
