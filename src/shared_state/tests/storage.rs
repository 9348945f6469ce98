use std::fs;

use tempfile::TempDir;

use super::*;
use crate::shared_state::Record;
use crate::shared_state::change_log::ChangeLog;
use crate::shared_state::state_file::StateFile;

const FORMAT_1: &str = "weir-overrides 1\n#commit af1349b9f5f9a1a6\na\t1\nb\t\n#commit 14cc679aea73966f\n";

fn records(pairs: &[(&str, &str)]) -> Vec<Record> {
    pairs.iter().map(|(key, value)| Record { key: (*key).into(), value: (*value).into() }).collect()
}

#[test]
fn the_file_has_format_1() {
    let folder = TempDir::new().unwrap();
    let (path, written) = (folder.path().join("state"), records(&[("a", "1"), ("b", "")]));
    StateFile::open(&path).unwrap().0.append(&written).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), FORMAT_1);
    assert_eq!(StateFile::open(&path).unwrap().1, written);
}

#[test]
fn a_batch_cut_at_any_byte_does_not_count_and_does_not_spoil_the_next() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("state");
    for length in FORMAT_1.find("a\t").unwrap()..FORMAT_1.len() {
        fs::write(&path, &FORMAT_1[..length]).unwrap();
        let (mut file, found) = StateFile::open(&path).unwrap();
        assert_eq!(found, []);
        file.append(&records(&[("c", "3")])).unwrap();
        drop(file);
        assert_eq!(StateFile::open(&path).unwrap().1, records(&[("c", "3")]));
    }
}

#[test]
fn a_file_that_is_damaged_newer_or_in_use_is_refused_and_left_alone() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("state");
    let refusal = || StateFile::open(&path).err().unwrap().to_string();
    for (text, cause) in [
        (FORMAT_1.replace("a\t1", "a\t2"), "checksum on line 5"),
        (FORMAT_1.replace("overrides 1", "overrides 2"), "newer Weir"),
        ("weir-overrides 1\na\t1\n".to_owned(), "cut short"),
    ] {
        fs::write(&path, &text).unwrap();
        assert!(refusal().contains(cause), "{}", refusal());
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
    fs::write(&path, FORMAT_1).unwrap();
    let _first = StateFile::open(&path).unwrap();
    assert!(refusal().contains("another Weir"));
}

/// The overrides' change log, at its head.
async fn change_log(redis: &Redis) -> ChangeLog {
    let mut log = state_on(redis, ClockSource::Store, &Clock::default()).await.change_log("").unwrap();
    log.position = Some(log.scan(0).await.unwrap().head);
    log
}

#[tokio::test]
async fn redis_has_format_1_and_a_newer_one_is_left_alone() {
    let redis = Redis::start();
    let mut log = change_log(&redis).await;
    assert!(log.append(records(&[("a", "1"), ("b", "")])).await.unwrap());

    let field = |name| redis.call(&["HGET", "p:w1{overrides}", name]).text();
    let nonce = field("#head").strip_prefix("1 1 ").unwrap().to_owned();
    assert_eq!([field("#1"), field("a")], [format!("1 {nonce}\na\nb"), "1".to_owned()]);
    assert_eq!(redis.call(&["HLEN", "p:w1{overrides}"]).integer(), 3);
    assert_eq!(redis.call(&["PTTL", "p:w1{overrides}"]).integer(), -1);

    redis.call(&["HSET", "p:w1{overrides}", "#head", "2 whatever"]);
    let refusal = log.append(records(&[("a", "2")])).await.unwrap_err();
    assert!(refusal.to_string().contains("newer Weir"), "{refusal}");
    assert_eq!(field("a"), "1");
}

#[tokio::test]
async fn only_the_head_can_be_appended_to_and_the_log_is_bounded() {
    let redis = Redis::start();
    let mut log = change_log(&redis).await;
    let mut positions = Vec::new();
    for number in 0..1100 {
        positions.push(log.position.clone().unwrap());
        assert!(log.append(records(&[("a", &number.to_string())])).await.unwrap());
    }
    log.position = Some(positions[1099].clone());
    assert!(!log.append(records(&[("a", "late")])).await.unwrap());
    let changes = log.read(&positions[1099]).await.unwrap().unwrap();
    assert_eq!((changes.records, &changes.reached), (records(&[("a", "1099")]), &changes.head));
    assert_ne!(log.read(&positions[100]).await.unwrap().unwrap().reached, changes.head);
    assert!(log.read(&positions[10]).await.unwrap().is_none());
    assert_eq!(redis.call(&["HLEN", "p:w1{overrides}"]).integer(), 1024 + 2);
    assert_eq!(log.scan(0).await.unwrap().total, 1);
}
