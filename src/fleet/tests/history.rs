use super::*;
use crate::fleet::history::{DAY, MINUTE};

fn refused(count: u64) -> Counts {
    Counts { refused: count, ..Counts::default() }
}

async fn total(history: &History, since: u64, now: u64, rule: Option<&str>) -> u64 {
    let points = history.points(Span::covering(since, now, now, rule.is_some()), rule).await.unwrap();
    points.iter().map(|counts| counts.refused).sum()
}

#[tokio::test]
async fn nodes_that_add_to_one_cell_at_once_lose_no_count() {
    let (redis, clock) = (Redis::start(), Clock::manual(START * SECOND));
    let mut nodes = Vec::new();
    for _ in 0..9 {
        nodes.push(Node::new(&redis, &clock, rules(1)).await);
    }
    for second in START..START + 30 {
        let flushes = nodes.iter().map(|node| {
            let history = &node.shared().history;
            // The last seconds add nothing, and store what conflicts have left pending.
            let count = refused(u64::from(second < START + 10));
            history.add(second, count, &[(id_of("d.user"), count)], &[]);
            history.flush(second + 1, false)
        });
        futures_util::future::try_join_all(flushes).await.unwrap();
    }
    let history = &nodes[0].shared().history;
    let now = START + 31;
    assert_eq!(
        history.points(Span::covering(START, now, now, false), None).await.unwrap()[..11],
        [[refused(9); 10].as_slice(), &[refused(0)]].concat()
    );
    assert_eq!(total(history, START, now, Some("d.user")).await, 90);
    assert_eq!(total(history, now - DAY, now, Some("d.user")).await, 90);
    assert_eq!(total(history, START, now, Some("d.other")).await, 0);
}

#[tokio::test]
async fn it_keeps_an_hour_and_a_day_and_no_more() {
    let clock = Clock::manual(0);
    let history = History::new(&SharedState::in_memory(clock.clone()));
    let now = START + 2 * DAY;
    for second in (START..now).step_by(30) {
        clock.set(second * SECOND);
        history.add(second, refused(1), &[], &[]);
        history.flush(second + 1, true).await.unwrap();
    }
    assert_eq!(total(&history, now - HOUR, now, None).await, 120);
    assert_eq!(total(&history, START, now, None).await, 2880);
    assert_eq!(history.table.list().await.unwrap().len(), 124 + 1442);
    // Cells of earlier days must not show as the present.
    assert_eq!(total(&history, now + 2 * DAY - 10 * MINUTE, now + 2 * DAY, None).await, 0);
    assert_eq!(total(&history, START, now + 2 * DAY, None).await, 0);
}

#[tokio::test]
async fn a_redis_under_pressure_gets_history_and_activity_every_ten_seconds_and_misses_none() {
    let (redis, clock) = (Redis::start(), Clock::manual(START * SECOND));
    let node = Node::new(&redis, &clock, rules(0)).await;
    node.step().await;
    let mut stored = Vec::new();
    for now in START + 1..=START + 11 {
        node.call("user=a", 1).await;
        clock.set(now * SECOND);
        node.fleet.inputs.limiter.pressure().note(tokio::time::Instant::now());
        node.step().await;
        let activity = node.shared().activities.of("d", "user=a").await.unwrap();
        let of_client: u64 = activity.refusals.iter().map(|it| it.count).sum();
        stored.push((total(&node.shared().history, START - 1, now + 1, None).await, of_client));
        assert_eq!(node.fleet.nodes(Scope::Fleet).await.1.records[0].written_at, now * SECOND);
    }
    assert_eq!(stored, [[(0, 0); 9].as_slice(), &[(10, 10); 2]].concat());
}

#[tokio::test]
async fn among_many_rules_a_leader_keeps_the_hits_of_its_quiet_seconds() {
    let history = History::new(&SharedState::in_memory(Clock::manual(START * SECOND)));
    for (second, count) in [(START, 100), (START + 1, 1)] {
        let others = (0..20_000).map(|number| (id_of(&format!("d.{number}")), refused(2)));
        let rules = Vec::from_iter(others.chain([(id_of("d.user"), refused(count))]));
        history.add(second, Counts::default(), &rules, &[]);
    }
    history.flush(START + 2, true).await.unwrap();
    assert_eq!(total(&history, START, START + 10, Some("d.user")).await, 101);
}
