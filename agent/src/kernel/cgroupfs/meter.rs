//! A cgroup's readings as its own files give them, on v1 and on v2.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use cgwarden_common::model::{
    Bandwidth, Bytes, CgroupPath, CpuSplit, Limit, Memory, MemoryEvents, MemorySplit, Nanos,
    Readings, Source,
};
use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::pread;

use super::memory_stat::MemoryStat;
use super::{Controller, Dir, Hierarchy, Keyed, Version, io_stat};
use crate::kernel::host;
use crate::kernel::pressure::{pressure, stall_totals};

/// Enough for one read of any file but the `io.stat` of a node with very many disks.
const BUFFER_BYTES: usize = 8192;

/// A cgroup's memory at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryState {
    pub usage: Bytes,
    /// The part that the kernel can probably drop without swap.
    pub cache: Bytes,
    /// The part of that which processes have mapped.
    pub mapped: Bytes,
    /// The part that has yet to reach the disk. Only v2 throttles writers by it, and only v2's is read.
    pub dirty: Bytes,
    /// What is only in swap.
    pub swapped: Bytes,
    /// All the cache that was ever dropped and read again, if the kernel counts that.
    pub refaulted: Option<Bytes>,
}

/// Reads one cgroup in one hierarchy. A reading is absent when the cgroup lacks the controller or
/// has gone. Files stay open until [`Meter::close`], which makes reading again three times cheaper.
#[derive(Debug)]
pub struct Meter {
    dir: Dir,
    version: Version,
    counts_cpu: bool,
    open: Vec<(&'static str, File)>,
    /// While many files are opened, this spares the kernel the way to each.
    folder: Option<OwnedFd>,
}

impl Meter {
    pub(super) fn of_memory(dir: Dir, version: Version) -> Self {
        Self { dir, version, counts_cpu: false, open: Vec::new(), folder: None }
    }

    pub fn new(hierarchy: &Hierarchy, cgroup: &CgroupPath) -> Self {
        Self {
            dir: hierarchy.dir(cgroup),
            version: hierarchy.version,
            counts_cpu: hierarchy.has(Controller::CpuAcct),
            open: Vec::new(),
            folder: None,
        }
    }

    pub fn open_files(&self) -> usize {
        self.open.len()
    }

    pub fn close(&mut self) {
        self.open.clear();
    }

    /// Exact on v1, and rounded down to a microsecond on v2.
    pub fn cpu_time(&mut self) -> Option<Nanos> {
        match self.version {
            _ if !self.counts_cpu => None,
            Version::V1 => self.number("cpuacct.usage").map(Nanos),
            Version::V2 => self.keyed("cpu.stat", "usage_usec").map(Nanos::from_micros),
        }
    }

    pub fn memory_usage(&mut self) -> Option<Bytes> {
        self.number(self.named("memory.usage_in_bytes", "memory.current")).map(Bytes)
    }

    /// Its memory now. The cache is read after the usage, so that what is read in meanwhile is not
    /// taken for anything else.
    pub fn memory_state(&mut self) -> Option<MemoryState> {
        let usage = self.memory_usage()?;
        let swap = self.swap_file();
        self.with_stat(|stat| Some(state_in(stat, usage, swap)))
    }

    fn swap_file(&mut self) -> Option<Bytes> {
        (self.version == Version::V2).then(|| self.number("memory.swap.current"))?.map(Bytes)
    }

    /// On v1, what the kernel uses on its behalf.
    pub fn v1_kernel_memory(&mut self) -> Option<Bytes> {
        (self.version == Version::V1).then(|| self.number("memory.kmem.usage_in_bytes"))?.map(Bytes)
    }

    fn with_stat<T>(&mut self, parse: impl FnOnce(MemoryStat) -> Option<T>) -> Option<T> {
        let version = self.version;
        self.with("memory.stat", |text| parse(MemoryStat(version, text)))
    }

    pub fn inactive_file(&mut self) -> Option<Bytes> {
        self.keyed("memory.stat", self.named("total_inactive_file", "inactive_file")).map(Bytes)
    }

    pub fn memory_limit(&mut self) -> Option<Limit<Bytes>> {
        self.with(self.named("memory.limit_in_bytes", "memory.max"), |text| match text.trim() {
            "max" => Some(Limit::Unlimited),
            amount => Some(host::memory_limit(Bytes(amount.parse().ok()?))),
        })
    }

    pub fn memory(&mut self) -> Option<Memory> {
        let usage = self.memory_usage()?;
        let inactive_file = self.inactive_file();
        Some(Memory {
            usage,
            working_set: inactive_file.map(|inactive| usage.saturating_sub(inactive)),
            peak: self.number(self.named("memory.max_usage_in_bytes", "memory.peak")).map(Bytes),
            window_peak: Some(usage),
            limit: self.memory_limit(),
            oom_kills: self.keyed(self.named("memory.oom_control", "memory.events"), "oom_kill"),
            source: Source::Cgroupfs,
        })
    }

    pub fn bandwidth(&mut self) -> Option<Bandwidth> {
        let (quota, period) = match self.version {
            Version::V1 => (self.number("cpu.cfs_quota_us"), self.number("cpu.cfs_period_us")?),
            Version::V2 => self.with("cpu.max", |text| {
                let (quota, period) = text.trim().split_once(' ')?;
                Some((quota.parse().ok(), period.parse().ok()?))
            })?,
        };
        let limit = quota
            .and_then(|quota| Nanos(quota).per(Nanos(period)))
            .map_or(Limit::Unlimited, Limit::At);
        let version = self.version;
        self.with("cpu.stat", |text| {
            let stat = Keyed(text);
            Some(Bandwidth {
                limit,
                periods: stat.get("nr_periods")?,
                throttled_periods: stat.get("nr_throttled")?,
                throttled: match version {
                    Version::V1 => Nanos(stat.get("throttled_time")?),
                    Version::V2 => Nanos::from_micros(stat.get("throttled_usec")?),
                },
                source: Source::Cgroupfs,
            })
        })
    }

