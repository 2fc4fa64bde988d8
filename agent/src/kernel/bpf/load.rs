//! Loads the embedded object into the running kernel and attaches its programs.

use aya::maps::MapType;
use aya::programs::{BtfTracePoint, RawTracePoint};
use aya::sys::is_map_supported;
use aya::{Btf, Ebpf, EbpfLoader, Endianness, VerifierLogLevel, include_bytes_aligned};
use cgwarden_common::maps::ABSENT;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::btf::{BTF_PATH, Types};
use super::error::Attempt;
use super::layout::{self, RECLAIM_TRACEPOINT};
use super::{BpfError, Sizes};
use crate::kernel::cgroupfs::Hierarchy;
use crate::kernel::host;

static OBJECT: &[u8] = include_bytes_aligned!("../../../bpf/cgwarden.bpf.o");

/// What differs between the kernels that the programs run on.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// Reclaim events name the memcg, not just the task that reclaims.
    pub reclaim_names_memcg: bool,
    /// The kernel has `mod_memcg_state` and its siblings.
    pub memcg_tracepoints: bool,
}

pub fn load(accounted: &[Hierarchy], sizes: Sizes) -> Result<(Ebpf, Features), BpfError> {
    require_capabilities()?;
    let raw = std::fs::read(BTF_PATH).map_err(BpfError::NoBtf)?;
    let types = Types::parse(&raw)?;
    let layout = layout::layout(&types)?;
    let settings = layout::settings(accounted);
    let features = Features {
        reclaim_names_memcg: layout.reclaim_memcg_argument != ABSENT,
        memcg_tracepoints: types.has_tracepoint("mod_memcg_lruvec_state"),
    };
    let btf =
        Btf::parse(&raw, Endianness::default()).map_err(|e| BpfError::BadBtf(e.to_string()))?;

    let _unlocked = UnlimitedMemlock::raise();
    // aya probes the kernel once in a process, and takes any failure for a missing feature. No
    // later load would work if it did so while the system call is failing.
    is_map_supported(MapType::Array)
        .attempting("create a BPF map")
        .map_err(UnlimitedMemlock::explain)?;
    let mut ebpf = EbpfLoader::new()
        .btf(Some(&btf))
        .verifier_log_level(VerifierLogLevel::STATS)
        .override_global("LAYOUT", bytemuck::bytes_of(&layout), true)
        .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
        .map_max_entries("CPU_TIME", sizes.cgroups)
        .map_max_entries("ACCOUNTS", sizes.cgroups)
        .map_max_entries("WATCHES", sizes.cgroups)
        .map_max_entries("EVENTS", sizes.ring_bytes)
        .map_max_entries("SPLITS", sizes.splits.max(1))
        .load(OBJECT)
        .attempting("create the BPF maps")
        .map_err(UnlimitedMemlock::explain)?;

    // Removals are watched before creations, so that no account is opened and never closed.
    let mut hooks = vec![
        ("cgroup_rmdir", "cgroup_rmdir"),
        ("cgroup_mkdir", "cgroup_mkdir"),
        ("cgroup_rename", "cgroup_rename"),
        ("cgroup_attach_task", "cgroup_attach_task"),
        ("sched_process_fork", "sched_process_fork"),
    ];
    if settings.memory_slot != ABSENT {
        hooks.extend([("memcg_reclaim", RECLAIM_TRACEPOINT), ("mark_victim", "mark_victim")]);
        if layout.victim_task_argument == ABSENT {
            hooks.push(("signal_generate", "signal_generate"));
        }
    }
    for (name, tracepoint) in hooks {
        load_raw(&mut ebpf, name)?
            .attach(tracepoint)
            .attempting(&format!("attach to {tracepoint}"))?;
    }
    load_raw(&mut ebpf, "sweep")?;
    attach_typed(&mut ebpf, "sched_stat_runtime", &btf)?;
    if sizes.splits > 0 && features.memcg_tracepoints && settings.memory_slot != ABSENT {
        attach_typed(&mut ebpf, "mod_memcg_lruvec_state", &btf)?;
        attach_typed(&mut ebpf, "mod_memcg_state", &btf)?;
    }
    Ok((ebpf, features))
}

fn load_raw<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut RawTracePoint, BpfError> {
    let action = &format!("load the program {name}");
    let program: &mut RawTracePoint =
        ebpf.program_mut(name).attempting(action)?.try_into().attempting(action)?;
    program.load().attempting(action)?;
    tracing::debug!("loaded {name}");
    Ok(program)
}

/// Loads and attaches the BTF tracepoint program that is named after its tracepoint.
fn attach_typed(ebpf: &mut Ebpf, name: &str, btf: &Btf) -> Result<(), BpfError> {
    let action = &format!("attach to {name}");
    let program: &mut BtfTracePoint =
        ebpf.program_mut(name).attempting(action)?.try_into().attempting(action)?;
    program.load(name, btf).attempting(action)?;
    program.attach().attempting(action).map(drop)
}

/// Without them the kernel fails in ways that hide the cause, and only after the slow part.
fn require_capabilities() -> Result<(), BpfError> {
    let held = capabilities(None).attempting("read this process's capabilities")?.effective;
    let enough = [CapabilitySet::SYS_ADMIN, CapabilitySet::BPF | CapabilitySet::PERFMON];
    if enough.into_iter().any(|needed| held.contains(needed)) {
        Ok(())
    } else {
        Err(BpfError::NotPermitted)
    }
}

/// Linux 5.10 charges maps to `RLIMIT_MEMLOCK`. The old limit comes back on drop, so that the
/// commands we start do not inherit ours.
struct UnlimitedMemlock(Rlimit);

impl UnlimitedMemlock {
    fn raise() -> Self {
        let before = getrlimit(Resource::Memlock);
        // Later kernels do not need it, and on 5.10 creating the maps will say if it was refused.
        let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
        Self(before)
    }

    /// The kernel answers a limit that is too low as it does a missing capability.
    fn explain(error: BpfError) -> BpfError {
        let is_limited = getrlimit(Resource::Memlock).current.is_some();
        match error {
            BpfError::NotPermitted if is_limited && host::charges_maps_to_memlock() => {
                BpfError::LockedMemory
            }
            other => other,
        }
    }
}

impl Drop for UnlimitedMemlock {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::Memlock, self.0);
    }
}
