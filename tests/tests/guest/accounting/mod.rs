//! The kernel programs' numbers against the kernel's own.

mod cpu;
mod hierarchies;
mod memory;
mod overload;
mod peaks;
mod records;
mod restarts;

use cgwarden_tests::Daemon;

/// The configurations under which the hook is always attached, and never.
const BOTH_MODES: [&str; 2] = [WITH_HOOK, WITHOUT_HOOK];
const WITH_HOOK: &str = "accounting.hook_budget = '100%'";
const WITHOUT_HOOK: &str = "accounting.hook_budget = '0%'";

/// A daemon that cannot fall back, so that nothing hides a broken program.
fn ebpf_daemon() -> Daemon {
    Daemon::start_with("", "--calculator ebpf")
}
