//! What the programs need to know about the running kernel and the host's hierarchies.
//!
//! Stable kernels backport changes, so every shape is taken from BTF and none from the version.

use bytemuck::Zeroable;
use cgwarden_common::maps::{ABSENT, Layout, MAX_HIERARCHIES, Settings};

use super::BpfError;
use super::btf::Types;
use crate::kernel::cgroupfs::{Controller, Hierarchy, Version};

pub const RECLAIM_TRACEPOINT: &str = "mm_vmscan_memcg_reclaim_begin";

pub fn layout(types: &Types<'_>) -> Result<Layout, BpfError> {
    for leading in ["cgroup.self", "mem_cgroup.css", "task_group.css"] {
        if types.offset(leading).is_ok_and(|offset| offset != 0) {
            return Err(BpfError::Unsupported(format!("`{leading}` as a first member")));
        }
    }
    let bandwidth = |member: &str| {
        types.offset(&format!("task_group.cfs_bandwidth.{member}")).unwrap_or(ABSENT)
    };
    let argument =
        |tracepoint, name| types.argument_pointing_to(tracepoint, name).unwrap_or(ABSENT);

    // Newer kernels compact this array, but the lists of the LRU come first in them all.
    let (memcg_vmstats, statistics) = if types.is_pointer("mem_cgroup.vmstats") {
        (types.offset("mem_cgroup.vmstats")?, "memcg_vmstats.state")
    } else if types.offset("mem_cgroup.vmstats.state").is_ok() {
        (ABSENT, "mem_cgroup.vmstats.state")
    } else {
        (ABSENT, "mem_cgroup.vmstats")
    };
    let cgroup_cpu = match bandwidth("quota") {
        ABSENT => ABSENT,
        _ => types.element("cgroup.subsys", "cpu_cgrp_id")?,
    };

    let totals = totals(types).unwrap_or(Layout { cgroup_time: ABSENT, ..Layout::zeroed() });
    let waits = waits(types, totals).unwrap_or(Layout { task_run_delay: ABSENT, ..totals });
    let optional =
        unflushed_pages(types, waits).unwrap_or(Layout { memcg_cpu_vmstats: ABSENT, ..waits });

    Ok(Layout {
        task_cgroups: types.offset("task_struct.cgroups")?,
        task_tgid: types.offset("task_struct.tgid")?,
        task_pid: types.offset("task_struct.pid")?,
        task_comm: types.offset("task_struct.comm")?,
        css_set_dfl_cgrp: types.offset("css_set.dfl_cgrp")?,
        css_set_cpuacct: types.element("css_set.subsys", "cpuacct_cgrp_id").unwrap_or(ABSENT),
        css_set_memory: types.element("css_set.subsys", "memory_cgrp_id")?,
        css_set_cpu: types.element("css_set.subsys", "cpu_cgrp_id").unwrap_or(ABSENT),
        css_cgroup: types.offset("cgroup_subsys_state.cgroup")?,
        css_parent: types.offset("cgroup_subsys_state.parent")?,
        css_flags: types.offset("cgroup_subsys_state.flags")?,
        css_sibling: types.offset("cgroup_subsys_state.sibling")?,
        css_children: types.offset("cgroup_subsys_state.children")?,
        cgroup_kn: types.offset("cgroup.kn")?,
        cgroup_root: types.offset("cgroup.root")?,
        cgroup_memory: types.element("cgroup.subsys", "memory_cgrp_id")?,
        cgroup_cpu,
        root_hierarchy_id: types.offset("cgroup_root.hierarchy_id")?,
        root_cgrp: types.offset("cgroup_root.cgrp")?,
        kernfs_id: types.offset("kernfs_node.id")?,
        kernfs_name: types.offset("kernfs_node.name")?,
        memcg_usage: types.offset("mem_cgroup.memory.usage")?,
        memcg_watermark: types.offset("mem_cgroup.memory.watermark")?,
        memcg_max: types.offset("mem_cgroup.memory.max")?,
        memcg_oom_kills: types.element("mem_cgroup.memory_events", "MEMCG_OOM_KILL")?,
        memcg_local_ooms: types.element("mem_cgroup.memory_events_local", "MEMCG_OOM")?,
        memcg_local_oom_kills: types.element("mem_cgroup.memory_events_local", "MEMCG_OOM_KILL")?,
        memcg_vmstats,
        vmstats_inactive_file: types.element(statistics, "NR_INACTIVE_FILE")?,
        task_group_quota: bandwidth("quota"),
        task_group_period: bandwidth("period"),
        task_group_nr_periods: bandwidth("nr_periods"),
        task_group_nr_throttled: bandwidth("nr_throttled"),
        task_group_throttled_time: bandwidth("throttled_time"),
        css_online: types.constant("CSS_ONLINE")?,
        css_released: types.constant("CSS_RELEASED")?,
        reclaim_memcg_argument: argument(RECLAIM_TRACEPOINT, "mem_cgroup"),
        split_items: ["NR_ANON_MAPPED", "NR_FILE_PAGES", "NR_SHMEM", "MEMCG_SWAP"]
            .map(|item| types.constant(item).unwrap_or(ABSENT)),
        victim_task_argument: argument("mark_victim", "task_struct"),
        ..optional
    })
}

