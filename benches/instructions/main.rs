//! Counts the instructions that a request on existing buckets takes in the service and in Redis. Unlike
//! a time, the count repeats on a busy machine. Linux only, and it needs valgrind.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a run fails by panicking")]

mod callgrind;
#[path = "../common/mod.rs"]
pub mod common;
mod features;
mod rows;
#[path = "../../tests/support/mod.rs"]
pub mod support;
mod whole_request;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use self::common::programs::Programs;
use self::features::Feature;
use self::rows::{Count, Row, Variant};

#[derive(Parser)]
struct Arguments {
    /// What to count [default: all]
    rows: Vec<Row>,
    /// Count each row with this feature, or with a list of them
    #[arg(long, value_delimiter = ',')]
    feature: Vec<Feature>,
    /// Count each row with every feature in turn
    #[arg(long, conflicts_with = "feature")]
    each_feature: bool,
    /// How many clients the requests come from [default: the row's own]
    #[arg(long)]
    clients: Option<u64>,
    #[command(flatten)]
    programs: Programs,
    /// Keep each profile here as ROW.NAME, for callgrind_annotate
    #[arg(long, value_name = "FOLDER")]
    profiles: Option<PathBuf>,
}

fn main() {
    let Arguments { rows, feature, each_feature, clients, programs, profiles } = Arguments::parse();
    if let Some(folder) = &profiles {
        std::fs::create_dir_all(folder).unwrap();
    }
    let contenders = programs.all();
    let names: Vec<&str> = contenders.iter().map(|contender| contender.name.as_str()).collect();
    println!("| Instructions a request | {} |\n|---{}|", names.join(" | "), "|---".repeat(names.len()));
    let features = if each_feature { Feature::value_variants() } else { &feature };
    let features =
        Vec::from_iter(features.iter().copied().map(Some).chain(features.is_empty().then_some(None)));
    for row in if rows.is_empty() { Row::value_variants() } else { &rows } {
        for &feature in &features {
            let value = row.to_possible_value().unwrap();
            let with = feature
                .map(|it| format!(",{}", it.to_possible_value().unwrap().get_name()))
                .unwrap_or_default();
            let cells = contenders.iter().map(|contender| {
                let file = format!("{}{with}.{}", value.get_name(), contender.name);
                let profile = profiles.as_ref().map(|folder| folder.join(file));
                cell(row.count(Variant { feature, clients }, contender, profile.as_deref()))
            });
            let cells: Vec<String> = cells.collect();
            println!(
                "| {}{} | {} |",
                value.get_help().unwrap(),
                with.replace(',', ", with "),
                cells.join(" | ")
            );
        }
    }
}

fn cell(count: Option<Count>) -> String {
    match count {
        Some(Count { instructions, group_size: Some(size) }) => {
            format!("{instructions:.0} (groups of {size:.1})")
        }
        Some(Count { instructions, group_size: None }) => format!("{instructions:.0}"),
        None => "n/a".to_owned(),
    }
}
