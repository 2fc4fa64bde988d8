use std::fs;

use cgwarden_tests::{Cgroup, Layout, MIB, eventually, machine, number, stat};

use super::ebpf_daemon;

/// Asserts that eBPF reads the kernel's figure to the byte, and returns it.
#[track_caller]
fn assert_read_exactly(cgroup: &Cgroup) -> u64 {
    let (row, kernel) = cgroup.stat_while_quiet("", Cgroup::memory);
    assert_eq!(
        (row["memory_source"].as_str(), number(&row, "memory_bytes")),
        (Some("ebpf"), kernel),
        "{row}"
    );
    kernel
}

#[test]
fn a_quiet_cgroup_and_its_parent_are_read_to_the_byte() {
    let _daemon = ebpf_daemon();
    let parent = Cgroup::new("quiet");
    let (heap, cache) = (parent.child("heap"), parent.child("cache"));
    let _holders = [heap.start("workload hold --mib 16"), cache.start("workload cache --mib 8")];

    assert!(assert_read_exactly(&heap) >= 16 * MIB);
    assert!(assert_read_exactly(&cache) >= 8 * MIB);
    assert!(assert_read_exactly(&parent) >= 24 * MIB);
}

#[test]
fn pages_freed_from_outside_an_idle_cgroup_show() {
    let _daemon = ebpf_daemon();
    let cgroup = Cgroup::new("idle");
    drop(cgroup.start("workload cache --mib 16 --file /data/idle"));
    assert!(assert_read_exactly(&cgroup) >= 16 * MIB);
    let cpu_time = cgroup.cpu_time();

    fs::remove_file("/data/idle").unwrap();

    eventually("the cache is freed", || cgroup.memory() < 4 * MIB);
    assert!(assert_read_exactly(&cgroup) < 4 * MIB);
    assert_eq!(cgroup.cpu_time(), cpu_time, "nothing may have run in it");
}

#[test]
fn the_working_set_leaves_out_inactive_file_pages() {
    let _daemon = ebpf_daemon();
    let cgroup = Cgroup::new("working-set");
    let _holders = [cgroup.start("workload hold --mib 8"), cgroup.start("workload cache --mib 16")];
    let key = if machine().layout == Layout::V2 { "inactive_file" } else { "total_inactive_file" };

    let (row, (usage, inactive)) =
        cgroup.stat_while_quiet("", |c| (c.memory(), c.field("memory.stat", key)));

    assert!(inactive > 8 * MIB, "only {inactive} bytes are inactive");
    assert_eq!(row["memory_source"], "ebpf");
    assert_eq!(number(&row, "working_set_bytes"), usage - inactive);
}

#[test]
fn limits_throttling_and_oom_kills_match_the_files() {
    let _daemon = ebpf_daemon();
    let cgroup = Cgroup::new("limited");
    assert_eq!(stat(cgroup.path()).row(&cgroup)["memory_limit_bytes"], "max");
    cgroup.set_memory_limit(16 * MIB);
    cgroup.run("workload hog").exits(137);
    match machine().layout {
        Layout::V2 => cgroup.write("cpu.max", "20000 100000"),
        _ => cgroup.write("cpu.cfs_quota_us", 20_000),
    }
    cgroup.run("workload spin --cpu 60ms").succeeds();

    let periods = |c: &Cgroup| ["nr_periods", "nr_throttled"].map(|key| c.field("cpu.stat", key));
    let (row, [periods, throttled]) = cgroup.stat_while_quiet("", periods);

    assert!(throttled > 0);
    assert_eq!(
        (&row["throttling_source"], &row["memory_source"]),
        (&"ebpf".into(), &"ebpf".into())
    );
    let fields = [
        "cpu_limit_millicores",
        "cpu_periods",
        "cpu_throttled_periods",
        "memory_limit_bytes",
        "oom_kills",
    ];
    assert_eq!(
        fields.map(|field| number(&row, field)),
        [200, periods, throttled, 16 * MIB, cgroup.oom_kills()]
    );
    assert!(cgroup.oom_kills() > 0 && number(&row, "memory_peak_bytes") >= 15 * MIB, "{row}");
}

mod v2 {
    use super::*;

    #[test]
    fn a_cgroup_without_the_controller_has_no_memory_reading() {
        let parent = Cgroup::new("bare");
        let child = parent.bare_child("child");
        let _holder = child.start("workload hold --mib 4");

        let stat = stat(&format!("{parent} --calculator ebpf"));

        assert!(number(&stat.row(&parent), "memory_bytes") >= 4 * MIB);
        assert_eq!(stat.row(&child).get("memory_bytes"), None);
        assert_eq!(stat.row(&child)["cpu_source"], "ebpf");
    }
}
