//! What releases 0.1.0 and 0.1.1 stored opens whole. Each sample in `tests/data` has a README that describes it.

use std::fs;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::http;
use crate::support::redis::Redis;
use crate::support::weir::{Setup, Weir, repository};

#[derive(Clone, Copy)]
struct Sample(&'static str);

const FIRST: Sample = Sample("0.1.0");
const SECOND: Sample = Sample("0.1.1");

impl Sample {
    fn folder(self) -> PathBuf {
        repository(&format!("tests/data/stored-{}", self.0))
    }

    fn text(self, name: &str) -> String {
        fs::read_to_string(self.folder().join(name)).unwrap()
    }

    fn setup(self) -> Setup {
        Weir::setup().rules(&self.text("rules.yaml")).patient()
    }

    fn redis(self) -> Redis {
        let redis = Redis::start();
        for line in self.text("redis.txt").lines() {
            let words: Vec<Vec<u8>> =
                line.split(' ').map(|word| percent_decode_str(word).collect()).collect();
            redis.call(&words);
        }
        redis
    }

    /// A copy of the sample, which a node may write to.
    fn copy(self) -> TempDir {
        let copy = TempDir::new().unwrap();
        for file in fs::read_dir(self.folder()).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
        copy
    }

    fn on_state_files(self, copy: &TempDir) -> Weir {
        self.setup().env("WEIR_STATE_FILE", copy.path().join("state").display()).start()
    }

    fn with_its_backup(self) -> Weir {
        let weir = self.setup().start();
        let answer = http::post(&weir.url("WEIR_ADMIN_PORT", "/v1/import"), &self.text("backup.json"));
        assert_eq!(answer.status, 200, "{answer:?}");
        weir
    }

    /// Asserts that the node exports each list of the sample's backup as it is there.
    #[track_caller]
    fn assert_is_exported_by(self, weir: &Weir) {
        let (exported, backup) = (get(weir, "/v1/export"), self.text("backup.json"));
        for (name, list) in serde_json::from_str::<Value>(&backup).unwrap().as_object().unwrap() {
            assert_eq!(&exported[name], list, "{name}");
        }
    }
}

#[track_caller]
fn get(weir: &Weir, path: &str) -> Value {
    let answer = http::get(&weir.url("WEIR_ADMIN_PORT", path), &[]);
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json()
}

/// One field of each object of a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[track_caller]
fn assert_has_the_first_overrides(weir: &Weir) {
    FIRST.assert_is_exported_by(weir);
    let remaining = |client: &str| weir.client().remaining("shop", &format!("client={client}"));
    assert_eq!(["long", "temporary", "vip", "deleted"].map(remaining), [40, 30, u32::MAX, 10]);
    assert!(!weir.client().admits("shop", &["client=bloqué"]));
}

#[track_caller]
fn assert_has_the_second_values(weir: &Weir) {
    SECOND.assert_is_exported_by(weir);
    let remaining = |client: &str| weir.client().remaining("shop", &format!("client={client}"));
    assert_eq!(["temporary", "boosted", "deleted"].map(remaining), [30, 70, 10]);
    for blocked in ["client=bloqué", "fixed_window=203.0.113.9"] {
        assert!(!weir.client().admits("shop", &[blocked]), "{blocked}");
    }
}

/// The buckets that both samples have on every store.
#[track_caller]
fn assert_has_the_buckets(weir: &Weir) {
    let client = weir.client();
    for key in ["fixed_window", "calendar", "sliding_log", "sliding_window", "token_bucket"] {
        let descriptor = format!("{key}=a");
        assert_eq!(client.remaining("shop", &descriptor), 7, "{key}");
        let admitted = (0..10).filter(|_| client.admits("shop", &[&descriptor])).count();
        assert_eq!(admitted, 7, "{key}");
    }
    assert_eq!(get(weir, "/v1/domains/shop/buckets/leaky_bucket=a")["buckets"][0]["used"], 3);
    assert_eq!(client.remaining("shop", "client=short"), 17);
}

#[track_caller]
fn assert_has_the_second_counts(weir: &Weir) {
    let usage = get(weir, "/v1/usage?domain=shop&limit=monthly&at=2090-06-15");
    let rows = usage["usage"].as_array().unwrap().iter();
    let mut rows =
        Vec::from_iter(rows.map(|row| format!("{} {} {}", row["descriptor"], row["used"], row["to"])));
    rows.sort();
    let expected = [
        r#""client=free" 2 "2090-07-01T00:00:00Z""#,
        r#""client=paying" 4 "2090-06-17T00:00:00Z""#,
        r#""client=short" 3 "2090-07-01T00:00:00Z""#,
    ];
    assert_eq!(rows, expected);

    let client = weir.client();
    assert_eq!(client.remaining("shop", "client=paying"), 46);
    let login = get(weir, "/v1/domains/shop/buckets/login=ann");
    assert!(
        login["buckets"][0]["penalty"]["until"].as_str().unwrap().starts_with("2090-06-15T14"),
        "{login}"
    );
    let admitted =
        |tenant| (0..5).filter(|_| client.admits("shop", &[&format!("fair=a,tenant={tenant}")])).count();
    assert_eq!([admitted("heavy"), admitted("light")], [3, 5], "the heavy tenant's share is nearly used");
    assert_has_the_buckets(weir);
}

#[track_caller]
fn assert_has_the_audit_log(weir: &Weir) {
    let entries = &get(weir, "/v1/audit")["entries"];
    let old = Value::from_iter(entries.as_array().unwrap().iter().filter(|it| it["node"] == "old").cloned());
    let kinds = "pin pin block block boost boost assignment assignment override override \
                 block block boost assignment override override";
    assert_eq!(column(&old, "kind"), Value::from_iter(kinds.split(' ')));
    let first = &old[15];
    assert_eq!([&first["client"], &first["reason"], &first["rule"]], ["short", "trial", "shop.client"]);
    assert_eq!(first["new"], json!({ "rate": 0.0001, "capacity": 20 }));
}

#[track_caller]
fn assert_has_the_pins(weir: &Weir) {
    let remaining = |pool: &str| weir.client().remaining("shop", &format!("backend={pool}"));
    assert_eq!(["search", "reports"].map(remaining), [80, 5]);
    let pin =
        |pool: &str| get(weir, &format!("/v1/pools/shop/backend={pool}"))["pools"][0]["adapt"]["pin"].take();
    assert_eq!(pin("reports"), json!({ "amount": 5, "expires_at": "2095-01-01T00:00:00.000564Z" }));
    assert_eq!(pin("unpinned"), Value::Null);
}

#[test]
fn the_buckets_in_redis_keep_their_counts() {
    for (sample, assert_counts) in
        [(FIRST, assert_has_the_buckets as fn(&Weir)), (SECOND, assert_has_the_second_counts)]
    {
        let redis = sample.redis();
        let weir = sample.setup().redis(&redis).start();
        assert_counts(&weir);
        let enters = |id: &u32| weir.client().admits("shop", &[&format!("concurrency=a,id={id}")]);
        assert_eq!((4..20).filter(enters).count(), 7);
        assert!(enters(&1), "a stored holder is recognised");
    }
}

#[test]
fn the_overrides_of_0_1_0_open_from_redis_the_state_file_and_a_backup() {
    assert_has_the_first_overrides(&FIRST.setup().redis(&FIRST.redis()).start());
    assert_has_the_first_overrides(&FIRST.on_state_files(&FIRST.copy()));
    assert_has_the_first_overrides(&FIRST.with_its_backup());
}

#[test]
fn what_0_1_1_kept_in_redis_opens_on_one_node_after_another() {
    let redis = SECOND.redis();
    for _ in 0..2 {
        let weir = SECOND.setup().redis(&redis).start();
        assert_has_the_pins(&weir);
        assert_has_the_second_values(&weir);
        assert_has_the_audit_log(&weir);
        assert_eq!(column(&get(&weir, "/v1/penalties")["penalties"], "descriptor"), json!(["login=ann"]));
    }
}

#[test]
fn the_pins_and_the_audit_log_of_0_1_1_are_moved_once() {
    let redis = SECOND.redis();
    let first = SECOND.setup().redis(&redis).start();
    let unpinned =
        http::send("DELETE", &first.url("WEIR_ADMIN_PORT", "/v1/pools/shop/backend=search"), &[], "");
    assert_eq!(unpinned.unwrap().status, 204);
    let pinned = |weir: &Weir| column(&get(weir, "/v1/export")["pins"], "descriptor");
    assert_eq!(pinned(&SECOND.setup().redis(&redis).start()), json!(["backend=reports"]));
    drop(first);

    for former in ["w1{pools}", "w1{fleet1:audit}"] {
        assert!((80_000..=86_400).contains(&redis.call(&["TTL", former]).integer()), "{former}");
        redis.call(&["DEL", former]);
    }
    let later = SECOND.setup().redis(&redis).start();
    assert_eq!(pinned(&later), json!(["backend=reports"]));
    assert_has_the_audit_log(&later);
}

#[test]
fn the_state_files_of_0_1_1_open_and_open_again() {
    let copy = SECOND.copy();
    assert_has_the_audit_log(&SECOND.on_state_files(&copy));
    let weir = SECOND.on_state_files(&copy);
    assert_has_the_second_values(&weir);
    assert_has_the_audit_log(&weir);
    assert_has_the_second_counts(&weir);
}

#[test]
fn a_backup_of_0_1_1_imports() {
    assert_has_the_second_values(&SECOND.with_its_backup());
}
