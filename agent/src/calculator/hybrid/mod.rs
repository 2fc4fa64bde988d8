//! The default calculator: eBPF, completed from the cgroup files and checked against them.
//!
//! Whatever eBPF cannot count, or is caught counting wrongly, moves to the files: one reading of one
//! cgroup, or everything until the programs can be loaded again.

mod audit;
mod carry;
mod fallback;
mod lane;
mod probe;
mod split;
mod spot_check;

use std::os::fd::BorrowedFd;
use std::time::Instant;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, SelfCheck};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use self::audit::Evidence;
use self::carry::Carry;
use self::fallback::Fallback;
use self::lane::Lane;
use self::probe::Probe;
use self::split::Splits;
use self::spot_check::SpotCheck;
use super::cgroupfs::Cgroupfs;
use super::timer::Timer;
use super::{
    Accounting, Budget, Calculator, CalculatorError, CpuTime, Ebpf, Governor, Life, Pass,
    PassSettings, is_turn, is_within_any, only_part,
};
use crate::kernel::bpf::{Alarms, BpfError, Pins};
use crate::kernel::cgroupfs::{Hierarchies, Meter, ROOT_ID};
use crate::kernel::heap;
use crate::recording::Turn;

/// How many cgroups each turn of the slow lane checks against their files.
const AUDIT_SAMPLE: usize = 16;

type Audits = FxHashMap<Key, Evidence>;

pub struct Hybrid {
    hierarchies: Hierarchies,
    accounting: Accounting,
    ebpf: Option<Ebpf>,
    pins: Option<Pins>,
    governor: Governor,
    probe: Probe,
    /// For the hook and the probe together.
    budget: Budget,
    fallback: Fallback,
    carry: Carry,
    files: Cgroupfs,
    /// They are large, and lie in about the order in which each pass visits them.
    lanes: IndexMap<Key, Lane, FxBuildHasher>,
    splits: Splits,
    spot_check: SpotCheck,
    slow_lane: Timer,
    /// The last cgroup that the rotating sample took.
    audited_up_to: Key,
    findings: SelfCheck,
}

impl Hybrid {
    pub fn new(hierarchies: &Hierarchies, accounting: &Accounting, pins: Option<Pins>) -> Self {
        let mut hybrid = Self {
            hierarchies: hierarchies.clone(),
            accounting: accounting.clone(),
            ebpf: None,
            pins,
            governor: Governor::new(accounting.hook_budget, accounting.interval),
            probe: Probe::default(),
            budget: accounting.hook_budget,
            fallback: Fallback::default(),
            carry: Carry::default(),
            files: Cgroupfs::new(hierarchies, accounting),
            lanes: IndexMap::default(),
            splits: Splits::new(accounting.fresh_split.clone()),
            spot_check: SpotCheck::default(),
            slow_lane: Timer::new(accounting.detail_interval),
            audited_up_to: Key::NONE,
            findings: SelfCheck::default(),
        };
        hybrid.load();
        hybrid
    }

    fn load(&mut self) {
        let loaded = Ebpf::load(
            &self.hierarchies,
            &self.accounting,
            CpuTime::HookAndTotals,
            self.pins.as_ref(),
        );
        match loaded.and_then(|mut ebpf| self.governor.start(&mut ebpf).map(|()| ebpf)) {
            Ok(ebpf) => {
                self.ebpf = Some(ebpf);
                // This closes the files, and forgets readings that would be stale at the next failure.
                self.files = Cgroupfs::new(&self.hierarchies, &self.accounting);
            }
            Err(error) => self.fallback.fail(&error, Instant::now()),
        }
    }

    fn unload(&mut self, error: &BpfError) {
        self.ebpf = None;
        self.fallback.fail(error, Instant::now());
        self.carry.restart();
        self.probe.restart();
        self.lanes.values_mut().for_each(Lane::restart);
        self.splits.restart();
        self.spot_check = SpotCheck::default();
        self.slow_lane = Timer::new(self.accounting.detail_interval);
    }

