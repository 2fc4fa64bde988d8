//! One cgroup from its first observation to its last, in however many hierarchies it exists.

use std::sync::Arc;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{
    Bytes, CgroupPath, Identity, Nanos, OomKill, PassPeaks, Readings, Record, Sample,
};
use jiff::Timestamp;

use super::kills::KillCounter;
use super::need::NeedTracker;
use crate::calculator::window::PeakWindow;
use crate::calculator::{Life, Observation, Removal};
use crate::kernel::host::Moment;

/// A record describes this many OOM kills, and counts them all.
const MAX_VICTIMS: usize = 16;

/// A CPU rate is an average over at least this long: over less, ticks make it jump.
const MIN_RATE_INTERVAL: Nanos = Nanos(500_000_000);

/// The cgroup as it is in one hierarchy.
struct Part {
    key: Key,
    life: Life,
    readings: Readings,
    observed: bool,
}

pub struct Cgroup {
    pub path: CgroupPath,
    pub identity: Option<Arc<Identity>>,
    pub started_at: Option<Timestamp>,
    born: Option<Nanos>,
    /// In the order of their slots, so the first to have a reading is the one to use.
    parts: Vec<Part>,
    window: PeakWindow,
    lifetime_peak: Option<Bytes>,
    need: NeedTracker,
    /// Two earlier moments with the CPU time used until then, the older first.
    marks: [Option<(Nanos, Nanos)>; 2],
    victims: Vec<OomKill>,
    pub kills: KillCounter,
}

impl Cgroup {
    pub fn new(first: &Observation, now: Moment) -> Self {
        Self {
            path: first.path.clone(),
            identity: None,
            started_at: first.born.map(|born| now.wall_at(born)),
            born: first.born,
            parts: Vec::with_capacity(1),
            window: PeakWindow::default(),
            lifetime_peak: first.born.map(|_| Bytes(0)),
            need: NeedTracker::new(first.born),
            marks: [None, first.born.map(|born| (born, Nanos(0)))],
            victims: Vec::new(),
            kills: KillCounter::new(first.born.is_some()),
        }
    }

    /// Whether `other` is this cgroup in another hierarchy: their lifetimes overlap.
    pub fn is_twin_of(&self, other: &Observation) -> bool {
        let began_before = |born: Option<Nanos>, end: Option<Removal>| match (born, end) {
            (Some(born), Some(end)) => born <= end.at,
            // One that is older than the programs, and lives, was made after any that has ended.
            (None, Some(_)) => other.life != Life::Live,
            (_, None) => true,
        };
        // A path may be remade in one hierarchy while it lives on in another.
        let gives_way =
            |part: &Part| part.life != Life::Live && other.life == Life::Live && self.is_live();
        let is_free =
            self.parts.iter().all(|part| part.key.slot() != other.key.slot() || gives_way(part));
        is_free
            && self.parts.iter().any(|part| began_before(other.born, part.life.removal()))
            && (self.born.is_none() || began_before(self.born, other.life.removal()))
    }

    pub fn observe(&mut self, seen: &Observation, now: Moment) {
        let &Observation { key, born, life, .. } = seen;
        // A pass can find a cgroup while it is being made, before its birth has been reported.
        if self.born.is_none() && self.keys().all(|known| known == key) {
            self.born = born;
            self.started_at = self.started_at.or(born.map(|born| now.wall_at(born)));
        }
        let part = || Part { key, life, readings: seen.readings, observed: true };
        match self.parts.binary_search_by_key(&key, |part| part.key) {
            Ok(index) => self.parts[index] = part(),
            Err(index) => self.parts.insert(index, part()),
        }
    }

    pub fn take_names(&mut self, name: impl FnOnce(&Identity) -> Option<Identity>) {
        if let Some(named) = self.identity.as_deref().and_then(name) {
            self.identity = Some(Arc::new(named));
        }
    }

    pub fn forget(&mut self, key: Key) {
        self.parts.retain(|part| part.key != key);
    }

