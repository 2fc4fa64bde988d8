//! `poll`: adding up each container's processes. The same round says when a mode is not in force.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cgwarden_common::model::Bytes;
use rustc_hash::FxHashSet;
use serde_json::json;

use super::kill::{Killer, Verdict};
use super::ward::{Key, Survey, Ward};
use crate::calculator::procfs::totals;
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::processes::{Process, ProcessId};
use crate::policy::enforcement::Mode;
use crate::policy::enforcement::poll::{Breach, Scan, Tally};
use crate::policy::enforcement::standing::Standing;
use crate::store::EventKind;

const INTERVAL: Duration = Duration::from_secs(1);

/// Reading PSS stalls a process, so one that has been cleared rests this many times as long.
const PSS_REST: u32 = 10;

pub struct Polling {
    killer: Arc<Killer>,
    watches: BTreeMap<Key, Watch>,
}

/// What is remembered of a container between rounds.
#[derive(Default)]
struct Watch {
    standing: Option<Standing>,
    seen: FxHashSet<ProcessId>,
    /// The limit that it is held to. A shrink never kills, so this falls only once the usage fits.
    limit: Option<Bytes>,
    pss_rests_until: Option<Instant>,
}

impl Polling {
    pub fn new(killer: Arc<Killer>) -> Self {
        Self { killer, watches: BTreeMap::new() }
    }

    pub fn run(mut self) {
        loop {
            let wards = self.killer.node.wards();
            self.killer.tidy(&wards);
            if !wards.is_empty() {
                self.round(&wards);
            }
            thread::sleep(INTERVAL);
        }
    }

    fn round(&mut self, wards: &[Ward]) {
        let all = self.killer.hierarchies();
        let (survey, mut earlier) = (Survey::new(all), std::mem::take(&mut self.watches));
        for ward in wards {
            let standing = survey.standing(ward);
            if !all.holds(&ward.cgroup, ward.id) {
                continue;
            }
            let mut watch = earlier.remove(&ward.key()).unwrap_or_default();
            if standing.obstacle != watch.standing.take().and_then(|it| it.obstacle) {
                self.announce(ward, &standing);
            }
            if standing.in_force != Some(Mode::Poll) {
                watch = Watch::default();
            } else if self.killer.fate(ward).is_none()
                && let Some(breach) = watch.scan(all, ward)
            {
                self.killer.condemn(ward, verdict(ward, breach));
            }
            self.watches.insert(ward.key(), Watch { standing: Some(standing), ..watch });
        }
    }

    fn announce(&self, ward: &Ward, Standing { in_force, obstacle }: &Standing) {
        let (cgroup, asked) = (&ward.cgroup, ward.mode());
        let instead = in_force.map_or("nothing".into(), |mode| format!("`{mode}`"));
        let reason = match obstacle {
            Some(why) => format!("{instead} is in force for {cgroup} in place of `{asked}`: {why}"),
            None => format!("`{asked}` is now in force for {cgroup}"),
        };
        let readings = json!({ "enforcement": asked, "in_force": in_force });
        self.killer.tell(EventKind::Enforcement, cgroup, reason, readings);
    }
}

impl Watch {
    fn scan(&mut self, all: &Hierarchies, ward: &Ward) -> Option<Breach> {
        let processes = ward.processes(all);
        let seen = std::mem::replace(&mut self.seen, processes.iter().map(|it| it.id).collect());
        let (aged, young): (Vec<_>, Vec<_>) =
            processes.into_iter().partition(|it| seen.contains(&it.id));
        let [of_aged, of_young] = [&aged, &young].map(|them| totals(them, false));
        let scan = Scan {
            mapped: tally(of_aged.virtual_size, of_young.virtual_size),
            resident: tally(of_aged.rss, of_young.rss),
        };

        let (wanted, ratio) = (ward.limit()?, ward.spec.conduct.enforcement.virtual_ratio());
        let held = *self.limit.insert(self.limit.map_or(wanted, |held| held.max(wanted)));
        let (mut is_suspect, mut pss) = (false, None);
        let breach = scan.breach(wanted, ratio, || {
            is_suspect = true;
            pss = self.proportional(&aged, &young);
            pss
        });
        if breach.is_none() && (!is_suspect || pss.is_some()) {
            self.limit = Some(wanted);
        }
        breach.and_then(|_| scan.breach(held, ratio, || pss))
    }

    /// The lesser of two readings, since processes that end during one hand their share of pages
    /// to those that are read after them.
    fn proportional(&mut self, aged: &[Process], young: &[Process]) -> Option<Tally> {
        let start = Instant::now();
        if self.pss_rests_until.is_some_and(|end| start < end) {
            return None;
        }
        let read = || Some(tally(totals(aged, true).pss?, totals(young, true).pss?));
        let readings = read().zip(read());
        self.pss_rests_until = Some(Instant::now() + start.elapsed() * PSS_REST);
        readings.map(|(a, b)| Tally { total: a.total.min(b.total), aged: a.aged.min(b.aged) })
    }
}

fn tally(aged: Bytes, young: Bytes) -> Tally {
    Tally { total: aged + young, aged }
}

fn verdict(ward: &Ward, Breach { excess, limit, usage }: Breach) -> Verdict {
    Verdict {
        reason: format!("its processes use {usage} of {excess} memory, and its limit is {limit}"),
        mode: Mode::Poll,
        memory: excess,
        limiting_cgroup: ward.cgroup.clone(),
        limit_bytes: limit,
        usage_bytes: usage,
        own_usage_bytes: None,
        own_request_bytes: None,
    }
}
