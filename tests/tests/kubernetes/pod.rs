//! A pod of the test's own, whose one container `app` runs a workload.

use cgwarden_tests::cluster::{self, get, kubectl, on_node, patiently};
use serde_json::{Value, json};

/// It is deleted when dropped.
pub struct Pod(pub &'static str);

/// A container that asks for 10m of CPU, and is limited to `memory`.
pub fn container(name: &str, workload: &str, memory: &str) -> Value {
    json!({
        "name": name,
        "image": "localhost/workload:test",
        "imagePullPolicy": "Never",
        "command": Vec::from_iter(["workload"].into_iter().chain(workload.split(' '))),
        "resources": { "requests": { "cpu": "10m" }, "limits": { "memory": memory } },
    })
}

pub fn manifest(name: &str, workload: &str, memory: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "namespace": "default" },
        "spec": {
            "containers": [container("app", workload, memory)],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
        },
    })
}

impl Pod {
    pub fn create(name: &'static str, workload: &str, memory: &str) -> Self {
        Self::create_with(name, workload, memory, |_| {})
    }

    pub fn create_with(
        name: &'static str,
        workload: &str,
        memory: &str,
        amend: impl FnOnce(&mut Value),
    ) -> Self {
        let mut manifest = manifest(name, workload, memory);
        amend(&mut manifest);
        cluster::apply(&manifest);
        Self(name)
    }

    pub fn get(&self) -> Value {
        get(&format!("pod/{}", self.0))
    }

    pub fn status(&self) -> Value {
        self.get()["status"]["containerStatuses"][0].clone()
    }

    /// Waits until its workload has printed `text`.
    pub fn wait_for(&self, text: &str) {
        let has_printed = || kubectl(&format!("logs {}", self.0)).stdout.contains(text);
        patiently(&format!("{} prints {text:?}", self.0), || has_printed().then_some(()));
        patiently("its status says so", || self.status()["containerID"].as_str().map(drop));
    }

    /// The directory of its container's cgroup, on the node.
    pub fn dir(&self) -> String {
        let status = self.status();
        let (_, id) = status["containerID"].as_str().unwrap().split_once("://").unwrap();
        on_node(&format!("busybox find /sys/fs/cgroup -type d -name '*{id}*'")).trim().to_owned()
    }

    pub fn read(&self, file: &str) -> String {
        on_node(&format!("cat '{}/{file}'", self.dir())).trim().to_owned()
    }

    /// The notes of the agent's Events about it that have this reason.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let uid = &self.get()["metadata"]["uid"];
        let fields =
            format!("involvedObject.uid={uid},reason={reason},reportingComponent=cgwarden");
        let events = get(&format!("events --field-selector {fields}"));
        let events = events["items"].as_array().into_iter().flatten();
        events.map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }

    pub fn wait_for_event(&self, reason: &str, text: &str) {
        patiently(&format!("{} has an Event {reason} with {text:?}", self.0), || {
            self.events(reason).iter().any(|note| note.contains(text)).then_some(())
        });
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        kubectl(&format!("delete pod {} --wait=false", self.0));
    }
}
