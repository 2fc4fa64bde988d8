//! Joins what a calculator saw in each hierarchy into one cgroup a path, and follows each from its
//! first observation to its final record.

mod kills;
mod life;
mod need;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Identity, Nanos, Notice, OomKill, Snapshot};
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use self::life::Cgroup;
use super::timer::Timer;
use super::{Life, Observation, Pass};
use crate::kernel::host::Moment;
use crate::policy::engine::EngineContainers;
use crate::policy::pod::Pods;
use crate::words;

/// When cgroups that are older than this agent were made, by path and id.
pub type Births = FxHashMap<(CgroupPath, u64), Timestamp>;

pub struct CgroupTracker {
    identify: fn(&CgroupPath) -> Option<Identity>,
    pods: Arc<Pods>,
    containers: Arc<EngineContainers>,
    births: Births,
    boot_id: String,
    peak_window: Nanos,
    /// A path is reused, and its earlier holders linger until their records are final. The values
    /// are indices into `cgroups`, oldest first.
    by_path: BTreeMap<CgroupPath, Vec<usize>>,
    by_key: FxHashMap<Key, usize>,
    cgroups: slab::Slab<Cgroup>,
    unlisted_reports: Timer,
    lost_events: u64,
}

impl CgroupTracker {
    pub fn new(boot_id: String, peak_window: Duration) -> Self {
        Self {
            identify: |_| None,
            pods: Arc::default(),
            containers: Arc::default(),
            births: Births::default(),
            boot_id,
            peak_window: peak_window.into(),
            by_path: BTreeMap::new(),
            by_key: FxHashMap::default(),
            cgroups: slab::Slab::new(),
            lost_events: 0,
            unlisted_reports: Timer::new(Duration::from_secs(3600)),
        }
    }

    /// Tells it what no calculator can: how to name a cgroup, and when the older ones were made.
    pub fn knowing(self, identify: fn(&CgroupPath) -> Option<Identity>, births: Births) -> Self {
        Self { identify, births, ..self }
    }

    /// Names the cgroups of these pods, now and as they appear.
    pub fn learn_of(&mut self, pods: Arc<Pods>) {
        for (_, cgroup) in &mut self.cgroups {
            cgroup.take_names(|it| pods.name(it));
        }
        self.pods = pods;
    }

    /// The same for the containers of Docker and Podman.
    pub fn learn_of_engines(&mut self, containers: Arc<EngineContainers>) {
        for (_, cgroup) in &mut self.cgroups {
            cgroup.take_names(|it| containers.name(it));
        }
        self.containers = containers;
    }

    /// Whether it is part of a cgroup that has no record yet.
    pub fn has(&self, key: Key) -> bool {
        self.by_key.contains_key(&key)
    }

