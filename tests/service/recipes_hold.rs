//! Every bootstrap that users are given holds against a burst, odd spellings of a path, and IPv6. Only its addresses
//! are changed. `forward_auth/proxies.rs` does the same for the other proxies.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};
use std::time::Instant;

use futures_util::future::join_all;
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::example_rules::{folders, rules_in};
use crate::support::envoy::{Bootstrap, Envoy, example_token, program};
use crate::support::process::wait_until;
use crate::support::runtime;
use crate::support::weir::{Weir, repository};

pub const BURST: usize = 600;

/// Waits until no other test sends a burst. A recipe's timeout stays as it is, and a debug build of Weir needs a good
/// part of it for one burst, so several at once would miss it on a machine with few processors.
pub fn one_burst_at_a_time() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock()
}

struct Recipe {
    folder: &'static str,
    /// The header that names the client.
    client: &'static str,
    /// The path of the burst, and what a client may send there: so many at once, and so many more a second.
    limit: (&'static str, usize, usize),
    path: PathRule,
    /// What the rules allow one address, if they limit addresses: as in `limit`.
    address: Option<(usize, usize)>,
}

enum PathRule {
    None,
    /// A client gets this many requests for the path.
    Limited(&'static str, usize),
    /// `/checkout` is critical, so no other path may pass for it.
    Checkout,
}

const PLAIN: Recipe =
    Recipe { folder: "", client: "x-client-id", limit: ("/", 10, 5), path: PathRule::None, address: None };
const QUICK_START: Recipe =
    Recipe { path: PathRule::Limited("/exports", 2), address: Some((200, 100)), ..PLAIN };
const STARTER: Recipe =
    Recipe { folder: "src/cli/starter", client: "x-client", address: Some((200, 100)), ..PLAIN };
const POOL: Recipe = Recipe { limit: ("/", 400, 400), path: PathRule::Checkout, ..PLAIN };

macro_rules! recipes {
    ($($name:ident: $recipe:expr,)*) => {
        const RECIPES: &[Recipe] = &[$($recipe),*];
        $(
            #[test]
            fn $name() {
                let recipe = $recipe;
                recipe.holds(&repository(recipe.folder));
            }
        )*
    };
}

recipes! {
    starter: STARTER,
    quick_start: Recipe { folder: "examples/envoy", ..QUICK_START },
    compose: Recipe { folder: "examples/envoy/compose", ..QUICK_START },
    in_flight: Recipe { folder: "examples/envoy/in-flight", limit: ("/", 3, 0), path: PathRule::Checkout, ..PLAIN },
    local_first: Recipe { folder: "examples/envoy/local-first", limit: ("/", 10, 1), ..PLAIN },
    logins: Recipe {
        folder: "examples/envoy/logins",
        client: "x-account",
        limit: ("/login", 3, 0),
        path: PathRule::Limited("/login", 3),
        address: Some((20, 0)),
    },
    model_tokens: Recipe { folder: "examples/envoy/model-tokens", client: "x-team", limit: ("/", 2, 0), ..PLAIN },
    no_redis: Recipe {
        folder: "examples/envoy/no-redis",
        limit: ("/", 10, 0),
        path: PathRule::Limited("/exports", 4),
        ..PLAIN
    },
    plans: Recipe { folder: "examples/envoy/plans", client: "authorization", limit: ("/", 3, 3), ..PLAIN },
    pool_latency: Recipe { folder: "examples/envoy/pool-latency", ..POOL },
    pool_utilisation: Recipe { folder: "examples/envoy/pool-utilisation", ..POOL },
}

#[test]
fn the_table_has_every_bootstrap() {
    let found = folders().into_iter().filter(|folder| folder.join("envoy.yaml").exists());
    let listed = RECIPES.iter().map(|recipe| repository(recipe.folder));
    assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(listed));
}

#[test]
fn the_tutorial() {
    let tutorial = fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    let mut additions = tutorial.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let starter = |name| fs::read_to_string(repository(STARTER.folder).join(name)).unwrap();
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("rules.yaml"), starter("rules.yaml") + additions.next().unwrap()).unwrap();
    fs::write(folder.path().join("envoy.yaml"), starter("envoy.yaml")).unwrap();
    Recipe { path: PathRule::Limited("/exports", 2), ..STARTER }.holds(folder.path());
}

