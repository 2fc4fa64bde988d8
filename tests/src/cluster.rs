//! The Kubernetes cluster of `cargo xtask test`, for the tests of the `kubernetes` suite.

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use serde_json::Value;

use crate::wait::poll_for;
use crate::{Output, run};

/// The name of the real node.
pub const NODE: &str = "node";

/// The namespace of the chart's release, and the release's name.
pub const RELEASE: &str = "cgwarden";

const NODE_SHELL: &str = "192.168.77.2:23";

/// A file in the cluster's folder, which also has the control plane's logs.
#[track_caller]
pub fn file(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("CGWARDEN_CLUSTER").expect("`cargo xtask test` runs this")).join(name)
}

/// Like [`crate::eventually_some`], at the pace of an emulated node.
#[track_caller]
pub fn patiently<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let (timeout, pause) = (Duration::from_secs(300), Duration::from_secs(1));
    let Some(found) = poll_for(timeout, pause, probe) else {
        panic!("waited {timeout:?} in vain until {what}\n{}", account_of_itself())
    };
    found
}

/// The pods, their Events, the agent's log and the node's, for a test that has failed.
pub fn account_of_itself() -> String {
    let state = kubectl("get pods,events --all-namespaces").stdout;
    let log = kubectl(&format!("logs -n {RELEASE} daemonset/{RELEASE} --tail=60")).stdout;
    let [console, qemu] = ["console", "qemu.log"]
        .map(|name| run(&format!("tail -n 80 {}", file(name).display())).stdout);
    let journal = node_journal().unwrap_or_else(|error| format!("it does not answer: {error}"));
    format!(
        "{state}--- the agent's log\n{log}--- the node's console\n{console}{qemu}\
         --- the node's journal\n{journal}"
    )
}

/// The node may be what has failed, so this does not wait for it.
fn node_journal() -> io::Result<String> {
    let (address, timeout) =
        (NODE_SHELL.parse().expect("it is an address"), Duration::from_secs(20));
    let mut shell = TcpStream::connect_timeout(&address, timeout)?;
    shell.set_read_timeout(Some(timeout))?;
    writeln!(shell, "systemctl is-active kubelet containerd; journalctl --lines 40 2>&1; exit")?;
    io::read_to_string(shell)
}

/// Runs `kubectl` as the administrator.
#[track_caller]
pub fn kubectl(arguments: &str) -> Output {
    run(&format!("kubectl {arguments}"))
}

/// What `kubectl get` finds, or null.
#[track_caller]
pub fn get(what: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get {what} -o json")).stdout).unwrap_or_default()
}

/// Creates or updates an object.
#[track_caller]
pub fn apply(object: &Value) {
    let manifest = tempfile::NamedTempFile::new().expect("a temporary file can be made");
    fs::write(&manifest, object.to_string()).expect("a temporary file can be written");
    kubectl(&format!("apply -f {}", manifest.path().display())).succeeds();
}

/// Runs a shell script on the node, which must succeed, and returns its output.
#[track_caller]
pub fn on_node(script: &str) -> String {
    let mut shell = patiently("the node has booted", || TcpStream::connect(NODE_SHELL).ok());
    write!(shell, "(\n{script}\n) </dev/null 2>&1\necho status $?\nexit\n")
        .expect("the node reads");
    let output = io::read_to_string(shell).expect("the node answers");
    let Some(output) = output.strip_suffix("status 0\n") else { panic!("{script}\n---\n{output}") };
    output.to_owned()
}

/// The id of the process on the node whose command line begins with `start`.
#[track_caller]
pub fn pid_on_node(start: &str) -> Option<u32> {
    let processes = on_node("busybox ps -o pid,args");
    let mut rows = processes.lines().filter_map(|line| line.trim().split_once(' '));
    rows.find(|(_, line)| line.starts_with(start))?.0.parse().ok()
}

/// Boots the real node if no test has, and gives it the images. Until then there is no node.
#[track_caller]
pub fn join_node() {
    fs::write(file("node.wanted"), "").expect("the cluster's folder is writable");
    on_node(&fs::read_to_string(file("join.sh")).expect("the cluster has its script"));
    let ready = format!("wait node/{NODE} --for=condition=Ready --timeout=0");
    patiently("the node is ready", || (kubectl(&ready).status == 0).then_some(()));
}

/// Installs or upgrades the chart with these values, and waits for nothing.
#[track_caller]
pub fn helm_install(values: &Value) {
    fs::write(file("values.json"), values.to_string()).expect("the cluster's folder is writable");
    let digest = fs::read_to_string(file("cgwarden.digest")).expect("the image is on offer");
    run(&format!(
        "helm upgrade --install {RELEASE} deploy/helm/cgwarden --namespace {RELEASE} \
         --create-namespace --reset-values --values {} --set podAnnotations.image={digest} \
         --set image.repository=localhost/cgwarden,image.tag=test,image.pullPolicy=Never",
        file("values.json").display()
    ))
    .succeeds();
}

/// Keeps the API server away until it is dropped.
#[must_use = "dropping an outage ends it"]
pub struct Outage(());

impl Outage {
    /// Kills the API server.
    #[track_caller]
    pub fn begin() -> Self {
        fs::write(file("apiserver.stopped"), "").expect("the cluster's folder is writable");
        patiently("the API server has gone", || (!Self::is_served()).then_some(()));
        Self(())
    }

    fn is_served() -> bool {
        kubectl("get --raw /readyz").status == 0
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        fs::remove_file(file("apiserver.stopped")).expect("the cluster's folder is writable");
        patiently("the API server is back", || Self::is_served().then_some(()));
    }
}
