//! The calculator that drains the kernel programs' maps.

mod convert;
mod tree;

use std::os::fd::BorrowedFd;

use cgwarden_common::model::{Health, Nanos, Notice};

use self::tree::Tree;
use super::digest::Digest;
use super::{Accounting, Calculator, CalculatorError, Pass};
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
    lost_events: Digest,
    lost_accounts: Digest,
    /// Until the first sweep no new cgroup finds its parent's account, which is no loss.
    early_orphans: Option<u64>,
}

impl Ebpf {
    pub fn load(hierarchies: &Hierarchies, accounting: &Accounting) -> Result<Self, BpfError> {
        let accounted = hierarchies.accounted();
        let root = cgwarden_common::model::CgroupPath::root();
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
            self.has_news |= !matches!(event, Event::Reclaim(_));
            match event {
                Event::Created(row) => self.tree.created(row, at),
                Event::Removed(row) => self.tree.removed(row, at),
                Event::Renamed(row) => self.tree.renamed(row),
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
        let mut strangers = Vec::new();
        self.programs.cpu_times(|key, time| {
            accounts += 1;
            if !self.tree.set_own_time(key, time) {
                strangers.push((key, time));
            }
        })?;
        // These were made a moment ago, or came and went while the ring was full.
        if !strangers.is_empty() {
            self.take_events();
        }
        for (key, time) in strangers {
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
        self.sweep(self.early_orphans.is_none())?;
        let early_orphans = match self.early_orphans {
            Some(count) => count,
            None => *self.early_orphans.insert(self.programs.losses()?.orphans),
        };
        if self.tree.lacks_names() {
            self.sweep(true)?;
        }
        for key in self.tree.settle(host::monotonic()) {
            if let Some(time) = self.programs.close(key) {
                self.tree.set_own_time(key, time);
            }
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
            self.tree.report(|node, seen| convert::fill(seen, node, &accounted[seen.key.slot()]));

        let mut health = Health::default();
        health.lost_events = losses.events;
        health.map_full = losses.accounts + self.tree.never_fitted();
        health.cgroups_unlisted = unlisted;
        health.map_entries = Some(accounts);
        health.map_capacity = Some(self.capacity.into());
        Ok(Pass { observations, notices, health, counted_at })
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
