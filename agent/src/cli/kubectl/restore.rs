//! `kubectl cgwarden restore`.

use anyhow::{Result, ensure};
use cgwarden_common::model::Size;
use clap::Parser;

use super::client::Kubectl;
use crate::cli::{Status, output};
use crate::owner::kubernetes::{read_pod, resize_patch};
use crate::policy::pod::FirstSize;
use crate::policy::vector::Vector;

pub const COMMAND: &str = "restore";

/// Give pods the sizes that they had before cgwarden resized them
///
/// The kubelet waits with a lower memory limit for as long as a container uses more.
#[derive(Parser)]
#[command(bin_name = "kubectl cgwarden restore", no_binary_name = true)]
#[command(group = clap::ArgGroup::new("which").required(true))]
struct Args {
    /// The pods
    #[arg(value_name = "POD", group = "which")]
    pods: Vec<String>,
    /// All those of the namespace
    #[arg(long, group = "which")]
    all: bool,
    /// All those of the cluster
    #[arg(long, short = 'A', group = "which")]
    all_namespaces: bool,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
}

pub fn run(kubectl: &Kubectl, only: Option<&str>, arguments: Vec<String>) -> Result<Status> {
    let Args { pods, all_namespaces, dry_run, .. } = Args::parse_from(arguments);
    let are_named = !pods.is_empty();
    let pods: Vec<_> = if !are_named {
        let listed = kubectl.pods(None, &[format!("--all-namespaces={all_namespaces}")])?;
        listed.iter().map(|it| read_pod(it).1).collect()
    } else {
        pods.iter().map(|it| Ok(kubectl.pod(it)?.1)).collect::<Result<_>>()?
    };

    let (mut status, mut has_found) = (Status::Yes, false);
    for pod in pods.iter().filter(|it| !it.is_over) {
        for container in pod.containers.iter().filter(|it| only.is_none_or(|name| name == it.name))
        {
            let first = FirstSize::of(pod, container).map(|it| container.size.with(&it.0));
            let Some(first) = first.filter(|it| *it != container.size) else { continue };
            has_found = true;
            let change = format!(
                "{}/{}/{} from {} to {first}",
                pod.namespace, pod.name, container.name, container.size
            );
            let patch = format!("--patch={}", resize_patch(container, &first));
            let patch = ["patch", "pod", &pod.name, "--subresource=resize", &patch];
            let resize = || {
                // Whoever may annotate a pod could otherwise get any size, with the caller's rights.
                ensure!(
                    are_named || !is_higher(&first, &container.size),
                    "that is more than it has. Name the pod to allow it"
                );
                (!dry_run).then(|| kubectl.run(Some(&pod.namespace), &patch)).transpose()
            };
            match resize().transpose() {
                None => output::line(format_args!("would resize {change}"))?,
                Some(Ok(_)) => output::line(format_args!("asked to resize {change}"))?,
                Some(Err(error)) => {
                    output::remark(format_args!("cannot resize {change}: {error}"));
                    status = Status::No;
                }
            }
        }
    }
    if !has_found {
        output::remark("each has its first size");
    }
    Ok(status)
}

fn is_higher(size: &Size, than: &Size) -> bool {
    !size.requests.fits_in(&than.requests)
        || size.limits.iter().any(|(of, it)| than.limits.get(&of).is_some_and(|had| it > had))
}
