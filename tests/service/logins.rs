//! The recipe for logins, through a real Envoy and two nodes.

use serde_json::json;

use crate::budgets::{Stack, recipe};
use crate::support::http::Answer;
use crate::support::process::wait_until;

const WRONG: (&str, &str) = ("x-status", "401");

/// The recipe behind a load balancer, so that a test can be at any address.
fn behind_a_balancer(edit: impl Fn(String) -> String) -> Stack {
    let (mut bootstrap, rules) = recipe("logins");
    bootstrap.connection_manager()["xff_num_trusted_hops"] = json!(1);
    Stack::start(bootstrap, &edit(rules))
}

fn login(stack: &Stack, account: &str, address: &str, more: &[(&str, &str)]) -> Answer {
    stack.envoy.get("/login", &[&[("x-account", account), ("x-forwarded-for", address)], more].concat())
}

fn retry_after(refusal: &Answer) -> u64 {
    refusal.header("retry-after").unwrap().parse().unwrap()
}

#[test]
fn of_fifty_guesses_at_once_three_reach_the_backend_and_the_owner_still_gets_in() {
    let stack = behind_a_balancer(|rules| rules);
    stack.at_once(50, 3, |_| login(&stack, "ann", "203.0.113.9", &[WRONG, ("x-hold", "1")]));
    assert_eq!(stack.envoy.backend.arrivals().len(), 3);
    wait_until("the failures are settled", || stack.stat("weir.settlements.logins_account-at-address") == 3);
    wait_until("the reports are answered", || stack.envoy.stat("cluster.weir.upstream_rq_active") == 0);

    let refusal = login(&stack, "ann", "203.0.113.9", &[]);
    assert!((200..=300).contains(&retry_after(&refusal)));
    assert_eq!(
        refusal.json()["detail"],
        "Locked out for exceeding the limit of 3 failed logins per 5 minutes"
    );
    assert_eq!(login(&stack, "ann", "198.51.100.1", &[]).status, 200);
    assert_eq!(login(&stack, "bob", "203.0.113.9", &[]).status, 200);
}

#[test]
fn an_office_that_logs_in_at_once_is_not_locked_out() {
    let stack = behind_a_balancer(|rules| rules);
    stack.at_once(21, 20, |user| {
        let answer = login(&stack, &format!("u{user}"), "198.51.100.1", &[("x-hold", "1")]);
        assert!(answer.status == 200 || retry_after(&answer) == 1, "{answer:?}");
        answer
    });
    wait_until("the logins are settled", || {
        stack.used("logins", "masked_remote_address=198.51.100.1%2F32") == [0, 0]
    });
    assert_eq!(login(&stack, "late", "198.51.100.1", &[]).status, 200);
}

#[test]
fn a_hundred_right_passwords_in_a_row_are_never_refused() {
    let stack = behind_a_balancer(|rules| rules);
    for _ in 0..100 {
        assert_eq!(login(&stack, "ann", "198.51.100.1", &[]).status, 200);
        // Reports do not hold up the response, and a stalled test machine must not pile up three of them.
        wait_until("at most one report is open", || stack.envoy.stat("cluster.weir.upstream_rq_active") <= 1);
    }
    wait_until("nothing stays charged", || stack.used("logins", "account=ann") == [0]);
    assert_eq!(login(&stack, "ann", "198.51.100.1", &[("x-status", "503")]).status, 503);
    wait_until("a fault of the backend is no failure", || stack.used("logins", "account=ann") == [0]);
}

#[test]
fn guesses_from_many_addresses_are_flagged_to_the_backend_and_lock_nobody_out() {
    let stack = behind_a_balancer(|rules| rules);
    let suspect = || stack.envoy.backend.arrivals().pop().unwrap().headers.remove("x-login-suspect");
    for host in 0..10 {
        let answer =
            login(&stack, "ann", &format!("203.0.113.{host}"), &[WRONG, ("x-login-suspect", "forged")]);
        assert_eq!((answer.status, suspect()), (401, None));
    }
    assert_eq!(login(&stack, "ann", "198.51.100.1", &[]).status, 200);
    assert_eq!(suspect().unwrap(), "account");
}

#[test]
fn one_network_that_tries_many_accounts_is_locked_out_however_it_spells_the_path() {
    let stack = behind_a_balancer(|rules| rules);
    let status = |try_number| {
        login(&stack, &format!("u{try_number}"), &format!("2001:db8::{try_number}"), &[WRONG]).status
    };
    assert_eq!((1..=21).map(status).collect::<Vec<_>>(), [&[401; 20][..], &[429]].concat());
    for disguised in ["/a/../login", "//login", "/%6cogin", "/LOGIN"] {
        assert_eq!(
            stack.envoy.get(disguised, &[("x-forwarded-for", "2001:db8::ff")]).status,
            429,
            "{disguised}"
        );
    }
    assert_eq!(stack.envoy.get("/", &[("x-forwarded-for", "2001:db8::ff")]).status, 200);
}

#[test]
fn a_client_that_waits_retry_after_is_admitted_and_its_next_lock_out_is_longer() {
    let quick = |rules: String| {
        rules.replace("unit: minute", "unit: second").replace("multiplier: 5", "multiplier: 1")
    };
    let stack = behind_a_balancer(|rules| quick(rules).replace("for: 5m, factor: 2", "for: 2s, factor: 100"));
    let guess = || login(&stack, "ann", "203.0.113.9", &[WRONG]);
    let until_refused =
        || std::iter::repeat_with(guess).take(1000).find(|answer| answer.status == 429).unwrap();
    let wait = retry_after(&until_refused());
    assert_eq!(wait, 2);
    std::thread::sleep(std::time::Duration::from_secs(wait));
    assert_eq!(guess().status, 401);
    assert_eq!(retry_after(&until_refused()), 200);
}

#[test]
fn logins_fail_closed_and_the_rest_of_the_site_stays_up() {
    let (bootstrap, rules) = recipe("logins");
    let Stack { envoy, mut nodes, mut redis } = Stack::start(bootstrap, &rules);
    let login_and_home = || ["/login", "/"].map(|path| envoy.get(path, &[]).status);
    assert_eq!(login_and_home(), [200, 200]);
    redis.kill();
    assert_eq!(login_and_home(), [429, 200]);
    nodes.iter_mut().for_each(|node| node.process.kill());
    assert_eq!(login_and_home(), [503, 200]);
}

#[test]
fn slow_stuffing_is_stopped_and_counts_neither_successes_nor_spellings() {
    let stack = behind_a_balancer(|rules| rules.replace("requests_per_unit: 50", "requests_per_unit: 2"));
    let status = |(account, more)| {
        let status = login(&stack, account, "203.0.113.9", more).status;
        wait_until("the report is answered", || stack.envoy.stat("cluster.weir.upstream_rq_active") == 0);
        status
    };
    for account in ["a", "b", "c"] {
        assert_eq!(status((account, &[][..])), 200);
        let bucket = "weir_limit=stuffing,masked_remote_address=203.0.113.9%2F32";
        wait_until("the success is not counted", || stack.used("logins", bucket) == [0]);
    }
    let guesses = ["anna", "Anna", "bob", "cy", "ANNA"].map(|account| status((account, &[WRONG][..])));
    assert_eq!(guesses, [401, 401, 401, 429, 401]);
}
