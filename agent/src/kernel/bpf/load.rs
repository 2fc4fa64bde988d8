//! Loads the embedded object into the running kernel.

use aya::maps::MapType;
use aya::programs::links::FdLink;
use aya::programs::{BtfTracePoint, Program, ProgramError, ProgramType, RawTracePoint};
use aya::sys::{BpfHelper, is_helper_supported, is_map_supported};
use aya::{Btf, Ebpf, EbpfLoader, Endianness, VerifierLogLevel, include_bytes_aligned};
use cgwarden_common::maps::ABSENT;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::btf::{BTF_PATH, Types};
use super::error::Attempt;
use super::hook::{HOOK, TICK};
use super::layout::{self, RECLAIM_TRACEPOINT};
use super::probe::PROBE;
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
    /// Its own totals of CPU time are where the programs look for them.
    pub totals: bool,
    /// The probe was asked for, and has been loaded.
    pub probe: bool,
}

/// A program, with its tracepoint.
pub type Attachment = (&'static str, &'static str);

/// The programs are loaded, but only those for a split are attached.
pub struct Loaded {
    pub ebpf: Ebpf,
    pub features: Features,
    /// Those for rare events, which may stay when the daemon goes.
    pub lasting: Vec<Attachment>,
    pub passing: Vec<Attachment>,
}

pub fn load(accounted: &[Hierarchy], sizes: Sizes, cpus: u32) -> Result<Loaded, BpfError> {
    require_capabilities()?;
    let raw = std::fs::read(BTF_PATH).map_err(BpfError::NoBtf)?;
    let types = Types::parse(&raw)?;
    let layout = layout::layout(&types)?;
    let settings = layout::settings(accounted, cpus);
    let mut features = Features {
        reclaim_names_memcg: layout.reclaim_memcg_argument != ABSENT,
        memcg_tracepoints: types.has_tracepoint("mod_memcg_lruvec_state"),
        totals: layout.cgroup_time != ABSENT,
        probe: false,
    };
    let btf =
        Btf::parse(&raw, Endianness::default()).map_err(|e| BpfError::BadBtf(e.to_string()))?;

    let _unlocked = UnlimitedMemlock::raise();
    // aya probes the kernel once in a process, and takes any failure for a missing feature. No
    // later load would work if it did so while the system call is failing.
    is_map_supported(MapType::Array)
        .attempting("create a BPF map")
        .map_err(UnlimitedMemlock::explain)?;
    // Every supported kernel has this helper, and only lockdown takes it away. The file that would say so
    // is in securityfs, which a container lacks.
    let helper = BpfHelper::BPF_FUNC_probe_read_kernel;
    if is_helper_supported(ProgramType::RawTracePoint, helper).is_ok_and(|is_there| !is_there) {
        return Err(BpfError::LockedDown);
    }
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
        .map_max_entries("CPU_OFFSETS", cpus)
        .map_max_entries("TASKS", 2 * sizes.waits.max(1))
        .map_max_entries("WAITS", sizes.waits.max(1))
        .map_max_entries("BLAME", sizes.waits.max(1))
        .load(OBJECT)
        .attempting("create the BPF maps")
        .map_err(UnlimitedMemlock::explain)?;

    let has_memory = settings.memory_slot != ABSENT;
    let wanted = |all: &[(&'static str, bool)]| {
        Vec::from_iter(
            all.iter().filter(|(_, is_wanted)| *is_wanted).map(|&(name, _)| (name, name)),
        )
    };
    // Each stage of a life is watched before the one that leads to it, so that none is left half seen.
    let lasting = wanted(&[
        ("cpuhp_exit", features.totals && types.has_tracepoint("cpuhp_exit")),
        ("cgroup_release", features.totals && settings.unified_slot != ABSENT),
        ("sched_process_free", features.totals && settings.cpuacct_slot != ABSENT),
        ("cgroup_rmdir", true),
        ("cgroup_mkdir", true),
        ("signal_generate", has_memory && layout.victim_task_argument == ABSENT),
        ("mark_victim", has_memory),
    ]);
    let mut passing = wanted(&[
        ("cgroup_rename", true),
        ("cgroup_attach_task", true),
        ("sched_process_fork", true),
    ]);
    passing.extend(has_memory.then_some(("memcg_reclaim", RECLAIM_TRACEPOINT)));

    let attached = lasting.iter().chain(&passing).map(|(name, _)| *name);
    for name in attached.chain(["sweep", "complete_ending", "find_cpu_offset", TICK]) {
        let action = &format!("load the program {name}");
        program::<RawTracePoint>(&mut ebpf, name, action)?.load().attempting(action)?;
        tracing::debug!("loaded {name}");
    }
    load_typed(&mut ebpf, HOOK, &btf)?;
    let counts_time = settings.unified_slot != ABSENT || settings.cpuacct_slot != ABSENT;
    if sizes.waits > 0 && layout.task_run_delay != ABSENT && counts_time {
        // The accounting does not depend on it.
        let loaded = load_typed(&mut ebpf, PROBE, &btf).map(drop);
        let warn = |error: &_| tracing::warn!("`why` will not know who held a CPU: {error}");
        features.probe = loaded.inspect_err(warn).is_ok();
    }
    if sizes.splits > 0 && features.memcg_tracepoints && has_memory {
        for name in ["mod_memcg_lruvec_state", "mod_memcg_state"] {
            load_typed(&mut ebpf, name, &btf)?.attach().attempting(&format!("attach to {name}"))?;
        }
    }
    Ok(Loaded { ebpf, features, lasting, passing })
}

pub fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str, action: &str) -> Result<&'a mut P, BpfError>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    ebpf.program_mut(name).attempting(action)?.try_into().attempting(action)
}

/// It stays attached for as long as the link is held or pinned.
pub fn attach(ebpf: &mut Ebpf, (name, tracepoint): Attachment) -> Result<FdLink, BpfError> {
    let action = &format!("attach to {tracepoint}");
    let program = program::<RawTracePoint>(ebpf, name, action)?;
    let link = program.attach(tracepoint).and_then(|id| program.take_link(id));
    link.map(FdLink::from).attempting(action)
}

/// The same for a BTF tracepoint program.
pub fn attach_typed(ebpf: &mut Ebpf, name: &str) -> Result<FdLink, BpfError> {
    let action = &format!("attach to {name}");
    let program = program::<BtfTracePoint>(ebpf, name, action)?;
    program.attach().and_then(|id| program.take_link(id)).map(FdLink::from).attempting(action)
}

/// Loads the BTF tracepoint program that is named after its tracepoint.
fn load_typed<'a>(
    ebpf: &'a mut Ebpf,
    name: &str,
    btf: &Btf,
) -> Result<&'a mut BtfTracePoint, BpfError> {
    let action = &format!("load the program {name}");
    let program = program::<BtfTracePoint>(ebpf, name, action)?;
    program.load(name, btf).attempting(action)?;
    Ok(program)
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
