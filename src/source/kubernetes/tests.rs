//! Claims, and the stored form of the last good rules. `scripts/test-kubernetes` tests the rest on a cluster.

use serde_json::json;

use super::config_maps::ConfigMaps;
use super::*;

/// Loads ConfigMaps, each given as its namespace and its one file, the oldest first. The result has each domain in
/// force with its file, and then the errors.
fn load(keeper: &mut Keeper<File>, files: &[(&str, &str)]) -> Vec<String> {
    let mut maps = ConfigMaps::default();
    for (age, (namespace, text)) in files.iter().enumerate() {
        let metadata =
            json!({ "namespace": namespace, "name": "rules", "creationTimestamp": age.to_string() });
        maps.set(serde_json::from_value(json!({ "metadata": metadata, "data": { "r": text } })).unwrap());
    }
    let faults = keeper.load(&claims::allowed_files(&Vec::from_iter(maps.all()), keeper)).faults;
    let in_force = keeper.last_good.iter().map(|(domain, files)| format!("{domain} from {}", files[0].name));
    in_force.chain(faults.iter().map(|fault| fault.error.to_string())).collect()
}

#[test]
fn a_domain_stays_with_its_namespace_until_that_gives_it_up() {
    for merge_domains in [false, true] {
        let keeper = &mut Keeper::new(LoadOptions { merge_domains, ..LoadOptions::default() });
        let refused = |file: &str, owner: &str| {
            format!("{file}/rules/r: domain \"x\" belongs to the namespace {owner}; choose another name")
        };
        assert_eq!(
            load(keeper, &[("b", "domain: x"), ("a", "domain: x")]),
            ["x from b/rules/r", &refused("a", "b")]
        );

        // An older ConfigMap that is edited to name it gets nothing, and keeps what it had.
        load(keeper, &[("old", "domain: y"), ("b", "domain: x")]);
        let kept = ["x from b/rules/r", "y from old/rules/r", &refused("old", "b")];
        assert_eq!(load(keeper, &[("old", "domain: x"), ("b", "domain: x")]), kept);
        assert_eq!(load(keeper, &[("old", "domain: x"), ("b", "domian: [")])[..2], kept[..2]);

        assert_eq!(load(keeper, &[("old", "domain: x")]), ["x from old/rules/r"]);
    }
}

#[test]
fn a_node_that_starts_from_what_is_stored_comes_to_the_same_rules() {
    let [mut first, mut second] = [(); 2].map(|()| Keeper::new(LoadOptions::default()));
    load(&mut first, &[("a", "domain: x\n---\ndomain: y"), ("b", "domain: z")]);
    second.last_good = last_good::unpack(&last_good::pack(&first.last_good).unwrap()).unwrap();
    assert_eq!(first.last_good, second.last_good);

    let bad = [("a", "domain: x\nnonsense: 1"), ("b", "domain: z")];
    let in_force = load(&mut second, &bad);
    assert_eq!(in_force[..3], ["x from a/rules/r", "y from a/rules/r", "z from b/rules/r"]);
    assert_eq!(in_force, load(&mut first, &bad));
}

#[test]
fn format_1_is_read() {
    let stored = last_good::unpack(
        "H4sIAAAAAAAAA4uuVspLzE1VslJK1C8qzUkt1i9S0lEqSa0oAQql5OcmZuZZKVQAhSDsYiWraKUKpdjaWACLz9baOQAAAA==",
    )
    .unwrap();
    assert_eq!(*stored["x"][0], File { name: "a/rules/r".to_owned(), content: Ok(b"domain: x".to_vec()) });
    assert!(last_good::unpack("bm9uc2Vuc2U=").is_err());
}

#[test]
fn a_namespace_with_too_much_holds_back_no_other() {
    let large = format!("domain: x\n#{}", "-".repeat(16 << 20));
    let loaded = load(&mut Keeper::new(LoadOptions::default()), &[("a", &large), ("b", "domain: y")]);
    assert_eq!(loaded, ["y from b/rules/r", "a/rules/r: this namespace has more than 16 MiB of rules"]);
}
