//! Which cgroups get series, and what they are called there.

use std::borrow::Cow;
use std::ffi::OsStr;

use cgwarden_common::model::{CgroupPath, Identity, PodNames, Role, Sample, Snapshot};
use rustc_hash::FxHashMap;

use super::sheet::Labels;
use crate::runtime::OomCount;

pub struct ExportedCgroups<'a> {
    pub living: Vec<(CgroupLabels<'a>, &'a Sample)>,
    /// The role that each path would have if it lay in no other.
    roles: FxHashMap<&'a OsStr, &'static str>,
}

/// A cgroup's labels. What it lacks is empty.
pub struct CgroupLabels<'a> {
    pub path: Cow<'a, str>,
    role: &'static str,
    pub identity: Option<&'a Identity>,
}

impl<'a> ExportedCgroups<'a> {
    /// Of more than `most` cgroups, those with a name come first, and then the least deep.
    pub fn of(snapshot: &'a Snapshot, ooms: &'a [OomCount], most: usize) -> Self {
        let mut samples: Vec<_> = snapshot.cgroups.iter().collect();
        if samples.len() > most {
            samples.sort_by_cached_key(|it| {
                let is_nameless = it.identity.is_none() && !it.cgroup.is_root();
                (is_nameless, it.cgroup.depth())
            });
            samples.truncate(most);
        }
        // A count that outlives its cgroup stays nested in one that does the same.
        let killed = ooms.iter().map(|it| (&it.cgroup, &it.identity));
        let roles = (killed.chain(samples.iter().map(|it| (&it.cgroup, &it.identity))))
            .filter_map(|(path, it)| Some((path.as_path().as_os_str(), role(it.as_ref()?))));
        let unlabelled = Self { living: Vec::new(), roles: roles.collect() };
        let label = |it: &'a Sample| (unlabelled.labels_of(&it.cgroup, it.identity.as_deref()), it);
        Self { living: samples.into_iter().map(label).collect(), ..unlabelled }
    }

    /// Readings cover descendants, so only the outermost cgroup of a role keeps it. That way a sum
    /// over a role counts each thing once.
    pub fn labels_of<'b>(
        &self,
        path: &'b CgroupPath,
        identity: Option<&'b Identity>,
    ) -> CgroupLabels<'b> {
        let mut outer = path.as_path().ancestors().skip(1).map(|it| self.roles.get(it.as_os_str()));
        let role = match identity.map_or("", role) {
            role @ ("" | "slice") => role,
            role if outer.any(|it| it == Some(&role)) => "nested",
            role => role,
        };
        CgroupLabels { path: spell(path), role, identity }
    }
}

fn role(identity: &Identity) -> &'static str {
    match identity.role {
        Role::Pod => "pod",
        Role::Container => "container",
        Role::Monitor => "monitor",
        Role::Unit if identity.name.ends_with(".slice") => "slice",
        Role::Unit => "unit",
        Role::Yarn => "yarn",
        Role::Run => "run",
        _ => "",
    }
}

/// As in JSON, where no two paths are spelled alike.
fn spell(path: &CgroupPath) -> Cow<'_, str> {
    let escaped = || serde_json::json!(path).as_str().unwrap_or_default().to_owned().into();
    path.as_path().to_str().map_or_else(escaped, Cow::Borrowed)
}

impl CgroupLabels<'_> {
    pub fn labels(&self) -> Labels<'_, 6> {
        self.labels_with(&self.path, self.identity.map_or("", |it| &it.name))
    }

    /// Those that stay the same when a container is restarted in a new cgroup.
    pub fn lasting_labels(&self) -> Labels<'_, 6> {
        if self.names().is_some() { self.labels_with("", "") } else { self.labels() }
    }

    fn labels_with<'a>(&'a self, path: &'a str, name: &'a str) -> Labels<'a, 6> {
        Labels([
            ("cgroup", path),
            ("role", self.role),
            ("name", name),
            ("namespace", self.namespace()),
            ("pod", self.pod()),
            ("container", self.container()),
        ])
    }

    pub fn namespace(&self) -> &str {
        self.names().map_or("", |it| &it.namespace)
    }

    pub fn pod(&self) -> &str {
        self.names().map_or("", |it| &it.pod)
    }

    pub fn container(&self) -> &str {
        self.of_container(|it| it.names.as_ref()?.container.as_deref())
    }

    /// Empty for all but a container itself, since its monitor knows the same.
    pub fn of_container(&self, part: fn(&Identity) -> Option<&str>) -> &str {
        self.identity.filter(|it| it.role == Role::Container).and_then(part).unwrap_or_default()
    }

    fn names(&self) -> Option<&PodNames> {
        self.identity?.names.as_ref()
    }
}
