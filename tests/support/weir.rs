//! A Weir process, set up through its environment as a deployment would.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::grpc::Client;
use super::process::{PATIENCE, Process, free_port};
use super::redis::Redis;
use super::{avoid_end_of_hour, http};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_weir");

/// The program with an empty environment, for its commands.
pub fn command() -> Command {
    let mut command = Command::new(PROGRAM);
    command.env_clear();
    command
}

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs `test` with a setup on the embedded store, and again with one on Redis.
pub fn on_both_stores(test: impl Fn(Setup)) {
    eprintln!("on the embedded store");
    test(Weir::setup());
    eprintln!("on Redis");
    let redis = Redis::start();
    test(Weir::setup().redis(&redis));
}

/// A Weir that has not started yet. By default it has the embedded store and no rules.
pub struct Setup {
    root: TempDir,
    variables: BTreeMap<String, String>,
    command: Command,
}

impl Setup {
    /// Writes `rules.yaml`.
    pub fn rules(self, yaml: &str) -> Self {
        self.file("rules.yaml", yaml)
    }

    /// Writes a file in the rules folder.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = rules_folder(&self.root).join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// An empty value counts as unset.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn redis(self, redis: &Redis) -> Self {
        self.redis_at(&redis.address())
    }

    /// Takes whatever `REDIS_URL` does over TCP.
    pub fn redis_at(self, url: &str) -> Self {
        self.env("BACKEND_TYPE", "").env("REDIS_SOCKET_TYPE", "tcp").env("REDIS_URL", url)
    }

    /// Waits for Redis as long as a test does, so that a pause of the machine is not an outage.
    pub fn patient(self) -> Self {
        let patience = format!("{}s", PATIENCE.as_secs());
        self.env("WEIR_STORE_TIMEOUT", &patience).env("WEIR_REDIS_STALL_TIMEOUT", &patience)
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.command.args(arguments);
        self
    }

    /// Starts it by another command, such as a wrapper around [`PROGRAM`].
    pub fn command(self, command: Command) -> Self {
        Self { command, ..self }
    }

    /// Starts the process and waits until it listens.
    #[track_caller]
    pub fn start(self) -> Weir {
        avoid_end_of_hour();
        let mut weir = self.spawn();
        weir.wait_until_listening();
        weir
    }

    /// Starts the process and does not wait.
    pub fn spawn(mut self) -> Weir {
        if self.command.get_current_dir().is_none() {
            self.command.current_dir(&self.root);
        }
        let process = Process::start(self.command.env_clear().envs(&self.variables));
        Weir { process, root: self.root, variables: self.variables }
    }

    /// Expects the start to fail, and returns what the process printed.
    #[track_caller]
    pub fn failure(self) -> String {
        let mut weir = self.spawn();
        assert_eq!(weir.process.wait_for_exit().code(), Some(1));
        weir.process.log()
    }
}

pub struct Weir {
    pub process: Process,
    root: TempDir,
    variables: BTreeMap<String, String>,
}

impl Weir {
    pub fn setup() -> Setup {
        let root = TempDir::new().unwrap();
        fs::create_dir_all(rules_folder(&root)).unwrap();
        let path = root.path().display().to_string();
        let mut setup = Setup { root, variables: BTreeMap::new(), command: command() };
        for name in ["HOST", "GRPC_HOST", "DEBUG_HOST"] {
            setup = setup.env(name, "127.0.0.1");
        }
        for name in ["PORT", "GRPC_PORT", "DEBUG_PORT", "WEIR_ADMIN_PORT"] {
            setup = setup.env(name, free_port());
        }
        setup
            .env("RUNTIME_ROOT", path)
            .env("RUNTIME_SUBDIRECTORY", "ratelimit")
            .env("RUNTIME_WATCH_ROOT", false)
            .env("RUNTIME_IGNOREDOTFILES", true)
            .env("BACKEND_TYPE", "memory")
            .env("USE_STATSD", false)
            .env("LOG_LEVEL", "info")
            .env("WEIR_SHUTDOWN_DELAY", "0")
    }

