//! Real servers for unit tests, shared with the tests of the running binary.
#![allow(dead_code, reason = "each of the two test programs uses only part of these helpers")]

#[path = "../tests/support/certificate_kinds.rs"]
pub mod certificate_kinds;
#[path = "../tests/support/certificates.rs"]
pub mod certificates;
#[path = "../tests/support/cluster.rs"]
pub mod cluster;
#[path = "../tests/support/process.rs"]
pub mod process;
#[path = "../tests/support/redis.rs"]
pub mod redis;
#[path = "../tests/support/redis_proxy.rs"]
pub mod redis_proxy;
#[path = "../tests/support/relay.rs"]
pub mod relay;
#[path = "../tests/support/seed.rs"]
pub mod seed;
#[path = "../tests/support/sentinel.rs"]
pub mod sentinel;

/// Holds a file of `schema/` to what the table of its keys gives. With `WEIR_WRITE_SCHEMAS` set, it rewrites the file.
pub fn assert_schema_is_current(name: &str, schema: &serde_json::Value) {
    let path = format!("{}/schema/{name}.schema.json", env!("CARGO_MANIFEST_DIR"));
    let text = format!("{schema:#}\n");
    if std::env::var_os("WEIR_WRITE_SCHEMAS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let fix = "run `WEIR_WRITE_SCHEMAS=1 cargo test --lib committed_schema`";
    assert!(std::fs::read_to_string(&path).unwrap() == text, "{path} is out of date; {fix}");
}
