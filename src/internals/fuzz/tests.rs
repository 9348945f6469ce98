//! A short, seeded run of each target: its seeds as they are, and then with random edits.

use std::fs;
use std::path::Path;

use fastrand::Rng;

const EDITED_INPUTS: usize = 400;

fn run(name: &str, target: fn(&[u8]) -> bool) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
    let files = fs::read_dir(folder.join("seeds").join(name)).unwrap();
    let mut paths = Vec::from_iter(files.map(|file| file.unwrap().path()));
    paths.sort();
    let seeds = Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()));
    for (path, seed) in paths.iter().zip(&seeds) {
        assert!(target(seed), "{} no longer leads anywhere", path.display());
    }

    let dictionary = fs::read_to_string(folder.join("words.dict")).unwrap();
    let words =
        Vec::from_iter(dictionary.lines().filter_map(|line| line.strip_prefix('"')?.strip_suffix('"')));
    let (mut random, mut accepted) = (Rng::with_seed(crate::testing::seed::seed()), 0);
    for seed in seeds.iter().cycle().take(EDITED_INPUTS) {
        let mut input = seed.clone();
        (0..random.usize(1..4)).for_each(|_| edit(&mut input, seed, &words, &mut random));
        let outcome = std::panic::catch_unwind(|| target(&input));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("on the input {}", input.escape_ascii())));
    }
    assert!((1..EDITED_INPUTS).contains(&accepted), "{accepted} edited inputs were accepted");
}

/// Puts a byte, a word, a piece of the seed or nothing in the place of a few bytes.
fn edit(input: &mut Vec<u8>, seed: &[u8], words: &[&str], random: &mut Rng) {
    let mut piece = |length: usize, most: usize| {
        let start = random.usize(..=length);
        start..length.min(start + random.usize(..=most))
    };
    let (place, copied) = (piece(input.len(), 3), piece(seed.len(), 40));
    let byte = [random.u8(..)];
    let choices = [&byte[..], words[random.usize(..words.len())].as_bytes(), &seed[copied], &[]];
    input.splice(place, choices[random.usize(..choices.len())].iter().copied());
}

#[test]
fn rule_files() {
    run("rules", super::rules);
}

#[test]
fn requests() {
    run("requests", super::requests);
}

#[test]
fn http2_frames() {
    run("http2", super::http2);
}

#[test]
fn settings() {
    run("settings", super::settings);
}

#[test]
fn admin_calls() {
    run("admin", super::admin);
}

#[test]
fn stored_values() {
    run("stored", super::stored);
}

#[test]
fn tickets() {
    run("tickets", super::tickets);
}