    /// What only the files hold.
    pub fn details(&mut self) -> Readings {
        if self.open.is_empty() {
            self.folder = open(self.dir.path(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
        }
        let mut readings = Readings::default();
        readings.cpu_split = self.cpu_split();
        readings.memory_split = self.memory_split();
        readings.memory_events = readings.memory_split.and_then(|_| self.memory_events());
        if self.version == Version::V2 {
            readings.pressure = pressure(|file| self.with(file, stall_totals));
            readings.io = self.with("io.stat", |text| Some(io_stat::parse(text)));
        }
        self.folder = None;
        readings
    }

    fn cpu_split(&mut self) -> Option<CpuSplit> {
        let (file, keys, unit): (_, _, fn(u64) -> Nanos) = match self.version {
            Version::V1 => ("cpuacct.stat", ["user", "system"], host::ticks),
            Version::V2 => ("cpu.stat", ["user_usec", "system_usec"], Nanos::from_micros),
        };
        self.with(file, |text| {
            let [user, system] = keys.map(|key| Keyed(text).get(key).map(unit));
            Some(CpuSplit { user: user?, system: system?, source: Source::Cgroupfs })
        })
    }

    pub fn memory_split(&mut self) -> Option<MemorySplit> {
        let (usage, swap, kernel) =
            (self.memory_usage()?, self.swap_file(), self.v1_kernel_memory());
        let mut split = self.with_stat(|stat| {
            let state = state_in(stat, usage, swap);
            Some(MemorySplit {
                anon: stat.get("total_rss", "anon")?,
                file: stat.get("total_cache", "file")?,
                shmem: stat.get("total_shmem", "shmem")?,
                swap: swap.or(stat.get("total_swap", "swap")),
                kernel: stat.kernel().or(kernel),
                socket: stat.get("sock", "sock"),
                mapped: Some(state.mapped),
                reclaimable: Some(state.cache),
                unreclaimable: None,
                refaulted: state.refaulted,
                source: Source::Cgroupfs,
            })
        })?;
        // Cache that goes between two reads must not be taken for anything else either.
        let usage = usage.min(self.memory_usage()?);
        split.unreclaimable = split.reclaimable.map(|cache| usage.saturating_sub(cache));
        Some(split)
    }

    fn memory_events(&mut self) -> Option<MemoryEvents> {
        let (max, high) = match self.version {
            Version::V1 => (self.number("memory.failcnt")?, None),
            Version::V2 => self.with("memory.events.local", |text| {
                Some((Keyed(text).get("max")?, Keyed(text).get("high")))
            })?,
        };
        Some(MemoryEvents { max, high, source: Source::Cgroupfs })
    }

    fn named(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.version == Version::V1 { v1 } else { v2 }
    }

    fn number(&mut self, file: &'static str) -> Option<u64> {
        self.with(file, |text| text.trim().parse().ok())
    }

    fn keyed(&mut self, file: &'static str, key: &str) -> Option<u64> {
        self.with(file, |text| Keyed(text).get(key))
    }

    fn with<T>(&mut self, name: &'static str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let held = self.hold(name).ok()?;
        let Ok((bytes, _)) = pread(&self.open[held].1, &mut buffer, 0) else {
            // A file dies with its controller, which may be enabled again.
            self.open.swap_remove(held);
            return None;
        };
        if bytes.len() == BUFFER_BYTES {
            return parse(&self.dir.read(name).ok()?);
        }
        parse(str::from_utf8(bytes).ok()?)
    }

    /// The file's place among those that are open.
    fn hold(&mut self, name: &'static str) -> io::Result<usize> {
        if let Some(held) = self.open.iter().position(|(open, _)| *open == name) {
            return Ok(held);
        }
        let file = match &self.folder {
            Some(folder) => openat(folder, name, OFlags::CLOEXEC, Mode::empty())?.into(),
            None => File::open(self.dir.path().join(name))?,
        };
        self.open.push((name, file));
        Ok(self.open.len() - 1)
    }
}

/// `swap` is from the file that v2 has for it.
fn state_in(stat: MemoryStat, usage: Bytes, swap: Option<Bytes>) -> MemoryState {
    let swap = swap.or(stat.get("total_swap", "swap")).unwrap_or_default();
    let in_both = stat.get("total_swapcached", "swapcached").unwrap_or_default();
    MemoryState {
        usage,
        cache: stat.cache(usage, host::charged_ahead()),
        mapped: stat.mapped(),
        dirty: stat.dirty(),
        swapped: swap.saturating_sub(in_both),
        refaulted: stat.refaulted(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_disk_counts_on_a_node_with_hundreds() {
        let dir = tempfile::tempdir().unwrap();
        let line = |minor| format!("4095:{minor} rbytes=1000 wbytes=10 rios=1 wios=1\n");
        std::fs::write(dir.path().join("io.stat"), String::from_iter((0..500).map(line))).unwrap();
        let io = Meter::of_memory(Dir(dir.path().to_owned()), Version::V2).details().io.unwrap();
        assert_eq!((io.read, io.written), (Bytes(500_000), Bytes(5_000)));
    }
}
