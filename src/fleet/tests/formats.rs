//! Pins format 1 of each record, by reading what it looks like in Redis. Another format must take another table.

use super::*;
use crate::limiter::MissKind;

const NODE: &str = r#"{"id":"0a","name":"old","version":"0.2.0","started_at":1,"written_at":1800000000000000,
    "rules_version":"v","rules_count":1,"rules_loaded_at":1,"rules_error":null,"store_problem":null,"shadow_mode":false,
    "calls":{"admitted":7,"refused":0,"shadow_refused":0,"failed":0},"busy_percent":3,"withholds_clients":false,
    "watches":[{"domain":"d","rule":null,"client":null}]}"#;
const SUMMARY: &[u8] = b"\x0a\x02\x08\x07\
    \x12\x0d\x0d\x01\x00\x00\x00\x12\x02\x10\x05\x1a\x02\x10\x64\
    \x1a\x19\x0a\x06d.user\x1a\x0f\x0a\x06user=a\x1d\x00\x00\x80\x3f\x20\x05\
    \x2a\x0a\x08\x01\x12\x01d\x1a\x01k\x20\x02";
/// One id, and the counts 1, 2, 3 and 4.
const CELL: &[u8] = b"\x12\x04\x00\x00\x00\x00\x1a\x04\x01\x02\x03\x04";
const ENTRY: &str = r#"{"id":"01","at":5,"by":"ann","reason":"why","node":"old","kind":"rules","action":"changed",
    "domain":"d","descriptor":"user=a","client":"a","rule":"d.user","old":1,"new":2,
    "limits":[{"rule":"d.user","old":null,"new":"unlimited"}]}"#;
const TAIL: &str = r#"[{"node_id":"0a","node":"old","taken_at":1800000000000000,"sample":{"seen":1,
    "filter":{"domain":null,"rule":null,"client":null},"calls":[{"at":1,"domain":"d","verdict":"refused","error":null,
    "is_blocked":false,"descriptors":[{"descriptor":"user=a","rule":null,"limit":null,"remaining":0,"is_over":true}]}]}}]"#;

#[tokio::test]
async fn format_1_is_read() {
    let (redis, clock) = (Redis::start(), Clock::manual(START * SECOND));
    let set = |table: &str, key: &str, value: &[u8]| {
        redis.call(&["ZADD", &format!("p:w1{{{table}}}"), "1800000005000", key]);
        redis.call(&[b"HSET", format!("p:w1{{{table}}}{{values}}").as_bytes(), key.as_bytes(), value]);
    };
    set("nodes", "0a", NODE.as_bytes());
    set("summaries", "0a", SUMMARY);
    set("tail", "0a", TAIL.as_bytes());
    set("history", "c1.1800000000", CELL);
    set("history", "d60.1800000000", &[CELL, b"\x22\x0dd.user\nuser=a"].concat());
    redis.call(&[
        "HSET",
        "p:w1{overrides}.audit",
        r#"["","01"]"#,
        &format!(r#"{{"version":0,{}"#, &ENTRY[1..]),
    ]);
    set("rules", "versions", br#"[{"number":1,"version":"v"}]"#);
    set("rules", "listing", br#"{"d.user":"unlimited"}"#);
    let node = Node::new(&redis, &clock, rules(1)).await;
    let fleet = Arc::clone(&node.fleet);

    let old = fleet.nodes(Scope::Fleet).await.1.records.pop().unwrap();
    assert_eq!(serde_json::json!(old), serde_json::from_str::<serde_json::Value>(NODE).unwrap());
    let summary = fleet.figures(Scope::Fleet).await.1;
    let (rule, client, miss) = (summary.rules[0], &summary.refused[0].clients[0], &summary.unmatched[0]);
    assert_eq!((summary.hits.admitted, rule.id, rule.hits.refused, rule.rates.refused), (7, 1, 5, 100));
    assert_eq!((&*client.descriptor, client.per_second, client.count), ("user=a", 1.0, 5));
    assert_eq!((miss.kind(), &*miss.keys, miss.count), (MissKind::Keys, "k", 2));
    let span = Span { from: START, to: START + 1, step: 1 };
    assert_eq!(fleet.history(Scope::Fleet, span, None).await.1, [Counts::from_array([1, 2, 3, 4])]);
    assert_eq!(fleet.refused_in(Scope::Fleet, Span { step: 60, ..span }).await.1[0].descriptor, "user=a");
    assert_eq!(id_of("d.user"), 2_525_870_337);
    let entries = fleet.changes(|_| true, 2).await.1;
    assert_eq!(serde_json::json!(entries[0]), serde_json::from_str::<serde_json::Value>(ENTRY).unwrap());

    let mut changes = RuleChanges::new(&fleet.inputs.state, Arc::default(), rules(1));
    let change = changes.note(rules(1), false).await.unwrap().unwrap();
    assert_eq!(change.limits[0].old.as_deref(), Some("unlimited"));
    let start = fleet.tail(TapFilter::default(), None).await.unwrap().1.next;
    node.step().await;
    assert_eq!(fleet.tail(TapFilter::default(), Some(start)).await.unwrap().1.batches[0].sample.seen, 1);
}
