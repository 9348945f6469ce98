//! Drives the watcher one look at a time, so that no test waits for a clock.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::watch::Watcher;
use super::*;
use crate::rules::RuleSet;
use crate::settings::{self, Reader};

/// Each load as its domains, or as its error.
#[derive(Default)]
struct Heard(Mutex<Vec<String>>);

impl Sink for Heard {
    fn loaded(&self, rules: RuleSet) {
        self.0.lock().push(rules.domains().iter().map(|domain| &*domain.name).collect::<Vec<_>>().join(","));
    }

    fn failed(&self, faults: &[Fault]) {
        self.0.lock().extend(faults.iter().map(|fault| format!("failed: {fault}")));
    }
}

struct Root(TempDir, Arc<Heard>);

impl Root {
    fn with(files: &[(&str, &str)]) -> Self {
        let root = Self(TempDir::new().unwrap(), Arc::default());
        files.iter().for_each(|(name, domain)| root.write(name, domain));
        root
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, domain: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), format!("domain: {domain}")).unwrap();
    }

    fn swap_link(&self, name: &str, target: &str) {
        symlink(target, self.path("new-link")).unwrap();
        fs::rename(self.path("new-link"), self.path(name)).unwrap();
    }

    fn start(&self, variables: &[(&str, &str)]) -> Result<Watcher, LoadError> {
        let mut reader = Reader::new(variables.iter().copied());
        reader.set("RUNTIME_ROOT", self.0.path().to_str().unwrap());
        let mut watcher = Watcher::new(settings::rules::read(&mut reader, None), self.1.clone());
        watcher.first_load().map(|()| watcher)
    }

    /// What the sink has heard since it was last asked, after enough looks for any change to settle.
    fn heard(&self, watcher: &mut Watcher) -> Vec<String> {
        (0..5).for_each(|_| watcher.poll());
        std::mem::take(&mut self.1.0.lock())
    }
}

#[test]
fn every_file_below_the_folder_counts_but_leftovers() {
    let root =
        Root::with(&[("config/a.yaml", "a"), ("config/sub/b", "b"), ("config/.c", "c"), ("config.yml", "d")]);
    for name in ["a.yaml~", ".a.yaml.swp", "#a.yaml#", "a.yaml.BAK", "a.yaml.orig", "._a.yaml", "4913"] {
        root.write(&format!("config/{name}"), "a");
    }
    root.write("configuration", "a");
    symlink("nowhere", root.path("config/.#a.yaml")).unwrap();
    symlink(".", root.path("config/loop")).unwrap();
    assert_eq!(root.heard(&mut root.start(&[]).unwrap()), ["c,a,b,d"]);
    let narrow = [("RUNTIME_WATCH_ROOT", "false"), ("RUNTIME_IGNOREDOTFILES", "true")];
    assert_eq!(root.heard(&mut root.start(&narrow).unwrap()), ["a,b"]);
}

#[test]
fn a_file_that_is_still_changing_is_not_loaded() {
    let root = Root::with(&[("config/a", "a")]);
    let mut watcher = root.start(&[]).unwrap();
    for part in ["sh", "sho", "shop"] {
        root.write("config/a", part);
        watcher.poll();
    }
    assert_eq!(root.heard(&mut watcher), ["a", "shop"]);
}

#[test]
fn a_bad_or_emptied_file_or_a_lost_folder_is_reported_once() {
    let root = Root::with(&[("config/a", "a")]);
    let mut watcher = root.start(&[]).unwrap();
    assert_eq!(root.heard(&mut watcher), ["a"]);
    let mut assert_fails_once = |cause: &str| {
        let heard = root.heard(&mut watcher);
        assert!(
            matches!(&heard[..], [only] if only.starts_with("failed") && only.contains(cause)),
            "{heard:?}"
        );
    };
    root.write("config/a", "a\nrules: []");
    assert_fails_once("config/a:2: unknown key");
    fs::write(root.path("config/a"), "").unwrap();
    assert_fails_once("holds no rules");
    fs::remove_dir_all(root.path("config")).unwrap();
    assert_fails_once("cannot read");
    root.write("config/a", "b");
    assert_eq!(root.heard(&mut watcher), ["b"]);
}

