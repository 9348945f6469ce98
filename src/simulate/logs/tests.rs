//! The descriptors that each format's lines give.

use super::translate::Arrival;
use super::*;
use crate::algorithm::Micros;
use crate::rules::{LoadOptions, RuleSet, descriptor};

const RULES: &str = "domain: d
requests:
  - [{ key: a, from: address }]
  - [{ key: m, from: method }, { key: p, from: path }]
  - [{ key: h, from: host }]
  - [{ key: u, header: user-agent }]
  - [{ key: o, header: x-org }]
";
/// 2026-03-01T12:00:00Z
const NOON: Micros = 1_772_366_400_000_000;

/// Each request as its milliseconds past noon and its descriptors, and then each reason for skipping with its count.
fn read(log: impl AsRef<[u8]>, fields: &[&str], reorder: usize) -> Vec<String> {
    read_behind(None, log, fields, reorder)
}

fn read_behind(
    trusted_proxies: Option<usize>,
    log: impl AsRef<[u8]>,
    fields: &[&str],
    reorder: usize,
) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    let rules = RuleSet::from_yaml("rules", RULES, &LoadOptions::default()).unwrap();
    let fields: Vec<_> = fields.iter().map(|text| FieldName::parse(text).unwrap()).collect();
    let translator = Translator::new(&rules, None, None).unwrap();
    let reading = Reading { field_names: &fields, trusted_proxies, duration_unit: None };
    let mut logs = Logs::open(&[file.path().to_owned()], translator, reading, reorder).unwrap();
    let mut lines = Vec::new();
    while let Some(Arrival { time, request, duration, .. }) = logs.next_arrival().unwrap() {
        let sent: Vec<_> = request.descriptors.iter().map(|it| descriptor::write(&it.entries)).collect();
        let duration =
            duration.filter(|it| *it > 0).map(|it| format!(" for {}", it / 1000)).unwrap_or_default();
        lines.push(format!("{}{duration}: {}", (time - NOON) / 1000, sent.join(" | ")));
    }
    lines.extend(
        logs.shared.summary.skipped.iter().map(|(reason, lines)| format!("{reason:?} {}", lines.count)),
    );
    lines
}

#[test]
fn envoy_s_default_format_and_istio_s() {
    let log = r#"[2026-03-01 11:59:00.000][7][info][main] [source/server/server.cc:1] starting
[2026-03-01T12:00:00.310Z] "POST //a/../b?c HTTP/2" 204 - 154 0 226 100 "10.9.9.9, 10.0.35.28" "x "y" "z" 1" "id" "Shop:80" "10.0.2.1:80"
[2026-03-01T12:00:01.000Z] "GET /a"b HTTP/1.1" 429 RL request_rate_limited - "-" 0 0 4 - "-" "-" "id" "h" "-" outbound|80||x - 10.1.1.1:80 10.2.2.2:5 - default
[2026-03-01T12:00:02.000Z] "- - -" 0 - 10 20 5 - "-" "-" "-" "-" "10.0.2.1:80"
[2026-03-01T12:00:03.000Z] "GET /cut HTTP/1.1" 200 - 0 0 1 1 "10.0.0.1" "cu"#;
    let expected = [
        r#"310 for 226: a=10.0.35.28 | m=POST,p=/b | h=shop | u=x "y" "z" 1"#,
        "1000 for 4: a=10.2.2.2 | m=GET,p=/a%22b | h=h",
        "Format 2",
        "NotHttp 1",
    ];
    assert_eq!(read(log, &[], 10), expected);
}

#[test]
fn the_combined_and_the_common_format() {
    let log = r#"203.0.113.9 - ann lee [01/Mar/2026:13:00:01 +0100] "GET /a\x22 HTTP/1.1" 200 5 "-" "x \"y\" \\" "10.0.0.1"
2001:db8::1 - - [01/Mar/2026:12:00:02 +0000] "HEAD / HTTP/1.0" 429 -
203.0.113.9 - - [01/Mar/2026:12:00:03 +0000] "\x16\x03\x01 \x00" 400 157 "-" "-"
203.0.113.9 - - [31/Feb/2026:12:00:03 +0000] "GET / HTTP/1.1" 200 1 "-" "-""#;
    let first = r#"1000: a=203.0.113.9 | m=GET,p=/a%22 | u=x "y" \\ | o=ann lee"#;
    let expected = [first, "2000: a=2001:db8::/64 | m=HEAD,p=/", "Time 1", "NotHttp 1"];
    assert_eq!(read(log, &["X-Org=remote_user"], 10), expected);
    assert!(read(log, &["address=x_forwarded_for"], 10)[0].starts_with("1000: a=10.0.0.1 |"));
}

