//! The cluster, through `kubectl` and `helm`, and Weir's pods in it.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::http;
use crate::support::weir::repository;

pub const TOKEN: &str = "the-token-of-the-platform-team";

/// Runs a command whose words have spaces between them, and returns its output or its complaint.
pub fn attempt(command: &str, input: &str) -> Result<String, String> {
    let mut words = command.split_whitespace();
    let mut child = Command::new(words.next().unwrap());
    let child = child.args(words).current_dir(repository("")).stdin(Stdio::piped());
    let mut child =
        child.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("run scripts/test-kubernetes");
    // A command that fails may not read it.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(out) } else { Err(out + &errors) }
}

#[track_caller]
pub fn run(command: &str) -> String {
    attempt(command, "").unwrap_or_else(|complaint| panic!("{command}: {complaint}"))
}

#[track_caller]
pub fn apply(object: impl ToString) {
    attempt("kubectl apply --filename -", &object.to_string()).unwrap();
}

/// Like `wait_until`, for what takes a cluster minutes, and is too dear to ask often.
#[track_caller]
pub fn await_that(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(240);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_secs(1));
    }
}

#[derive(Debug, PartialEq)]
pub struct Pod {
    pub name: String,
    pub address: String,
    pub node: String,
    /// It is ready, and is not stopping.
    pub is_ready: bool,
    pub restarts: u64,
}

/// The pods with this `app.kubernetes.io/name`.
pub fn pods(name: &str) -> Vec<Pod> {
    let list = run(&format!(
        "kubectl get pods --all-namespaces --selector app.kubernetes.io/name={name} --output json"
    ));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let pod = |pod: &Value| Pod {
        name: text(&pod["metadata"]["name"]),
        address: text(&pod["status"]["podIP"]),
        node: text(&pod["spec"]["nodeName"]),
        is_ready: pod["status"]["containerStatuses"][0]["ready"] == true
            && pod["metadata"]["deletionTimestamp"].is_null(),
        restarts: pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or_default(),
    };
    list.parse::<Value>().unwrap()["items"].as_array().unwrap().iter().map(pod).collect()
}

pub fn ready_pods(name: &str) -> Vec<Pod> {
    pods(name).into_iter().filter(|pod| pod.is_ready).collect()
}

impl Pod {
    #[track_caller]
    pub fn admin(&self, method: &str, path: &str, body: &str) -> http::Answer {
        let headers = [("authorization", &*format!("Bearer {TOKEN}"))];
        http::send(method, &format!("http://{}:6080{path}", self.address), &headers, body).unwrap()
    }

    /// The limit under which the pod answers a call to a team's domain.
    pub fn limit_in(&self, domain: &str) -> Option<u64> {
        let call =
            json!({ "domain": domain, "descriptors": [{ "entries": [{ "key": "user", "value": "ann" }] }] });
        let answer = http::post(&format!("http://{}:8080/json", self.address), &call.to_string());
        answer.json()["statuses"][0]["currentLimit"]["requestsPerUnit"].as_u64()
    }

    /// Waits until the disruption budget allows it.
    pub fn evict(&self) {
        let eviction =
            json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": self.name } });
        let command =
            format!("kubectl create --raw /api/v1/namespaces/weir/pods/{}/eviction --filename -", self.name);
        await_that("the pod is evicted", || attempt(&command, &eviction.to_string()).is_ok());
    }
}
