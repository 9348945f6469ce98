//! A Redis that is reachable and answers every call with an error.

use std::fs;

use tempfile::TempDir;

use super::{DOMAIN, breaker_is_open, log_lines, nodes, ready, wait_for_recovery};
use crate::support::grpc::request;
use crate::support::process::{free_port, wait_until};
use crate::support::redis::{Connection, Redis, Reply};
use crate::support::relay::Relay;

pub struct Trouble {
    pub redis: Redis,
    /// What the log must say of it.
    pub sign: &'static str,
    pub is_permission: bool,
    /// Gives a connection that has to stay open while the trouble lasts.
    pub begin: Box<dyn Fn(&Redis) -> Connection>,
    end: Box<dyn Fn(&Redis)>,
}

fn run(redis: &Redis, commands: &str) -> Connection {
    let mut connection = redis.connect();
    for command in commands.split(';') {
        let reply = connection.call(&Vec::from_iter(command.split_whitespace())).unwrap();
        assert!(!matches!(reply, Reply::Error(_)), "{command}: {reply:?}");
    }
    connection
}

fn by_commands(sign: &'static str, begin: String, end: &'static str) -> Trouble {
    Trouble {
        redis: Redis::start(),
        sign,
        is_permission: begin.starts_with("ACL"),
        begin: Box::new(move |redis| run(redis, &begin)),
        end: Box::new(move |redis| drop(run(redis, end))),
    }
}

fn stale_replica() -> Trouble {
    let begin = format!("CONFIG SET replica-serve-stale-data no; REPLICAOF 127.0.0.1 {}", free_port());
    by_commands("MASTERDOWN", begin, "REPLICAOF NO ONE")
}

/// A folder in the place of the snapshot makes each save fail.
fn failing_disk() -> Trouble {
    let folder = TempDir::new().unwrap();
    let redis = Redis::start_with(&["--dir", folder.path().to_str().unwrap(), "--save", "3600", "1"]);
    let snapshot = folder.path().join("dump.rdb");
    let begin = move |redis: &Redis| {
        fs::create_dir(&snapshot).unwrap();
        let connection = run(redis, "BGSAVE");
        wait_until("the save has failed", || redis.info("rdb_last_bgsave_status").unwrap() == "err");
        connection
    };
    let end = move |redis: &Redis| {
        fs::remove_dir(folder.path().join("dump.rdb")).unwrap();
        run(redis, "SAVE");
    };
    Trouble { redis, sign: "MISCONF", is_permission: false, begin: Box::new(begin), end: Box::new(end) }
}

fn endless_script() -> Trouble {
    let begin = |redis: &Redis| {
        let mut connection = run(redis, "CONFIG SET lua-time-limit 50");
        connection.send(&["EVAL", "while true do end", "0"]).unwrap();
        wait_until("Redis is busy", || matches!(redis.connect().call(&["GET", "k"]), Ok(Reply::Error(_))));
        connection
    };
    let end = |redis: &Redis| drop(run(redis, "SCRIPT KILL"));
    Trouble {
        redis: Redis::start(),
        sign: "BUSY",
        is_permission: false,
        begin: Box::new(begin),
        end: Box::new(end),
    }
}

/// Each starts its server when it is reached.
pub fn troubles() -> impl Iterator<Item = Trouble> {
    const ALLOW_ALL: &str = "ACL SETUSER default ~* +@all";
    let makers: [fn() -> Trouble; 8] = [
        failing_disk,
        endless_script,
        stale_replica,
        || {
            by_commands(
                "read-only replica",
                format!("REPLICAOF 127.0.0.1 {}", free_port()),
                "REPLICAOF NO ONE",
            )
        },
        || {
            by_commands(
                "NOREPLICAS",
                "CONFIG SET min-replicas-to-write 1".into(),
                "CONFIG SET min-replicas-to-write 0",
            )
        },
        || by_commands("add +eval +evalsha", "ACL SETUSER default -@scripting".into(), ALLOW_ALL),
        || by_commands("add +mget", "ACL SETUSER default -mget".into(), ALLOW_ALL),
        || by_commands("add ~w1{*", "ACL SETUSER default resetkeys ~other".into(), ALLOW_ALL),
    ];
    makers.into_iter().map(|make| make())
}

#[test]
fn an_error_that_every_call_gets_is_an_outage() {
    for Trouble { redis, sign, begin, end, .. } in troubles() {
        eprintln!("{sign}");
        let [weir] = nodes("", |setup| setup.redis(&redis));
        let client = weir.client();
        let call = || client.send(request(DOMAIN, &["counter=any"]));
        assert!(call().is_ok());
        let _running = begin(&redis);
        wait_until("the breaker opens", || {
            call().is_err_and(|error| error.message().contains(sign)) && breaker_is_open(&weir)
        });
        let is_outage_line = |line: &str| line.contains("level=error") && line.contains(sign);
        wait_until("the outage is logged", || weir.process.log().lines().any(is_outage_line));
        assert_eq!([weir.healthcheck().status, ready(&weir)], [200, 200]);

        end(&redis);
        wait_for_recovery(&weir);
        wait_until("calls work again", || call().is_ok() && !breaker_is_open(&weir));
        assert_eq!(weir.process.log().lines().filter(|line| is_outage_line(line)).count(), 1);
    }
}

#[test]
fn follows_an_address_away_from_a_primary_that_answers_masterdown() {
    let Trouble { redis: old, begin, .. } = stale_replica();
    let new = Redis::start();
    let address = Relay::before(old.port());
    let [weir] = nodes("", |setup| setup.redis_at(&address.address()));
    assert!(weir.client().admits(DOMAIN, &["counter=any"]));
    address.lead_to(new.port());
    begin(&old);
    wait_until("calls work again", || weir.client().send(request(DOMAIN, &["counter=any"])).is_ok());
    assert!(
        !super::cluster::bucket_keys(std::slice::from_ref(&new)).is_empty(),
        "the new primary has the bucket"
    );
    assert_eq!(log_lines(&weir, "cannot be used"), 0);
}
