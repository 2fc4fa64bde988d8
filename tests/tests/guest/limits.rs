//! Limits and resizes, checked against the kernel's own files.

mod in_effect;
mod jobs;
mod kernel_rules;
mod recovery;
mod resize;
mod rules;
mod run;

use cgwarden_tests::{Cgroup, MIB, Output, cgwarden};

fn resize(cgroup: &Cgroup, flags: &str) -> Output {
    cgwarden(&format!("resize {cgroup} {flags}"))
}

/// Its limits, in millicores and mebibytes.
fn limits(cgroup: &Cgroup) -> (Option<u128>, Option<u64>) {
    (cgroup.cpu_limit().map(|limit| limit.millicores()), cgroup.memory_limit().map(|b| b / MIB))
}
