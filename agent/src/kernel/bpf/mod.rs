//! The kernel programs, loaded, and typed access to their maps.
//!
//! When the process ends, however it ends, the kernel unloads all but what [`Pins`] holds.

mod alarms;
mod batch;
mod btf;
mod error;
mod hook;
mod journal;
mod layout;
mod load;
mod pins;
mod probe;
mod record;
mod sweep;

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{IterableMap, Map, MapData, MapError, PerCpuHashMap, PerCpuValues, RingBuf};
use aya::programs::links::FdLink;
use aya::{Ebpf, util};
use aya_log::EbpfLogger;
use cgwarden_common::maps::{Key, SPLIT_ITEMS, Split, loss};
use cgwarden_common::model::Nanos;

pub use self::alarms::Alarms;
use self::batch::Batch;
use self::error::Attempt;
pub use self::error::BpfError;
use self::hook::Hook;
pub use self::journal::Journal;
pub use self::load::Features;
use self::load::{Attachment, Loaded};
use self::pins::Pinned;
pub use self::pins::Pins;
use self::probe::Probe;
pub use self::record::{Event, Row, until_nul};
pub use self::sweep::Sweep;
use super::cgroupfs::Hierarchy;

/// How much the maps hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// Cgroups, counted once in each hierarchy.
    pub cgroups: u32,
    /// The event ring, which is rounded up to a power of two pages.
    pub ring_bytes: u32,
    /// Cgroups whose split into anon and file is followed. With none, that costs nothing.
    pub splits: u32,
    /// Pairs of a cgroup that waits and one that holds the CPU. With none, the probe is not loaded.
    pub waits: u32,
}

/// What did not fit, since loading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub events: u64,
    pub accounts: u64,
    pub orphans: u64,
}

pub struct Programs {
    ebpf: Ebpf,
    features: Features,
    logger: EbpfLogger<&'static dyn log::Log>,
    events: RingBuf<MapData>,
    readings: RingBuf<MapData>,
    pub journal: Journal,
    cpu_time: PerCpuHashMap<MapData, u64, [u64; 1]>,
    cpu_batch: Batch<1>,
    splits: PerCpuHashMap<MapData, u64, Split>,
    split_batch: Batch<SPLIT_ITEMS>,
    /// How many are possible, and those whose counters the programs can read.
    cpus: usize,
    known_cpus: BTreeSet<u32>,
    alarms: Option<Alarms>,
    hook: Hook,
    probe: Probe,
    links: Vec<FdLink>,
    /// Absent unless that was asked for.
    pinned: Option<Result<Pinned, BpfError>>,
}

impl Programs {
    /// Attaches all but the hook, for `accounted`. A [`Key`]'s slot is an index into that.
    pub fn load(
        accounted: &[Hierarchy],
        sizes: Sizes,
        pins: Option<&Pins>,
    ) -> Result<Self, BpfError> {
        let cpus = util::nr_cpus().map_err(|(_, error)| error).attempting("count the CPUs")?;
        let Loaded { mut ebpf, features, lasting, passing } =
            load::load(accounted, sizes, cpus as u32)?;
        let pinned = pins.map(|pins| Pinned::new(pins, accounted, &ebpf));
        let named =
            |name: &str| ebpf.take_map(name).ok_or(MapError::InvalidName { name: name.into() });
        let journal = Journal::open(named).attempting("open the journal's maps")?;
        let mut programs = Self {
            journal,
            known_cpus: BTreeSet::new(),
            hook: Hook { work: take_map(&mut ebpf, "HOOK_WORK")?, link: None },
            probe: Probe::new(&mut ebpf)?,
            links: Vec::new(),
            pinned,
            features,
            logger: EbpfLogger::init(&mut ebpf).attempting("open the programs' log")?,
            events: take_map(&mut ebpf, "EVENTS")?,
            readings: take_map(&mut ebpf, "READINGS")?,
            cpu_time: take_map(&mut ebpf, "CPU_TIME")?,
            cpu_batch: Batch::new(cpus, sizes.cgroups as usize),
            splits: take_map(&mut ebpf, "SPLITS")?,
            split_batch: Batch::new(cpus, sizes.splits as usize),
            cpus,
            alarms: Some(Alarms {
                ring: take_map(&mut ebpf, "ALARMS")?,
                watches: take_map(&mut ebpf, "WATCHES")?,
            }),
            ebpf,
        };
        programs.find_cpus();
        programs.attach(&lasting, &passing)?;
        Ok(programs)
    }

