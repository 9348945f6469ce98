//! Runs calls through the rules, and compares the answers with those expected.
//!
//! `file` reads a file into the structs of `model`, `runner` runs one test, and `judge` compares one answer.

mod file;
mod judge;
pub mod junit;
mod model;
mod runner;

pub use self::file::read;
pub use self::runner::{TestResult, run};