    /// Takes in a pass that ended at `now`. Returns what exists within the part that it covered, and
    /// what has happened.
    pub fn absorb(&mut self, pass: Pass, now: Moment) -> (Snapshot, Vec<Notice>) {
        let Pass { observations, only, mut notices, births, health, .. } = pass;
        if let Some(reason) = words::unlisted(&health)
            && self.unlisted_reports.take()
        {
            notices.push(Notice::Degraded { cgroup: None, reason });
        }
        let (mut newcomers, mut survivors) = (Vec::new(), 0);
        for observation in &observations {
            match self.by_key.get(&observation.key).map(|&index| &mut self.cgroups[index]) {
                Some(cgroup) if cgroup.path == observation.path => {
                    cgroup.observe(observation, now);
                    survivors += usize::from(observation.life == Life::Live);
                }
                Some(renamed) => {
                    renamed.forget(observation.key);
                    newcomers.push(observation);
                }
                None => newcomers.push(observation),
            }
        }
        if survivors < self.by_key.len() {
            self.end_unobserved(only.as_ref(), now.monotonic);
        }
        for observation in newcomers {
            self.admit(observation, now);
        }
        for (key, born) in births {
            if let Some(&index) = self.by_key.get(&key) {
                self.cgroups[index].started_at.get_or_insert(now.wall_at(born));
            }
        }
        for notice in &notices {
            if let Notice::OomKill(kill) = notice {
                self.attribute(kill, now.monotonic);
            }
        }
        // Only a whole pass counts the losses.
        if only.is_none() && self.lost_events != health.lost_events {
            self.lost_events = health.lost_events;
            self.cgroups.iter_mut().for_each(|(_, it)| it.kills.doubt());
        }

        let mut samples = Vec::with_capacity(observations.len().min(self.cgroups.len()));
        let mut vacated = Vec::new();
        for (path, holders) in covered(&mut self.by_path, only.as_ref()) {
            holders.retain(|&index| {
                let cgroup = &mut self.cgroups[index];
                let mut last = Vec::new();
                let into = if cgroup.is_live() { &mut samples } else { &mut last };
                cgroup.sample_into(into, now.monotonic, self.peak_window);
                if cgroup.has_ended() {
                    let cgroup = self.cgroups.remove(index);
                    for key in cgroup.keys() {
                        self.by_key.remove(&key);
                    }
                    let record =
                        last.pop().map(|last| cgroup.into_record(last, &self.boot_id, now));
                    notices.extend(record.map(|record| Notice::Ended(Box::new(record))));
                    return false;
                }
                true
            });
            if holders.is_empty() {
                vacated.push(path.clone());
            }
        }
        for path in vacated {
            self.by_path.remove(&path);
        }
        (
            Snapshot { taken_at: now.wall, monotonic: now.monotonic, cgroups: samples, health },
            notices,
        )
    }

    fn end_unobserved(&mut self, only: Option<&CgroupPath>, now: Nanos) {
        for &mut index in covered(&mut self.by_path, only).flat_map(|(_, holders)| holders) {
            let cgroup = &mut self.cgroups[index];
            cgroup.end_unobserved(now);
            for key in cgroup.shed_replaced() {
                self.by_key.remove(&key);
            }
        }
    }

    fn admit(&mut self, observation: &Observation, now: Moment) {
        let holders = self.by_path.entry(observation.path.clone()).or_default();
        let twin =
            holders.iter().copied().find(|&index| self.cgroups[index].is_twin_of(observation));
        let index = twin.unwrap_or_else(|| {
            let mut cgroup = Cgroup::new(observation, now);
            cgroup.identity = (self.identify)(&cgroup.path).map(Arc::new);
            cgroup.take_names(|it| self.pods.name(it).or_else(|| self.containers.name(it)));
            let birth = self.births.remove(&(cgroup.path.clone(), observation.key.id()));
            cgroup.started_at = birth.or(cgroup.started_at);
            let index = self.cgroups.insert(cgroup);
            holders.push(index);
            index
        });
        self.by_key.insert(observation.key, index);
        self.cgroups[index].observe(observation, now);
    }

    fn attribute(&mut self, kill: &OomKill, now: Nanos) {
        for path in kill.cgroup.ancestors() {
            let holders = self.by_path.get(&path).into_iter().flatten();
            let at_the_time =
                holders.copied().rfind(|&index| self.cgroups[index].started_at <= Some(kill.at));
            if let Some(index) = at_the_time {
                self.cgroups[index].remember(kill, now);
            }
        }
    }
}

/// The paths within `only`, or all, in tree order.
fn covered<'a>(
    by_path: &'a mut BTreeMap<CgroupPath, Vec<usize>>,
    only: Option<&CgroupPath>,
) -> impl Iterator<Item = (&'a CgroupPath, &'a mut Vec<usize>)> {
    let from = only.map_or(Bound::Unbounded, Bound::Included);
    let rest = by_path.range_mut::<CgroupPath, _>((from, Bound::Unbounded));
    rest.take_while(move |(path, _)| only.is_none_or(|root| path.is_within(root)))
}

#[cfg(test)]
mod tests {
    use cgwarden_common::model::{Bytes, Cpu, Memory, Readings, Record, Source};

