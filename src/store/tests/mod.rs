//! One suite for both stores. The script runs in a real Redis, on a clock that the tests move.

mod damage;
mod embedded;
mod fair_shares;
mod funded;
mod model;
mod penalties;
mod properties;
mod refunds_of_charges;
mod reported_costs;
mod script;
pub mod subject;
mod suite;
mod summed;
