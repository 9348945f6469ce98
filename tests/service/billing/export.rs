//! The route's parameters, the CSV file and `weir usage`.

use super::{DOMAIN, RULES, charge, get_usage, rows, usage, usage_command};
use crate::support::grpc::{entries, request_of};
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Weir, on_both_stores};

#[test]
fn a_descriptor_stays_one_cell_of_text() {
    let keys = ["=k", "+k", "-k", "@k", "k"];
    let rule = |key| {
        format!(
            "- {{key: '{key}', rate_limit: {{name: all, unit: year, requests_per_unit: 9, metered: true}}}}\n"
        )
    };
    on_both_stores(|setup| {
        let weir = setup.rules(&format!("domain: saas\ndescriptors:\n{}", keys.map(rule).concat())).start();
        let send = |key: &str, value: &[u8]| {
            weir.client().send(request_of(DOMAIN, [entries([(key, value)])])).unwrap()
        };
        keys.iter().for_each(|key| drop(send(key, b"1")));
        for value in [
            &b"=1+1"[..],
            b"\t=1\r\n@A1",
            b"a\",=1;=2",
            b"\xff\x00",
            "b\u{202e}\u{2028}".as_bytes(),
            &[b'x'; 5000],
        ] {
            send("k", value);
        }
        let answer = get_usage(&weir, "format=csv");
        assert_eq!(answer.header("content-type"), Some("text/csv; charset=utf-8"));
        assert!(
            answer.body.starts_with("descriptor,used,from,to,held,plan,included,credits,overage\n\""),
            "{}",
            answer.body
        );
        let mut reader = csv::Reader::from_reader(answer.body.as_bytes());
        let mut cells = Vec::from_iter(reader.records().map(|record| record.unwrap()[0].to_owned()));
        cells.sort();
        let long = cells.pop().unwrap();
        assert!(long.len() == 1024 && long.contains("x…"), "{long}");
        let expected = [
            "'+k=1",
            "'-k=1",
            "'@k=1",
            r"\=k=1",
            "k=1",
            "k==1+1",
            r"k=\x09=1\x0d\x0a@A1",
            r"k=\xff\x00",
            r#"k=a"\,=1;=2"#,
            r"k=b\u202e\u2028",
        ];
        assert_eq!(cells, expected);
    });
}

#[test]
fn a_wrong_parameter_is_named_and_a_removed_limit_can_still_be_billed() {
    let redis = Redis::start();
    let two = format!(
        "{RULES}  - {{ key: user, rate_limit: {{ name: other, unit: year, requests_per_unit: 5, metered: true }} }}\n"
    );
    let weir = Weir::setup().rules(&two).redis(&redis).start();
    assert!(charge(&weir.client(), "org=acme", 3));
    for (query, status, hint) in [
        ("", 400, r#""other" in "saas", "yearly" in "saas""#),
        ("domain=saas&limit=yeerly", 404, r#"no metered limit "yeerly""#),
        ("limit=yearly&period=last", 400, "current or previous"),
        ("limit=yearly&format=xls", 400, "json or csv"),
        ("limit=yearly&at=March", 400, "2026-03-15"),
        ("limit=yearly&after=1.2", 400, "`next`"),
    ] {
        let answer = get_usage(&weir, query);
        assert_eq!(answer.status, status, "{query}");
        assert!(answer.json()["detail"].as_str().unwrap().contains(hint), "{answer:?}");
    }
    let far = format!("limit=yearly&after={0}-{0}", u64::MAX);
    assert_eq!(usage(&weir, &far), rows([]));

    weir.write_rules("domain: saas\n");
    wait_until("the rules are reloaded", || get_usage(&weir, "limit=yearly").status == 400);
    assert_eq!(usage(&weir, "domain=saas&limit=yearly"), rows([("org=acme", 3)]));
}

#[test]
fn the_command_gives_a_table_json_and_csv() {
    let weir = Weir::start(RULES);
    let run = |arguments: &[&str]| usage_command(&weir, arguments);
    let (status, printed, note) = run(&[]);
    assert_eq!((status, &*printed), (0, "Nothing was used in this period.\n"));
    assert!(note.starts_with("note: this limit has been recorded since 2"), "{note}");
    let client = weir.client();
    assert!(charge(&client, "org=heavy", 70));
    for some in Vec::from_iter((0..1500).map(|number| format!("org={number}"))).chunks(25) {
        assert!(client.admits(DOMAIN, &Vec::from_iter(some.iter().map(String::as_str))));
    }
    assert!(get_usage(&weir, "").json()["next"].is_string());

    let (_, table, _) = run(&["--domain", "saas", "--limit", "yearly"]);
    let lines = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(
        (&lines[0][..], &lines[1][..2]),
        (&["DESCRIPTOR", "USED", "FROM", "TO", "HELD"][..], &["org=heavy", "70"][..])
    );
    let json: serde_json::Value = serde_json::from_str(&run(&["--json"]).1).unwrap();
    let csv = run(&["--format", "csv"]).1;
    assert_eq!(
        [lines.len() - 1, json["usage"].as_array().unwrap().len(), csv.lines().count() - 1],
        [1501; 3]
    );
    assert!(
        csv.contains(&format!("\"org=heavy\",70,\"{}\",\"{}\",0,\"\",70,0,0\n", lines[1][2], lines[1][3]))
    );
    assert_eq!(get_usage(&weir, "format=csv").body, csv);
    assert_eq!(run(&["--period", "previous", "--at", lines[1][3]]).1, table);
    let (status, _, message) = run(&["-d", "saas", "-l", "other"]);
    assert!(status == 1 && message.contains("no metered limit"), "{message}");
}
