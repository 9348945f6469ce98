//! Help, completions and `weir call`.

use crate::support::process::free_port;
use crate::support::weir::{self, Weir};

/// The exit status, standard output and standard error.
pub fn run(arguments: &[&str]) -> (i32, String, String) {
    let output = weir::command().args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn every_command_has_an_example_and_completions() {
    let (_, help, _) = run(&["--help"]);
    assert!(help.contains("Example"), "{help}");
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let first_lines = listed.filter(|line| !line.starts_with("   "));
    let commands: Vec<&str> = first_lines.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"serve") && commands.contains(&"call"), "{help}");
    let (_, completions, _) = run(&["completions", "bash"]);
    for command in commands.into_iter().filter(|command| *command != "help") {
        let (_, help, _) = run(&[command, "--help"]);
        let example = help.split_once("Example").map(|(_, rest)| rest);
        assert!(example.is_some_and(|text| text.contains(&format!("weir {command}"))), "{help}");
        assert!(completions.contains(command));
    }
    assert_eq!(run(&["--version"]).1, format!("weir {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn call_prints_the_answer_and_exits_by_the_verdict() {
    let weir = Weir::start(
        "
domain: shop
response: { retry_after: true }
descriptors:
  - key: client
    rate_limit: { name: plan, algorithm: token_bucket, unit: minute, unit_multiplier: 30, requests_per_unit: 2 }
  - { key: staff, rate_limit: { unlimited: true } }
",
    );
    let address = weir.grpc_address();
    let call = |more: &[&str]| run(&[&["call", "--address", &address, "shop", "client=ann"], more].concat());
    let admitted = "OK
  client=ann  1 left; 2 per 30 minutes (plan), full again in 15m
  staff=bob   unlimited
  other=x     no limit applies
";
    assert_eq!(call(&["staff=bob", "other=x"]), (0, admitted.to_owned(), String::new()));

    let (status, refused, _) = call(&["--cost", "2"]);
    let start = "OVER_LIMIT\n  client=ann  over the limit; 2 per 30 minutes (plan), retry in 1";
    assert!(status == 1 && refused.starts_with(start) && refused.contains("  Retry-After: "), "{refused}");

    assert_eq!(call(&["--refund"]).0, 0);
    let json: serde_json::Value = serde_json::from_str(&call(&["--cost", "0", "--json"]).1).unwrap();
    assert_eq!(json["statuses"][0]["limitRemaining"], 2);
}

#[test]
fn call_says_why_there_is_no_answer() {
    let address = format!("127.0.0.1:{}", free_port());
    let (status, _, error) = run(&["call", "--address", &address, "shop", "client=ann"]);
    assert!(status == 2 && error.contains(&format!("cannot reach {address}: Connection refused")), "{error}");
}
