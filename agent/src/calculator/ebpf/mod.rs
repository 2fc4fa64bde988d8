//! The calculator that drains the kernel programs' maps.

mod convert;
mod tree;

use std::os::fd::BorrowedFd;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Health, Nanos, Notice};

pub use self::tree::REMOVAL_GRACE;
use self::tree::Tree;
use super::digest::Digest;
use super::{Accounting, Calculator, CalculatorError, Life, Pass};
use crate::kernel::bpf::{Alarms, BpfError, Event, Features, Losses, Programs, Sizes};
use crate::kernel::cgroupfs::{Controller, Hierarchies, Meter};
use crate::kernel::host::{self, Moment};
use crate::policy::accounting::MOST_CGROUPS;

const MIN_MAP_ENTRIES: u32 = 8192;
const MAX_SPLITS: u32 = 1024;

/// How often a busy cgroup is read in the hope that it stands still for the moment that it takes.
const SEED_ATTEMPTS: u32 = 5;

pub struct Ebpf {
    programs: Programs,
    hierarchies: Hierarchies,
    capacity: u32,
    max_cgroups: u32,
    tree: Tree,
    /// Events that wait for the next pass, by which their cgroups will have paths.
    reports: Vec<(Nanos, Event)>,
    has_news: bool,
    /// How many events had been lost when the last whole pass began. With no more lost, the tree
    /// knows of every cgroup. A rename voids it.
    lost_before_sweep: Option<u64>,
    lost_events: Digest,
    lost_accounts: Digest,
    /// Until the first sweep no new cgroup finds its parent's account, which is no loss.
    early_orphans: Option<u64>,
}

impl Ebpf {
    pub fn load(hierarchies: &Hierarchies, accounting: &Accounting) -> Result<Self, BpfError> {
        let accounted = hierarchies.accounted();
        let root = CgroupPath::root();
        let capacity = accounting.map_capacity.unwrap_or_else(|| {
            let existing: usize =
                accounted.iter().map(|hierarchy| hierarchy.walk(&root).len()).sum();
            u32::try_from(2 * existing).unwrap_or(u32::MAX).clamp(MIN_MAP_ENTRIES, MOST_CGROUPS)
        });
        let sizes = Sizes {
            cgroups: capacity,
            ring_bytes: accounting.ring_bytes,
            splits: if accounting.fresh_split.is_empty() { 0 } else { MAX_SPLITS },
        };
        let mount_ids = accounted.iter().map(|hierarchy| hierarchy.dir(&root).id()).collect();
        Ok(Self {
            programs: Programs::load(accounted, sizes)?,
            hierarchies: hierarchies.clone(),
            capacity,
            max_cgroups: accounting.max_cgroups,
            tree: Tree::new(mount_ids),
            reports: Vec::new(),
            has_news: false,
            lost_before_sweep: None,
            lost_events: Digest::default(),
            lost_accounts: Digest::default(),
            early_orphans: None,
        })
    }

    pub fn features(&self) -> Features {
        self.programs.features()
    }

    pub(super) fn programs(&mut self) -> &mut Programs {
        &mut self.programs
    }

    fn take_events(&mut self) {
        for (at, event) in self.programs.events() {
            self.has_news |= match &event {
                Event::Created(row) | Event::Removed(row) => !self.tree.is_of_run(&row.reading),
                Event::Renamed(_) | Event::Victim(_) => true,
                Event::Reclaim(_) => false,
            };
            match event {
                Event::Created(row) => self.tree.created(row, at),
                Event::Removed(row) => self.tree.removed(row, at),
                Event::Renamed(row) => {
                    self.tree.renamed(row);
                    self.lost_before_sweep = None;
                }
                Event::Reclaim(_) | Event::Victim(_) => self.reports.push((at, event)),
            }
        }
    }

    fn sweep(&mut self, with_names: bool) -> Result<(), BpfError> {
        self.tree.begin_sweep();
        for slot in 0..self.hierarchies.accounted().len() {
            self.programs.sweep(slot, with_names, |row| self.tree.swept(row))?;
        }
        self.take_events();
        self.tree.end_sweep(host::monotonic());
        Ok(())
    }

    /// Reads every account's CPU time and rolls it up. Returns how many accounts there are.
    fn count(&mut self) -> Result<u64, BpfError> {
        let mut accounts = 0;
        let mut unknown = Vec::new();
        self.programs.cpu_times(|key, time| {
            accounts += 1;
            if !self.tree.set_own_time(key, time) {
                unknown.push((key, time));
            }
        })?;
        // These were made a moment ago, or came and went while the ring was full.
        if !unknown.is_empty() {
            self.take_events();
        }
        for (key, time) in unknown {
            if let Some(account) = self.programs.account(key) {
                self.tree.adopt(key, &account, time);
            }
        }
        self.tree.roll_up();
        Ok(accounts)
    }

