//! How `diff` explains the gap between a cgroup's memory and the RSS of its processes.

use cgwarden_tests::{Cgroup, MIB, cgwarden, run};
use serde_json::Value;

/// The gap of `cgroup`, which must pass `--strict` with a small rest and add up exactly.
#[track_caller]
fn explained(cgroup: &Cgroup) -> Value {
    let diff = cgwarden(&format!("diff {cgroup} --duration 100ms --strict --json")).succeeds();
    let gap = diff.row(cgroup)["memory_gap"].clone();
    let sum = |parts: &str| parts.split(' ').map(|part| bytes(&gap, part)).sum::<i64>();
    let added = sum("rss mapped_elsewhere unmapped_cache unmapped_tmpfs")
        + sum("kernel socket swap_cache hugetlb rest");
    assert_eq!(added - sum("shared charged_elsewhere"), sum("memory"), "{gap}");
    assert_eq!(gap["verdict"], "explained", "{gap}");
    assert_mib(&gap, "rest", 0, 2);
    gap
}

fn bytes(gap: &Value, part: &str) -> i64 {
    gap[format!("{part}_bytes")].as_i64().unwrap()
}

#[track_caller]
fn assert_mib(gap: &Value, part: &str, mib: i64, slack_mib: u64) {
    let error = bytes(gap, part).abs_diff(mib * MIB.cast_signed());
    assert!(error <= slack_mib * MIB, "expected {mib} MiB of {part} in {gap}");
}

#[test]
fn forked_children_are_explained_by_sharing() {
    let cgroup = Cgroup::new("brood");
    let _brood = cgroup.start("workload brood --mib 300 --children 8");

    let gap = explained(&cgroup);

    assert_mib(&gap, "rss", 2700, 40);
    assert_mib(&gap, "shared", 2400, 40);
    assert_mib(&gap, "memory", 300, 12);
    // Nine sets of page tables.
    assert_mib(&gap, "kernel", 6, 2);
    let table = cgwarden(&format!("diff {cgroup} --duration 100ms")).succeeds().prints("-SHARED");
    assert!(table.stdout.lines().all(|line| line.len() <= 100), "{table}");
    println!("{}", table.stdout);
}

#[test]
fn a_file_in_tmpfs_is_explained_without_any_process() {
    let cgroup = Cgroup::new("tmpfs");
    // The mount goes with the test's namespace.
    let dir = tempfile::tempdir().unwrap().keep().display().to_string();
    run(&format!("mount -t tmpfs tmpfs {dir}")).succeeds();
    cgroup.run(&format!("dd if=/dev/zero of={dir}/file bs=1M count=100")).succeeds();

    let gap = explained(&cgroup);

    assert_mib(&gap, "unmapped_tmpfs", 100, 1);
    assert_mib(&gap, "unmapped_cache", 0, 1);
    assert_mib(&gap, "rss", 0, 0);
}

#[test]
fn clean_cache_is_explained_in_the_parent_too() {
    let parent = Cgroup::new("cache");
    let child = parent.child("reader");
    let _reader = child.start("workload cache --mib 64");

    for gap in [&parent, &child].map(explained) {
        assert_mib(&gap, "unmapped_cache", 64, 2);
        assert_mib(&gap, "unmapped_tmpfs", 0, 1);
    }
}

#[test]
fn memory_that_stayed_behind_when_its_process_moved_fails_only_under_strict() {
    let (old, new) = (Cgroup::new("old"), Cgroup::new("new"));
    let holder = old.start("workload hold --mib 64");
    new.adopt(holder.pid());
    let diff = |flags| cgwarden(&format!("diff {old} {new} --duration 100ms {flags}"));

    let lenient = diff("").succeeds().prints("UNEXPLAINED").prints("moved in").prints("moved out");
    let strict = diff("--strict --json").exits(1);

    println!("{}", lenient.stdout);
    for (cgroup, mib) in [(&old, 64), (&new, -64)] {
        assert_eq!(strict.row(cgroup)["verdict"], "disagree");
        assert_mib(&strict.row(cgroup)["memory_gap"], "rest", mib, 3);
    }
}
