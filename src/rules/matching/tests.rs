//! The indexes over many patterns pick the same winner as trying each pattern in turn.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::regexes::ValueRegex;
use super::regexes::{GaveUp, RegexSet};
use super::regexes::{Regexes, SetBuilder};
use super::wildcards::Wildcard;
use super::wildcards::Wildcards;

fn compile(texts: &[String]) -> Vec<ValueRegex> {
    texts.iter().map(|text| ValueRegex::new(text).unwrap()).collect()
}

fn indexed(regexes: &[ValueRegex]) -> Regexes {
    let mut list = Regexes::default();
    regexes.iter().enumerate().for_each(|(id, regex)| list.insert(regex.clone(), id));
    list.build_sets(&mut SetBuilder::default());
    list
}

fn regex_text() -> impl Strategy<Value = String> {
    const PIECES: [&str; 18] = [
        "a", "b", "ab", "(?i)A", ".", ".*", ".*", ".+", ".{2,}", ".*?", "(.*)", "(a.*|b)", "|", "^", "$",
        r"\b", "[^a]*", "(?m:$)",
    ];
    vec(select(&PIECES[..]), 1..5).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(crate::testing::seed::proptest_config(150))]

    #[test]
    fn a_set_finds_the_first_regex_that_matches(
        texts in vec(regex_text(), 4..8),
        values in vec("[abA \né]{0,5}", 30),
    ) {
        let regexes = compile(&texts);
        let set = RegexSet::new(regexes.iter()).unwrap();
        for value in values.iter().map(String::as_bytes) {
            prop_assert_eq!(set.first(value), Ok(regexes.iter().position(|regex| regex.matches(value))));
        }
    }

    #[test]
    fn an_index_finds_every_wildcard_that_matches(
        texts in vec("a?(\\*[abc]{0,3}){1,3}\\*b?", 20..40),
        values in vec("[abc]{0,8}", 20),
    ) {
        let mut wildcards = Wildcards::default();
        texts.iter().enumerate().for_each(|(id, text)| wildcards.insert(Wildcard::new(text), id));
        wildcards.build_indexes();
        for value in &values {
            let matches = |id: &usize| matches_by_definition(texts[*id].as_bytes(), value.as_bytes());
            let expected: Vec<usize> = (0..texts.len()).filter(matches).collect();
            let mut found = Vec::new();
            wildcards.for_each_match(value.as_bytes(), |id| found.push(id));
            found.sort_unstable();
            prop_assert_eq!(wildcards.first(value.as_bytes()), expected.first().copied());
            prop_assert_eq!(found, expected);
        }
    }
}

fn matches_by_definition(wildcard: &[u8], value: &[u8]) -> bool {
    match wildcard {
        [] => value.is_empty(),
        [b'*', rest @ ..] => (0..=value.len()).any(|skipped| matches_by_definition(rest, &value[skipped..])),
        [byte, rest @ ..] => value.first() == Some(byte) && matches_by_definition(rest, &value[1..]),
    }
}

#[test]
fn one_pass_answers_for_200_words_even_on_a_value_made_of_them() {
    let mut random = fastrand::Rng::with_seed(crate::testing::seed::seed());
    let words: Vec<String> = (0..200).map(|_| (0..8).map(|_| random.lowercase()).collect()).collect();
    let regexes = compile(&words.iter().map(|word| format!("(?i).*{word}.*")).collect::<Vec<_>>());
    let set = RegexSet::new(regexes.iter()).unwrap();
    let near_misses: String = (0..8000).map(|_| format!("{}-", &words[random.usize(..200)][..7])).collect();
    let later_words: String = (0..7000).map(|_| words[random.usize(17..200)].to_uppercase()).collect();
    assert_eq!(set.first(near_misses.as_bytes()), Ok(None));
    assert_eq!(set.first(later_words.as_bytes()), Ok(Some(17)));
}

#[test]
fn the_winner_is_the_same_where_a_set_gives_up() {
    let mut random = fastrand::Rng::with_seed(crate::testing::seed::seed());
    let noise: String = (0..20_000).map(|_| if random.bool() { 'a' } else { 'b' }).collect();
    // The first needs a state for each run of 20 bytes, and the second a Unicode word boundary.
    for (hard, value) in [(".*a.{20}c", format!("{noise}a{}c", "b".repeat(20))), (r"(?u)é\b", "é".to_owned())]
    {
        let regexes = compile(&["x", "y", hard, ".*"].map(str::to_owned));
        assert_eq!(RegexSet::new(regexes.iter()).unwrap().first(value.as_bytes()), Err(GaveUp));
        assert_eq!(indexed(&regexes).first(value.as_bytes()), Some(2));
    }
}

#[test]
fn a_list_longer_than_one_set_keeps_its_order() {
    let list = indexed(&compile(&(0..600).map(|n| format!(".*<{n}>.*")).collect::<Vec<_>>()));
    let winners = ["<599><300>", "<256><255>", "<599>", "<600>"].map(|value| list.first(value.as_bytes()));
    assert_eq!(winners, [Some(300), Some(255), Some(599), None]);
}
