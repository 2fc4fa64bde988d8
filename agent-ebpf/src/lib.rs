//! The kernel programs.
//!
//! | Program | Tracepoint | Job |
//! |---|---|---|
//! | [`cpu`] | `sched_stat_runtime` | count CPU time, sample memory for [`watch`] |
//! | [`tick`] | `hrtimer_expire_entry` | sample memory for [`watch`], in place of [`cpu`] |
//! | [`lifecycle`] | `cgroup_mkdir`, `cgroup_rmdir`, `cgroup_rename` | open accounts, take last readings |
//! | [`endings`] | `cgroup_release`, `sched_process_free` | keep removed cgroups, with their last [`totals`] |
//! | [`arrivals`] | `sched_process_fork`, `cgroup_attach_task` | count the processes that join |
//! | [`reclaim`] | `mm_vmscan_memcg_reclaim_begin` | report memory pressure, sample memory for [`watch`] |
//! | [`oom`] | `mark_victim`, `signal_generate` | report OOM kills |
//! | [`split`] | `mod_memcg_lruvec_state`, `mod_memcg_state` | follow anon, file and swap, on request |
//! | [`waits`] | `sched_switch` | count run-queue waits by who held the CPU, while some cgroup waits much |
//! | [`sweep`] | none: the agent runs it | read every cgroup, busy or idle |
//!
//! On any target but BPF this crate is empty, so that workspace-wide commands work.

#![cfg_attr(target_arch = "bpf", no_std)]
#![cfg(target_arch = "bpf")]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "this target has no other way to add atomically")]
#![expect(unsafe_code, reason = "the verifier, not the compiler, checks these programs")]

mod account;
mod address;
mod arrivals;
mod cpu;
mod endings;
mod events;
mod kernel;
mod lifecycle;
mod oom;
mod per_cpu;
mod reclaim;
mod settings;
mod split;
mod sweep;
mod tick;
mod totals;
mod waits;
mod watch;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