/// Adds the part that brings a memcg's statistics up to date at an OOM kill.
fn unflushed_pages(types: &Types<'_>, rest: Layout) -> Result<Layout, BpfError> {
    Ok(Layout {
        memcg_cpu_vmstats: types.offset("mem_cgroup.vmstats_percpu")?,
        cpu_vmstats_pages: types.offset("memcg_vmstats_percpu.state")?,
        cpu_vmstats_pages_flushed: types.offset("memcg_vmstats_percpu.state_prev")?,
        ..rest
    })
}

/// Adds the part that the probe needs.
fn waits(types: &Types<'_>, rest: Layout) -> Result<Layout, BpfError> {
    Ok(Layout {
        task_run_delay: types.offset("task_struct.sched_info.run_delay")?,
        task_run_count: types.offset("task_struct.sched_info.pcount")?,
        task_last_queued: types.offset("task_struct.sched_info.last_queued")?,
        task_cfs_rq: types.offset("task_struct.se.cfs_rq")?,
        cfs_rq_rq: types.offset("cfs_rq.rq")?,
        rq_clock: types.offset("rq.clock")?,
        ..rest
    })
}

/// The part that the kernel's own totals of CPU time need.
fn totals(types: &Types<'_>) -> Result<Layout, BpfError> {
    let time = |path: &str| types.offset(&format!("{path}.cputime.sum_exec_runtime"));
    let per_cpu =
        if types.is_pointer("cgroup.rstat_base_cpu") { "rstat_base_cpu" } else { "rstat_cpu" };
    // Without `cpuacct` there is no such hierarchy to account.
    let cpuacct = types.element("cgroup.subsys", "cpuacct_cgrp_id");
    Ok(Layout {
        cgroup_time: time("cgroup.bstat")?,
        cgroup_time_passed_on: time("cgroup.last_bstat")?,
        cgroup_rstat: types.offset(&format!("cgroup.{per_cpu}"))?,
        rstat_time: time(&format!("cgroup_{per_cpu}.bstat"))?,
        rstat_time_flushed: time(&format!("cgroup_{per_cpu}.last_bstat"))?,
        cpuacct_usage: if cpuacct.is_ok() { types.offset("cpuacct.cpuusage")? } else { ABSENT },
        cgroup_cpuacct: cpuacct.unwrap_or(ABSENT),
        cpuacct_system_time: (types.element("cpuacct_usage.usages", "CPUACCT_STAT_SYSTEM"))
            .unwrap_or(ABSENT),
        array_pptrs: types.offset("bpf_array.pptrs")?,
        ..Layout::zeroed()
    })
}

/// Gives each of `accounted` the slot that is its index.
pub fn settings(accounted: &[Hierarchy], cpus: u32) -> Settings {
    let slot = |wanted: &dyn Fn(&Hierarchy) -> bool| {
        accounted.iter().position(wanted).map_or(ABSENT, |slot| slot as u32)
    };
    let ids: [u32; MAX_HIERARCHIES] =
        std::array::from_fn(|slot| accounted.get(slot).map_or(ABSENT, |h| h.id));
    Settings {
        hierarchy_ids: ids,
        unified_slot: slot(&|h| h.version == Version::V2),
        cpuacct_slot: slot(&|h| h.version == Version::V1 && h.has(Controller::CpuAcct)),
        memory_slot: slot(&|h| h.has(Controller::Memory)),
        cpu_slot: slot(&|h| h.has(Controller::Cpu)),
        cpus,
    }
}
