//! The calculators other than `ebpf`.

mod cost;
mod default;
mod governor;
mod procfs;
mod reload;

use cgwarden_tests::{Cgroup, Daemon, MIB, number, stat, unprivileged};

#[test]
fn cgroupfs_gives_the_kernel_s_figures_without_any_privilege() {
    let cgroup = Cgroup::new("files");
    let _holder = cgroup.start("workload hold --mib 8");
    let _daemon = Daemon::start("accounting.calculator = ' CgroupFS '");
    cgroup.run("workload spin --cpu 20ms").succeeds();

    let (row, (cpu_time, memory)) = cgroup.stat_while_quiet("", |c| (c.cpu_time(), c.memory()));

    assert_eq!(
        (&row["cpu_source"], &row["memory_source"]),
        (&"cgroupfs".into(), &"cgroupfs".into())
    );
    assert_eq!(
        (number(&row, "cpu_usage_ns").into(), number(&row, "memory_bytes")),
        (cpu_time.as_nanos(), memory)
    );
    assert!(number(&row, "memory_anon_bytes") >= 7 * MIB);
    let alone = unprivileged(&format!("cgwarden stat {cgroup} --json --interval 10ms")).succeeds();
    assert_eq!(alone.row(&cgroup)["cpu_usage_ns"], row["cpu_usage_ns"]);
    assert_eq!(stat(&format!("{cgroup} --calculator procfs")).row(&cgroup)["cpu_source"], "procfs");
}
