//! A real nginx, Traefik, Caddy or HAProxy on its files from `examples/proxies/`, with a recording backend behind it.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use super::backend::Backend;
use super::http::{self, Answer};
use super::process::{Process, free_port};
use super::weir::{Weir, repository};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Nginx,
    Traefik,
    Caddy,
    HaProxy,
}

impl Kind {
    /// The name of its program, and of its folder of examples.
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Nginx => &[
                "-p",
                ".",
                "-e",
                "stderr",
                "-c",
                "nginx.conf",
                "-g",
                "daemon off; master_process off; user root;",
            ],
            Self::Traefik => &["--configfile", "traefik.yaml"],
            Self::Caddy => &["run", "--config", "Caddyfile"],
            Self::HaProxy => &["-db", "-f", "haproxy.cfg"],
        }
    }

    /// `scripts/test` puts the programs in .tools, and a variable such as WEIR_TEST_NGINX names another build.
    fn start_in(self, folder: &TempDir) -> Process {
        let named = std::env::var_os(format!("WEIR_TEST_{}", self.name().to_uppercase())).map(Into::into);
        let fetched = Some(repository(".tools").join(self.name())).filter(|program| program.exists());
        let mut command = Command::new(named.or(fetched).unwrap_or(self.name().into()));
        command.args(self.arguments()).current_dir(folder).env_clear().env("HOME", folder.path());
        Process::start(command.envs(std::env::var_os("PATH").map(|path| ("PATH", path))))
    }

    /// The edit that makes the example listen on this port of loopback.
    fn listening_at(self, port: u16) -> (&'static str, String) {
        match self {
            Self::Nginx => ("listen 10000", format!("listen 127.0.0.1:{port}")),
            Self::Caddy => (":10000 {", format!(":{port} {{\nbind 127.0.0.1")),
            Self::Traefik | Self::HaProxy => (":10000", format!("127.0.0.1:{port}")),
        }
    }
}

pub struct Proxy {
    pub process: Process,
    pub backend: Backend,
    /// Stands in for the authentication service.
    pub auth: Backend,
    pub port: u16,
    pub folder: TempDir,
}

impl Proxy {
    /// Only the addresses differ from the example's, its timeouts, which are raised for a busy machine, and its guard
    /// against a flood, which is raised since one address plays every client.
    pub fn start(kind: Kind, weir: &Weir) -> Self {
        Self::edited(kind, weir, &[(" 2s", " 20s"), ("200r/s", "200000r/s"), ("gt 400", "gt 400000")])
    }

    /// Replaces text in the example's files, besides the addresses.
    pub fn edited(kind: Kind, weir: &Weir, edits: &[(&str, &str)]) -> Self {
        let (backend, port, folder) = (Backend::start(), free_port(), TempDir::new().unwrap());
        let auth = Backend::start();
        let mut all_edits = vec![
            ("127.0.0.1:9100", format!("127.0.0.1:{}", auth.port)),
            ("127.0.0.1:10080", format!("127.0.0.1:{}", free_port())),
            kind.listening_at(port),
            ("127.0.0.1:8080", format!("127.0.0.1:{}", weir.port("PORT"))),
            ("127.0.0.1:9000", format!("127.0.0.1:{}", backend.port)),
        ];
        all_edits.extend(edits.iter().map(|(old, new)| (*old, (*new).to_owned())));
        for file in
            fs::read_dir(repository("examples/proxies").join(kind.name())).unwrap().map(Result::unwrap)
        {
            let text = fs::read_to_string(file.path()).unwrap();
            let text = all_edits.iter().fold(text, |text, (old, new)| text.replace(old, new));
            fs::write(folder.path().join(file.file_name()), text).unwrap();
        }

        let mut process = kind.start_in(&folder);
        // Traefik listens before it has its routes, and answers 404 meanwhile. The probe counts for its address.
        let url = format!("http://127.0.0.1:{port}/");
        process.wait_until_ready(|| {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
                && http::send("GET", &url, &[], "").is_ok_and(|answer| answer.status != 404)
        });
        backend.forget();
        Self { process, backend, auth, port, folder }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    #[track_caller]
    pub fn get(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        http::get(&self.url(path), headers)
    }
}

/// A real load balancer before a proxy. It connects from [`Balancer::ADDRESS`], keeps its connections, adds a line of
/// `X-Forwarded-For`, and passes on all else that a client sends.
pub struct Balancer {
    pub port: u16,
    _process: Process,
    _folder: TempDir,
}

impl Balancer {
    pub const ADDRESS: &str = "127.0.0.2";

    pub fn before(proxy: &Proxy) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let configuration = format!(
            "listen balancer\n mode http\n bind 127.0.0.1:{port}\n option forwardfor\n http-reuse always\n \
             server proxy 127.0.0.1:{} source {}\n",
            proxy.port,
            Self::ADDRESS
        );
        fs::write(folder.path().join("haproxy.cfg"), configuration).unwrap();
        let mut process = Kind::HaProxy.start_in(&folder);
        process.wait_until_ready(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { port, _process: process, _folder: folder }
    }
}
