//! Costs that need the memory controller. A guest may be emulated, so only their ratios count.

mod drain;
mod hook;
mod memory;
mod peers;
mod programs;
mod rescue;
mod run;

// Emulated CPUs take turns, and each counts the other's turn as its own time.
use cgwarden_tests::{Cgroup, Process, keep_to_one_cpu};

const CONTAINERS: usize = 250;

/// A tenth of them work a little. They last as long as what is returned.
fn containers() -> (Vec<Process>, Vec<Cgroup>, Cgroup) {
    let top = Cgroup::new("bench");
    let containers = top.children(CONTAINERS);
    let workload = |n: usize| if n.is_multiple_of(10) { "serve --cpu 5ms" } else { "idle" };
    let start = |(n, it): (usize, &Cgroup)| it.start(&format!("workload {}", workload(n)));
    (containers.iter().enumerate().map(start).collect(), containers, top)
}
