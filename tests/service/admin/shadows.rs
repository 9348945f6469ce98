//! A shadow stops one limit from refusing, on every node and for a time.

use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::weir::{Weir, command, on_both_stores};

const RULES: &str = "domain: test
descriptors:
  - key: user
    rate_limits:
      - { name: small, unit: hour, requests_per_unit: 1, penalty: { for: 1h } }
      - { name: large, unit: day, requests_per_unit: 3 }
  - { key: path, value: /a, rate_limit: { unit: day, requests_per_unit: 0 } }
  - { key: spare, quota_mode: true, rate_limit: { name: spare, unit: day, requests_per_unit: 0 } }
  - { key: main, quota_mode: true, rate_limit: { name: main, unit: day, requests_per_unit: 0 } }
";

/// The exit status and the output of `weir ARGUMENTS`.
fn run(weir: &Weir, arguments: &str) -> (i32, String) {
    let mut command = command();
    let output =
        command.env("WEIR_ADMIN_PORT", weir.port("WEIR_ADMIN_PORT").to_string()).args(arguments.split(' '));
    let output = output.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn the_limit_refuses_nobody_while_the_others_hold() {
    on_both_stores(|setup| {
        let weir = setup.rules(RULES).patient().start();
        let admits = |descriptors: &[&str]| weir.client().admits("test", descriptors);
        assert_eq!([(); 3].map(|()| admits(&["user=ann"])), [true, false, false]);

        let (status, printed) = run(&weir, "shadows set test small --reason outage");
        assert!(status == 0 && printed.starts_with("small: refuses nobody, until 2"), "{printed}");
        assert_eq!([(); 3].map(|()| admits(&["user=ann"])), [true, true, false]);
        assert!(run(&weir, "shadows list").1.contains("outage"));
        assert!(run(&weir, "audit").1.contains("limit=small"));

        assert_eq!(run(&weir, "shadows delete test small").0, 0);
        assert_eq!([(); 2].map(|()| admits(&["user=bob"])), [true, false]);
        assert_eq!(run(&weir, "shadows delete test small").0, 1);

        // A limit without a name goes by its rule's, and a quota that refuses nobody is one that has room.
        for (name, descriptors) in [("test.path_/a", &["path=/a"][..]), ("spare", &["spare=1", "main=1"])] {
            assert!(!admits(descriptors));
            assert_eq!(run(&weir, &format!("shadows set test {name}")).0, 0);
            assert!(admits(descriptors), "{name}");
        }
        let (status, printed) = run(&weir, "shadows set test smal");
        assert!(status == 1 && printed.contains("did you mean"), "{printed}");
    });
}

#[test]
fn it_reaches_every_node_and_ends_by_itself() {
    let redis = Redis::start();
    let start = || Weir::setup().rules(RULES).redis(&redis).patient().start();
    let (one, other) = (start(), start());
    let admits = |weir: &Weir| weir.client().admits("test", &["main=1"]);
    assert!(!admits(&other));
    one.admin_ok("PUT", "/v1/domains/test/shadows/main", "");
    wait_until("the other node has it", || admits(&other));
    assert!(admits(&start()));

    one.admin_ok("PUT", "/v1/domains/test/shadows/main", r#"{"expires_in": "200ms"}"#);
    wait_until("it ends", || !admits(&one) && !admits(&other));
}

#[test]
fn a_restore_brings_it_back_and_ends_a_later_one() {
    let (lost, weir) = (Weir::start(RULES), Weir::start(RULES));
    lost.admin_ok("PUT", "/v1/domains/test/shadows/main", r#"{"reason": "an incident"}"#);
    weir.admin_ok("PUT", "/v1/domains/test/shadows/spare", "");
    weir.admin_ok("POST", "/v1/import?replace=true", &lost.admin("GET", "/v1/export", "").body);
    assert_eq!(["main=1", "spare=1"].map(|it| weir.client().admits("test", &[it])), [true, false]);
    assert_eq!(weir.report("/v1/shadows"), lost.report("/v1/shadows"));

    let nameless = weir.admin("POST", "/v1/import", r#"{"format": 1, "shadows": [{"domain": "test"}]}"#);
    assert!(nameless.status == 400 && nameless.body.contains("shadows[0].limit"), "{nameless:?}");
}
