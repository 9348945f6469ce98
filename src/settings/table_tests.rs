//! Keeps the tables in `docs/settings.md` true.

use std::collections::BTreeSet;

use super::{Reader, Settings};

/// Turns on the parts whose other settings are dropped while they are off.
const SWITCHES: [(&str, &str); 8] = [
    ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
    ("REDIS_PERSECOND", "true"),
    ("LIMIT_RESPONSE_HEADERS_ENABLED", "true"),
    ("LIMIT_REQUEST_HEADERS_ENABLED", "true"),
    ("USE_PROMETHEUS", "true"),
    ("USE_STATSD", "true"),
    ("TRACING_ENABLED", "true"),
    ("OTEL_METRICS_EXPORTER", "otlp"),
];

/// Each variable, with its default where the table gives a literal one.
fn table() -> Vec<(String, Option<String>)> {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
    let mut variables = Vec::new();
    for row in page.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        let default = cells[2].strip_prefix('`').and_then(|cell| cell.strip_suffix('`'));
        variables.extend(
            cells[1].split('`').skip(1).step_by(2).map(|name| (name.into(), default.map(Into::into))),
        );
    }
    variables
}

/// All that the variables lead to, as text.
fn outcome(variables: &[(&str, &str)]) -> String {
    let mut reader = Reader::new(variables.iter().copied());
    reader.set("TRACING_SERVICE_INSTANCE_ID", "otherwise random");
    let settings = Settings::read(&mut reader, None);
    assert_eq!(reader.errors, [""; 0]);
    format!("{settings:?}")
}

#[test]
fn it_lists_each_variable_once_and_no_other() {
    let mut reader = Reader::default();
    Settings::read(&mut reader, None);
    let mut listed = BTreeSet::new();
    for (name, _) in table() {
        assert!(listed.insert(name.clone()), "{name} is listed twice");
    }
    let (missing, unknown) = (&reader.known - &listed, &listed - &reader.known);
    assert!(missing.is_empty() && unknown.is_empty(), "missing: {missing:?}\nnever read: {unknown:?}");
}

#[test]
fn setting_a_listed_default_changes_nothing() {
    for (name, default) in table() {
        let Some(default) = default else { continue };
        let others_on: Vec<_> = SWITCHES.into_iter().filter(|(switch, _)| *switch != name).collect();
        for base in [&[], &others_on[..]] {
            let with_default = [base, &[(&name, &default)]].concat();
            assert!(outcome(base) == outcome(&with_default), "the default of {name} is not {default}");
        }
    }
}
