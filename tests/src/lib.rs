//! The harness for tests of the real `cgwarden` binary against real kernels.
//!
//! Every helper panics, with what it saw, when it cannot do as asked. None of them works outside
//! `cargo xtask test`, so a stray `cargo test` cannot touch a host's cgroups.

pub mod bench;
mod cgroup;
pub mod cluster;
mod daemon;
mod http;
mod machine;
pub mod node;
mod outage;
mod output;
mod past;
mod process;
mod readings;
mod stat;
mod terminal;
mod wait;
pub mod walkthrough;

pub use self::cgroup::Cgroup;
pub use self::daemon::Daemon;
pub use self::http::{Metrics, PORT, fetch};
pub use self::machine::{
    Hierarchy, Layout, Machine, keep_to_one_cpu, machine, repetitions, slow_repetitions,
};
pub use self::outage::BpfOutage;
pub use self::output::Output;
pub use self::past::{events, history, record};
pub use self::process::{Process, cgwarden, command, run, unprivileged};
pub use self::readings::CpuLimit;
pub use self::stat::{number, stat};
pub use self::terminal::Terminal;
pub use self::wait::{eventually, eventually_some, poll_for};
pub use rustix::process::Signal;

/// Bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;
