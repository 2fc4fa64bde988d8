//! The kernel programs' numbers against the kernel's own.

mod cpu;
mod hierarchies;
mod memory;
mod overload;
mod peaks;
mod records;

use cgwarden_tests::Daemon;

/// A daemon that cannot fall back, so that nothing hides a broken program.
fn ebpf_daemon() -> Daemon {
    Daemon::start_with("", "--calculator ebpf")
}
