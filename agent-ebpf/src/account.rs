//! Each cgroup's entries in the maps, and the reading taken from them.
//!
//! Entries are made when a cgroup is created or first swept, never by the CPU hook, and only the
//! agent deletes them. So time that arrives after a cgroup's removal cannot revive its entry.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuHashMap};
use cgwarden_common::maps::{Account, Arrivals, Key, Reading, has};

use crate::kernel::{Cgroup, Memcg};
use crate::settings::layout;

/// The CPU time of each cgroup's own tasks, in nanoseconds. The agent sets the size.
#[map]
pub static CPU_TIME: PerCpuHashMap<Key, u64> = PerCpuHashMap::with_max_entries(1, 0);

/// Has the same keys as `CPU_TIME`. It is apart because it is shared between CPUs.
#[map]
static ACCOUNTS: HashMap<Key, Account> = HashMap::with_max_entries(1, 0);

/// Races on an account are benign: at worst they drop one sample of a peak, or repeat a report.
#[inline(always)]
pub fn find(key: Key) -> Option<&'static mut Account> {
    // SAFETY: the map is preallocated, so its values are never freed.
    ACCOUNTS.get_ptr_mut(key).map(|account| unsafe { &mut *account })
}

/// Opens an account, unless the maps are full or were for its parent. So time can always be rolled
/// up along accounts, whatever events are lost.
#[inline(always)]
fn open(
    cgroup: Cgroup,
    key: Key,
    parent: Key,
    memcg: Option<Memcg>,
) -> Option<&'static mut Account> {
    if parent != key {
        find(parent)?;
    }
    let oom_kills_reported = memcg.map_or(0, Memcg::local_oom_kills);
    let account = Account {
        parent,
        born_ns: 0,
        arrivals: Arrivals::default(),
        peak_pages: 0,
        reclaim_reported_ns: 0,
        oom_kills_reported,
        address: cgroup.0.0,
    };
    // The sweep and `cgroup_mkdir` may race to insert, so only the look-ups tell.
    let _ = ACCOUNTS.insert(key, account, BPF_NOEXIST.into());
    let account = find(key)?;
    let _ = CPU_TIME.insert(key, 0, BPF_NOEXIST.into());
    if CPU_TIME.get_ptr(key).is_none() {
        let _ = ACCOUNTS.remove(key);
        return None;
    }
    Some(account)
}

/// Fills in `reading` but for its total, opens the cgroup's account if it has none, and starts a new peak.
#[inline(never)]
pub fn read(cgroup: Cgroup, slot: u32, reading: &mut Reading) {
    let (memcg, task_group) = cgroup.controllers();
    reading.key = cgroup.key(slot);

    let mut account = find(reading.key);
    if account.is_none() {
        reading.parent = cgroup.parent().unwrap_or(cgroup).key(slot);
        account = open(cgroup, reading.key, reading.parent, memcg);
    }
    // Zeroing neighbouring fields becomes a `memset` of single bytes, so the usual path does none.
    if let Some(account) = account {
        reading.flags = has::ACCOUNT;
        reading.parent = account.parent;
        reading.born_ns = account.born_ns;
        reading.arrivals = account.arrivals;
        reading.peak_pages = core::mem::take(&mut account.peak_pages);
    } else {
        (reading.flags, reading.born_ns, reading.peak_pages) = (0, 0, 0);
        reading.arrivals = Arrivals::default();
    }
    if let Some(memcg) = memcg {
        reading.flags |= has::MEMORY;
        reading.usage_pages = memcg.usage_pages();
        reading.watermark_pages = memcg.0.read(layout!(memcg_watermark));
        reading.max_pages = memcg.max_pages();
        (reading.oom_kills, reading.inactive_file_pages) = memcg.statistics();
    }
    if let Some(group) = task_group {
        reading.flags |= has::BANDWIDTH;
        reading.quota_ns = group.read(layout!(task_group_quota));
        reading.periods = group.read(layout!(task_group_nr_periods));
        // Most cgroups have never had a quota.
        if reading.quota_ns != u64::MAX || reading.periods != 0 {
            reading.flags |= has::THROTTLING;
            reading.period_ns = group.read(layout!(task_group_period));
            reading.throttled_periods = group.read(layout!(task_group_nr_throttled));
            reading.throttled_ns = group.read(layout!(task_group_throttled_time));
        }
    }
}