    /// Makes a pass with eBPF, or else with the files.
    fn measure(
        &mut self,
        with_ebpf: impl FnOnce(&mut Self) -> Result<Option<Pass>, CalculatorError>,
        with_files: impl FnOnce(&mut Cgroupfs) -> Result<Pass, CalculatorError>,
    ) -> Result<Pass, CalculatorError> {
        if self.ebpf.is_none() && self.fallback.is_retry_due(Instant::now()) {
            self.load();
            heap::trim();
        }
        if self.ebpf.is_some() {
            match with_ebpf(self) {
                Ok(Some(pass)) => return Ok(pass),
                Ok(None) => {}
                Err(passing @ CalculatorError::Bpf(BpfError::SweepLost)) => return Err(passing),
                Err(CalculatorError::Bpf(error)) => self.unload(&error),
            }
        }
        let mut pass = with_files(&mut self.files)?;
        for seen in &mut pass.observations {
            self.lanes.entry(seen.key).or_insert_with(|| Lane::new(seen)).follow_files(seen);
        }
        pass.health.cgroups_on_files = pass.observations.len() as u64;
        self.fallback.note_files(&mut pass);
        self.close(&mut pass);
        Ok(pass)
    }

    /// What every whole pass ends with, whatever its source.
    fn close(&mut self, pass: &mut Pass) {
        if pass.only.is_some() {
            return;
        }
        self.carry.add_losses(&mut pass.health);
        // Some have gone unseen.
        if self.lanes.len() > pass.observations.len() {
            let observed: FxHashSet<_> = pass.observations.iter().map(|seen| seen.key).collect();
            self.lanes.retain(|key, _| observed.contains(key));
        }
    }

    fn evidence(&self, key: Key, path: &CgroupPath) -> (Key, Evidence) {
        (key, Evidence::read(&mut Meter::new(&self.hierarchies.accounted()[key.slot()], path)))
    }

    /// Reads the files of the cgroups that are asked for, and of those whose turn it is.
    fn open_audits(&mut self, asked: &[CgroupPath], is_slow: bool) -> Audits {
        let lanes = || self.lanes.iter().filter(|(key, _)| key.id() != ROOT_ID);
        let mut keys = Vec::new();
        if is_slow {
            keys.extend(lanes().map(|(&key, _)| key));
            keys.sort_unstable_by_key(|&key| (key <= self.audited_up_to, key));
            keys.truncate(AUDIT_SAMPLE);
            self.audited_up_to = keys.last().copied().unwrap_or(Key::NONE);
        }
        if !asked.is_empty() {
            let within = lanes().filter(|(_, lane)| is_within_any(&lane.path, asked));
            keys.extend(within.map(|(&key, _)| key));
        }
        keys.into_iter().map(|key| self.evidence(key, &self.lanes[&key].path)).collect()
    }

    /// Checks what eBPF has read, and completes it from the files. Returns those that have ended.
    fn complete(
        &mut self,
        pass: &mut Pass,
        audits: &Audits,
        asked: &[CgroupPath],
        is_slow: bool,
    ) -> Vec<Key> {
        let mut ended = Vec::new();
        for seen in &mut pass.observations {
            let hierarchy = &self.hierarchies.accounted()[seen.key.slot()];
            let lane = self.lanes.entry(seen.key).or_insert_with(|| Lane::new(seen));
            lane.add_earlier_arrivals(seen);
            if seen.life != Life::Live {
                lane.finish(seen);
                self.probe.note_ended(seen);
                ended.extend(matches!(seen.life, Life::Ended(_)).then_some(seen.key));
                continue;
            }
            lane.begin_audit(seen, hierarchy);
            if let Some(before) = audits.get(&seen.key) {
                let after = Evidence::read(&mut Meter::new(hierarchy, &seen.path));
                pass.notices.extend(lane.audit(*before, seen, after, &mut self.findings));
            }
            lane.complete(seen, hierarchy, is_slow || is_within_any(&seen.path, asked));
            pass.health.cgroups_on_files += u64::from(lane::is_on_files(seen));
        }
        ended
    }

    fn forget(&mut self, ended: Vec<Key>) {
        for key in ended {
            self.lanes.swap_remove(&key);
            self.spot_check.forget(key);
        }
    }

