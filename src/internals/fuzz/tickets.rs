//! Tickets, as a report brings them back.

use std::sync::{Arc, LazyLock};

use super::node::{Node, block_on};
use crate::limiter::{Descriptor, Request, Ticket};
use crate::rules::{Entry, LoadOptions, RuleSet};

const RULES: &str = "domain: d
descriptors:
  - key: team
    rate_limits:
      - { unit: day, requests_per_unit: 100, reserve: 40 }
      - { algorithm: sliding_log, unit: day, requests_per_unit: 100, reserve: 40 }
      - { algorithm: token_bucket, unit: day, requests_per_unit: 100, reserve: 40 }";

/// The input is tried in three ways: as a ticket's text, as bytes to flip in a real ticket, and as a message with a
/// right checksum, which no search would find by itself.
pub fn tickets(input: &[u8]) -> bool {
    static RULE_SET: LazyLock<Arc<RuleSet>> =
        LazyLock::new(|| Arc::new(RuleSet::from_yaml("rules.yaml", RULES, &LoadOptions::default()).unwrap()));
    let node = Node::new(Arc::clone(&RULE_SET));
    let team = Entry { key: "team".into(), value: "a".into() };
    let send = |ticket: Option<&[u8]>| {
        let ticket = ticket.map(|text| Entry { key: "weir_ticket".into(), value: text.to_vec().into() });
        let entries = [team.clone()].into_iter().chain(ticket).collect();
        let descriptors = vec![Descriptor { entries, cost: Some(0), ..Descriptor::default() }];
        let request = Request { domain: "d".into(), descriptors, ..Request::default() };
        let outcome = block_on(node.limiter.check(&request)).expect("no ticket fails a call");
        assert!(outcome.admitted);
        outcome.ticket
    };
    let real = send(None).expect("a reservation has a ticket").into_bytes();

    let flipped =
        Vec::from_iter(real.iter().zip(input.iter().chain(std::iter::repeat(&0))).map(|(a, b)| a ^ b));
    // The node is new and has an id of its own, so no recorded ticket refunds either.
    for damaged in [input, &flipped].into_iter().filter(|text| **text != real) {
        send(Some(damaged));
    }
    let buckets = block_on(node.limiter.inspect("d", std::slice::from_ref(&team)));
    assert!(buckets.iter().all(|bucket| bucket.status.as_ref().is_ok_and(|status| status.used == 40)));

    let sealed = Ticket::seal(input.to_vec(), "d");
    send(Some(sealed.as_bytes()));
    let Some(ticket) = Ticket::parse(sealed.as_bytes(), "d") else { return false };
    let written = ticket.write("d");
    assert!(ticket.items.is_empty() || Ticket::parse(written.as_bytes(), "d") == Some(ticket));
    true
}
