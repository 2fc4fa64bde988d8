//! Counts OOM kills under names that outlive a cgroup, since the kill so often ends it.
//!
//! It adds up the kernel's own count of each cgroup, so it serves every calculator and survives a
//! lost event. It holds nothing for a cgroup that has had no kill.

use std::sync::Arc;

use cgwarden_common::model::{CgroupPath, Identity, Nanos, Notice, Role, Sample, Snapshot};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use super::Observer;
use crate::policy::pod::Pods;

/// For how long a count outlives its last cgroup, and how many do so at once.
const KEPT_FOR: Nanos = Nanos(3_600_000_000_000);
const MAX_OUTLIVING: usize = 1_000;

/// For how long a kill in a pod waits for the pod's names. Once shown under a path it stays there,
/// for under both it would count twice.
const NAME_TIMEOUT: Nanos = Nanos(30_000_000_000);

/// The kills since the daemon started. A handle.
#[derive(Clone, Default)]
pub struct OomTally(Arc<Mutex<Tally>>);

/// The kills in all the cgroups that have had one name.
#[derive(Clone, Debug)]
pub struct OomCount {
    /// One of those cgroups.
    pub cgroup: CgroupPath,
    pub identity: Option<Arc<Identity>>,
    pub kills: u64,
    last_seen: Nanos,
}

/// What a restarted container or service has in common with its predecessor.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    Pod { role: Role, namespace: String, pod: String, container: Option<String> },
    Path(CgroupPath),
}

impl Name {
    fn of(cgroup: &CgroupPath, identity: Option<&Identity>) -> Self {
        match identity.and_then(|it| Some((it.role, it.names.clone()?))) {
            Some((role, it)) => {
                Self::Pod { role, namespace: it.namespace, pod: it.pod, container: it.container }
            }
            None => Self::Path(cgroup.clone()),
        }
    }
}

/// A cgroup that has had a kill.
struct CgroupKills {
    identity: Option<Arc<Identity>>,
    /// The kernel's count, and the part of it that has yet to be entered under a name.
    kills: u64,
    uncounted: u64,
    first_kill_at: Nanos,
    /// Absent once it has ended.
    last_seen: Option<Nanos>,
}

#[derive(Default)]
struct Tally {
    by_cgroup: FxHashMap<(CgroupPath, u64), CgroupKills>,
    counts: FxHashMap<Name, OomCount>,
    pods: Arc<Pods>,
}

impl OomTally {
    pub fn counts(&self) -> Vec<OomCount> {
        self.0.lock().counts.values().cloned().collect()
    }

    /// Counts what `observer` sees from now on, until it stops.
    pub fn follow(
        &self,
        observer: &Observer,
        pods: watch::Receiver<Arc<Pods>>,
    ) -> impl Future<Output = ()> + use<> {
        let (mut notices, mut snapshots) = (observer.notices(), observer.snapshots());
        self.0.lock().begin(&snapshots.borrow_and_update().clone());
        let tally = self.clone();
        async move {
            while snapshots.changed().await.is_ok() {
                let snapshot = snapshots.borrow_and_update().clone();
                tally.0.lock().pods = pods.borrow().clone();
                tally.0.lock().absorb(&snapshot, &Vec::from_iter(notices.drain()));
            }
        }
    }
}

impl Tally {
    /// Earlier kills are no news.
    fn begin(&mut self, first: &Snapshot) {
        first.cgroups.iter().for_each(|sample| self.note(sample, first.monotonic, true));
        self.by_cgroup.values_mut().for_each(|entry| entry.uncounted = 0);
    }

    fn absorb(&mut self, snapshot: &Snapshot, notices: &[Arc<[Notice]>]) {
        let now = snapshot.monotonic;
        snapshot.cgroups.iter().for_each(|sample| self.note(sample, now, true));
        // The notices may be newer than the snapshot, so they come second.
        for notice in notices.iter().flat_map(|batch| batch.iter()) {
            if let Notice::Ended(record) = notice {
                self.note(&record.last, now, false);
            }
        }
        self.settle(snapshot);
        self.expire(snapshot);
    }

    fn note(&mut self, sample: &Sample, now: Nanos, is_alive: bool) {
        let Some(kills @ 1..) = sample.readings.memory.and_then(|it| it.oom_kills) else { return };
        let new = CgroupKills {
            identity: None,
            kills: 0,
            uncounted: 0,
            first_kill_at: now,
            last_seen: None,
        };
        let entry = self.by_cgroup.entry((sample.cgroup.clone(), sample.cgroup_id)).or_insert(new);
        entry.uncounted += kills.saturating_sub(entry.kills);
        entry.kills = entry.kills.max(kills);
        entry.identity.clone_from(&sample.identity);
        entry.last_seen = is_alive.then_some(now);
    }

    /// Enters the kills whose name is known, or is not to be expected.
    fn settle(&mut self, snapshot: &Snapshot) {
        let now = snapshot.monotonic;
        let are_pods_named =
            || snapshot.cgroups.iter().flat_map(|it| &it.identity).any(|it| it.names.is_some());
        for ((cgroup, _), entry) in self.by_cgroup.iter_mut().filter(|(_, it)| it.uncounted > 0) {
            // A container often dies before the kubelet has told its id.
            if let Some(named) = entry.identity.as_ref().and_then(|it| self.pods.name(it)) {
                entry.identity = Some(Arc::new(named));
            }
            let identity = entry.identity.as_deref();
            let lacks_names = identity.is_some_and(|it| match &it.names {
                Some(names) => it.role == Role::Container && names.container.is_none(),
                None => it.pod.is_some(),
            });
            if lacks_names && now < entry.first_kill_at + NAME_TIMEOUT && are_pods_named() {
                continue;
            }
            let count = self.counts.entry(Name::of(cgroup, identity)).or_insert(OomCount {
                cgroup: cgroup.clone(),
                identity: entry.identity.clone(),
                kills: 0,
                last_seen: now,
            });
            count.kills += std::mem::take(&mut entry.uncounted);
            count.last_seen = now;
        }
    }

    fn expire(&mut self, snapshot: &Snapshot) {
        let now = snapshot.monotonic;
        // A cgroup can also go without a record, as when it is renamed.
        self.by_cgroup.retain(|_, it| {
            it.uncounted > 0 || it.last_seen.is_some_and(|seen| now < seen + KEPT_FOR)
        });

        let room = MAX_OUTLIVING + snapshot.cgroups.len();
        let is_old = |count: &OomCount| count.last_seen + KEPT_FOR <= now;
        if self.counts.len() <= room && !self.counts.values().any(is_old) {
            return;
        }
        for sample in &snapshot.cgroups {
            let name = Name::of(&sample.cgroup, sample.identity.as_deref());
            self.counts.entry(name).and_modify(|count| count.last_seen = now + Nanos(1));
        }
        let mut kept: Vec<_> = self.counts.drain().filter(|(_, count)| !is_old(count)).collect();
        kept.sort_unstable_by_key(|(_, count)| std::cmp::Reverse(count.last_seen));
        kept.truncate(room);
        self.counts.extend(kept);
    }
}

#[cfg(test)]
mod tests;
