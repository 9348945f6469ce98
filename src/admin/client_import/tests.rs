use super::columns::ColumnNames;
use super::rows::{Reader, Row};
use crate::rules::{LoadOptions, RuleSet};

const RULES: &str = "domain: d
client_key: org
descriptors: [{key: org, rate_limit: {name: monthly, unit: month, requests_per_unit: 1}}]
plans: {pro: {monthly: 2}, max: {monthly: 3}}
---
domain: other";
const CLEAN: &str = "client,plan,billing_day\nacme,pro,17\nmüller,max,\n007,,31\n";
const EXPECTED: &str = "007 - 31; acme pro 17; müller max -";

/// Each client with its plan and billing day, where `-` is none and `?` is not said; or else the error.
fn read(file: impl AsRef<[u8]>) -> String {
    read_by(file.as_ref(), None, None)
}

fn read_by(file: &[u8], plan_column: Option<&str>, conditions: Option<&str>) -> String {
    let rules = RuleSet::from_yaml("rules", RULES, &LoadOptions::default()).unwrap();
    let domain = &rules.domains()[0];
    let names = ColumnNames::new(domain, None, plan_column.map(str::to_owned)).choosing(conditions).unwrap();
    let show = |Row { mutation, .. }| {
        let day = mutation
            .value
            .as_ref()
            .and_then(|it| it.billing_day())
            .map_or("-".to_owned(), |day| day.to_string());
        let plan = mutation.value.as_ref().and_then(|it| it.plan()).unwrap_or("-");
        format!("{} {plan} {}", mutation.target.name(), if mutation.merge.is_some() { "?" } else { &day })
    };
    match super::read(file, Reader::new(&rules, domain, &names, usize::MAX), false) {
        Ok(read) => {
            let next_page = read.next_page.map(|field| format!("more by {field}"));
            read.rows.into_iter().map(show).chain(next_page).collect::<Vec<_>>().join("; ")
        }
        Err(error) => format!("{}: {}", error.field, error.message),
    }
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn a_file_as_a_spreadsheet_saves_it_reads_as_a_clean_one() {
    let unicode_text = format!("\u{feff}{}", CLEAN.replace(',', "\t").replace('\n', "\r\n"));
    assert_eq!(read(utf16(&unicode_text, u16::to_le_bytes)), EXPECTED);
    assert_eq!(read(utf16(&unicode_text, u16::to_be_bytes)), EXPECTED);
    for file in [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', ";").replace("17", "17,0"),
        format!("Subscriptions; March\n,,\n{CLEAN}"),
        format!("sep=;\r\n{}", CLEAN.replace(',', ";")),
        format!("\n \n{}\n,,\n\u{1a}", CLEAN.replace(',', " ,\u{a0}")),
        CLEAN.trim_end().replace("007", "\"=\"\"007\"\"\"").replace("pro", "\"Pro\""),
        CLEAN.replace("client,plan,billing_day", "Org,PLAN,Billing Day").replace("17", "17.0"),
        CLEAN.replace("client,", "\"Customer ID\",").replace('\n', ",,\n"),
        format!("{CLEAN}\u{feff}{CLEAN}"),
        "Name;Notes,Plan,Client,Domain,BillingDay\n\"Acme, Inc.\",pro,acme,acme.example,17\n\"two\nlines\",max,müller,d\n\
         5\" disk,,007,,31\nx,pro,elsewhere,other,1\n"
            .to_owned(),
    ] {
        assert_eq!(read(&file), EXPECTED, "{file:?}");
    }
    assert_eq!(
        read(b"name,client,plan\nM\xfcller,m,pro"),
        "m pro ?",
        "Windows-1252 in a column that is not used"
    );
    assert_eq!(read("client,plan\nTotal,Pro"), "Total pro ?", "a client with the name of a row of totals");
    assert_eq!(read_by(b"client,plan,tier\na,x,pro", Some("Tier"), None), "a pro ?");
}

#[test]
fn json_is_a_list_a_page_or_lines() {
    let items = [
        r#"{"client": "acme", "plan": "pro", "billing_day": 17, "card": {"last4": 1}}"#,
        r#"{"customerId": "müller", "plan": "max", "billing_day": null}"#,
        r#"{"domain": "d", "client": "007", "billing_day": "31"}"#,
    ];
    let list = format!("[{}]", items.join(",\n"));
    for file in [
        format!("\u{feff} {list}"),
        format!(r#"{{"clients": {list}, "next": null}}"#),
        format!(r#"{{"object": "list", "data": {list}}}"#),
        items.join("\r\n"),
    ] {
        assert_eq!(read(&file), EXPECTED, "{file}");
    }
    assert_eq!(read(r#"{"client": 42, "plan": "max"}"#), "42 max ?");
}

#[test]
fn what_cannot_be_read_is_named_with_its_line_and_its_cause() {
    let without_mark = utf16(CLEAN, u16::to_le_bytes);
    for (file, start, part) in [
        (&b" \r\n"[..], "body", "empty"),
        (b"PK\x03\x04\x14\0\x06\0", "body", "spreadsheet's own format"),
        (&without_mark, "body", "UTF-16"),
        (b"acme,pro\n", "line 1", "no `client` among \"acme\", \"pro\""),
        (b"client,Plan Name\n", "line 1", "`plan_column`"),
        (b"client,plan,Plan\n", "line 1", "twice"),
        (b"client,plan\r\na,pro\r\n\r\nb,pro\r\na,max\r\n", "line 5", "\"a\" is also on line 2"),
        (b"client,plan\ra,pro\r,pro", "line 3", "lacks a client's name"),
        (b"```csv\nclient,plan\na,pro\n```\n", "line 4", "1 cells and the header 2"),
        (b"client,plan\na,pro\nSumme,2\n", "line 3", "no plan \"2\""),
        (b"client,plan\na,pro\nb,ma", "line 3", "no plan \"ma\""),
        (b"client,plan\na,pro\nb,", "line 3", "cut off"),
        (b"client,plan,billing_day\na,pro,1\nb,pro", "line 3", "cut off"),
        (b"client,plan,billing_day\na,pro,\x1b[2J", "line 2", "\"\\u{1b}[2J\""),
        (&[b','; 1 << 20], "line 1", "this row has more than"),
        (&[&b"client,plan\n"[..], &[b','; 1 << 20]].concat(), "line 2", "this row has more than"),
        (b"client,plan\nm\xfcller,pro", "line 2", "not UTF-8"),
        (b"client;plan\n1,23457E+11;pro", "line 2", "has rounded"),
        (b"client,plan,billing_day\na,pro,32", "line 2", "from 1 to 31"),
        (b"client,plan,billing_day\na,pro,17.03.2026", "line 2", "\"17.03.2026\""),
        (b"name,client,plan\nAcme, Inc.,acme,pro", "line 2", "4 cells and the header 3"),
        (b"client,plan\na,pro\nb", "line 3", "1 cells and the header 2"),
        (b"client,plan,note\na,pro,\"open\nb,pro,\nc,pro,\n", "line 2", "never closed"),
        (b"[{\"client\": \"a\", \"plan\": \"pro\"},\n 5]", "line 2", "must be an object"),
        (b"[\n{\"client\": \"a\", \"plna\": \"pro\"}]", "line 2", "no `plan`"),
        (b"[{\"client\": \"a\", \"plan\": {\"id\": 1}}]", "line 1", "`plan` must be text"),
        (b"[{\"client\": \"a\", \"plan\": \"pro\"}", "line 1", "not JSON"),
    ] {
        let error = read(file);
        assert!(error.starts_with(&format!("{start}: ")) && error.contains(part), "{error}");
    }
}

#[test]
fn ended_subscriptions_need_a_choice_of_rows() {
    let file = b"client,plan,Subscription Status,region\na,max,canceled,eu\na,pro,Active,eu\nb,pro,trialing,us\nc,max,canceled,eu\n";
    let error = read_by(file, None, Some("region=eu"));
    for part in
        ["line 2: \"Subscription Status\" is \"canceled\" in 2 rows", "--where 'Subscription Status=active'"]
    {
        assert!(error.contains(part), "{error}");
    }
    let live = "subscription_status=active,Subscription Status=trialing";
    assert_eq!(read_by(file, None, Some(live)), "a pro ?; b pro ?");
    assert_eq!(read_by(file, None, Some(&format!("{live},region=US"))), "b pro ?");
    assert!(read_by(file, None, Some("state=active")).contains("there is no `state` among"));
    let json =
        br#"[{"client": "a", "plan": "pro", "paid": true}, {"client": "b", "plan": "pro", "paid": false}]"#;
    assert_eq!(read_by(json, None, Some("paid=true")), "a pro ?");
}

#[test]
fn all_conflicts_and_unknown_plans_are_named_at_once() {
    let rows: String = (0..10).map(|number| format!("c{number},pro\nc{number},max\n")).collect();
    let error = read(format!("client,plan\n{rows}x,gold\ny,gold\nz,prro\n"));
    for number in 0..10 {
        let conflict = format!("line {}: \"c{number}\" is also on line {}", 3 + 2 * number, 2 + 2 * number);
        assert!(error.contains(&conflict), "{error}");
    }
    for part in
        ["line 22: in 2 rows, the rules have no plan \"gold\"", "did you mean \"pro\"", "--where", "--force"]
    {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn a_page_that_says_that_more_follow_is_noticed() {
    let page =
        |more: &str| format!(r#"{{"data": [{{"client": "a", "plan": "pro", "next_invoice": 5}}], {more}}}"#);
    for (more, field) in [
        (r#""next": "x""#, "next"),
        (r#""has_more": true"#, "has_more"),
        (r#""meta": {"nextCursor": 2}"#, "nextCursor"),
    ] {
        assert_eq!(read(page(more)), format!("a pro ?; more by {field}"));
        assert_eq!(
            read(page(more) + &page(r#""has_more": false, "next": null"#)),
            "a pro ?",
            "all the pages"
        );
    }
}
