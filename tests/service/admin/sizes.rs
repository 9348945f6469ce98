//! Imports, exports and rule files at their limits.

use std::fmt::Write;
use std::io::Read;
use std::time::Instant;

use super::setup;
use crate::support::http;
use crate::support::process::wait_until;
use crate::support::weir::{Weir, command};

const MIB: usize = 1 << 20;
const MAX_BYTES: usize = 128 * MIB;

impl Weir {
    /// A line of the process's status, in MiB.
    fn memory(&self, field: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<usize>().unwrap() / 1024
    }

    /// Whether Weir's end of this connection is still established.
    fn is_connected_to(&self, reader: &std::net::TcpStream) -> bool {
        let ends = format!(
            ":{:04X} 0100007F:{:04X} 01 ",
            self.port("WEIR_ADMIN_PORT"),
            reader.local_addr().unwrap().port()
        );
        std::fs::read_to_string("/proc/net/tcp").unwrap().contains(&ends)
    }

    fn stall_on_export(&self) -> std::net::TcpStream {
        let mut reader =
            http::open(self.port("WEIR_ADMIN_PORT"), b"GET /v1/export HTTP/1.1\r\nhost: localhost\r\n\r\n");
        reader.read_exact(&mut [0; 100]).unwrap();
        reader
    }
}

fn joined(head: &str, count: usize, item: impl Fn(usize) -> String, between: &str, tail: &str) -> String {
    let mut text = head.to_owned();
    (0..count).for_each(|number| {
        write!(text, "{}{}", if number == 0 { "" } else { between }, item(number)).unwrap()
    });
    text + tail
}