#[test]
fn no_address_can_fill_a_bootstrap_s_open_calls_and_none_uses_anything_deprecated() {
    for Recipe { folder, .. } in RECIPES {
        let path = format!("{folder}/envoy.yaml");
        let mut bootstrap = Bootstrap::as_it_stands(&path);
        let timeout = bootstrap.rate_limit_filter()["timeout"].as_str().unwrap();
        let seconds: f64 = timeout.trim_end_matches('s').parse().unwrap();
        let guard = &bootstrap.flood_guard()["descriptors"][0]["token_bucket"];
        assert_eq!(guard["fill_interval"], "1s");
        let most =
            guard["max_tokens"].as_f64().unwrap() + seconds * guard["tokens_per_fill"].as_f64().unwrap();
        let bounds = &bootstrap.cluster("weir")["circuit_breakers"]["thresholds"][0];
        assert!(most < bounds["max_requests"].as_f64().unwrap(), "{path}");
        assert!(most < bounds["max_pending_requests"].as_f64().unwrap_or(1024.0), "{path}");

        let mut validate = Command::new(program());
        validate.args(["--mode", "validate", "--log-level", "warn", "-c"]).arg(repository(&path));
        let Output { status, stderr, .. } = validate.output().unwrap();
        let log = String::from_utf8_lossy(&stderr).to_lowercase();
        assert!(status.success() && !log.contains("deprecated"), "{path}: {log}");
    }
}

#[test]
fn a_flood_from_one_subscriber_that_is_larger_than_the_open_calls_is_refused() {
    let _turn = one_burst_at_a_time();
    let (_weir, envoy) = start(&repository(STARTER.folder));
    let started = Instant::now();
    std::thread::scope(|scope| {
        for host in 1..=5 {
            let (envoy, requests) = (&envoy, vec![("/", "flooder".to_owned()); BURST]);
            scope.spawn(move || STARTER.send(envoy, &format!("2001:db8::{host}"), requests, false));
        }
    });
    assert!(envoy.backend.arrivals().len() <= 10 + (5.0 * started.elapsed().as_secs_f64()) as usize);
    assert_eq!(STARTER.send(&envoy, "192.0.2.2", vec![("/", "bystander".into())], false), [PASSED]);
}

/// Starts the bootstrap in this folder, before a Weir with the nearest rules.
fn start(folder: &Path) -> (Weir, Envoy) {
    let mut bootstrap = Bootstrap::as_it_stands(folder.join("envoy.yaml").to_str().unwrap());
    // Loopback has one IPv6 address, so each connection says whose it is.
    let proxy_protocol =
        "type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol";
    bootstrap.listener()["listener_filters"] = json!([{
        "name": "proxy_protocol",
        "typed_config": { "@type": proxy_protocol, "allow_requests_without_proxy_protocol": true },
    }]);
    let rules = folder.ancestors().find_map(rules_in).unwrap();
    let weir = Weir::setup().args(&["--config", rules.to_str().unwrap()]).start();
    let envoy = Envoy::start(bootstrap, &[&weir]);
    wait_until("Envoy has found Weir", || envoy.stat("cluster.weir.membership_healthy") == 1);
    (weir, envoy)
}

/// Targets that a backend may take for `path`.
pub fn spellings_of(path: &str) -> Vec<String> {
    let name = &path[1..];
    let escaped = format!("/%{:02x}{}", name.as_bytes()[0], &name[1..]);
    let before = ["//", "/./", "/a/../", "/a/%2e%2E/", "/../", "/%2F", "/a%2f..%2f", "/a%5C..%5C", "/a/..;/"];
    let after = ["/", "?a=1", "?a=/../b", ";a"];
    let spellings = before.map(|before| format!("{before}{name}")).into_iter();
    spellings
        .chain(after.map(|after| format!("{path}{after}")))
        .chain([escaped, path.to_uppercase()])
        .collect()
}

impl Recipe {
    fn holds(&self, folder: &Path) {
        let _turn = one_burst_at_a_time();
        let (_weir, envoy) = start(folder);
        self.holds_a_burst(&envoy);
        match self.path {
            PathRule::None => {}
            PathRule::Limited(path, allowed) => self.holds_each_spelling(&envoy, path, allowed),
            PathRule::Checkout => self.lets_nothing_pass_for_checkout(&envoy),
        }
        if let Some(allowed) = self.address {
            self.holds_an_ipv6_subscriber(&envoy, allowed);
        }
        assert_eq!(envoy.stat_sum("ratelimit.error"), 0, "calls to Weir failed");
    }