#[test]
fn a_config_map_swaps_all_of_its_files_at_once() {
    let root = Root::with(&[
        ("config/..1/x", "a"),
        ("config/..1/y", "b"),
        ("config/..2/x", "b"),
        ("config/..2/y", "a"),
    ]);
    root.swap_link("config/..data", "..1");
    root.swap_link("config/x", "..data/x");
    root.swap_link("config/y", "..data/y");
    let mut watcher = root.start(&[]).unwrap();
    root.swap_link("config/..data", "..2");
    assert_eq!(root.heard(&mut watcher), ["a,b", "b,a"]);
}

#[test]
fn a_swapped_link_above_the_folder_is_followed() {
    let root = Root::with(&[("1/limits/x", "a"), ("2/limits/x", "b")]);
    root.swap_link("current", "1");
    let mut watcher =
        root.start(&[("RUNTIME_SUBDIRECTORY", "/current"), ("RUNTIME_APPDIRECTORY", "limits")]).unwrap();
    root.swap_link("current", "2");
    assert_eq!(root.heard(&mut watcher), ["a", "b"]);
}

#[test]
fn a_start_without_good_rules_fails_unless_it_is_forced() {
    let root = Root::with(&[]);
    assert!(root.start(&[]).err().unwrap().to_string().contains("config: cannot read the rules"));
    let mut watcher = root.start(&[("FORCE_START_WITHOUT_INITIAL_CONFIG", "true")]).unwrap();
    root.write("config/a", "a");
    assert_eq!(root.heard(&mut watcher)[1..], ["a"]);
}

/// What is heard after each file is written or, with no text, removed. Errors are cut before their place.
fn after_edits(root: &Root, watcher: &mut Watcher, edits: &[(&str, &str)]) -> Vec<String> {
    for (name, text) in edits {
        let path = root.path(&format!("config/{name}"));
        if text.is_empty() { fs::remove_file(path) } else { fs::write(path, text) }.unwrap();
    }
    root.heard(watcher).iter().map(|line| line.split(": /").next().unwrap().to_owned()).collect()
}

#[test]
fn a_bad_file_holds_back_only_its_own_domains() {
    for bad in [
        "domain: a\nnonsense: 1",
        "domain: a\ndescriptors: [",
        "domian: a",
        "\0",
        "domain: a\ndescriptors: [{}]",
    ] {
        let root = Root::with(&[("config/1", "a\n---\ndomain: aa"), ("config/2", "b")]);
        let watcher = &mut root.start(&[]).unwrap();
        let held = r#"failed: "a", "aa" are held back"#;
        assert_eq!(after_edits(&root, watcher, &[("1", bad)]), ["a,aa,b", held], "{bad}");
        assert_eq!(after_edits(&root, watcher, &[("2", "domain: c")]), ["a,aa,c", held], "{bad}");
        assert_eq!(after_edits(&root, watcher, &[("2", "")]), ["a,aa", held], "{bad}");
        assert_eq!(after_edits(&root, watcher, &[("1", "domain: a")]), ["a"], "{bad}");
    }
}

#[test]
fn a_domain_that_moves_to_a_bad_file_or_is_defined_twice_keeps_its_rules() {
    let root = Root::with(&[("config/1", "a"), ("config/2", "b")]);
    let watcher = &mut root.start(&[]).unwrap();
    let held = r#"failed: "a" is held back"#;
    assert_eq!(after_edits(&root, watcher, &[("0", "domain: a"), ("2", "domain: c")]), ["a,b", "a,c", held]);
    let moved = [("1", ""), ("0", "domain: 'a' # ours\ndescriptors: ["), ("2", "domain: d")];
    assert_eq!(after_edits(&root, watcher, &moved), ["d,a", held]);
}

#[test]
fn a_merged_domain_is_held_back_whole() {
    let root = Root::with(&[("config/1", "a\nclient_key: user"), ("config/2", "a")]);
    let watcher = &mut root.start(&[("MERGE_DOMAIN_CONFIG", "true")]).unwrap();
    assert_eq!(after_edits(&root, watcher, &[("1", "[")]), ["a", r#"failed: "a" is held back"#]);
}

#[test]
fn a_node_starts_with_the_good_files() {
    let root = Root::with(&[("config/1", "a\nnonsense: 1"), ("config/2", "b")]);
    assert_eq!(after_edits(&root, &mut root.start(&[]).unwrap(), &[]), ["b", r#"failed: "a" is held back"#]);
}
