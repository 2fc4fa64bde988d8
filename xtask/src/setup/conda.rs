//! What Debian does not package, from conda-forge.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::cmd;

use super::cache;
use crate::{announce, workspace};

/// The release of Kubernetes that is tested.
pub const KUBERNETES: &str = "1.34";
/// One on which the agent only observes.
pub const OLDER_KUBERNETES: &str = "1.33";

/// Unpacks `packages` into `prefix`, without their dependencies.
pub fn install(prefix: &Path, packages: &[&str]) -> Result<()> {
    let sh = workspace::shell()?;
    let create = cmd!(sh, "micromamba create --quiet --yes --no-deps --prefix {prefix}");
    Ok(create.args(["--channel", "conda-forge"]).args(packages).quiet().run()?)
}

/// The folder of Kubernetes' programs, with etcd and Helm.
pub fn kubernetes_programs(release: &str) -> Result<PathBuf> {
    let prefix = cache::entry(&format!("kubernetes-{release}"), |prefix| {
        announce(format!("Installing Kubernetes {release}, etcd and Helm from conda-forge"));
        let [server, node, client] =
            ["server", "node", "client"].map(|part| format!("kubernetes-{part}={release}"));
        install(prefix, &[&server, &node, &client, "etcd", "kubernetes-helm"])
            .context("cannot install Kubernetes; put micromamba on the PATH")
    })?;
    Ok(prefix.join("bin"))
}
