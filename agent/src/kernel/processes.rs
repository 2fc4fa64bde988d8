//! Processes as procfs shows them. One that vanishes while it is read is normal, and is left out.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos};
use procfs::process::{SmapsRollup, Stat};
use procfs::{FromRead, ProcessCGroups};
use rustc_hash::FxHashSet;
use rustix::thread::{CapabilitySet, capabilities};

use super::cgroupfs::{Dir, Hierarchy, Version};
use super::host;

/// The inode number of the host's pid namespace, which the kernel fixes.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Pids are reused, so a process is known by its pid and its start time together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId {
    pub pid: i32,
    pub start_ticks: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub id: ProcessId,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub name: String,
    pub threads: u64,
    pub user_time: Nanos,
    pub system_time: Nanos,
    /// The time of the children that it has waited for, wherever they ran.
    pub reaped_time: Nanos,
    pub rss: Bytes,
    pub virtual_size: Bytes,
}

impl Process {
    pub fn read(pid: i32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    /// Every process that can be seen, in one scan.
    pub fn all() -> impl Iterator<Item = Self> {
        numbered("/proc").filter_map(Self::read)
    }

    /// Its proportional set. This walks its page tables, which can stall a large process.
    pub fn pss(&self) -> Option<Bytes> {
        let rollup = SmapsRollup::from_file(format!("/proc/{}/smaps_rollup", self.id.pid)).ok()?;
        rollup.memory_map_rollup.0.first()?.extension.map.get("Pss").copied().map(Bytes)
    }

    /// Empty for a kernel thread or a zombie.
    pub fn command_line(&self) -> String {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.id.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim_end_matches('\0').replace('\0', " ")
    }

    /// Its cgroup in `hierarchy`.
    pub fn cgroup(&self, hierarchy: &Hierarchy) -> Option<CgroupPath> {
        let memberships =
            ProcessCGroups::from_file(format!("/proc/{}/cgroup", self.id.pid)).ok()?;
        memberships.0.iter().find(|found| found.hierarchy == hierarchy.id)?.pathname.parse().ok()
    }

    fn parse(stat: &[u8]) -> Option<Self> {
        let stat = Stat::from_read(stat).ok()?;
        Some(Self {
            id: ProcessId { pid: stat.pid, start_ticks: stat.starttime },
            parent: stat.ppid,
            group: stat.pgrp,
            session: stat.session,
            threads: stat.num_threads.try_into().ok()?,
            user_time: host::ticks(stat.utime),
            system_time: host::ticks(stat.stime),
            reaped_time: host::ticks(stat.cutime.saturating_add(stat.cstime).try_into().ok()?),
            rss: host::pages(stat.rss),
            virtual_size: Bytes(stat.vsize),
            name: stat.comm,
        })
    }

    /// The time of all its threads, past and present.
    pub fn cpu_time(&self) -> Nanos {
        self.user_time + self.system_time
    }
}

/// The processes in one cgroup itself, without its descendants.
#[derive(Clone, Debug, Default)]
pub struct Members {
    /// Those that are in it with all their threads.
    pub processes: Vec<Process>,
    /// Whether it has, or may have, other tasks too.
    pub partial: bool,
}

impl Members {
    pub fn read(hierarchy: &Hierarchy, cgroup: &CgroupPath) -> Self {
        let dir = hierarchy.dir(cgroup);
        let Some(pids) = listed(&dir, "cgroup.procs") else {
            return Self { processes: Vec::new(), partial: true };
        };
        let mut processes: Vec<_> = pids.iter().filter_map(|&pid| Process::read(pid)).collect();
        let mut hidden = false;
        if hierarchy.version == Version::V1 {
            // v1 may spread a process over cgroups, and omits what another pid namespace hides.
            let tasks = listed(&dir, "tasks").unwrap_or_default();
            processes
                .retain(|process| process.threads == 1 || threads_within(process.id.pid, &tasks));
            hidden = !sees_all_processes();
        }
        Self { partial: hidden || processes.len() != pids.len(), processes }
    }
}

/// Whether this process is in the host's pid namespace.
pub fn sees_all_processes() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() == HOST_PID_NAMESPACE)
}

/// Whether this process may read the proportional size of any other, and kill it.
pub fn may_police() -> bool {
    let needed = CapabilitySet::SYS_PTRACE | CapabilitySet::KILL;
    capabilities(None).is_ok_and(|own| own.effective.contains(needed))
}

/// The ids in a file such as `cgroup.procs`.
pub fn listed(dir: &Dir, file: &str) -> Option<FxHashSet<i32>> {
    Some(dir.read(file).ok()?.lines().filter_map(|line| line.parse().ok()).collect())
}

fn threads_within(pid: i32, tasks: &FxHashSet<i32>) -> bool {
    numbered(format!("/proc/{pid}/task")).all(|tid| tasks.contains(&tid))
}

fn numbered(folder: impl AsRef<Path>) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_parses() {
        let rest = b") S 1 7 8 0 -1 0 0 0 0 0 1000 200 30 4 20 0 1 0 555 100000 100 0 0 0 0 0 0 0 0 0 0 0 0 0 17 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n";
        for name in [&b""[..], b"a b", b") R 9 (", b"((", b"line\nbreak", b"\xff\xfe"] {
            let process = Process::parse(&[b"42 (", name, rest].concat()).unwrap();
            assert_eq!(process.name, String::from_utf8_lossy(name));
            assert_eq!(process.id, ProcessId { pid: 42, start_ticks: 555 });
            assert_eq!(process.cpu_time(), host::ticks(1200));
            assert_eq!(process.reaped_time, host::ticks(34));
        }
    }

    #[test]
    fn a_vanished_process_is_absent() {
        assert_eq!(Process::read(i32::MAX), None);
        assert_eq!(Process::parse(b""), None);
    }
}