    /// A running Weir on the embedded store.
    #[track_caller]
    pub fn start(rules: &str) -> Self {
        Self::setup().rules(rules).start()
    }

    /// The gRPC listener is the last to open.
    #[track_caller]
    pub fn wait_until_listening(&mut self) {
        let (socket, port) = (self.variables.get("GRPC_UDS").cloned(), self.port("GRPC_PORT"));
        self.process.wait_until_ready(|| match &socket {
            Some(path) => UnixStream::connect(path).is_ok(),
            None => TcpStream::connect(("127.0.0.1", port)).is_ok(),
        });
    }

    /// Stops it as an orchestrator would, and gives its exit status.
    pub fn stop(&mut self) -> Option<i32> {
        self.process.signal("TERM");
        self.process.wait_for_exit().code()
    }

    /// The same variables and working folder, for the process that follows one which has ended.
    pub fn again(self) -> Setup {
        Setup { root: self.root, variables: self.variables, command: command() }
    }

    pub fn working_folder(&self) -> &Path {
        self.root.path()
    }

    /// The port in this variable.
    pub fn port(&self, variable: &str) -> u16 {
        self.variables[variable].parse().unwrap()
    }

    pub fn grpc_address(&self) -> String {
        format!("127.0.0.1:{}", self.port("GRPC_PORT"))
    }

    /// A new gRPC connection.
    pub fn client(&self) -> Client {
        Client::connect(&format!("http://{}", self.grpc_address()))
    }

    /// `path` on the HTTP listener whose port is in `variable`.
    pub fn url(&self, variable: &str, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port(variable))
    }

    pub fn admin(&self, method: &str, path: &str, body: &str) -> http::Answer {
        http::send(method, &self.url("WEIR_ADMIN_PORT", path), &[], body).unwrap()
    }

    pub fn healthcheck(&self) -> http::Answer {
        http::get(&self.url("PORT", "/healthcheck"), &[])
    }

    /// A page of the debug port, such as `/stats`.
    pub fn debug_page(&self, path: &str) -> String {
        let answer = http::get(&self.url("DEBUG_PORT", path), &[]);
        assert_eq!(answer.status, 200, "{path}");
        answer.body
    }

    /// A line of `/stats`, or zero if there is none yet.
    pub fn stat(&self, name: &str) -> u64 {
        http::number_in(&self.debug_page("/stats"), name).unwrap_or(0)
    }

    /// The nanoseconds on a processor of each thread whose name begins with `name`. Other processes do not change them.
    pub fn thread_times(&self, name: &str) -> Vec<u64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        let read = |thread: &fs::DirEntry, file| fs::read_to_string(thread.path().join(file)).ok();
        let named = threads
            .flatten()
            .filter(|thread| read(thread, "comm").is_some_and(|comm| comm.starts_with(name)));
        named.filter_map(|thread| read(&thread, "schedstat")?.split(' ').next()?.parse().ok()).collect()
    }

    pub fn rules_folder(&self) -> PathBuf {
        rules_folder(&self.root)
    }

    /// Replaces `rules.yaml` in one step. It does not wait for the reload.
    pub fn write_rules(&self, yaml: &str) {
        let draft = self.root.path().join("draft");
        fs::write(&draft, yaml).unwrap();
        fs::rename(draft, self.rules_folder().join("rules.yaml")).unwrap();
    }
}

fn rules_folder(root: &TempDir) -> PathBuf {
    root.path().join("ratelimit/config")
}

/// Rules for the domain `test`, with this `rate_limit` (in YAML's flow style) for each `user`.
pub fn each_user(limit: &str) -> String {
    format!("domain: test\ndescriptors:\n  - {{ key: user, rate_limit: {{ {limit} }} }}\n")
}

/// Rules for the domain `test`, under which each `user` has this many requests a day.
pub fn daily(requests: u64) -> String {
    each_user(&format!("unit: day, requests_per_unit: {requests}"))
}
