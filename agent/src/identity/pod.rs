//! Kubernetes pods, under the kubelet's cgroupfs and systemd drivers.

use cgwarden_common::model::{Identity, Pod, Qos, Role};

use super::is_hex;

pub fn identify(segments: &[&str]) -> Option<Identity> {
    let pod = at(segments)?;
    let mut identity = Identity::new(Role::Pod, short_name(&pod));
    identity.pod = Some(pod);
    Some(identity)
}

/// The pod whose own cgroup this is.
pub fn at(segments: &[&str]) -> Option<Pod> {
    match segments.last()?.strip_suffix(".slice") {
        // A slice spells out its whole lineage, with a dash for each slash.
        Some(slice) => from_lineage(&slice.split('-').collect::<Vec<_>>()),
        None => from_lineage(segments),
    }
}

pub fn short_name(pod: &Pod) -> String {
    format!("pod-{:.8}", pod.uid)
}

fn from_lineage(lineage: &[&str]) -> Option<Pod> {
    let (qos, name) = match lineage {
        [.., "kubepods", name] => (Qos::Guaranteed, name),
        [.., "kubepods", "burstable", name] => (Qos::Burstable, name),
        [.., "kubepods", "besteffort", name] => (Qos::BestEffort, name),
        _ => return None,
    };
    let uid = name.strip_prefix("pod")?.replace('_', "-");
    let is_static = is_hex(&uid, 32);
    let is_uuid =
        uid.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && is_hex(&uid.replace('-', ""), 32);
    (is_static || is_uuid).then_some(Pod { uid, qos, is_static })
}
