//! What Debian does not package, from conda-forge.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::cmd;

use super::{apt, cache};
use crate::{announce, workspace};

/// The release of Kubernetes that is tested.
pub const KUBERNETES: &str = "1.34";
/// One on which the agent only observes.
pub const OLDER_KUBERNETES: &str = "1.33";

/// What to do when it is missing.
pub const GET_MICROMAMBA: &str = "Kubernetes comes from conda-forge, through `micromamba`. Put that on \
    the PATH: it is one file, which the Mamba project publishes";

/// Unpacks `packages` into `prefix`, without their dependencies.
pub fn install(prefix: &Path, packages: &[&str]) -> Result<()> {
    let sh = workspace::shell()?;
    let create = cmd!(sh, "micromamba create --quiet --yes --no-deps --prefix {prefix}");
    Ok(create.args(["--channel", "conda-forge"]).args(packages).quiet().run()?)
}

/// Whether Kubernetes is here, or can be installed.
pub fn has_kubernetes() -> Result<bool> {
    let is_cached = cache::dir()?.join(format!("kubernetes-{KUBERNETES}")).exists();
    Ok(is_cached || apt::find("micromamba")?.is_some())
}

/// The folder of Kubernetes' programs, with etcd and Helm.
pub fn kubernetes_programs(release: &str) -> Result<PathBuf> {
    let prefix = cache::entry(&format!("kubernetes-{release}"), |prefix| {
        announce(format!("Installing Kubernetes {release}, etcd and Helm from conda-forge"));
        let [server, node, client] =
            ["server", "node", "client"].map(|part| format!("kubernetes-{part}={release}"));
        install(prefix, &[&server, &node, &client, "etcd", "kubernetes-helm"])
            .with_context(|| format!("cannot install Kubernetes. {GET_MICROMAMBA}"))
    })?;
    Ok(prefix.join("bin"))
}
