//! Events across a fleet, and their delivery.

use std::net::TcpListener;

use serde_json::json;

use openssl::nid::Nid;

use super::receiver::{Receiver, secret};
use super::{DOMAIN, RULES, charge, refund};
use crate::support::certificate_kinds::{Recipe, ec_key};
use crate::support::certificates::Authority;
use crate::support::in_parallel;
use crate::support::process::wait_until;
use crate::support::redis::Redis;
use crate::support::relay::Relay;
use crate::support::weir::{Setup, Weir};

fn posting_to(port: u16) -> Setup {
    let url = format!("http://127.0.0.1:{port}/hooks/url-s3cret");
    Weir::setup().rules(RULES).env("WEIR_WEBHOOK_URL", url).env("WEIR_WEBHOOK_SECRET", secret())
}

/// A node publishes all that it has before it exits, so nothing more can come.
fn stop(weirs: &mut [Weir]) -> String {
    weirs.iter().for_each(|weir| weir.process.signal("TERM"));
    weirs.iter_mut().for_each(|weir| assert!(weir.process.wait_for_exit().success()));
    weirs.iter().map(|weir| weir.process.log()).collect()
}

#[test]
fn four_racing_nodes_give_one_event_for_each_threshold() {
    let (redis, receiver) = (Redis::start(), Receiver::start(None));
    let hovering = "  - { key: burst, rate_limit: { algorithm: token_bucket, unit: second, requests_per_unit: 20, warn_at: 0.05 } }\n";
    let start = || {
        posting_to(receiver.port)
            .rules(&format!("{RULES}{hovering}"))
            .env("LOG_LEVEL", "debug")
            .redis(&redis)
            .patient()
            .start()
    };
    let mut weirs = [(); 4].map(|()| start());
    let race = |calls: usize, descriptor: &str| {
        let calls = |caller: usize| {
            let client = weirs[caller % 4].client();
            (0..calls).filter(|_| client.admits(DOMAIN, &[descriptor])).count()
        };
        in_parallel(16, calls).into_iter().sum::<usize>()
    };
    assert_eq!(race(6, "org=key-s3cret"), 96);
    let warning = &receiver.wait_for(1)[0];
    assert_eq!(
        (&warning.target[..], warning.header("content-type")),
        ("POST /hooks/url-s3cret", "application/json")
    );
    let mut payload = warning.verified();
    let data = payload["data"].as_object_mut().unwrap();
    assert!((81..=96).contains(&data.remove("used").unwrap().as_u64().unwrap()));
    assert!(data.remove("resets_at").unwrap().as_str() > payload["timestamp"].as_str());
    let expected = json!({ "domain": "saas", "descriptor": "org=key-s3cret", "limit": "yearly", "size": 100, "warn_at": 0.8 });
    assert_eq!(payload["data"], expected);

    // Both thresholds are crossed again after a refund, and the token bucket's again and again.
    assert_eq!(race(2, "org=key-s3cret"), 4);
    refund(&weirs[0].client(), "org=key-s3cret", 50);
    assert_eq!(race(4, "org=key-s3cret"), 50);
    for weir in &weirs {
        wait_until("the bucket has refilled", || charge(&weir.client(), "burst=b", 20));
        race(1, "burst=b");
    }
    receiver.wait_for(3);

    let log = stop(&mut weirs);
    let mut types = Vec::from_iter(receiver.deliveries().iter().map(|it| it.verified()["type"].to_string()));
    types.sort();
    assert_eq!(types, [r#""limit.spent""#, r#""limit.warning""#, r#""limit.warning""#]);
    assert_eq!([log.matches("limit.warning").count(), log.matches("limit.spent").count()], [2, 1]);
    assert!(log.contains(warning.header("webhook-id")));
    assert!(!log.contains("s3cret") && !log.contains(&secret()[6..]));
}

#[test]
fn a_receiver_that_never_answers_holds_up_no_request_and_the_loss_is_logged() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut weirs = [posting_to(silent.local_addr().unwrap().port()).env("WEIR_STATE_FILE", "off").start()];
    let (weir, client) = (&weirs[0], weirs[0].client());
    assert!(charge(&client, "org=first", 90));
    let _open_attempt = silent.accept().unwrap();
    // Each of these has two events. A call that waited for any delivery would outlast an attempt, which would then
    // fail.
    (0..150).for_each(|number| assert!(charge(&client, &format!("org={number}"), 100)));
    wait_until("all events wait", || weir.stat("weir.webhook.pending") == 301);
    assert_eq!((weir.healthcheck().status, weir.stat("weir.webhook.attempts.failed")), (200, 0));
    let log = stop(&mut weirs);
    assert!(log.lines().any(|line| line.contains("shutdown") && line.contains("count=301")), "{log}");
}

#[test]
fn an_event_outlives_its_node_and_the_store_has_no_credential_of_it() {
    let redis = Redis::start();
    for (is_on_redis, is_killed) in [(false, false), (false, true), (true, false), (true, true)] {
        let receiver = Receiver::start(None);
        receiver.answer_with(&[503; 20]);
        let setup = posting_to(receiver.port).rules(&RULES.replace(", metered: true", ""));
        let mut weir = if is_on_redis { setup.redis(&redis) } else { setup }.start();
        assert!(charge(&weir.client(), &format!("org=sk_live_abcdefgh{is_killed}"), 90));
        let id = receiver.wait_for(2)[0].header("webhook-id").to_owned();
        if is_killed {
            weir.process.kill()
        } else {
            assert_eq!(weir.stop(), Some(0))
        }
        assert!(!weir.process.log().contains("dropped"));

        let receiver = Receiver::start(None);
        let mut weirs =
            [weir.again().env("WEIR_WEBHOOK_URL", format!("http://127.0.0.1:{}", receiver.port)).start()];
        let delivery = &receiver.wait_for(1)[0];
        assert_eq!((delivery.header("webhook-id"), &delivery.verified()["data"]["used"]), (&*id, &json!(90)));
        assert!(delivery.verified()["data"]["descriptor"].as_str().unwrap().starts_with("org=sk_…"));
        stop(&mut weirs);
        let [weir] = weirs;
        stop(&mut [weir.again().start()]);
        assert_eq!(receiver.deliveries().len(), 1);
    }
}

#[test]
fn a_failed_delivery_is_repeated_under_the_same_id_unless_the_receiver_is_gone() {
    let receiver = Receiver::start(None);
    let weir = posting_to(receiver.port).start();
    receiver.answer_with(&[302, 200, 410]);
    assert!(charge(&weir.client(), "org=a", 90));
    let [first, second] = receiver.wait_for(2).try_into().unwrap();
    assert_eq!((first.verified(), &first.target), (second.verified(), &second.target));
    assert_eq!(first.header("webhook-id"), second.header("webhook-id"));
    weir.process.wait_for_log("takes events again");

    assert!(charge(&weir.client(), "org=b", 90));
    wait_until("the event is given up", || weir.stat("weir.events_dropped.undelivered") == 1);
    assert_eq!(
        ["delivered", "failed"].map(|result| weir.stat(&format!("weir.webhook.attempts.{result}"))),
        [1, 2]
    );
    assert!(weir.process.log().contains("302 Found") && !weir.process.log().contains("s3cret"));
}

#[test]
fn https_needs_a_trusted_certificate() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let receiver = Receiver::start(Some(&authority.issue(&["localhost"])));
    let url = format!("https://me:s3cret@localhost:{}/s3cret", receiver.port);
    let charged = |trusted: &Authority| {
        let weir =
            posting_to(0).env("WEIR_WEBHOOK_URL", &url).env("SSL_CERT_FILE", trusted.certificate()).start();
        assert!(charge(&weir.client(), "org=a", 90));
        weir
    };
    let wary = charged(&stranger);
    wary.process.wait_for_log("did not take an event");
    assert!(wary.process.log().contains("certificate") && !wary.process.log().contains("s3cret"));
    assert_eq!(receiver.deliveries().len(), 0);

    let _trusting = charged(&authority);
    let delivery = &receiver.wait_for(1)[0];
    assert_eq!(
        (delivery.verified()["type"].as_str(), delivery.header("authorization")),
        (Some("limit.warning"), "Basic bWU6czNjcmV0")
    );
}

