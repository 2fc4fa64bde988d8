//! The calculator that drains the kernel programs' maps.

mod convert;
mod flush;
mod handover;
mod tree;
mod unstored;

use std::os::fd::BorrowedFd;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Health, Nanos, Notice};

use self::flush::Flush;
pub use self::tree::REMOVAL_GRACE;
use self::tree::{Tree, TreeEntry};
use self::unstored::Unstored;
use super::digest::Digest;
use super::{Accounting, Calculator, CalculatorError, Pass, PassSettings, only_part};
use crate::kernel::bpf::{Alarms, BpfError, Event, Features, Losses, Pins, Programs, Sizes, Sweep};
use crate::kernel::cgroupfs::{Controller, Hierarchies, Hierarchy, Meter, Version};
use crate::kernel::host::{self, Moment};
use crate::policy::accounting::MOST_CGROUPS;

const MIN_MAP_ENTRIES: u32 = 8192;

/// Each entry has a counter for every CPU that could be plugged in, and a hypervisor may offer hundreds.
const MANY_CPUS: usize = 128;

const MAX_SPLITS: u32 = 1024;
const MAX_WAITS: u32 = 4096;

/// How often a busy cgroup is read in the hope that it stands still for the moment that it takes.
const SEED_ATTEMPTS: u32 = 5;

/// For this long after the hook has gone, a stalled CPU may still be in it.
const HOOK_LINGERS: Nanos = Nanos(1_000_000_000);

/// Where CPU time comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuTime {
    Hook,
    /// The kernel's own totals supply what the hook has not counted, so it may be detached.
    HookAndTotals,
}

