use super::*;

/// Takes `NAME=value NAME=value`.
fn outcome(variables: &str, config_flag_given: bool) -> (Option<RedisSettings>, Reader) {
    let mut reader = Reader::new(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
    (read(&mut reader, config_flag_given), reader)
}

fn settings(variables: &str) -> RedisSettings {
    let (settings, reader) = outcome(variables, false);
    assert_eq!(reader.errors, [""; 0]);
    settings.unwrap()
}

fn tcp(host: &str, port: u16) -> Endpoint {
    Endpoint::Tcp { host: host.to_owned(), port }
}

#[test]
fn the_store_is_embedded_only_when_asked_for() {
    for (variables, config_flag_given, is_redis) in [
        ("", false, true),
        ("", true, false),
        ("REDIS_URL=redis:6379", true, true),
        ("BACKEND_TYPE=Redis", true, true),
        ("BACKEND_TYPE=memory", false, false),
        ("BACKEND_TYPE=memory REDIS_URL=redis:6379", false, false),
    ] {
        let (settings, reader) = outcome(variables, config_flag_given);
        assert_eq!(settings.is_some(), is_redis, "{variables}");
        assert_eq!(reader.known, outcome("", false).1.known);
    }
}

#[test]
fn a_setting_for_redis_with_no_url_stops_a_start_that_would_count_in_memory() {
    let for_redis = [
        "REDIS_AUTH=hunter2",
        "REDIS_AUTH_FILE=/secret",
        "REDIS_TLS=true",
        "REDIS_TLS_CACERT=/ca",
        "REDIS_TYPE=cluster",
        "REDIS_POOL_SIZE=4",
        "REDIS_PERSECOND_URL=fast:1",
        "REDIS_HEALTH_CHECK_ACTIVE_CONNECTION=true",
        "CACHE_KEY_PREFIX=a",
        "WEIR_CLOCK=node",
        "WEIR_NODES=2",
    ];
    for variable in for_redis {
        let errors = outcome(&format!("REDIS_URL= {variable}"), true).1.errors;
        let name = variable.split_once('=').unwrap().0;
        let cause = format!("REDIS_URL: is empty, but there are settings for Redis ({name}). Set it");
        assert!(matches!(&errors[..], [error] if error.starts_with(&cause)), "{errors:?}");
        for fix in ["REDIS_URL=redis:6379", "BACKEND_TYPE=memory"] {
            assert_eq!(outcome(&format!("{variable} {fix}"), true).1.errors, [""; 0]);
        }
    }
    assert_eq!(outcome("REDIS_AUTH= REDIS_PORT=tcp://10.0.0.1:6379", true).1.errors, [""; 0]);
}

#[test]
fn reads_each_form_of_address() {
    let socket = |path: &str| Topology::Single(Endpoint::Unix(path.into()));
    let pair = vec![tcp("a", 1), tcp("b", 2)];
    for (variables, topology) in [
        ("", socket("/var/run/nutcracker/ratelimit.sock")),
        ("REDIS_URL=unix:///run/r.sock", socket("/run/r.sock")),
        ("REDIS_SOCKET_TYPE=unix REDIS_URL=r.sock", socket("r.sock")),
        ("REDIS_SOCKET_TYPE=tcp REDIS_URL=my_redis:7000", Topology::Single(tcp("my_redis", 7000))),
        ("REDIS_URL=[::1]:7000", Topology::Single(tcp("::1", 7000))),
        ("REDIS_URL=redis://cache", Topology::Single(tcp("cache", 6379))),
        ("REDIS_URL=redis://cache?dial_timeout=1s", Topology::Single(tcp("cache", 6379))),
        ("REDIS_URL=redis://default@cache", Topology::Single(tcp("cache", 6379))),
        ("REDIS_URL=:7000", Topology::Single(tcp("127.0.0.1", 7000))),
        ("REDIS_URL=redis://:secret@:7000/1", Topology::Single(tcp("127.0.0.1", 7000))),
        ("REDIS_TYPE=CLUSTER REDIS_URL=a:1,redis://b:2", Topology::Cluster { seeds: pair.clone() }),
        (
            "REDIS_TYPE=sentinel REDIS_URL=m,a:1,b:2",
            Topology::Sentinel { master: "m".into(), sentinels: pair },
        ),
    ] {
        assert_eq!(settings(variables).main.topology, topology, "{variables}");
    }
}

#[test]
fn a_url_carries_a_login_a_database_and_tls() {
    let main = settings("REDIS_URL=rediss://weir:p%40ss,word@cache:1/4 REDIS_TLS_CACERT=/ca").main;
    assert_eq!((main.auth, main.database), (Auth::Fixed(Login::new("weir", "p@ss,word")), 4));
    assert_eq!(main.tls.unwrap().authority, Some("/ca".into()));
    let main = settings("REDIS_URL=redis://:old@cache REDIS_AUTH=:a:b").main;
    assert_eq!((main.auth, main.tls.is_some()), (Auth::Fixed(Login::new("", "a:b")), false));
}

#[test]
fn a_user_in_the_url_takes_the_password_of_the_variable() {
    let auth = |variables| settings(variables).main.auth;
    assert_eq!(auth("REDIS_URL=redis://weir@cache REDIS_AUTH=p"), Auth::Fixed(Login::new("weir", "p")));
    assert_eq!(auth("REDIS_URL=redis://weir@cache REDIS_AUTH=u:p"), Auth::Fixed(Login::new("u", "p")));
    assert_eq!(auth("REDIS_URL=redis://default:@cache"), Auth::None);
}

#[test]
fn what_a_url_says_in_vain_gets_a_note_that_does_not_repeat_it() {
    for (url, expected) in [
        ("redis://hunter2@cache", "REDIS_URL: the user is ignored, since the URL has no password"),
        ("redis://cache?hunter2", "REDIS_URL: options other than"),
    ] {
        let notes = outcome(&format!("REDIS_URL={url}"), false).1.notes;
        assert!(matches!(&notes[..], [note] if note.starts_with(expected) && !note.contains("hunter2")));
    }
}

#[test]
fn the_per_second_server_has_settings_of_its_own() {
    assert!(settings("REDIS_PERSECOND_URL=fast:1").per_second.is_none());
    let RedisSettings { main, per_second, .. } = settings(
        "REDIS_AUTH=slow REDIS_PERSECOND=true REDIS_PERSECOND_URL=fast:1 REDIS_PERSECOND_AUTH_FILE=/secret \
         REDIS_PERSECOND_TLS=true REDIS_PERSECOND_TIMEOUT=7s WEIR_REDIS_STALL_TIMEOUT=3s",
    );
    let per_second = per_second.unwrap();
    assert_eq!(per_second.auth, Auth::File("/secret".into()));
    assert!(per_second.tls.is_some() && main.tls.is_none());
    assert_eq!([main.connect_timeout, per_second.connect_timeout].map(|time| time.as_secs()), [3, 7]);
}

#[test]
fn each_mistake_is_named_once_and_without_the_password() {
    for (variables, expected) in [
        ("BACKEND_TYPE=memcache", "BACKEND_TYPE: memcached cannot"),
        ("REDIS_SOCKET_TYPE=tcp", "REDIS_URL: the socket type is tcp"),
        ("REDIS_URL=http://:hunter2@cache", "REDIS_URL: expected HOST:PORT"),
        ("REDIS_URL=redis://:hunter2@cache:port", "REDIS_URL: expected HOST:PORT"),
        ("REDIS_URL=a:1,b:2", "REDIS_URL: a list of addresses"),
        ("REDIS_TYPE=sentinel REDIS_URL=a:1", "REDIS_URL: expected the master's name"),
        ("REDIS_TYPE=cluster REDIS_URL=redis://a:1/2", "REDIS_URL: a cluster has only database 0"),
        ("REDIS_AUTH=hunter2 REDIS_AUTH_FILE=/secret", "REDIS_AUTH_FILE: set either"),
        ("REDIS_TLS=true", "REDIS_TLS: TLS cannot be used on a Unix socket"),
        (
            "REDIS_TLS_CLIENT_KEY=/key",
            "REDIS_TLS_CLIENT_CERT: must name a PEM file when REDIS_TLS_CLIENT_KEY",
        ),
        ("WEIR_REDIS_STALL_TIMEOUT=1ms", "WEIR_REDIS_STALL_TIMEOUT=\"1ms\": expected at least 20ms"),
    ] {
        let errors = outcome(variables, false).1.errors;
        assert!(matches!(&errors[..], [error] if error.starts_with(expected)), "{variables}: {errors:?}");
        assert!(!errors[0].contains("hunter2"));
    }
}

#[test]
fn tuning_that_has_no_meaning_here_is_accepted_with_a_note() {
    let variables =
        "REDIS_POOL_SIZE=4 REDIS_PERSECOND_PIPELINE_WINDOW=150us REDIS_STARTUP_MAX_ELAPSED_TIME=1m";
    let (settings, reader) = outcome(variables, false);
    assert!(settings.is_some() && reader.errors.is_empty());
    assert_eq!(reader.notes.len(), 3);
}
