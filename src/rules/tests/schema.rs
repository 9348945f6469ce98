//! Holds the JSON Schema and the manual to the table of keys.

use serde_json::json;

use super::*;

use crate::rules::spec::{DescriptorSpec, DomainSpec, FORMAT, LimitSpec, ReplacedSpec, RequestLimitSpec};
use crate::rules::yaml::Spec;
use crate::testing::assert_schema_is_current;

const REFERENCE: &str = include_str!("../../../docs/rules.md");

#[test]
fn the_committed_schema_is_current() {
    let definitions = json!({
        "descriptor": DescriptorSpec::SECTION.schema(),
        "limit": LimitSpec::SECTION.schema(),
        "replaced": ReplacedSpec::SECTION.schema(),
    "request_limit": RequestLimitSpec::SECTION.schema(),
    });
    assert_schema_is_current(
        "rules",
        &DomainSpec::SECTION.file_schema("Weir rule file, version 1", definitions),
    );
}

#[test]
fn the_reference_has_a_row_for_every_key() {
    for key in FORMAT.iter().flat_map(|section| section.names()) {
        assert!(REFERENCE.contains(&format!("\n| `{key}` |")), "{key}");
    }
}

#[test]
fn the_rules_in_the_manual_and_the_starter_load_without_a_warning() {
    for page in [REFERENCE, include_str!("../../../docs/keys.md")] {
        let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        let examples: Vec<&str> = blocks.filter(|block| !block.starts_with("# Envoy")).collect();
        assert!(examples.len() >= 3);
        for example in examples.into_iter().chain([include_str!("../../cli/starter/rules.yaml")]) {
            assert_eq!(load(example).warnings().listed, [], "{example}");
        }
    }
}