#[test]
fn json_under_the_usual_names_or_those_given() {
    let log = r#"{"start_time":"2026-03-01T12:00:00.001Z","method":"GET","path":"/","x_org":"a, b","duration":7,"user_agent":null}
{"@timestamp":1772366400.002,":authority":"h","downstream_remote_address":"10.0.0.1:5","x-forwarded-for":"10.9.9.9"}
{"ts":1772366400003,"http_x_org":42,"user-agent":"-"}
{"time":"1772366400004000000","X-Org":"c"}
{"level":"info","time":"2026-03-01T12:00:00Z","message":"started"}
{"x_org":"no time"}
{"start_time":"2026-03-01T12:00:00.005Z","x_org":"cut"#;
    let expected = [
        r"1 for 7: m=GET,p=/ | o=a\, b",
        "2: a=10.0.0.1 | h=h",
        "3: o=42",
        "4: o=c",
        "Format 1",
        "Time 1",
        "NotHttp 1",
    ];
    assert_eq!(read(log, &[], 10), expected);
    let nested = r#"{"at":"2026-03-01T12:00:00Z","request":{"headers":{"Org":["a","b"]}}}"#;
    assert_eq!(read(nested, &["time=at", "x-org=request.headers.org"], 10), ["0: o=a"]);
}

/// One request of 250 ms at noon from 203.0.113.9, as each proxy logs it, and what the line has beyond that.
const USUAL_LINES: [(&str, &str); 11] = [
    (
        r#"[2026-03-01T12:00:00.000Z] "GET /a HTTP/1.1" 200 - 0 5 250 9 "203.0.113.9" "-" "id" "-" "10.0.2.1:80""#,
        "for",
    ),
    (
        r#"[2026-03-01T12:00:00.000Z] "GET /a HTTP/1.1" 200 - "-" "-" 0 5 250 9 "-" "-" "id" "-" "10.0.2.1:80" inbound|80|| 127.0.0.6:1 10.0.2.1:80 203.0.113.9:7 - default"#,
        "for",
    ),
    (
        r#"{"start_time":"2026-03-01T12:00:00.000Z","method":"GET","x-envoy-origin-path":"/a","path":"/b","duration":250,"downstream_remote_address":"203.0.113.9:7"}"#,
        "for",
    ),
    (r#"203.0.113.9 - - [01/Mar/2026:12:00:00 +0000] "GET /a HTTP/1.1" 200 5 "-" "-" "shop.example""#, ""),
    (
        r#"shop.example:443 203.0.113.9 - 10.0.0.1 - [01/Mar/2026:12:00:00 +0000] "GET /a HTTP/1.1" 200 5 "-" "-""#,
        "host",
    ),
    (
        r#"203.0.113.9 - - [01/Mar/2026:12:00:00 +0000] "GET /a HTTP/2.0" 200 5 "-" "-" 90 0.250 [ns-shop-80] [] 10.0.2.1:80 5 0.249 200 id"#,
        "for",
    ),
    (
        r#"203.0.113.9 - - [01/Mar/2026:12:00:00 +0000] "GET /a HTTP/1.1" 200 5 "-" "-" 7 "shop@file" "http://10.0.2.1" 250ms"#,
        "for",
    ),
    (
        r#"{ "time": "2026-03-01T12:00:00+00:00", "remote_addr": "", "x_forwarded_for": "203.0.113.9", "request_time": 0.250, "duration": 0.250, "path": "/a", "method": "GET" }"#,
        "for",
    ),
    (
        r#"{"msec":"1772366400.250","remote_addr":"203.0.113.9","request":"GET /a?b HTTP/1.1","request_time":"0.250"}"#,
        "for",
    ),
    (
        r#"{"ClientAddr":"203.0.113.9:7","Duration":250000000,"RequestHost":"shop.example","RequestMethod":"GET","RequestPath":"/a","StartUTC":"2026-03-01T12:00:00Z","level":"info","request_X-Org":"REDACTED","time":"2026-03-01T12:00:09Z"}"#,
        "for host",
    ),
    (
        r#"{"level":"info","ts":1772366400.25,"logger":"http.log.access.log0","request":{"remote_ip":"203.0.113.9","method":"GET","host":"shop.example","uri":"/a"},"duration":0.25}"#,
        "for host",
    ),
];

#[test]
fn each_proxy_s_usual_line_is_read_behind_each_tool_s_prefix() {
    let prefixes = [
        "",
        "[pod/edge-7d9/proxy] ",
        "[pod/edge-7d9/proxy] 2026-03-01T12:00:09.123456789Z ",
        "2026-03-01T12:00:09.123456789Z stdout F ",
        "proxy-1  | ",
        "\x1b[36mproxy-1  | \x1b[0m",
        "Mar  1 12:00:09 edge.example nginx[7]: ",
        "<190>1 2026-03-01T12:00:09Z edge nginx - - - ",
    ];
    for (line, has) in USUAL_LINES {
        let part = |name, text| if has.contains(name) { text } else { "" };
        let expected = format!(
            "0{}: a=203.0.113.9 | m=GET,p=/a{}",
            part("for", " for 250"),
            part("host", " | h=shop.example")
        );
        let by_docker = serde_json::json!({ "log": format!("{line}\n"), "stream": "stdout" }).to_string();
        for log in prefixes.iter().map(|prefix| format!("{prefix}{line}")).chain([by_docker]) {
            assert_eq!(read(&log, &[], 10), [&*expected], "{log}");
        }
    }
}

#[test]
fn what_only_looks_like_a_request_is_skipped() {
    let log = r#"{"level":"error","ts":1772366400.25,"logger":"http.log.error","request":{"method":"GET","uri":"/a"},"status":502}
{"start_time":"2026-03-01T12:00:00Z","method":null,"response_code":0,"bytes_sent":9,"downstream_remote_address":"10.0.0.1:7"}"#;
    assert_eq!(read(log, &[], 10), ["NotHttp 2"]);
}

#[test]
fn the_client_is_as_many_hops_away_as_forward_auth_takes_it_to_be() {
    let istio = |forwarded: &str, downstream: &str| {
        format!(
            r#"[2026-03-01T12:00:00Z] "GET / HTTP/2" 200 - 0 0 0 0 "{forwarded}" "-" "-" "-" "-" c - - {downstream} - -"#
        )
    };
    let nginx = |peer: &str| {
        format!(
            r#"{peer} - - [01/Mar/2026:12:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "-" "6.6.6.6, 1.1.1.1""#
        )
    };
    let caddy = r#"{"ts":1772366400,"logger":"http.log.access","request":{"uri":"/","remote_ip":"10.0.0.1","headers":{"X-Forwarded-For":["6.6.6.6","1.1.1.1"]}}}"#;
    for (line, expected) in [
        (istio("6.6.6.6,1.1.1.1,10.0.0.1", "10.0.0.1:7"), ["10.0.0.1", "1.1.1.1"]),
        (istio("6.6.6.6,1.1.1.1,10.0.0.1", "1.1.1.1:0"), ["1.1.1.1", "1.1.1.1"]),
        (istio("6.6.6.6,1.1.1.1", "10.0.0.1:7"), ["10.0.0.1", "1.1.1.1"]),
        (istio("-", "1.1.1.1:7"), ["1.1.1.1", "1.1.1.1"]),
        (nginx("10.0.0.1"), ["10.0.0.1", "1.1.1.1"]),
        (nginx("1.1.1.1"), ["1.1.1.1", "1.1.1.1"]),
        (caddy.to_owned(), ["10.0.0.1", "1.1.1.1"]),
    ] {
        for (trusted, address) in [1, 2].into_iter().zip(expected) {
            let read = read_behind(Some(trusted), &line, &[], 10).remove(0);
            assert_eq!(read.split(" |").next(), Some(&*format!("0: a={address}")), "{trusted}: {line}");
        }
    }
}

#[test]
fn a_request_log_skips_what_envoy_would_not_have_sent_and_what_is_ambiguous() {
    let log = "1772366400 d client=-
1772366400 d client=a b
1772366400 d client=a,b
1772366401.5 d client=-,path=/ cost:2 ip=1 tokens=t cost:- dash=\\x2d
[2026-03-01 12:00:01.000][7][warning][main] caught SIGTERM";
    assert_eq!(read(log, &[], 10), ["1500: ip=1 | dash=-", "Format 1", "AbsentValue 1", "Descriptors 2"]);
}

#[test]
fn lines_are_put_in_order_as_far_as_they_are_held() {
    let log: String = [3, 1, 2, 5, 4, 6, 0].map(|second| format!("177236640{second} d k=v\n")).concat();
    let times = |reorder| read(&log, &[], reorder).join(" ").replace("000: k=v", "");
    assert_eq!(times(7), "0: k=v 1 2 3 4 5 6");
    assert_eq!(times(2), "1 2 3 4 5 6 OutOfOrder 1");
}

#[test]
fn the_way_that_a_log_was_saved_does_not_count() {
    let saved = "\u{feff}# times\r\n1772366400 d k=é \r\n\r\n\u{feff}1772366401\td k=v";
    for bytes in [saved.as_bytes().to_vec(), saved.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        assert_eq!(read(bytes, &[], 10), ["0: k=é", "1000: k=v"]);
    }
    assert_eq!(read("1772366400 d k=a\r1772366401 d k=b\r", &[], 10), ["CarriageReturn 1"]);
    let long = format!("1772366400 d k={}\n1772366401 d k=v", "x".repeat(3 << 20));
    assert_eq!(read(long, &[], 10), ["1000: k=v", "TooLong 1"]);
}

proptest::proptest! {
    #![proptest_config(crate::testing::seed::proptest_config(512))]

    #[test]
    fn no_line_makes_a_parser_panic(line in r#"(\[|\[01/|\[2026-|::1 - |\] "|" "|" | \[| |\\|x2|é|-|1|\{|\}|:|")*"#) {
        for record in [formats::envoy, formats::combined].map(|parse| parse(line.as_bytes())).iter().flatten() {
            record::LoggedRequest { record, reading: Reading::default() }.time();
        }
    }
}
