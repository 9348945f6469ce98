//! The Helm chart, as the real `helm` renders it.

use std::collections::BTreeMap;
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;

use super::weir::repository;

/// Runs `helm ARGUMENTS CHART`, and returns its output or its complaint.
pub fn helm(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new("helm").args(arguments).arg(repository("charts/weir")).output();
    let output = output.expect("cannot run helm (.ci/run installs it)");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stdout) + &text(output.stderr))
    }
}

/// The objects of a release named `weir`.
pub struct Release {
    pub manifest: String,
    pub objects: Vec<Value>,
}

impl Release {
    /// Each setting is `--set-json`'s `key=value`.
    pub fn render(settings: &[&str]) -> Self {
        let flags = settings.iter().flat_map(|setting| ["--set-json", setting]);
        let manifest = helm(&Vec::from_iter(["template", "weir"].into_iter().chain(flags))).unwrap();
        let objects =
            serde_yaml::Deserializer::from_str(&manifest).map(|it| Value::deserialize(it).unwrap()).collect();
        Self { manifest, objects }
    }

    #[track_caller]
    pub fn object(&self, kind: &str, name: &str) -> &Value {
        let found =
            self.objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("there is no {kind} {name} in:\n{}", self.manifest))
    }

    pub fn pod(&self, deployment: &str) -> &Value {
        &self.object("Deployment", deployment)["spec"]["template"]
    }

    pub fn container(&self, deployment: &str) -> &Value {
        &self.pod(deployment)["spec"]["containers"][0]
    }

    /// Weir's environment, without what comes from Secrets.
    pub fn variables(&self) -> Vec<(&str, &str)> {
        let settings = self.object("ConfigMap", "weir-settings")["data"].as_object().unwrap();
        let mut all =
            BTreeMap::from_iter(settings.iter().map(|(name, value)| (&**name, value.as_str().unwrap())));
        for variable in self.container("weir")["env"].as_array().unwrap() {
            all.insert(variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap());
        }
        Vec::from_iter(all)
    }

    /// Weir's port with this name.
    pub fn port(&self, name: &str) -> u16 {
        let mut ports = self.container("weir")["ports"].as_array().unwrap().iter();
        ports.find(|port| port["name"] == name).unwrap()["containerPort"]
            .as_u64()
            .unwrap()
            .try_into()
            .unwrap()
    }

    /// The port and the path of each of Weir's probes.
    pub fn probes(&self) -> [(u16, &str); 3] {
        ["startupProbe", "readinessProbe", "livenessProbe"].map(|name| {
            let probe = &self.container("weir")[name]["httpGet"];
            (self.port(probe["port"].as_str().unwrap()), probe["path"].as_str().unwrap())
        })
    }

    pub fn rules(&self) -> &str {
        self.object("ConfigMap", "weir-rules")["data"]["rules.yaml"].as_str().unwrap()
    }
}