    /// Takes from the files the time that cgroups used before they had an account.
    ///
    /// The file is read before the maps, so a seed errs only on the low side, by what the cgroup
    /// used between the two. The best of a few attempts is kept.
    fn seed(&mut self) -> Result<(), BpfError> {
        let accounted = self.hierarchies.accounted().to_vec();
        let mut unsettled = self.tree.unseeded();
        for _ in 0..SEED_ATTEMPTS {
            let totals = unsettled.into_iter().filter_map(|(key, path)| {
                let hierarchy = accounted.get(key.slot())?;
                let counts_time = hierarchy.has(Controller::CpuAcct);
                let total =
                    if counts_time { Meter::new(hierarchy, &path).cpu_time()? } else { Nanos(0) };
                Some((key, path, total, self.tree.counted(key)))
            });
            let totals: Vec<_> = totals.collect();
            if totals.is_empty() {
                break;
            }
            self.count()?;
            unsettled = Vec::new();
            for (key, path, total, counted_before) in totals {
                self.tree.seed(key, total);
                if self.tree.counted(key) != counted_before {
                    unsettled.push((key, path));
                }
            }
        }
        Ok(())
    }

    fn whole_pass(&mut self) -> Result<Pass, BpfError> {
        self.sweep(self.early_orphans.is_none())?;
        let early_orphans = match self.early_orphans {
            Some(count) => count,
            None => *self.early_orphans.insert(self.programs.losses()?.orphans),
        };
        if self.tree.lacks_names() {
            self.sweep(true)?;
        }
        for key in self.tree.settle(host::monotonic()) {
            self.close_account(key);
        }
        let accounts = self.count()?;
        let counted_at = Some(Moment::now());
        let unlisted = self.tree.locate(self.hierarchies.subtree(), self.max_cgroups);
        self.seed()?;

        let now = Moment::now();
        let mut losses = self.programs.losses()?;
        losses.accounts += losses.orphans - early_orphans;
        let mut notices = self.report_losses(losses);
        notices.extend(
            self.reports
                .drain(..)
                .filter_map(|(at, event)| convert::notice(&event, now.wall_at(at), &self.tree)),
        );
        let accounted = self.hierarchies.accounted();
        let observations =
            self.tree.report(|entry, seen| convert::fill(seen, entry, &accounted[seen.key.slot()]));

        let mut health = Health::default();
        health.lost_events = losses.events;
        health.map_full = losses.accounts + self.tree.never_fitted();
        health.cgroups_unlisted = unlisted;
        health.map_entries = Some(accounts);
        health.map_capacity = Some(self.capacity.into());
        Ok(Pass { observations, only: None, notices, health, counted_at })
    }

    /// A pass over `root` and its descendants, from their events and accounts, with no sweep. There
    /// is none when those may not tell everything.
    pub(super) fn pass_within(&mut self, root: &CgroupPath) -> Result<Option<Pass>, BpfError> {
        self.take_events();
        // A victim counts towards its ancestors too.
        let has_victim = self.reports.iter().any(|(_, event)| matches!(event, Event::Victim(_)));
        if has_victim || self.lost_before_sweep != Some(self.programs.losses()?.events) {
            return Ok(None);
        }
        self.tree.locate(self.hierarchies.subtree(), self.max_cgroups);
        let Some(subtree) = self.tree.subtree(root) else { return Ok(None) };
        for key in self.tree.settle_subtree(&subtree, host::monotonic()) {
            self.close_account(key);
        }
        let programs = &self.programs;
        self.tree.count_subtree(&subtree, |key| {
            Some((programs.cpu_time(key)?, programs.account(key)?.arrivals))
        });
        let observations = self.tree.report_subtree(subtree, |entry, seen| {
            let hierarchy = &self.hierarchies.accounted()[seen.key.slot()];
            convert::fill(seen, entry, hierarchy);
            // Only a sweep would bring these up to date. The removal's own reading replaces them.
            if seen.life == Life::Live {
                let mut meter = Meter::new(hierarchy, &seen.path);
                seen.readings.memory = meter.memory();
                seen.readings.bandwidth = meter.bandwidth();
            }
        });
        Ok(Some(Pass { observations, only: Some(root.clone()), ..Pass::default() }))
    }

    fn close_account(&mut self, key: Key) {
        if let Some(time) = self.programs.close(key) {
            self.tree.set_own_time(key, time);
        }
    }

    fn report_losses(&mut self, losses: Losses) -> Vec<Notice> {
        let events = self.lost_events.news(losses.events);
        let accounts = self.lost_accounts.news(losses.accounts);
        let reasons = [
            events.map(|events| format!("the event ring overran, and {events} events were lost")),
            accounts.map(|accounts| {
                format!("the maps ({} entries) had no room for {accounts} cgroups", self.capacity)
            }),
        ];
        reasons
            .into_iter()
            .flatten()
            .map(|reason| Notice::Degraded { cgroup: None, reason })
            .collect()
    }
}

impl Calculator for Ebpf {
    fn pass(&mut self) -> Result<Pass, CalculatorError> {
        self.take_events();
        self.has_news = false;
        self.lost_before_sweep = Some(self.programs.losses()?.events);
        let pass = self.whole_pass();
        if pass.is_err() {
            self.lost_before_sweep = None;
        }
        Ok(pass?)
    }

    fn final_pass(&mut self, cgroup: &CgroupPath) -> Result<Pass, CalculatorError> {
        self.pass_within(cgroup)?.map_or_else(|| self.pass(), Ok)
    }

    fn take_alarms(&mut self) -> Option<Alarms> {
        self.programs.take_alarms()
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        Some(self.programs.wakeup())
    }

    fn has_news(&mut self) -> bool {
        self.take_events();
        self.has_news || self.tree.is_settling()
    }
}
