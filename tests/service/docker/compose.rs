//! The example's compose file, run from a copy so that a test can edit its rules.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::engine::{Container, docker, image, open_to_all, output_of, unique_name};
use crate::support::process::{free_port, wait_until};
use crate::support::weir::repository;
use crate::support::{avoid_end_of_hour, http};

pub struct Stack {
    pub weirs: Vec<Container>,
    pub redis: Container,
    _envoy: Container,
    project: Project,
}

struct Project {
    name: String,
    folder: TempDir,
    port: u16,
}

impl Stack {
    /// With `None` it has the example's own rules.
    pub fn up(rules: Option<&str>) -> Self {
        let project = Project { name: unique_name(), folder: TempDir::new().unwrap(), port: free_port() };
        let example = project.folder.path();
        output_of(Command::new("cp").arg("-R").arg(repository("examples/envoy/.")).arg(example));
        // A busy test machine can take longer than a user should wait.
        let bootstrap = example.join("compose/envoy.yaml");
        let text = fs::read_to_string(&bootstrap).unwrap();
        assert!(text.contains("failure_mode_deny: true") && text.contains("timeout: 2s"));
        fs::write(bootstrap, text.replace("timeout: 2s", "timeout: 10s")).unwrap();
        rules.inspect(|rules| fs::write(example.join("rules/api.yaml"), rules).unwrap());
        open_to_all(example);

        output_of(project.compose().args(["up", "--detach", "--no-build"]));
        let only = |service| project.containers(service).pop().unwrap();
        let stack =
            Self { weirs: project.containers("weir"), redis: only("redis"), _envoy: only("envoy"), project };
        assert_eq!(stack.weirs.len(), 2);
        stack.weirs.iter().for_each(|weir| stack.wait_until_envoy_calls(weir));
        avoid_end_of_hour();
        stack
    }

    /// A request through Envoy.
    pub fn get(&self, client: &str) -> http::Answer {
        http::get(&self.url(), &[("x-client-id", client)])
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.project.port)
    }

    pub fn wait_until_envoy_calls(&self, weir: &Container) {
        let stats = Stats::of(weir);
        wait_until("Envoy calls this node", || {
            http::send("GET", &self.url(), &[], "").is_ok_and(|answer| answer.status == 200)
                && stats.calls() > 0
        });
    }

    /// Replaces the file, as an editor does.
    pub fn write_rules(&self, yaml: &str) {
        let draft = self.project.folder.path().join("draft");
        fs::write(&draft, yaml).unwrap();
        open_to_all(&draft);
        fs::rename(draft, self.project.folder.path().join("rules/api.yaml")).unwrap();
    }

    /// The network between the Weirs and Redis.
    pub fn store_network(&self) -> String {
        format!("{}_store", self.project.name)
    }
}

impl Project {
    fn compose(&self) -> Command {
        let is_plugin =
            Command::new("docker").args(["compose", "version"]).output().unwrap().status.success();
        let mut command = Command::new(if is_plugin { "docker" } else { "docker-compose" });
        command.args(is_plugin.then_some("compose")).args(["--project-name", &self.name]);
        command.envs(["WEIR_IMAGE", "REDIS_IMAGE", "ENVOY_IMAGE"].map(|name| (name, image(name))));
        command.env("ENVOY_PORT", self.port.to_string()).current_dir(self.folder.path());
        command
    }

    fn containers(&self, service: &str) -> Vec<Container> {
        let project = format!("--filter=label=com.docker.compose.project={}", self.name);
        let service = format!("--filter=label=com.docker.compose.service={service}");
        docker(&["ps", "--quiet", &project, &service])
            .lines()
            .map(|id| Container { id: id.to_owned() })
            .collect()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let _ = self.compose().args(["down", "--volumes", "--timeout", "0"]).output();
    }
}

/// A node's `/stats`.
pub struct Stats(String);

impl Stats {
    pub fn of(weir: &Container) -> Self {
        Self(format!("http://{}/stats", weir.address(6070)))
    }

    /// Zero while the node does not answer.
    pub fn get(&self, name: &str) -> u64 {
        let page = http::send("GET", &self.0, &[], "").ok();
        page.and_then(|page| http::number_in(&page.body, name)).unwrap_or(0)
    }

    pub fn calls(&self) -> u64 {
        self.get("ratelimit_server.ShouldRateLimit.total_requests")
    }
}
