//! The DaemonSet's pod on the real node.

use cgwarden_tests::cluster::{self, NODE, RELEASE, get, kubectl, patiently, pid_on_node};
use cgwarden_tests::{Metrics, Output, fetch};
use serde_json::{Value, json};

pub struct Agent(pub Value);

impl Agent {
    /// With the values that most tests share. The ledger believes in more CPUs than there are, so
    /// that the kubelet gets to refuse too.
    pub fn in_control() -> Self {
        Self::install(&Self::usual_values())
    }

    pub fn usual_values() -> Value {
        json!({
            "control": true,
            "cadvisorNames": true,
            "ceiling": { "memory": "600Mi" },
            "namespaceQueues": { "default": "online" },
            "config": "node = { capacity.cpu = 64, confirm_timeout = '80s' }\n\
                       profile.roomy = { memory = '96Mi' }\n\
                       queue.online = { weight = 2 }",
        })
    }

    pub fn install(values: &Value) -> Self {
        cluster::join_node();
        cluster::helm_install(values);
        let generation =
            get(&format!("-n {RELEASE} daemonset/{RELEASE}"))["metadata"]["generation"].clone();
        let own = format!(
            "pods -n {RELEASE} --field-selector spec.nodeName={NODE} \
             -l app.kubernetes.io/component=agent,pod-template-generation={generation}"
        );
        let agent = Self(patiently("the agent is ready", || {
            let pod = get(&own)["items"].get(0)?.clone();
            (pod["status"]["containerStatuses"][0]["ready"] == true).then_some(pod)
        }));
        let named = format!("pod=\"{}\"", agent.name());
        patiently("it knows the pods", || agent.metrics()?.0.contains(&named).then_some(()));
        agent
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap()
    }

    pub fn status(&self) -> Value {
        get(&format!("-n {RELEASE} pod/{}", self.name()))["status"]["containerStatuses"][0].clone()
    }

    /// Runs `cgwarden` through `kubectl exec`.
    #[track_caller]
    pub fn exec(&self, arguments: &str) -> Output {
        kubectl(&self.exec_line(arguments))
    }

    pub fn exec_line(&self, arguments: &str) -> String {
        format!("exec -n {RELEASE} {} -- cgwarden {arguments}", self.name())
    }

    /// The final records that have this name.
    pub fn records(&self, name: &str) -> Vec<Value> {
        let history = self.exec(&format!("history --json --name {name}"));
        if history.status == 0 { history.json() } else { Vec::new() }
    }

    pub fn metrics(&self) -> Option<Metrics> {
        let address = format!("{}:9747", self.0["status"]["podIP"].as_str()?);
        fetch(&address, "/metrics")
            .filter(|(status, _)| *status == 200)
            .map(|(_, text)| Metrics(text))
    }

    /// On the node.
    pub fn pid(&self) -> u32 {
        pid_on_node("/bin/cgwarden daemon").unwrap()
    }
}