    fn attach(&mut self, lasting: &[Attachment], passing: &[Attachment]) -> Result<(), BpfError> {
        if let Some(Ok(pinned)) = &mut self.pinned {
            let keep = |&it: &Attachment| pinned.keep(it.0, load::attach(&mut self.ebpf, it)?);
            if let Err(error) = lasting.iter().try_for_each(keep) {
                self.pinned = Some(Err(error));
            }
        }
        for &attachment in
            lasting.iter().filter(|_| !matches!(self.pinned, Some(Ok(_)))).chain(passing)
        {
            self.links.push(load::attach(&mut self.ebpf, attachment)?);
        }
        Ok(())
    }

    /// Whether the journal outlasts this process, if that was asked for, or else why not.
    pub fn pinning(&self) -> Option<Result<(), &BpfError>> {
        Some(self.pinned.as_ref()?.as_ref().map(drop))
    }

    /// Takes over from the programs that earlier daemons have left, and ends those. Returns their journals,
    /// and for how much in them there was no room here.
    pub fn take_over(&mut self) -> (Vec<Journal>, u64) {
        let Some(Ok(pinned)) = &self.pinned else { return <_>::default() };
        let earlier = pinned.earlier_journals();
        let mut copy = || earlier.iter().map(|it| self.journal.take_over(it)).sum::<u64>();
        // A total that was completed during the first copy is in the second.
        let lost = copy().max(copy());
        if let Err(error) = pinned.replace_earlier() {
            tracing::warn!("an earlier daemon's programs stay loaded: {error}");
        }
        (earlier, lost)
    }

    pub fn features(&self) -> Features {
        self.features
    }

    /// They have one user, who may be on another thread.
    pub fn take_alarms(&mut self) -> Option<Alarms> {
        self.alarms.take()
    }

    /// Becomes readable when there is an event.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// Takes the waiting events, and passes the programs' own log on.
    pub fn events(&mut self) -> impl Iterator<Item = (Nanos, Event)> {
        self.logger.flush();
        std::iter::from_fn(|| self.events.next().map(|bytes| Event::decode(&bytes))).flatten()
    }

    /// Gives `each` the CPU time of every account's own tasks.
    pub fn cpu_times(&mut self, mut each: impl FnMut(Key, Nanos)) -> Result<(), BpfError> {
        let map = self.cpu_time.map().fd().as_fd();
        self.cpu_batch
            .sum(map, |key, [time]| each(key, Nanos(time)))
            .attempting("read the CPU counters")
    }

    /// The CPU time of one account's own tasks.
    pub fn cpu_time(&self, key: Key) -> Option<Nanos> {
        let per_cpu = self.cpu_time.get(&bytemuck::cast(key), 0).ok()?;
        Some(Nanos(batch::sum(&per_cpu)[0]))
    }

    /// Deletes an account and returns its last CPU time. Later time goes to its parent.
    pub fn close(&mut self, key: Key) -> Option<Nanos> {
        let last = self.cpu_time(key);
        let key = bytemuck::cast(key);
        // Both fail only if there was no account.
        let _ = self.cpu_time.remove(&key);
        let _ = self.journal.accounts.remove(&key);
        last
    }

    /// Starts to follow the split of a cgroup and its descendants. Says whether there was room.
    pub fn follow_split(&mut self, key: Key) -> bool {
        let zeroes = PerCpuValues::try_from(vec![Split::default(); self.cpus]);
        zeroes.is_ok_and(|zeroes| {
            self.splits.insert(bytemuck::cast::<_, u64>(key), zeroes, 0).is_ok()
        })
    }

    pub fn forget_split(&mut self, key: Key) {
        let _ = self.splits.remove(&bytemuck::cast(key));
    }

    /// The change in one split since it was first followed.
    pub fn split(&self, key: Key) -> Option<Split> {
        self.splits.get(&bytemuck::cast(key), 0).ok().map(|per_cpu| batch::sum(&per_cpu))
    }

    /// Gives `each` the change in every followed split since it was first followed.
    pub fn splits(&mut self, each: impl FnMut(Key, Split)) -> Result<(), BpfError> {
        self.split_batch
            .sum(self.splits.map().fd().as_fd(), each)
            .attempting("read the memory statistics")
    }

    pub fn losses(&self) -> Result<Losses, BpfError> {
        let total = |kind| self.journal.loss(kind).attempting("read the loss counters");
        Ok(Losses {
            events: total(loss::EVENTS)?,
            accounts: total(loss::ACCOUNTS)?,
            orphans: total(loss::ORPHANS)?,
        })
    }
}

fn take_map<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M, BpfError> {
    let action = &format!("open the map {name}");
    ebpf.take_map(name).attempting(action)?.try_into().attempting(action)
}
