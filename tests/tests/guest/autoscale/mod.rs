//! Limits that move by themselves.

mod cpu;
mod first_victim;
pub mod hindered;
mod need;
mod neighbours;
mod rescue;
mod room;
mod start;

use cgwarden_tests::{Cgroup, Daemon, eventually};

/// A daemon, and the cgroup `/scaled`, to which it has given this rule.
fn scaled(preamble: &str, rule: &str) -> (Daemon, Cgroup) {
    let mut daemon = Daemon::start(&format!("{preamble}\n[[rule]]\nmatch = '/scaled'\n{rule}"));
    let cgroup = Cgroup::create("/scaled");
    daemon.wait_for_log("resized /scaled");
    (daemon, cgroup)
}

/// The same on v2, for memory from 64 MiB up to `ceiling`, once its brake is in place.
fn braked(preamble: &str, ceiling: &str) -> (Daemon, Cgroup) {
    let (daemon, cgroup) =
        scaled(preamble, &format!("limits.memory = '64Mi'\nautoscale.max.memory = '{ceiling}'"));
    eventually("it has a brake", || cgroup.read("memory.high") != "max");
    (daemon, cgroup)
}
