//! Calls that say what they are: looks, which change nothing, and checks, whose cost is no report.

use tonic::Code;

use crate::commands::run;
use crate::support::grpc::request;
use crate::support::http;
use crate::support::weir::{Weir, on_both_stores};

const RULES: &str = "
domain: d
descriptors:
  - { key: team, rate_limit: { name: tokens, unit: year, requests_per_unit: 9000, reserve: 4000, metered: true } }
  - { key: login, rate_limit: { unit: year, requests_per_unit: 3, reserve: 1, penalty: { for: 1h } } }
  - { key: plain, rate_limit: { unit: year, requests_per_unit: 10 } }
";

fn call(weir: &Weir, arguments: &[&str]) -> (i32, String) {
    let (status, output, _) = run(&[&["call", "--address", &weir.grpc_address(), "d"], arguments].concat());
    (status, output)
}

fn post(weir: &Weir, query: &str, key: &str, cost: u64) -> u16 {
    let descriptor = serde_json::json!({ "entries": [{ "key": key, "value": "a" }], "hitsAddend": cost });
    let body = serde_json::json!({ "domain": "d", "descriptors": [descriptor] });
    http::post(&weir.url("PORT", &format!("/json{query}")), &body.to_string()).status
}

#[test]
fn no_kind_of_look_charges_bills_or_locks_out() {
    on_both_stores(|setup| {
        let weir = setup.rules(RULES).patient().start();
        for key in ["team", "login"].repeat(4) {
            let descriptor = format!("{key}=a");
            assert!(weir.client().look("true").admits("d", &[&descriptor]));
            assert_eq!(
                [call(&weir, &[&descriptor, "--cost", "0"]).0, call(&weir, &[&descriptor, "--look"]).0],
                [0, 0]
            );
            assert_eq!(post(&weir, "?look=true", key, 0), 200);
        }
        assert_eq!(["team=a", "login=a"].map(|it| weir.client().remaining("d", it)), [9000, 3]);
        let usage = http::get(&weir.url("WEIR_ADMIN_PORT", "/v1/usage?domain=d&limit=tokens"), &[]);
        assert!(usage.status == 200 && !usage.body.contains("team=a"), "{}", usage.body);
    });
}

#[test]
fn a_flag_that_is_neither_true_nor_false_is_refused_and_charges_nothing() {
    let weir = Weir::start(RULES);
    let error = weir.client().look("yes").send(request("d", &["plain=a"])).unwrap_err();
    assert_eq!((error.code(), error.message()), (Code::InvalidArgument, "`weir-look` must be true or false"));
    assert_eq!([post(&weir, "?look", "plain", 1), post(&weir, "?check=1", "plain", 1)], [400, 400]);
    assert!(weir.client().look("False").admits("d", &["plain=a"]));
    assert_eq!(weir.client().remaining("d", "plain=a"), 9);
}

#[test]
fn a_cost_that_can_never_fit_is_told_so_and_takes_nothing_after_a_plain_check() {
    let weir = Weir::start(RULES);
    call(&weir, &["plain=a"]);
    let (status, output) = call(&weir, &["other=a", "plain=a", "--cost", "25"]);
    let expected = "  plain=a  over the limit; 10 per year, so no wait makes this cost fit\n";
    assert!(status == 1 && output.ends_with(expected), "{output}");
    assert!(call(&weir, &["plain=a", "--cost", "10"]).1.contains("retry in"));
    assert_eq!((post(&weir, "?check=true", "plain", 25), weir.client().remaining("d", "plain=a")), (429, 9));

    assert_eq!((post(&weir, "", "plain", 25), weir.client().remaining("d", "plain=a")), (429, 0));
    weir.process.wait_for_log("it was taken for a report and charged");
}