pub struct Ebpf {
    programs: Programs,
    follows_totals: bool,
    loaded_at: Nanos,
    /// When the hook was last detached, unless it is attached.
    detached_at: Option<Nanos>,
    /// Whether the hook has been away since the last whole pass, even if it is back.
    was_detached: bool,
    wants_drain: bool,
    /// Whether the next pass reads fresh totals in any case.
    wants_totals: bool,
    flush: Flush,
    /// How long the hook's counters took to read, in the last two passes that did so.
    drain_times: [Nanos; 2],
    unstored: Unstored,
    /// How many removals and kills found no room in the kernel's journal.
    lost_between_daemons: u64,
    has_reported_handover: bool,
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
    pub fn load(
        hierarchies: &Hierarchies,
        accounting: &Accounting,
        cpu_time: CpuTime,
        pins: Option<&Pins>,
    ) -> Result<Self, BpfError> {
        let accounted = hierarchies.accounted();
        let root = CgroupPath::root();
        let capacity = accounting.map_capacity.unwrap_or_else(|| {
            let existing: usize =
                accounted.iter().map(|hierarchy| hierarchy.walk(&root).len()).sum();
            let has_many_cpus = aya::util::nr_cpus().is_ok_and(|it| it > MANY_CPUS);
            let least = if has_many_cpus { MIN_MAP_ENTRIES / 2 } else { MIN_MAP_ENTRIES };
            u32::try_from(2 * existing).unwrap_or(u32::MAX).clamp(least, MOST_CGROUPS)
        });
        let sizes = Sizes {
            cgroups: capacity,
            ring_bytes: accounting.ring_bytes,
            splits: if accounting.fresh_split.is_empty() { 0 } else { MAX_SPLITS },
            waits: if accounting.probe { MAX_WAITS } else { 0 },
        };
        let mount_ids = accounted.iter().map(|hierarchy| hierarchy.dir(&root).id()).collect();
        let mut programs = Programs::load(accounted, sizes, pins)?;
        // v1 keeps a total on each CPU, and that of one that is offline cannot be found.
        let lacks_a_cpu = accounted.iter().any(counts_per_cpu) && host::has_offline_cpu();
        let follows_totals =
            cpu_time == CpuTime::HookAndTotals && programs.features().totals && !lacks_a_cpu;
        if !follows_totals {
            programs.set_hook(true)?;
        }
        Ok(Self {
            programs,
            follows_totals,
            loaded_at: host::monotonic(),
            detached_at: follows_totals.then_some(Nanos(0)),
            was_detached: false,
            wants_drain: false,
            wants_totals: true,
            flush: Flush::default(),
            drain_times: <_>::default(),
            unstored: Unstored::default(),
            lost_between_daemons: 0,
            has_reported_handover: false,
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

    /// Says whether it is attached, as it stays where the totals cannot stand in for it.
    pub(super) fn set_hook(&mut self, is_wanted: bool) -> Result<bool, BpfError> {
        let is_attached = is_wanted || !self.follows_totals;
        let was_attached = self.programs.is_hook_attached();
        self.programs.set_hook(is_attached)?;
        self.was_detached |= !is_attached;
        if is_attached != was_attached {
            // What was used since the last pass is only in the totals.
            self.wants_totals = true;
            self.detached_at = (!is_attached).then(host::monotonic);
            self.wants_drain = true;
        }
        Ok(is_attached)
    }

    pub(super) fn time_hook(&mut self) -> Result<Nanos, BpfError> {
        self.wants_totals = true;
        self.programs.time_hook()
    }

    /// The lesser of two, since one may have been interrupted.
    pub(super) fn drain_time(&self) -> Nanos {
        self.drain_times[0].min(self.drain_times[1])
    }

    /// Has the next pass read the hook's counters, and so time that, even if the hook is away.
    pub(super) fn want_drain(&mut self) {
        self.wants_drain = true;
    }

    /// Has the next pass catch up with the kernel's totals, whatever the hook has counted.
    pub(super) fn want_totals(&mut self) {
        self.wants_totals = true;
    }

    fn take_events(&mut self) {
        for (at, event) in self.programs.events() {
            if matches!(event, Event::Created(_) | Event::Removed(_)) {
                self.flush.forget_tops();
            }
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

    fn sweep_from(
        &mut self,
        slot: usize,
        top: Key,
        with_names: bool,
        with_totals: bool,
    ) -> Result<(), BpfError> {
        let with_v1_totals = with_totals && counts_per_cpu(&self.hierarchies.accounted()[slot]);
        let of = Sweep { slot, top, with_names, with_v1_totals };
        self.programs.sweep(of, |row| self.tree.swept(row))
    }

    fn sweep(&mut self, with_names: bool, with_totals: bool) -> Result<(), BpfError> {
        self.tree.begin_sweep();
        for slot in 0..self.hierarchies.accounted().len() {
            self.sweep_from(slot, Key::NONE, with_names, with_totals)?;
        }
        self.take_events();
        self.tree.end_sweep(host::monotonic());
        Ok(())
    }

    /// Reads every account's CPU time, unless the hook has long been away, and rolls it up.
    fn count(&mut self, has_lost_events: bool) -> Result<(), BpfError> {
        let began = host::monotonic();
        let is_counting = self.detached_at.is_none_or(|at| began < at + HOOK_LINGERS);
        if is_counting || has_lost_events || self.wants_drain {
            self.drain()?;
            self.drain_times = [self.drain_times[1], host::monotonic().saturating_sub(began)];
            // The last one must come after the hook has stopped counting.
            self.wants_drain &= is_counting;
        }
        self.tree.roll_up();
        Ok(())
    }

    fn drain(&mut self) -> Result<(), BpfError> {
        let mut unknown = Vec::new();
        self.programs.cpu_times(|key, time| {
            if !self.tree.set_own_time(key, time) {
                unknown.push((key, time));
            }
        })?;
        // These were made a moment ago, or came and went while the ring was full.
        if !unknown.is_empty() {
            self.take_events();
        }
        for (key, time) in unknown {
            if let Some(account) = self.programs.journal.account(key) {
                self.tree.adopt(key, &account, time);
            }
        }
        Ok(())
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
            self.count(false)?;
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

    fn whole_pass(&mut self, has_lost_events: bool) -> Result<Pass, BpfError> {
        let (is_first, is_wanted) =
            (self.early_orphans.is_none(), std::mem::take(&mut self.wants_totals));
        let with_totals = self.follows_totals
            && (is_wanted || self.detached_at.is_some() || !host::traces_real_time());
        self.programs.find_cpus();
        if has_lost_events {
            self.flush.forget_tops();
        }
        let flushed_at = Moment::now();
        if with_totals {
            self.flush.all(&self.hierarchies);
        }
        self.sweep(is_first, with_totals)?;
        let early_orphans = match self.early_orphans {
            Some(count) => count,
            None => *self.early_orphans.insert(self.programs.losses()?.orphans),
        };
        let births = if is_first { self.take_over() } else { Vec::new() };
        if has_lost_events {
            self.recover_removals();
        }
        if self.tree.lacks_names() {
            self.sweep(true, with_totals)?;
        }
        let ended = self.tree.settle(host::monotonic());
        self.close_accounts(&ended)?;
        self.was_detached = self.detached_at.is_some();
        let count_began = host::monotonic();
        self.count(has_lost_events)?;
        let counted_at = if self.detached_at.is_some() { flushed_at } else { Moment::now() };
        let unlisted = self.tree.locate(self.hierarchies.subtree(), self.max_cgroups);
        if is_first {
            self.lost_between_daemons += self.tree.removed_with_no_place();
        }
        self.seed()?;
        let accounts = self.tree.catch_up(count_began, self.totals_count_for());

        let now = Moment::now();
        let mut losses = self.programs.losses()?;
        losses.accounts += losses.orphans - early_orphans;
        let mut notices = self.report_losses(losses);
        notices.extend(self.report_handover());
        for (at, _) in self.reports.iter().filter(|(_, it)| matches!(it, Event::Victim(_))) {
            self.unstored.add_kill(*at, counted_at.monotonic);
        }
        notices.extend(
            self.reports
                .drain(..)
                .filter_map(|(at, event)| convert::notice(&event, now.wall_at(at), &self.tree)),
        );
        let accounted = self.hierarchies.accounted();
        let observations =
            self.tree.report(|entry, seen| convert::fill(seen, entry, &accounted[seen.key.slot()]));

        let mut health = Health::default();
        health.lost_events = losses.events + self.lost_between_daemons;
        health.map_full = losses.accounts + self.tree.never_fitted();
        health.cgroups_unlisted = unlisted;
        health.map_entries = Some(accounts);
        health.map_capacity = Some(self.capacity.into());
        health.unpinned = self.programs.pinning().and_then(Result::err).map(ToString::to_string);
        let counted_at = Some(counted_at);
        Ok(Pass { observations, notices, births, health, counted_at, ..Pass::default() })
    }

    /// The hook alone is to count what it has seen from birth. Any other needs the kernel's word anyway.
    fn totals_count_for(&self) -> impl Fn(&TreeEntry) -> bool + use<> {
        let (follows_totals, loaded_at) = (self.follows_totals, self.loaded_at);
        move |it| follows_totals || it.has_ended() && it.reading.born_ns < loaded_at.0
    }

    /// A pass over `root` and its descendants alone. There is none when that may not tell everything.
    pub(super) fn pass_within(&mut self, root: &CgroupPath) -> Result<Option<Pass>, BpfError> {
        if self.follows_totals {
            Flush::within(&self.hierarchies, root);
        }
        for slot in 0..self.hierarchies.accounted().len() {
            if let Some(id) = self.hierarchies.accounted()[slot].dir(root).id() {
                self.sweep_from(slot, Key::new(slot as u32, id), true, self.follows_totals)?;
            }
        }
        self.take_events();
        // A victim counts towards its ancestors too.
        let has_victim = self.reports.iter().any(|(_, event)| matches!(event, Event::Victim(_)));
        if has_victim || self.lost_before_sweep != Some(self.programs.losses()?.events) {
            return Ok(None);
        }
        self.tree.locate(self.hierarchies.subtree(), self.max_cgroups);
        let Some(subtree) = self.tree.subtree(root) else { return Ok(None) };
        let ended = self.tree.settle_subtree(&subtree, host::monotonic());
        self.close_accounts(&ended)?;
        let (programs, totals_count) = (&self.programs, self.totals_count_for());
        self.tree.count_subtree(&subtree, |key| programs.cpu_time(key), totals_count);
        let observations = self.tree.report_subtree(subtree, |entry, seen| {
            convert::fill(seen, entry, &self.hierarchies.accounted()[seen.key.slot()]);
        });
        Ok(Some(Pass { observations, only: Some(root.clone()), ..Pass::default() }))
    }

    /// A total is read before the hook's count, lest the same time be added twice.
    fn close_accounts(&mut self, ended: &[Key]) -> Result<(), BpfError> {
        for &key in ended {
            self.programs.complete_removal(key)?;
            match self.programs.journal.removal(key) {
                Some((row, at)) => self.tree.removed(row, at),
                None if self.was_detached => self.tree.doubt_end(key),
                None => {}
            }
            self.unstored.add_removal(key);
            if let Some(time) = self.programs.close(key) {
                self.tree.set_own_time(key, time);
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

fn counts_per_cpu(hierarchy: &Hierarchy) -> bool {
    hierarchy.version == Version::V1 && hierarchy.has(Controller::CpuAcct)
}

impl Calculator for Ebpf {
    fn pass(&mut self) -> Result<Pass, CalculatorError> {
        self.take_events();
        self.has_news = false;
        let lost = Some(self.programs.losses()?.events);
        let has_lost_events = std::mem::replace(&mut self.lost_before_sweep, lost) != lost;
        let pass = self.whole_pass(has_lost_events);
        if pass.is_err() {
            self.lost_before_sweep = None;
        }
        Ok(pass?)
    }

    fn final_pass(&mut self, cgroup: &CgroupPath) -> Result<Pass, CalculatorError> {
        self.pass_within(cgroup)?.map_or_else(|| self.pass(), Ok)
    }

    fn pass_for(&mut self, roots: &[CgroupPath]) -> Result<Pass, CalculatorError> {
        only_part(&self.hierarchies, roots)
            .map_or(Ok(None), |it| self.pass_within(it))?
            .map_or_else(|| self.pass(), Ok)
    }

    fn configure(&mut self, settings: PassSettings, awaits_record: &dyn Fn(Key) -> bool) {
        let is_pinned = self.programs.pinning().is_some_and(|it| it.is_ok());
        let stored_until = if is_pinned { settings.stored_until } else { Nanos(u64::MAX) };
        let journal = &mut self.programs.journal;
        let removals = self.unstored.take_removals(host::monotonic(), stored_until, awaits_record);
        removals.for_each(|key| journal.forget_removal(key));
        if let Some(until) = self.unstored.take_kills(stored_until) {
            journal.forget_kills_until(until);
        }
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