    use super::super::Removal;
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn seen(slot: u32, id: u64, path: &str, born: u64, life: Life) -> Observation {
        let mut readings = Readings::default();
        if slot == 0 {
            readings.cpu = Some(Cpu::new(Nanos(id), Source::Ebpf));
        } else {
            readings.memory = Some(Memory::new(Bytes(id), Source::Ebpf));
        }
        Observation {
            key: Key::new(slot, id),
            path: path.parse().unwrap(),
            born: Some(Nanos(born)),
            life,
            readings,
        }
    }

    fn ended(at: u64) -> Life {
        Life::Ended(Removal { at: Nanos(at), witnessed: true })
    }

    fn absorb(
        tracker: &mut CgroupTracker,
        at: u64,
        observations: Vec<Observation>,
    ) -> (Snapshot, Vec<Record>) {
        let now =
            Moment { wall: Timestamp::from_nanosecond(at.into()).unwrap(), monotonic: Nanos(at) };
        let (snapshot, notices) = tracker.absorb(Pass { observations, ..Pass::default() }, now);
        let records = notices.into_iter().filter_map(|notice| match notice {
            Notice::Ended(record) => Some(*record),
            _ => None,
        });
        (snapshot, records.collect())
    }

    fn tracker() -> CgroupTracker {
        CgroupTracker::new("boot".into(), Duration::from_secs(60))
    }

    fn usage(readings: &Readings) -> (Option<u64>, Option<u64>) {
        (readings.cpu.map(|cpu| cpu.usage.0), readings.memory.map(|memory| memory.usage.0))
    }

    #[test]
    fn a_path_has_the_readings_of_the_hierarchies_it_is_in() {
        let observations = vec![
            seen(0, 5, "/a", 1, Life::Live),
            seen(1, 7, "/a", 2, Life::Live),
            seen(1, 8, "/b", 3, Life::Live),
        ];
        let (snapshot, _) = absorb(&mut tracker(), SECOND, observations);
        let found: Vec<_> =
            snapshot.cgroups.iter().map(|s| (s.cgroup_id, usage(&s.readings))).collect();
        assert_eq!(found, [(5, (Some(5), Some(7))), (8, (None, Some(8)))]);
    }

    #[test]
    fn a_path_reused_within_one_pass_keeps_its_holders_apart() {
        let observations = vec![
            seen(0, 5, "/a", 10, ended(20)),
            seen(0, 6, "/a", 30, Life::Live),
            seen(1, 7, "/a", 11, ended(21)),
            seen(1, 8, "/a", 31, Life::Live),
        ];
        let (snapshot, records) = absorb(&mut tracker(), SECOND, observations);
        assert_eq!(usage(&snapshot.cgroups[0].readings), (Some(6), Some(8)));
        assert_eq!(records.len(), 1);
        assert_eq!(usage(&records[0].last.readings), (Some(5), Some(7)));
        assert_eq!(records[0].ended_at.as_nanosecond(), 21);
        assert!(!records[0].incomplete);
    }

    #[test]
    fn a_path_remade_in_one_hierarchy_stays_one_cgroup() {
        let mut tracker = tracker();
        let cpu = || seen(0, 5, "/a", 1, Life::Live);
        absorb(&mut tracker, SECOND, vec![cpu(), seen(1, 7, "/a", 2, Life::Live)]);
        for at in [2, 3] {
            let (snapshot, _) = absorb(
                &mut tracker,
                at * SECOND,
                vec![cpu(), seen(1, 8, "/a", SECOND + 1, Life::Live)],
            );
            let found: Vec<_> =
                snapshot.cgroups.iter().map(|sample| usage(&sample.readings)).collect();
            assert_eq!(found, [(Some(5), Some(8))]);
        }
        assert_eq!(tracker.by_key.len(), 2);
    }