#[test]
fn https_takes_and_refuses_the_same_certificates_as_the_rest() {
    let root = Recipe::authority().self_signed();
    let intermediate = Recipe::authority().signed_by(&root);
    let with_key = |key| Recipe { key, ..Recipe::default() }.signed_by(&root);
    for (served, trusted, refusal) in [
        (&root, &root, None),
        (&Recipe::default().signed_by(&intermediate), &intermediate, None),
        (&with_key(ec_key(Nid::SECP521R1)), &root, None),
        (&Recipe::version_1().signed_by(&root), &root, Some("it has no subject alternative name")),
        (&Recipe { days: [-2, -1], ..Recipe::default() }.signed_by(&root), &root, Some("renew it")),
        (&Recipe::authority().self_signed(), &root, Some("if it is self-signed, in SSL_CERT_FILE")),
    ] {
        let receiver = Receiver::start(Some(&served.files));
        let setup =
            posting_to(0).env("WEIR_WEBHOOK_URL", format!("https://me:p%40ss==@localhost:{}", receiver.port));
        let weir = setup.env("SSL_CERT_FILE", &trusted.files.certificate).start();
        assert!(charge(&weir.client(), "org=a", 90));
        match refusal {
            None => assert_eq!(receiver.wait_for(1)[0].header("authorization"), "Basic bWU6cEBzcz09"),
            Some(refusal) => weir.process.wait_for_log(refusal),
        }
    }
}

#[test]
fn a_crossing_whose_reply_is_lost_is_reported_by_the_next_request() {
    let (redis, receiver) = (Redis::start(), Receiver::start(None));
    let relay = Relay::before(redis.port());
    let rules = RULES.replace("metered: true", "metered: true, on_store_failure: allow");
    let mut crossing = posting_to(receiver.port).rules(&rules).redis_at(&relay.address()).start();
    let other = posting_to(receiver.port).redis(&redis).start();
    let client = crossing.client();
    assert!(charge(&client, "org=a", 1));
    relay.hold_replies(true);
    assert!(charge(&client, "org=a", 89));
    crossing.process.kill();
    assert!(charge(&other.client(), "org=a", 1));
    assert_eq!(receiver.wait_for(1)[0].verified()["data"]["used"], 91);
}