    fn holds_a_burst(&self, envoy: &Envoy) {
        let (path, at_once, each_second) = self.limit;
        let started = Instant::now();
        // The backend holds what is admitted, so that no request ends and makes room for another.
        let statuses = std::thread::scope(|scope| {
            let burst =
                scope.spawn(|| self.send(envoy, "192.0.2.1", vec![(path, "flooder".into()); BURST], true));
            wait_until("each request is refused or at the backend", || {
                let refused: u64 = ["4xx", "5xx"]
                    .iter()
                    .map(|class| envoy.stat(&format!("http.front.downstream_rq_{class}")))
                    .sum();
                refused as usize + envoy.backend.arrivals().len() >= BURST
            });
            envoy.backend.release();
            burst.join().unwrap()
        });
        let admitted = envoy.backend.arrivals().len();
        let most = at_once + (each_second as f64 * started.elapsed().as_secs_f64()) as usize;
        assert!((1..=most).contains(&admitted), "{admitted} of the burst were admitted, and {most} may be");
        // A pool sheds with 503.
        assert_eq!(statuses.iter().filter(|status| [429, 503].contains(status)).count(), BURST - admitted);
    }

    /// Each spelling has a client and an address of its own, which leaves only the path's limit to refuse it.
    fn holds_each_spelling(&self, envoy: &Envoy, path: &str, allowed: usize) {
        for (number, spelling) in spellings_of(path).iter().enumerate() {
            let send = |path, times| {
                self.send(
                    envoy,
                    &format!("198.51.100.{number}"),
                    vec![(path, number.to_string()); times],
                    false,
                )
            };
            assert!(send(path, allowed + 1).contains(&429));
            // A redirect leads to the plain spelling.
            assert!(matches!(send(spelling, 1)[..], [429 | 307]), "{spelling} was not limited");
        }
    }

    fn lets_nothing_pass_for_checkout(&self, envoy: &Envoy) {
        for path in [
            "/checkout/../search",
            "/checkout/%2e%2e/search",
            "/checkout%2F..%2Fsearch",
            "/checkout/..;/search",
        ] {
            envoy.backend.forget();
            wait_until("the pool has room", || {
                matches!(
                    self.send(envoy, "198.51.100.1", vec![(path, "ann".into())], false)[..],
                    [PASSED | 307]
                )
            });
            // Routes and actions see the path that the backend gets.
            assert!(envoy.backend.arrivals().iter().all(|arrival| arrival.path == "/search"), "{path}");
        }
    }

    fn holds_an_ipv6_subscriber(&self, envoy: &Envoy, (at_once, each_second): (usize, usize)) {
        let admitted_from = |address: String| {
            let clients = (0..at_once).map(|number| (self.limit.0, format!("{address}-{number}")));
            self.send(envoy, &address, clients.collect(), false).iter().filter(|it| **it == PASSED).count()
        };
        let started = Instant::now();
        let admitted: usize = (1..=3).map(|host| admitted_from(format!("2001:db8::{host}:7"))).sum();
        let most = at_once + (each_second as f64 * started.elapsed().as_secs_f64()) as usize;
        assert!(
            (at_once..=most).contains(&admitted),
            "{admitted} were admitted from one /64, and {most} may be"
        );
        assert_eq!(admitted_from("2001:db8:0:1::7".to_owned()), at_once);
    }

    /// Sends requests, each a path and a client, all at once on one HTTP/2 connection. Returns their statuses.
    fn send(&self, envoy: &Envoy, from: &str, requests: Vec<(&str, String)>, hold: bool) -> Vec<u16> {
        let (family, to) = if from.contains(':') { ("TCP6", "::1") } else { ("TCP4", "127.0.0.1") };
        runtime().block_on(async {
            let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", envoy.port)).await.unwrap();
            stream.set_nodelay(true).unwrap();
            stream.write_all(format!("PROXY {family} {from} {to} 1 1\r\n").as_bytes()).await.unwrap();
            let mut http2 = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
            let handshake = http2.initial_max_send_streams(BURST).handshake(TokioIo::new(stream));
            let (mut sender, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            let answers = requests.into_iter().map(|(path, client)| {
                let client = match self.client {
                    "authorization" => example_token(json!({ "org": client })),
                    _ => client,
                };
                let request = http::Request::get(format!("http://test{path}"))
                    .header(self.client, client)
                    .header("x-model", "large")
                    .header("x-status", PASSED)
                    .header(if hold { "x-hold" } else { "x-no-hold" }, "1");
                sender.send_request(request.body(Empty::<Bytes>::new()).unwrap())
            });
            join_all(answers).await.into_iter().map(|answer| answer.unwrap().status().as_u16()).collect()
        })
    }
}

/// What the backend answers. To the recipe for logins, it is a failed one.
const PASSED: u16 = 302;
