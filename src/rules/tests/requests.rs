//! The `requests` key.

use super::*;
use crate::rules::descriptor;
use crate::rules::requests::HttpRequest;

const ORG: &str = "descriptors: [{ key: org, rate_limit: { unit: day, requests_per_unit: 1 } }]";

struct Sent(&'static [(&'static str, &'static [u8])]);

impl HttpRequest for Sent {
    fn method(&self) -> Option<&[u8]> {
        self.header(":method")
    }

    fn target(&self) -> Option<&[u8]> {
        self.header(":target")
    }

    fn host(&self) -> Option<&[u8]> {
        self.header(":host")
    }

    fn address(&self) -> Option<&[u8]> {
        self.header(":address")
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(other, _)| *other == name).map(|(_, value)| *value)
    }
}

fn with_lists(lists: &[&str], rest: &str) -> String {
    lists.iter().fold("domain: d\nrequests:\n".to_owned(), |text, list| text + "  - " + list + "\n") + rest
}

fn warnings(lists: &[&str], rest: &str) -> Vec<String> {
    load(&with_lists(lists, rest)).warnings().listed.iter().map(ToString::to_string).collect()
}

#[test]
fn each_list_makes_a_descriptor_unless_a_header_is_missing() {
    let lists = [
        "[{ key: org, header: X-Org-Id }, { key: path, from: path }]",
        "[{ key: a, from: address }, { key: b, from: address, ipv6_prefix: 48 }]",
        "[{ key: tier, value: 010 }, { key: m, from: method }, { key: h, from: host }]",
    ];
    let rules = load(&with_lists(&lists, ORG));
    let domain = rules.domain(b"d").unwrap();
    let made =
        |sent| domain.descriptors_of(&sent).map(|entries| descriptor::write(&entries)).collect::<Vec<_>>();
    const SENT: &[(&str, &[u8])] = &[
        ("x-org-id", b"caf\xe9"),
        (":target", b"//a/../b?c"),
        (":address", b"2001:db8:1:2::3"),
        (":method", b"post"),
        (":host", b"Example.org:80"),
    ];
    let all =
        [r"org=caf\xe9,path=/b", "a=2001:db8:1:2::/64,b=2001:db8:1::/48", "tier=010,m=POST,h=example.org"];
    assert_eq!(made(Sent(SENT)), all);
    assert_eq!(made(Sent(&SENT[1..])), all[1..]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (list, parts) in [
        ("{ key: org, header: x }", &[":2:", "item 1", "brackets"][..]),
        ("[]", &[":2:", "0 entries"]),
        ("[org]", &["must have keys"]),
        ("[{ key: org }]", &[":3:", "one of `header`, `query`, `cookie`, `from` and `value`"]),
        ("[{ header: x }]", &[":3:", "needs a `key`"]),
        ("[{ key: org, header: x, from: path }]", &[":3:", "one of"]),
        ("[{ key: org, heder: x }]", &[":3:", "did you mean `header`"]),
        ("[{ key: org, from: adress }]", &[":3:", "did you mean `address`"]),
        ("[{ key: org, header: 'x-org: 1' }]", &[":3:", "only the header's name"]),
        ("[{ key: org, header: ':path' }]", &[":3:", "use `from`"]),
        ("[{ key: org, from: address, ipv6_prefix: 129 }]", &[":3:", "1 to 128"]),
        ("[{ key: org, from: path, ipv6_prefix: 64 }]", &[":3:", "only with `from: address`"]),
        ("[{ key: org, header: x }, { key: weir_ticket, header: y }]", &[":3:", "always admitted"]),
    ] {
        assert_says(&refusal(&with_lists(&[list], ORG)), parts);
    }
    assert_says(&refusal("domain: d\nrequests: org\n"), &[":2:", "a line for each descriptor"]);
    assert_says(&refusal(&with_lists(&["[{ key: org, header: x }]"; 257], ORG)), &["at most 256"]);
}

#[test]
fn a_list_that_will_not_limit_as_meant_gets_a_warning() {
    let org = "[{ key: org, header: x }]";
    assert_eq!(warnings(&[org], ORG), [""; 0]);
    for (lists, parts) in [
        (&["[{ key: team, header: x }]"][..], &[":3:", "no rule has the keys \"team\""]),
        (&[org, org], &[":4:", "counts twice"]),
        (&["[{ key: org, header: X-Forwarded-For }]"], &[":3:", "`from: address`"]),
    ] {
        assert_says(&warnings(lists, ORG).concat(), parts);
    }
}

#[test]
fn the_limits_that_need_a_second_call_are_named_if_a_list_reaches_them() {
    let rules = "descriptors:
  - key: org
    rate_limits:
      - { name: plain, unit: day, requests_per_unit: 9 }
      - { name: flight, algorithm: concurrency, max_in_flight: 9, holder_key: id }
    descriptors:
      - { key: kind, value: llm, rate_limit: { name: tokens, unit: day, requests_per_unit: 9, reserve: 4 } }
      - { key: kind, value: bytes, rate_limit: { name: sizes, unit: day, requests_per_unit: 9, charge: costs } }
  - key: pool
    rate_limit: { name: load, algorithm: sliding_window, unit: second, requests_per_unit: 9, adapt: { target: 5, min: 1 } }
";
    for (list, named) in [
        ("[{ key: org, header: x }]", &["flight"][..]),
        ("[{ key: id, header: y }, { key: org, header: x }]", &["flight"]),
        ("[{ key: org, header: x }, { key: kind, value: llm }]", &["tokens"]),
        ("[{ key: org, header: x }, { key: kind, header: y }]", &["tokens", "sizes"]),
        ("[{ key: org, header: x }, { key: kind, value: other }]", &[]),
        ("[{ key: pool, value: all }]", &["load"]),
    ] {
        let warnings = warnings(&[list], rules);
        let names: Vec<_> = warnings.iter().map(|warning| warning.split('"').nth(1).unwrap()).collect();
        assert_eq!(names, named, "{list}");
        assert!(warnings.iter().all(|warning| warning.contains("second call")));
    }
}

#[test]
fn a_missing_side_entry_drops_only_itself() {
    let lists = [
        "[{ key: plan, header: x-plan }, { key: org, header: x-org }]",
        "[{ key: pool, value: all }, { key: org, header: x-org }, { key: class, header: x-class }]",
        "[{ key: open, value: all }, { key: id, header: x-id }]",
        "[{ key: open, value: other }, { key: id, header: x-id }]",
    ];
    let rules = "plan_key: plan
descriptors:
  - { key: org, rate_limit: { unit: day, requests_per_unit: 1 } }
  - key: pool
    rate_limit: { algorithm: sliding_window, unit: second, requests_per_unit: 9, fair_by: org,
                  priority_key: class, priorities: [high, low] }
  - { key: open, value: all, rate_limit: { algorithm: concurrency, max_in_flight: 1, holder_key: id } }
  - { key: open, value: other, descriptors: [{ key: id, rate_limit: { unit: day, requests_per_unit: 1 } }] }";
    let rules = load(&with_lists(&lists, rules));
    let domain = rules.domain(b"d").unwrap();
    let made = |sent| domain.descriptors_of(&sent).map(|it| descriptor::write(&it)).collect::<Vec<_>>();
    assert_eq!(made(Sent(&[("x-org", b"a")])), ["org=a", "pool=all,org=a", "open=all"]);
    assert_eq!(made(Sent(&[("x-plan", b"pro")])), ["pool=all", "open=all"]);
}

#[test]
fn a_rule_for_an_address_that_no_request_has_gets_a_warning() {
    let warnings_of = |selector: &str| {
        let rules = format!("descriptors:\n  - {{ key: a, {selector}, rate_limit: {{ unlimited: true }} }}");
        warnings(&["[{ key: a, from: address }]"], &rules).concat()
    };
    for selector in ["value: '2001:db8::7'", "value: 2001:DB8::/64", "cidr: [10.0.0.0/8, '2001:db8::/80']"] {
        assert_says(&warnings_of(selector), &[":5:", "counted as 2001:db8::/64"]);
    }
    for selector in ["value: 2001:db8::/64", "value: 10.0.0.1", "cidr: [10.0.0.1/32, '2001:db8::/48']"] {
        assert_eq!(warnings_of(selector), "");
    }
}

#[test]
fn text_stays_as_typed_wherever_it_stands() {
    for typed in ["1.10", "1e3", "0x1F", "+1", "-0", ".50", "True", "1.0000000000000000000000000000000000"] {
        let rules = load(&format!(
            "domain: d
plan_key:
  {typed}
requests: [[{{ key: k, value: &typed {typed} }}]]
descriptors:
  - key: k
    value: *typed
    rate_limit: {{ algorithm: sliding_window, unit: second, requests_per_unit: 9, message: {typed},
                  priority_key: p, priorities: [{typed}, low] }}"
        ));
        let domain = rules.domain(b"d").unwrap();
        let entries = domain.descriptors_of(&Sent(&[])).next().unwrap();
        assert_eq!(entries[0].value, typed);
        assert_eq!(domain.plan_key.as_deref(), Some(typed));
        let limit = &domain.find(&entries).rule.unwrap().limits[0];
        assert_eq!(limit.message.as_deref(), Some(typed));
        assert_eq!(&*limit.pool.as_ref().unwrap().priorities[0], typed);
    }
}
