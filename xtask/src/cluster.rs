//! A throwaway Kubernetes cluster: a control plane in namespaces of its own, and a node in a guest.
//!
//! Emulating the control plane too would make every call to it take seconds.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::architecture::Architecture::Amd64;
use crate::guest::{KERNEL_OPTIONS, Tools};
use crate::image::Image;
use crate::setup::KUBERNETES;
use crate::workspace::{self, Binaries, as_root};
use crate::{announce, setup};

/// The file in a cluster's folder that has the id of a process in its namespaces.
const PID: &str = "pid";

/// The folder of a running cluster.
pub struct Cluster(pub PathBuf);

/// Keeps a cluster up until it is dropped.
pub struct Running {
    script: Child,
    _folder: TempDir,
}

impl Cluster {
    /// Starts the control plane. The node will have the cgroup `driver`, once a test asks for it.
    pub fn start(release: &str, driver: &str) -> Result<(Self, Running)> {
        let (tools, disk) = (Tools::get(Amd64)?, setup::node_disk(release)?);
        setup::require("curl", &["curl"])?;
        setup::require("ip", &["iproute2"])?;
        setup::require("openssl", &["openssl"])?;
        announce(format!("Starting Kubernetes {release}, with the {driver} cgroup driver"));
        let folder = tempfile::Builder::new().prefix("cgwarden-cluster-").tempdir()?;
        let dir = folder.path().to_owned();
        let join = include_str!("../cluster/join.sh");
        fs::write(dir.join("join.sh"), format!("driver={driver}\n{join}"))?;
        symlink(disk, dir.join("disk"))?;
        symlink(setup::RootDisk::Programs.image()?, dir.join("programs.ext4"))?;

        let mut qemu = tools.machine(3072);
        qemu.args(["-drive", "id=root,file=disk/root.ext4,format=raw,if=none,snapshot=on"])
            .args(["-device", "nvme,drive=root,serial=root"])
            .args(["-drive", "file=programs.ext4,format=raw,if=virtio,snapshot=on"])
            .args(["-nic", "tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci"])
            .args(["-kernel", "disk/vmlinuz", "-append"])
            .arg(format!(
                "{KERNEL_OPTIONS} console=ttyS0 root=/dev/nvme0n1 rootwait rw init=/usr/lib/systemd/systemd \
                 systemd.unit=node.service"
            ));
        let script = as_root(&[&search_path(release, None)?], "unshare")
            .args(["--net", "--pid", "--fork", "--kill-child", "sh", "-c"])
            .args([include_str!("../cluster/up.sh"), "up.sh"])
            .arg(qemu.get_program())
            .args(qemu.get_args())
            .current_dir(&dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let mut running =
            Running { script: script.context("cannot become root")?, _folder: folder };

        let mut pid = String::new();
        let output = running.script.stdout.take().context("the script's output is taken")?;
        BufReader::new(output).read_line(&mut pid)?;
        let log = || fs::read_to_string(dir.join("apiserver.log")).unwrap_or_default();
        ensure!(!pid.is_empty(), "the control plane did not start:\n{}", log());
        fs::write(dir.join(PID), pid.trim())?;
        Ok((Self(dir), running))
    }

    /// Leaves the images and programs where the node will fetch them.
    pub fn offer_images(&self, binaries: &Binaries) -> Result<()> {
        let agent = Image::agent(&[(Amd64, binaries.get("cgwarden")?)])?;
        let workload = Image::workload(binaries.get("workload")?, &Tools::get(Amd64)?.busybox)?;
        let scheduler =
            Image::scheduler(&setup::kubernetes_programs(KUBERNETES)?.join("kube-scheduler"))?;
        for name in ["cgwarden", "workload"] {
            fs::copy(binaries.get(name)?, self.0.join(name))?;
        }
        for (name, image) in [("cgwarden", agent), ("workload", workload), ("scheduler", scheduler)]
        {
            let archive = self.0.join(format!("{name}.tar"));
            let digest = image.write(&format!("localhost/{name}"), "test", &archive)?;
            fs::write(archive.with_extension("digest"), digest)?;
        }
        Ok(())
    }

    /// A command that runs the program named next as root on the cluster's network, at the top of
    /// the checkout, where `kubectl` and `helm` work.
    pub fn enter(&self, settings: &[&str], binaries: &Binaries) -> Result<Command> {
        let dir = self.0.display();
        let pid = fs::read_to_string(self.0.join(PID))
            .with_context(|| format!("no cluster is running in {dir}"))?;
        let own = [
            search_path(KUBERNETES, Some(binaries.search_path()?))?,
            format!("CGWARDEN_CLUSTER={dir}"),
            format!("KUBECONFIG={dir}/admin.kubeconfig"),
            format!("KUBECACHEDIR={dir}/cache"),
            // A proxy of this machine's cannot be reached from there.
            "NO_PROXY=*".to_owned(),
            "no_proxy=*".to_owned(),
        ];
        let all: Vec<_> = own.iter().map(String::as_str).chain(settings.iter().copied()).collect();
        let mut command = as_root(&all, "nsenter");
        command.args(["--net", "--target", &pid]).current_dir(workspace::root()?);
        Ok(command)
    }
}

fn search_path(release: &str, first: Option<String>) -> Result<String> {
    let (kubernetes, usual) =
        (setup::kubernetes_programs(release)?, workspace::shell()?.var("PATH")?);
    let first = first.map(|folders| folders + ":").unwrap_or_default();
    Ok(format!("PATH={first}{}:{usual}", kubernetes.display()))
}

impl Drop for Running {
    /// Waiting closes the script's input. It then ends, and takes its pid namespace with it.
    fn drop(&mut self) {
        let _ = self.script.wait();
    }
}