    #[test]
    fn a_cgroup_that_vanishes_leaves_an_incomplete_record() {
        let mut tracker = tracker();
        absorb(&mut tracker, SECOND, vec![seen(0, 5, "/a", 1, Life::Live)]);
        let (snapshot, records) = absorb(&mut tracker, 2 * SECOND, Vec::new());
        assert!(snapshot.cgroups.is_empty());
        assert!(records[0].incomplete);
        assert_eq!(usage(&records[0].last.readings), (Some(5), None));
        assert!(
            tracker.cgroups.is_empty() && tracker.by_key.is_empty() && tracker.by_path.is_empty()
        );
    }

    #[test]
    fn a_pass_over_one_subtree_ends_nothing_outside_it() {
        let mut tracker = tracker();
        let paths = ["/a", "/b", "/b/gone", "/c"];
        let all = (5..).zip(paths).map(|(id, path)| seen(0, id, path, 1, Life::Live));
        absorb(&mut tracker, SECOND, all.collect());
        let (observations, only) = (vec![seen(0, 6, "/b", 1, Life::Live)], "/b".parse().ok());

        let (snapshot, notices) =
            tracker.absorb(Pass { observations, only, ..Pass::default() }, Moment::now());

        assert_eq!(Vec::from_iter(snapshot.cgroups.iter().map(|it| it.cgroup_id)), [6]);
        assert!(
            matches!(&notices[..], [Notice::Ended(it)] if it.last.cgroup_id == 7),
            "{notices:?}"
        );
        assert_eq!(tracker.by_path.len(), 3);
    }

    #[test]
    fn a_pass_over_one_subtree_does_not_make_a_group_kill_count_twice() {
        let mut tracker = tracker();
        let at = Moment { wall: Timestamp::UNIX_EPOCH, monotonic: Nanos(SECOND) };
        let after_an_old_loss = |oom_kills| {
            let mut seen = seen(1, 5, "/a", 1, Life::Live);
            seen.readings.memory.as_mut().unwrap().oom_kills = Some(oom_kills);
            let mut pass = Pass { observations: vec![seen], ..Pass::default() };
            pass.health.lost_events = 1;
            pass
        };
        tracker.absorb(after_an_old_loss(0), at);
        tracker.cgroups[0].kills.describe(at.monotonic);
        tracker.absorb(after_an_old_loss(1), at);

        tracker.absorb(Pass { only: "/b".parse().ok(), ..Pass::default() }, at);
        let (snapshot, _) = tracker.absorb(after_an_old_loss(2), at);

        assert_eq!(snapshot.cgroups[0].readings.memory.unwrap().oom_kills, Some(1));
    }

    #[test]
    fn a_cgroup_that_vanishes_before_its_last_reading_leaves_an_incomplete_record() {
        let mut tracker = tracker();
        let ending = Life::Ending(Removal { at: Nanos(9), witnessed: true });
        absorb(&mut tracker, SECOND, vec![seen(0, 5, "/a", 1, ending)]);
        let (_, records) = absorb(&mut tracker, 2 * SECOND, Vec::new());
        assert_eq!((records[0].incomplete, records[0].ended_at.as_nanosecond()), (true, 9));
    }

    #[test]
    fn a_birth_that_is_reported_late_still_counts() {
        let mut tracker = tracker();
        let early = Observation { born: None, ..seen(0, 5, "/a", 1, Life::Live) };
        absorb(&mut tracker, SECOND, vec![early]);
        let (_, records) = absorb(&mut tracker, 2 * SECOND, vec![seen(0, 5, "/a", 1, ended(9))]);
        assert_eq!(records[0].last.started_at, Timestamp::from_nanosecond(1).ok());
    }

    #[test]
    fn a_renamed_cgroup_moves_without_a_record() {
        let mut tracker = tracker();
        absorb(&mut tracker, SECOND, vec![seen(0, 5, "/a", 1, Life::Live)]);
        let (snapshot, records) =
            absorb(&mut tracker, 2 * SECOND, vec![seen(0, 5, "/b", 1, Life::Live)]);
        assert_eq!(
            snapshot.cgroups.iter().map(|s| s.cgroup.to_string()).collect::<Vec<_>>(),
            ["/b"]
        );
        assert_eq!(records, []);
    }
}