fn list(name: &str, count: usize, fields: impl Fn(usize) -> String) -> String {
    joined(
        &format!(r#"{{"format":1,"{name}":["#),
        count,
        |it| format!(r#"{{"domain":"test",{}}}"#, fields(it)),
        ",",
        "]}",
    )
}

#[test]
fn a_reader_that_stalls_on_an_export_is_cut_off() {
    let weir = setup().env("WEIR_HTTP_TIMEOUT", "2s").start();
    // Together they are more than the sockets' buffers hold.
    for part in 0..6 {
        let block = |number| format!(r#""descriptor":"user={part}-{number}","reason":"{}""#, "𝄞".repeat(500));
        weir.admin_ok("POST", "/v1/import", &list("blocks", 1000, block));
    }
    let mut reader = weir.stall_on_export();
    wait_until("the connection is closed", || !weir.is_connected_to(&reader));
    let mut rest = Vec::new();
    let _ = reader.read_to_end(&mut rest);
    assert!(rest.len() < 12_000_000 && !rest.ends_with(b"0\r\n\r\n"), "a cut export must not look whole");
}

#[test]
fn an_import_past_a_limit_is_refused_before_its_end_is_read() {
    let weir = setup().env("WEIR_MAX_CLIENTS", 2).env("WEIR_MAX_OVERRIDES", 2).start();
    let blocks = list("blocks", 4, |number| {
        if number < 3 { format!(r#""descriptor":"user={number}""#) } else { r#""x":1"#.into() }
    });
    assert_eq!(weir.admin("POST", "/v1/import", &blocks).status, 409);
    assert_eq!(weir.admin("POST", "/v1/clients", "client,plan\na,\nb,\nc,\n,,,,x\n").status, 409);
    let head =
        format!("POST /v1/import HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", MAX_BYTES + 1);
    let answer = http::read_until_closed(http::open(weir.port("WEIR_ADMIN_PORT"), head.as_bytes()));
    assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("128 MiB"), "{answer}");
}

/// Imports the file into a new node, whose memory must stay under a gibibyte. An empty `refusal` expects success.
fn import(what: &str, command_name: &str, file: String, refusal: &str) -> Weir {
    let rules = "domain: test\nclient_key: user\nplans: { pro: { daily: 2 } }\n\
        descriptors: [{ key: user, rate_limit: { name: daily, unit: day, requests_per_unit: 1 } }]";
    let weir = Weir::start(rules);
    let path = weir.working_folder().join("file");
    std::fs::write(&path, &file).unwrap();
    let (mut import, start) = (command(), Instant::now());
    import.env("WEIR_ADMIN_PORT", weir.port("WEIR_ADMIN_PORT").to_string());
    let output = import.args([command_name, "import"]).arg(&path).output().unwrap();
    let (said, peak) = (String::from_utf8_lossy(&output.stderr), weir.memory("VmHWM"));
    eprintln!("{what}: {} MiB in {:.1?}, {peak} MiB at most. {said:.200}", file.len() / MIB, start.elapsed());
    assert!(output.status.success() == refusal.is_empty() && said.contains(refusal) && peak < 1024, "{what}");
    weir
}

/// Imports as many values as `WEIR_MAX_OVERRIDES` allows, and then one more.
fn import_the_most(name: &str, fields: impl Fn(usize) -> String) {
    for (count, refusal) in [(250_000, ""), (250_001, "WEIR_MAX_OVERRIDES")] {
        import(name, "limits", list(name, count, &fields), refusal);
    }
}

#[test]
#[ignore = "takes minutes and a gigabyte; run it on a release build"]
fn the_largest_import_of_clients_fits_in_a_gibibyte_and_the_next_is_refused() {
    for (count, refusal) in [(2_000_000, ""), (2_000_001, "WEIR_MAX_CLIENTS")] {
        let csv = joined(
            "client,plan,billing_day\n",
            count,
            |it| format!("{it:059},pro,{}", it % 28 + 1),
            "\n",
            "\n",
        );
        let weir = import("CSV", "clients", csv, refusal);
        if refusal.is_empty() {
            let before = weir.memory("VmRSS");
            let _readers = [(); 10].map(|()| weir.stall_on_export());
            weir.report("/v1/clients?contains=nobody");
            let held = weir.memory("VmRSS").saturating_sub(before);
            eprintln!("ten stalled readers: {held} MiB");
            assert!(held < 32);
        }
        drop(weir);
        let clients = || list("clients", count, |it| format!(r#""client":"{it:024}","plan":"pro""#));
        import("JSON", "clients", clients(), refusal);
        import("a backup of clients", "limits", clients(), refusal);
    }
}

#[test]
#[ignore = "takes minutes and a gigabyte; run it on a release build"]
fn the_largest_import_of_overrides_fits_in_a_gibibyte_and_the_next_is_refused() {
    let limit =
        |it, hours| format!(r#"{{"unit":"hour","unit_multiplier":{hours},"requests_per_unit":{it}}}"#);
    let limits = |it| joined("", 7, |hours| limit(it, hours + 1), ",", "");
    import_the_most("overrides", |it| format!(r#""descriptor":"user={it}","rate_limits":[{}]"#, limits(it)));
}

#[test]
#[ignore = "takes minutes and a gigabyte; run it on a release build"]
fn the_largest_import_of_boosts_fits_in_a_gibibyte_and_the_next_is_refused() {
    let amounts = |it| joined("", 30, |name| format!(r#""l{name}":{it}"#), ",", "");
    import_the_most("boosts", |it| format!(r#""client":"{it}","limits":{{{}}}"#, amounts(it)));
}

#[test]
#[ignore = "takes minutes and a gigabyte; run it on a release build"]
fn the_largest_import_of_long_names_fits_in_a_gibibyte_and_the_next_is_refused() {
    for name in ["blocks", "exemptions"] {
        import_the_most(name, |it| format!(r#""descriptor":"org=a,user={it:0400}""#));
    }
    import_the_most("pins", |it| format!(r#""descriptor":"user={it:0400}","amount":1"#));
    import_the_most("shadows", |it| format!(r#""limit":"{it:0400}""#));
}

/// The size of a file allows fewer of these than `WEIR_MAX_CLIENTS` does.
#[test]
#[ignore = "takes minutes and a gigabyte; run it on a release build"]
fn the_largest_import_of_credits_fits_in_a_gibibyte() {
    let grant = |it| format!(r#""descriptor":"client={it},limit=a,id=1","amount":1"#);
    import("grants", "limits", list("grants", 1_840_000, grant), "");
    let spending = |it| format!(r#""descriptor":"client={it},limit=a,place=0-0","taken":1,"returned":0"#);
    import("spending", "limits", list("spending", 1_500_000, spending), "");
}

#[test]
#[ignore = "takes minutes and a gigabyte; run it on a release build"]
fn the_largest_import_of_nonsense_is_refused_within_a_gibibyte() {
    import("a byte too many", "clients", "a".repeat(MAX_BYTES + 1), "128 MiB");
    import("a row of commas", "clients", ",".repeat(MAX_BYTES), "this row has more than");
    import(
        "short rows",
        "clients",
        joined("client,plan\n", 11_000_000, |it| format!("{it},pro"), "\n", "\n"),
        "WEIR_MAX_CLIENTS",
    );
    import("a list of numbers", "clients", format!("[{}0]", "0,".repeat(63 * MIB)), "must be an object");
    import(
        "a backup of numbers",
        "limits",
        format!(r#"{{"format":1,"blocks":[{}0]}}"#, "0,".repeat(63 * MIB)),
        "blocks[0]",
    );
}

#[test]
#[ignore = "takes a gigabyte; run it on a release build"]
fn the_largest_rule_file_fits_in_a_gibibyte_and_the_next_is_refused() {
    let rule =
        |it| format!("  - {{ key: k, value: v{it}, rate_limit: {{ unit: day, requests_per_unit: 1 }} }}");
    let rules = |count| joined("domain: test\ndescriptors:\n", count, rule, "\n", "\n");
    let load = |what: &str, text: String, outcome: &str| {
        let (weir, start) = (setup().start(), Instant::now());
        weir.write_rules(&text);
        wait_until(outcome, || weir.admin("GET", "/v1/status", "").body.contains(outcome));
        eprintln!(
            "{what}: {} MiB in {:.1?}, {} MiB at most",
            text.len() / MIB,
            start.elapsed(),
            weir.memory("VmHWM")
        );
        assert!(weir.memory("VmHWM") < 1024, "{what}");
    };
    load("the most rules", rules(227_000), ":227000");
    load("too many", rules(228_000), "keys and values");
    for (item, count) in [("a", 2_499_000), ("{}", 833_000), ("a", 15 * MIB)] {
        let text = joined("domain: test\ndescriptors: [", count, |_| item.to_owned(), ",", "]");
        load("a list of what is no rule", text, "rules.yaml:2");
    }
}
