//! The default calculator: eBPF, completed from the cgroup files and checked against them.
//!
//! Whatever eBPF cannot count, or is caught counting wrongly, moves to the files: one reading of one
//! cgroup, or everything.

mod audit;
mod lane;
mod split;
mod spot_check;

use std::os::fd::BorrowedFd;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{Notice, SelfCheck};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::audit::Evidence;
use self::lane::Lane;
use self::split::Splits;
use self::spot_check::SpotCheck;
use super::cgroupfs::Cgroupfs;
use super::timer::Timer;
use super::{Accounting, Calculator, CalculatorError, Ebpf, Life, Pass};
use crate::kernel::bpf::{Alarms, BpfError};
use crate::kernel::cgroupfs::{Hierarchies, Meter, ROOT_ID};
use crate::kernel::host;

/// How many cgroups each turn of the slow lane checks against their files.
const AUDIT_SAMPLE: usize = 16;

pub struct Hybrid {
    hierarchies: Hierarchies,
    ebpf: Result<Ebpf, Fallback>,
    files: Cgroupfs,
    /// They are large, and lie in about the order in which each pass visits them.
    lanes: IndexMap<Key, Lane, FxBuildHasher>,
    splits: Splits,
    spot_check: SpotCheck,
    slow_lane: Timer,
    thorough: bool,
    /// The last cgroup that the rotating sample took.
    audited_up_to: Key,
    findings: SelfCheck,
}

/// Why eBPF is not in use.
struct Fallback {
    reason: String,
    is_announced: bool,
}

impl Fallback {
    fn because(error: impl ToString) -> Self {
        Self { reason: error.to_string(), is_announced: false }
    }
}

impl Hybrid {
    pub fn new(hierarchies: &Hierarchies, accounting: &Accounting) -> Self {
        Self {
            hierarchies: hierarchies.clone(),
            ebpf: Ebpf::load(hierarchies, accounting).map_err(Fallback::because),
            files: Cgroupfs::new(hierarchies, accounting),
            lanes: IndexMap::default(),
            splits: Splits::new(accounting.fresh_split.clone()),
            spot_check: SpotCheck::default(),
            slow_lane: Timer::new(accounting.detail_interval),
            thorough: false,
            audited_up_to: Key::NONE,
            findings: SelfCheck::default(),
        }
    }

    /// Reads the files of the cgroups whose turn it is to be checked.
    fn open_audits(&mut self, all: bool) -> FxHashMap<Key, Evidence> {
        let mut keys: Vec<_> =
            self.lanes.keys().copied().filter(|key| key.id() != ROOT_ID).collect();
        if !all {
            keys.sort_unstable_by_key(|&key| (key <= self.audited_up_to, key));
            keys.truncate(AUDIT_SAMPLE);
            self.audited_up_to = keys.last().copied().unwrap_or(Key::NONE);
        }
        let accounted = self.hierarchies.accounted();
        let read = |key: Key| {
            Evidence::read(&mut Meter::new(&accounted[key.slot()], &self.lanes[&key].path))
        };
        keys.into_iter().map(|key| (key, read(key))).collect()
    }

    fn pass_with_ebpf(&mut self) -> Result<Option<Pass>, CalculatorError> {
        let (is_slow, thorough) = (self.slow_lane.take(), std::mem::take(&mut self.thorough));
        let mut audits = FxHashMap::default();
        if is_slow || thorough {
            // Where real-time tasks go untraced, any cgroup may be wrong at any time.
            audits = self.open_audits(thorough || !host::traces_real_time());
        }
        let witnessed = is_slow.then(|| self.spot_check.scan_again(&self.hierarchies)).flatten();
        let Ok(ebpf) = &mut self.ebpf else { return Ok(None) };
        let mut pass = ebpf.pass()?;

        let mut ended = Vec::new();
        for observation in &mut pass.observations {
            let hierarchy = &self.hierarchies.accounted()[observation.key.slot()];
            let lane = self.lanes.entry(observation.key).or_insert_with(|| Lane::new(observation));
            if observation.life != Life::Live {
                lane.finish(observation);
                ended.extend(matches!(observation.life, Life::Ended(_)).then_some(observation.key));
                continue;
            }
            if let Some(before) = audits.get(&observation.key) {
                let after = Evidence::read(&mut Meter::new(hierarchy, &observation.path));
                pass.notices.extend(lane.audit(*before, observation, after, &mut self.findings));
            }
            lane.complete(observation, hierarchy, is_slow || thorough);
            pass.health.cgroups_on_files += u64::from(lane::is_on_files(observation));
        }
        // By now the readings say which cgroups are on the files.
        if is_slow {
            let judge = |seen| self.spot_check.judge(seen, &pass.observations, &mut self.findings);
            pass.notices.extend(witnessed.and_then(judge));
            self.spot_check.pick_next(&self.hierarchies, &pass.observations);
        }
        self.splits.refresh(ebpf, &self.hierarchies, &mut pass, is_slow)?;
        for key in ended {
            self.lanes.swap_remove(&key);
            self.spot_check.forget(key);
        }
        pass.health.self_check = Some(self.findings);
        Ok(Some(pass))
    }

    fn pass_with_files(&mut self) -> Result<Pass, CalculatorError> {
        let mut pass = self.files.pass()?;
        for observation in &mut pass.observations {
            if let Some(lane) = self.lanes.get_mut(&observation.key) {
                lane.keep_monotonic(observation);
            }
        }
        pass.health.cgroups_on_files = pass.observations.len() as u64;
        if let Err(Fallback { reason, is_announced }) = &mut self.ebpf {
            pass.health.fallback = Some(reason.clone());
            if !std::mem::replace(is_announced, true) {
                let reason = format!("polling the cgroup files in place of eBPF: {reason}");
                pass.notices.push(Notice::Degraded { cgroup: None, reason });
            }
        }
        Ok(pass)
    }
}

impl Calculator for Hybrid {
    fn pass(&mut self) -> Result<Pass, CalculatorError> {
        if self.ebpf.is_ok() {
            match self.pass_with_ebpf() {
                Ok(Some(pass)) => return Ok(pass),
                Ok(None) => {}
                Err(passing @ CalculatorError::Bpf(BpfError::SweepLost)) => return Err(passing),
                Err(lasting) => self.ebpf = Err(Fallback::because(lasting)),
            }
        }
        self.pass_with_files()
    }

    fn be_thorough(&mut self) {
        self.thorough = true;
        self.files.be_thorough();
    }

    fn take_alarms(&mut self) -> Option<Alarms> {
        self.ebpf.as_mut().ok()?.take_alarms()
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.ebpf.as_ref().ok()?.wakeup()
    }

    fn has_news(&mut self) -> bool {
        self.ebpf.as_mut().is_ok_and(Calculator::has_news)
    }
}
