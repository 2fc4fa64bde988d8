//! The kernel programs, loaded, and typed access to their maps.
//!
//! Nothing is pinned: when the process ends, however it ends, the kernel unloads everything.

mod alarms;
mod batch;
mod btf;
mod error;
mod layout;
mod load;
mod record;

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{
    HashMap, IterableMap, Map, MapData, MapError, PerCpuArray, PerCpuHashMap, PerCpuValues, RingBuf,
};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Ebpf, util};
use aya_log::EbpfLogger;
use cgwarden_common::maps::{Account, Key, SPLIT_ITEMS, Split, loss, sweep};
use cgwarden_common::model::Nanos;

pub use self::alarms::Alarms;
use self::batch::Batch;
use self::error::Attempt;
pub use self::error::BpfError;
pub use self::load::Features;
pub use self::record::{Event, Row, until_nul};
use super::cgroupfs::Hierarchy;

/// How often a sweep starts over when the cgroup at which it paused is freed.
const SWEEP_ATTEMPTS: u32 = 8;

/// How much the maps hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// Cgroups, counted once in each hierarchy.
    pub cgroups: u32,
    /// The event ring, which is rounded up to a power of two pages.
    pub ring_bytes: u32,
    /// Cgroups whose split into anon and file is followed. With none, that costs nothing.
    pub splits: u32,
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
    accounts: HashMap<MapData, u64, [u8; size_of::<Account>()]>,
    cpu_time: PerCpuHashMap<MapData, u64, [u64; 1]>,
    cpu_batch: Batch<1>,
    splits: PerCpuHashMap<MapData, u64, Split>,
    split_batch: Batch<SPLIT_ITEMS>,
    cpus: usize,
    alarms: Option<Alarms>,
    losses: PerCpuArray<MapData, [u64; 1]>,
}

impl Programs {
    /// Starts counting in `accounted`. A [`Key`]'s slot is an index into it.
    pub fn load(accounted: &[Hierarchy], sizes: Sizes) -> Result<Self, BpfError> {
        let (mut ebpf, features) = load::load(accounted, sizes)?;
        let cpus = util::nr_cpus().map_err(|(_, error)| error).attempting("count the CPUs")?;
        Ok(Self {
            features,
            logger: EbpfLogger::init(&mut ebpf).attempting("open the programs' log")?,
            events: take_map(&mut ebpf, "EVENTS")?,
            readings: take_map(&mut ebpf, "READINGS")?,
            accounts: take_map(&mut ebpf, "ACCOUNTS")?,
            cpu_time: take_map(&mut ebpf, "CPU_TIME")?,
            cpu_batch: Batch::new(cpus, sizes.cgroups as usize),
            splits: take_map(&mut ebpf, "SPLITS")?,
            split_batch: Batch::new(cpus, sizes.splits as usize),
            cpus,
            alarms: Some(Alarms {
                ring: take_map(&mut ebpf, "ALARMS")?,
                watches: take_map(&mut ebpf, "WATCHES")?,
            }),
            losses: take_map(&mut ebpf, "LOSSES")?,
            ebpf,
        })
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

    /// Gives `each` a row for every cgroup of a hierarchy, parents first, some perhaps twice.
    pub fn sweep(
        &mut self,
        slot: usize,
        names: bool,
        mut each: impl FnMut(Row),
    ) -> Result<(), BpfError> {
        const ACTION: &str = "run the sweep";
        let program: &RawTracePoint =
            self.ebpf.program("sweep").attempting(ACTION)?.try_into().attempting(ACTION)?;
        let names = if names { sweep::NAMES } else { 0 };
        for _ in 0..SWEEP_ATTEMPTS {
            let mut run = RawTracePointRunOptions::new().args;
            [run[0], run[1]] = [slot as u64, names | sweep::RESTART];
            loop {
                let options = RawTracePointRunOptions { args: run, cpu: None };
                let outcome = program.test_run(options).attempting(ACTION)?.return_value;
                while let Some(bytes) = self.readings.next() {
                    Row::decode(&bytes).map(&mut each);
                }
                match outcome {
                    sweep::DONE => return Ok(()),
                    sweep::MORE => run[1] = names,
                    _ => break,
                }
            }
        }
        Err(BpfError::SweepLost)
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

    pub fn account(&self, key: Key) -> Option<Account> {
        self.accounts.get(&bytemuck::cast(key), 0).ok().map(bytemuck::cast)
    }

    /// Deletes an account and returns its last CPU time. Later time goes to its parent.
    pub fn close(&mut self, key: Key) -> Option<Nanos> {
        let last = self.cpu_time(key);
        let key = bytemuck::cast(key);
        // Both fail only if there was no account.
        let _ = self.cpu_time.remove(&key);
        let _ = self.accounts.remove(&key);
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
        let total = |kind| {
            self.losses
                .get(&kind, 0)
                .map(|per_cpu| batch::sum(&per_cpu)[0])
                .attempting("read the loss counters")
        };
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
