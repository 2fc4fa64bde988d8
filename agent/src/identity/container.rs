//! The containers of containerd, CRI-O, Docker and Podman, and their monitors.

use cgwarden_common::model::{Identity, Role, Runtime};

use super::{is_hex, pod};

pub fn identify(segments: &[&str]) -> Option<Identity> {
    let (last, parents) = segments.split_last()?;
    let (pod, prefix, id) = match last.split(':').collect::<Vec<_>>()[..] {
        // A runtime that writes cgroups itself took the systemd driver's notation for a name.
        [slice, prefix, id] => (pod::at(&[slice]), Some(prefix), id),
        _ => {
            let name = last.strip_suffix(".scope").unwrap_or(last);
            match name.rsplit_once('-') {
                Some((prefix, id)) => (pod::at(parents), Some(prefix), id),
                None if parents.last() == Some(&"docker") => (None, Some("docker"), name),
                None => (Some(pod::at(parents)?), None, name),
            }
        }
    };
    let (role, runtime, label) = match prefix {
        _ if !is_hex(id, 64) => return None,
        None => (Role::Container, None, "container"),
        Some("cri-containerd") => (Role::Container, Some(Runtime::Containerd), "containerd"),
        Some("crio") => (Role::Container, Some(Runtime::CriO), "crio"),
        Some("crio-conmon") => (Role::Monitor, Some(Runtime::CriO), "crio"),
        Some("docker") => (Role::Container, Some(Runtime::Docker), "docker"),
        Some("libpod" | "libpod-payload") => (Role::Container, Some(Runtime::Podman), "podman"),
        Some("libpod-conmon") => (Role::Monitor, Some(Runtime::Podman), "podman"),
        Some(_) => return None,
    };
    let home = pod.as_ref().map_or_else(|| label.to_owned(), pod::short_name);
    let monitor = if role == Role::Monitor { "conmon-" } else { "" };
    let mut identity = Identity::new(role, format!("{home}/{monitor}{id:.12}"));
    identity.pod = pod;
    identity.container_id = Some(id.to_owned());
    identity.runtime = runtime;
    Some(identity)
}
