//! Running kubectl.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1 as api;
use serde::Deserialize;

use crate::owner::kubernetes::read_pod;
use crate::policy::pod::Pod;

pub const MISSING: &str = "cannot run kubectl";

#[derive(clap::Args)]
pub struct Kubectl {
    /// The pod's namespace [default: the context's]
    #[arg(long, short)]
    pub namespace: Option<String>,
    /// As for kubectl
    #[arg(long)]
    context: Option<String>,
    /// As for kubectl
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// As for kubectl
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
}

impl Kubectl {
    /// Without a `namespace`, it has the user's.
    pub fn command(&self, namespace: Option<&str>) -> Command {
        let flags = [
            ("namespace", namespace.or(self.namespace.as_deref())),
            ("context", self.context.as_deref()),
            ("kubeconfig", self.kubeconfig.as_deref()),
            ("as", self.user.as_deref()),
        ];
        let mut command = Command::new("kubectl");
        command.args(
            flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))),
        );
        command
    }

    /// Returns what it prints.
    pub fn run(&self, namespace: Option<&str>, arguments: &[&str]) -> Result<Vec<u8>> {
        let output = self.command(namespace).args(arguments).output().context(MISSING)?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(output.stdout)
    }

    /// With its node, if it has one.
    pub fn pod(&self, name: &str) -> Result<(Option<String>, Pod)> {
        let name =
            ["pod/", "pods/", "po/"].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
        let pod: api::Pod =
            serde_json::from_slice(&self.run(None, &["get", "--output=json", "pod", "--", name])?)?;
        Ok((pod.spec.as_ref().and_then(|it| it.node_name.clone()), read_pod(&pod).1))
    }

    pub fn pods(&self, namespace: Option<&str>, flags: &[String]) -> Result<Vec<api::Pod>> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<api::Pod>,
        }
        let arguments =
            ["get", "--output=json", "pods"].into_iter().chain(flags.iter().map(String::as_str));
        Ok(serde_json::from_slice::<List>(&self.run(namespace, &Vec::from_iter(arguments))?)?.items)
    }
}
