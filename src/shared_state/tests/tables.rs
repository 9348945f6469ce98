use super::*;
use crate::algorithm::SECOND;
use crate::shared_state::Write;

const HOUR: u64 = 3600 * SECOND;

#[tokio::test]
async fn on_both_stores_entries_are_compared_expire_and_are_bounded() {
    let (redis, clock) = (Redis::start(), Clock::manual(0));
    for state in [SharedState::in_memory(clock.clone()), state_on(&redis, ClockSource::Node, &clock).await] {
        clock.set(HOUR);
        let table = state.table("t", 450);
        let write = async |writes| table.write(writes).await.unwrap();
        let claim = |old: &'static str, new: &'static str| Write::set("a", new, HOUR).replacing(old.into());
        assert!(write(vec![claim("", "1")]).await);
        assert!(!write(vec![Write::set("b", "2", HOUR), claim("", "2")]).await);
        assert_eq!(table.get(&["a".into(), "b".into()]).await.unwrap(), ["1", ""]);
        clock.set(2 * HOUR);
        assert!(table.list().await.unwrap().is_empty());
        assert!(write(vec![claim("", "3")]).await, "an entry that has ended is absent");

        // More than a page of these end together.
        write(Vec::from_iter(
            (0..450).map(|number| Write::set(format!("{number:03}"), "", (2 + number / 300) * HOUR)),
        ))
        .await;
        write(vec![Write::delete("449")]).await;
        let keys = Vec::from_iter(table.list().await.unwrap().into_keys());
        assert_eq!(keys, Vec::from_iter((0..449).map(|number| format!("{number:03}"))), "`a` ended first");
    }
    assert_eq!(redis.keys(), [b"p:w1{t}"], "no value is left behind");
    assert!(redis.call(&["TTL", "p:w1{t}"]).integer() > 0);
}
