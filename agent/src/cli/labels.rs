//! What tables and lines call a cgroup. That is its path, but for those of pods, whose paths have some
//! 190 characters and say nothing to people.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Printable, Sample};

use super::flags::Globals;
use super::past::Reader;
use crate::api::Client;
use crate::identity;
use crate::store::HistoryQuery;

/// The names of the pods and their containers that are known.
#[derive(Default)]
pub struct Labels(BTreeMap<CgroupPath, String>);

fn is_in_pod(cgroup: &CgroupPath) -> bool {
    cgroup.ancestors().any(|it| identity::of(&it).is_some_and(|it| it.pod.is_some()))
}

impl Labels {
    pub fn of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Self {
        let mut labels = Self::default();
        labels.add(samples);
        labels
    }

    /// Those that the daemon knows, if one of `cgroups` is in a pod.
    pub async fn living(globals: &Globals, mut cgroups: impl Iterator<Item = &CgroupPath>) -> Self {
        let latest = async || Client::daemon(&globals.socket).await.ok()??.latest().await.ok();
        let snapshot = if cgroups.any(is_in_pod) { latest().await } else { None };
        Self::of(snapshot.iter().flat_map(|it| &it.cgroups))
    }

    /// Looks for the names that it lacks for `cgroups`, also among those that have ended.
    pub async fn complete(
        &mut self,
        globals: &Globals,
        reader: &mut Reader<'_>,
        cgroups: Vec<&CgroupPath>,
    ) {
        let lacking = |labels: &Self| {
            let lacking = cgroups.iter().filter(|it| is_in_pod(it) && !labels.0.contains_key(**it));
            std::collections::BTreeSet::from_iter(lacking.copied())
        };
        self.0.extend(Self::living(globals, lacking(self).into_iter()).await.0);
        for cgroup in lacking(self) {
            let query =
                HistoryQuery { cgroups: vec![cgroup.clone()], limit: Some(4), ..<_>::default() };
            if let Ok(records) = reader.ask(async |client| client.records(&query).await).await {
                self.add(records.iter().map(|it| &it.last));
            }
        }
    }

    fn add<'a>(&mut self, samples: impl IntoIterator<Item = &'a Sample>) {
        for Sample { cgroup, identity, .. } in samples {
            if let Some(named) = identity.as_ref().filter(|it| it.names.is_some()) {
                self.0.insert(cgroup.clone(), Printable::from(&*named.name).to_string());
            }
        }
    }

    pub fn label(&self, cgroup: &CgroupPath) -> String {
        self.in_text(&cgroup.to_string(), cgroup)
    }

    /// `text` with names in place of the paths of `cgroup` and those above it.
    pub fn in_text(&self, text: &str, cgroup: &CgroupPath) -> String {
        let named = cgroup.ancestors().filter_map(|it| self.0.get_key_value(&it));
        named.fold(text.to_owned(), |text, (path, name)| text.replace(&path.to_string(), name))
    }

    /// The cells for a cgroup and its name, which is absent if the first has it.
    pub fn cells(&self, cgroup: &CgroupPath, name: String) -> [String; 2] {
        let label = self.label(cgroup);
        let name = if name == label { super::output::cell(None::<&str>) } else { name };
        [label, name]
    }
}