    fn whole_pass(&mut self, asked: &[CgroupPath]) -> Result<Option<Pass>, CalculatorError> {
        let is_slow = self.slow_lane.take();
        let audits = self.open_audits(asked, is_slow);
        let lower_bound = is_slow.then(|| self.spot_check.scan_again(&self.hierarchies)).flatten();
        let Some(ebpf) = &mut self.ebpf else { return Ok(None) };
        if is_slow || !asked.is_empty() {
            ebpf.want_totals();
        }
        let mut pass = ebpf.pass()?;
        if is_slow {
            self.governor.turn(ebpf, &self.hierarchies, &pass.observations)?;
        }
        if is_turn(&self.hierarchies, is_slow, asked) {
            let waits = self.probe.take_waits(ebpf.programs(), &pass.observations);
            pass.turn = Some(Turn { waits });
        }
        self.probe.pace(ebpf.programs(), self.budget, self.governor.state())?;
        pass.health.hook = Some(self.governor.state());
        pass.health.probe_attached =
            ebpf.features().probe.then(|| ebpf.programs().is_probe_attached());
        let ended = self.complete(&mut pass, &audits, asked, is_slow);
        // By now the readings say which cgroups are on the files.
        if is_slow {
            let judge = |seen| self.spot_check.judge(seen, &pass.observations, &mut self.findings);
            pass.notices.extend(lower_bound.and_then(judge));
            self.spot_check.pick_next(&self.hierarchies, &pass.observations);
        }
        self.refresh_splits(&mut pass, is_slow)?;
        self.forget(ended);
        pass.health.self_check = Some(self.findings);
        self.fallback.note_ebpf(&mut pass);
        self.close(&mut pass);
        Ok(Some(pass))
    }

    fn pass_within(&mut self, root: &CgroupPath) -> Result<Option<Pass>, CalculatorError> {
        let asked = std::slice::from_ref(root);
        // It may be too young to have a lane.
        let mut audits = Audits::default();
        for (slot, hierarchy) in (0..).zip(self.hierarchies.accounted()) {
            let found = hierarchy.walk(root).into_iter();
            audits.extend(found.map(|(path, id)| self.evidence(Key::new(slot, id), &path)));
        }
        let Some(ebpf) = &mut self.ebpf else { return Ok(None) };
        let Some(mut pass) = ebpf.pass_within(root)? else { return self.whole_pass(asked) };
        let ended = self.complete(&mut pass, &audits, asked, false);
        self.refresh_splits(&mut pass, false)?;
        self.forget(ended);
        Ok(Some(pass))
    }

    fn refresh_splits(&mut self, pass: &mut Pass, reanchor: bool) -> Result<(), BpfError> {
        let Some(ebpf) = &mut self.ebpf else { return Ok(()) };
        self.splits.refresh(ebpf, &self.hierarchies, pass, reanchor)
    }
}

impl Calculator for Hybrid {
    fn pass(&mut self) -> Result<Pass, CalculatorError> {
        self.pass_for(&[])
    }

    fn pass_for(&mut self, roots: &[CgroupPath]) -> Result<Pass, CalculatorError> {
        match only_part(&self.hierarchies, roots) {
            Some(root) => self.final_pass(root),
            None => self.measure(|hybrid| hybrid.whole_pass(roots), |files| files.pass_for(roots)),
        }
    }

    fn configure(&mut self, settings: PassSettings, awaits_record: &dyn Fn(Key) -> bool) {
        (self.budget, self.probe.is_wanted) = (settings.hook_budget, settings.wants_probe);
        // The totals can stand in for the hook, and nothing for the probe.
        let is_shared = settings.wants_probe && self.budget != Budget::ALWAYS;
        self.governor.budget = if is_shared { Budget(self.budget.0 / 2.0) } else { self.budget };
        self.governor.set_needed(settings.needs_hook, self.ebpf.as_mut());
        if let Some(ebpf) = &mut self.ebpf {
            ebpf.configure(settings, awaits_record);
        }
    }

    fn final_pass(&mut self, cgroup: &CgroupPath) -> Result<Pass, CalculatorError> {
        self.measure(|hybrid| hybrid.pass_within(cgroup), |files| files.final_pass(cgroup))
    }

    fn take_alarms(&mut self) -> Option<Alarms> {
        self.ebpf.as_mut()?.take_alarms()
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.ebpf.as_ref()?.wakeup()
    }

    fn has_news(&mut self) -> bool {
        self.ebpf.as_mut().is_some_and(Calculator::has_news)
    }
}
