//! A pod of the test's own, whose one container `app` runs a workload.

use cgwarden_tests::cluster::{self, get, kubectl, on_node, patiently};
use serde_json::{Value, json};

/// The start of a script that waits for [`Pod::signal`].
pub const AWAIT_SIGNAL: &str = "trap : USR1; busybox sleep 9999 & wait;";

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

/// A container that runs `script` in a shell.
pub fn scripted(name: &str, script: &str, memory: &str) -> Value {
    let mut container = container(name, "", memory);
    container["command"] = json!(["busybox", "sh", "-c", script]);
    container
}

/// A pod that may grow to the chart's ceiling.
pub fn opt_in(pod: &mut Value) {
    pod["metadata"]["annotations"]["cgwarden/autoscale-max"] = json!("memory=1Gi");
}

impl Pod {
    /// Runs `script` from a memory limit of 64 MiB, of which it requests 32.
    pub fn scaled(name: &'static str, script: &str, amend: impl FnOnce(&mut Value)) -> Self {
        Self::create_with(name, "", "", |pod| {
            pod["spec"]["containers"][0] = scripted("app", script, "64Mi");
            pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!("32Mi");
            opt_in(pod);
            amend(pod);
        })
    }

    /// Waits until its workload has printed `text`, which it must live to do.
    #[track_caller]
    pub fn survives_until(&self, text: &str) {
        patiently(&format!("{} prints {text:?}", self.0), || {
            let status = self.status();
            let is_alive = status["state"]["terminated"].is_null()
                && status["restartCount"].as_u64() < Some(1);
            assert!(is_alive, "{status}\n{}", cluster::account_of_itself());
            kubectl(&format!("logs {} -c app", self.0)).stdout.contains(text).then_some(())
        });
    }

    /// What its spec says.
    pub fn resources(&self) -> Value {
        self.get()["spec"]["containers"][0]["resources"].take()
    }

    /// Lets a script go on that has begun with [`AWAIT_SIGNAL`].
    pub fn signal(&self) {
        on_node(&format!("kill -USR1 $(head -n 1 '{}/cgroup.procs')", self.dir()));
    }

    pub fn wait_for_brake(&self) {
        self.wait_for_event("Adopted", "is managed");
        patiently("it has a brake", || (self.read("memory.high") != "max").then_some(()));
    }

    /// Waits until its name and its memory are free again.
    pub fn remove(self) {
        kubectl(&format!("delete pod {}", self.0)).succeeds();
    }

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
        let has_printed = || kubectl(&format!("logs {} -c app", self.0)).stdout.contains(text);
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
        kubectl(&format!("delete pod {} --wait=false --ignore-not-found", self.0));
    }
}
