//! The fake store, which is all that outlives a crash besides the kernel.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Resource};

use super::kernel::Kernel;
use super::owners;
use crate::control::{Batch, Found, Learnt, Row, Saved, SavedContainer};
use crate::event::Event;
use crate::policy::workload::Workload;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Disk {
    #[default]
    Sound,
    /// Every write fails.
    Full,
    /// No write ends.
    Frozen,
}

#[derive(Default)]
pub struct Store {
    pub disk: Disk,
    pub rows: BTreeMap<CgroupPath, Row>,
    workloads: BTreeMap<Workload, Learnt>,
    pub paused: bool,
    pub events: Vec<Event>,
}

impl Store {
    pub fn write(&mut self, batch: Batch) -> Result<(), String> {
        if self.disk == Disk::Full {
            return Err("the disk is full".to_owned());
        }
        self.rows.extend(batch.rows);
        self.rows.retain(|_, row| *row != Row::default());
        for (workload, learnt) in batch.workloads {
            self.workloads.remove(&workload);
            self.workloads.extend(learnt.map(|it| (workload, it)));
        }
        self.paused = batch.paused.unwrap_or(self.paused);
        self.events.extend(batch.events.into_iter().map(|(_, event)| event));
        Ok(())
    }

    /// As the runtime loads it. Every `run` is taken to be alive.
    pub fn load(&self, kernel: &mut Kernel) -> Saved {
        let look_up = |(path, row): (&CgroupPath, &Row)| {
            let Row { container, journal } = row.clone();
            let (state, pending) =
                container.map_or((None, None), |(state, pending)| (Some(state), pending));
            let id = state.as_ref().or(journal.as_ref().map(|it| &it.after)).unwrap().cgroup_id;
            if id.is_none() && pending.is_none() {
                kernel.cgroups.remove(path);
            }
            let cgroup = kernel.cgroups.get(path).filter(|it| Some(it.id) == id);
            let found = match cgroup {
                Some(cgroup) => Found::Running {
                    id: cgroup.id,
                    limits: cgroup.all_limits(),
                    memory_request: cgroup.requests.get(&Resource::Memory),
                },
                None if id.is_none() && pending.is_some() => Found::Awaited,
                None => Found::Gone,
            };
            let journal = journal.map(|entry| {
                let is_complete = cgroup.is_some_and(|it| owners::is_complete(it, &entry.writes));
                (entry, is_complete)
            });
            SavedContainer { cgroup: path.clone(), state, pending, journal, found }
        };
        Saved {
            paused: self.paused,
            containers: self.rows.iter().map(look_up).collect(),
            workloads: self.workloads.clone(),
            set_aside: Vec::new(),
        }
    }
}