    /// Ends the parts that this pass has not reported, on their last readings.
    pub fn end_unobserved(&mut self, now: Nanos) {
        for part in self.parts.iter_mut().filter(|part| !part.observed) {
            part.life = Life::Ended(match part.life {
                Life::Live => Removal { at: now, witnessed: false },
                Life::Ending(removal) => Removal { witnessed: false, ..removal },
                Life::Ended(removal) => removal,
            });
        }
    }

    /// Drops the parts that have ended and been replaced, and returns their keys.
    pub fn shed_replaced(&mut self) -> Vec<Key> {
        if self.parts.len() < 2 {
            return Vec::new();
        }
        let is_replaced = |pair: &&[Part]| {
            pair[0].key.slot() == pair[1].key.slot() && matches!(pair[0].life, Life::Ended(_))
        };
        let replaced: Vec<_> =
            self.parts.windows(2).filter(is_replaced).map(|pair| pair[0].key).collect();
        self.parts.retain(|part| !replaced.contains(&part.key));
        replaced
    }

    pub fn remember(&mut self, kill: &OomKill, now: Nanos) {
        self.kills.describe(now);
        if self.victims.len() < MAX_VICTIMS {
            self.victims.push(kill.clone());
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.parts.iter().map(|part| part.key)
    }

    pub fn is_live(&self) -> bool {
        self.parts.iter().any(|part| part.life == Life::Live)
    }

    pub fn has_ended(&self) -> bool {
        self.parts.iter().all(|part| matches!(part.life, Life::Ended(_)))
    }

    /// Closes the pass, and adds the cgroup as it now is to `samples`. A sample is large, so it is
    /// completed where it lies.
    pub fn sample_into(&mut self, samples: &mut Vec<Sample>, now: Nanos, peak_window: Nanos) {
        let is_live = self.is_live();
        self.parts.iter_mut().for_each(|part| part.observed = false);
        let mut parts = self.parts.iter().filter(|part| !is_live || part.life == Life::Live);
        let Some(first) = parts.next() else { return };
        let Sample { readings, pass_peaks, .. } = samples.push_mut(Sample {
            cgroup: self.path.clone(),
            cgroup_id: first.key.id(),
            identity: self.identity.clone(),
            started_at: self.started_at,
            readings: first.readings,
            pass_peaks: PassPeaks::default(),
        });
        parts.for_each(|part| readings.fill_from(&part.readings));
        if let Some(memory) = &mut readings.memory {
            memory.oom_kills = memory.oom_kills.map(|it| self.kills.count(now, it));
            // The kernel's own high-water mark is exact, so it gives the height of a new record.
            let record =
                memory.peak.filter(|&peak| self.lifetime_peak.is_some_and(|old| peak > old));
            let recent = memory.window_peak.max(record).unwrap_or_default().max(memory.usage);
            self.lifetime_peak = memory.peak;
            memory.window_peak = is_live.then(|| self.window.push(now, recent, peak_window));
            let need = self.need.complete(readings, recent, now, is_live);
            *pass_peaks = PassPeaks { memory: recent, need: need.unwrap_or_default() };
        }
        if let Some(cpu) = readings.cpu.as_mut().filter(|_| is_live) {
            if self.marks[1].is_none_or(|(at, _)| at + MIN_RATE_INTERVAL <= now) {
                self.marks = [self.marks[1], Some((now, cpu.usage))];
            }
            cpu.rate = self.marks[0]
                .and_then(|(at, used)| cpu.usage.saturating_sub(used).per(now.saturating_sub(at)));
        }
    }

    pub fn into_record(self, last: Sample, boot_id: &str, now: Moment) -> Record {
        let removals = || self.parts.iter().filter_map(|part| part.life.removal());
        Record {
            last,
            boot_id: boot_id.to_owned(),
            ended_at: now
                .wall_at(removals().map(|removal| removal.at).max().unwrap_or(now.monotonic)),
            incomplete: removals().any(|removal| !removal.witnessed),
            oom_victims: self.victims,
            job: None,
        }
    }
}
