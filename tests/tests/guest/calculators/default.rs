//! The `hybrid` calculator. A module of that name would keep its tests to the hybrid guest.

use cgwarden_tests::{
    Cgroup, Daemon, Layout, MIB, cgwarden, eventually, machine, number, run, stat,
};

#[test]
fn it_adds_to_ebpf_what_only_the_files_hold() {
    let _daemon = Daemon::start("");
    let cgroup = Cgroup::new("details");
    let _holders = [cgroup.start("workload hold --mib 16"), cgroup.start("workload cache --mib 8")];
    cgroup.run("workload spin --cpu 200ms").succeeds();

    cgroup.assert_counted_exactly("");
    let row = stat(&format!("{cgroup} --virtual")).row(&cgroup);

    assert_eq!(row["memory_source"], "ebpf");
    assert_eq!(
        (&row["cpu_split_source"], &row["memory_split_source"]),
        (&"cgroupfs".into(), &"cgroupfs".into())
    );
    assert!(number(&row, "cpu_user_ns") > 0, "{row}");
    assert!((15..20).contains(&(number(&row, "memory_anon_bytes") / MIB)), "{row}");
    assert!((7..12).contains(&(number(&row, "memory_file_bytes") / MIB)), "{row}");
    assert_eq!(row.get("cpu_pressure_some_ns").is_some(), machine().layout != Layout::V1, "{row}");
    assert_eq!((number(&row, "processes"), &row["processes_source"]), (2, &"procfs".into()));
    assert!(number(&row, "virtual_bytes") > number(&row, "rss_bytes"), "{row}");
}

#[test]
fn it_keeps_checking_itself_and_finds_no_drift() {
    let _daemon = Daemon::start("[accounting]\ninterval = '50ms'\ndetail_interval = '200ms'");
    let cgroup = Cgroup::new("checked");
    let _busy = [cgroup.start("workload spin"), cgroup.start("workload fork")];
    let findings = || Daemon::get("/v1/snapshot")["health"].take();

    eventually("it has checked against both", || {
        let checks = &findings()["self_check"];
        number(checks, "cgroupfs_checks") >= 5 && number(checks, "procfs_checks") >= 3
    });

    let health = findings();
    assert_eq!(
        ["cgroupfs_drift_ns", "procfs_drift_ns"].map(|field| number(&health["self_check"], field)),
        [0, 0]
    );
    assert_eq!(number(&health, "cgroups_on_files"), 0);
}

#[test]
fn without_bpf_it_polls_the_files_and_says_so() {
    let cgroup = Cgroup::new("fallback");
    let _spinner = cgroup.start("workload spin");
    run("mount -t tmpfs tmpfs /sys/kernel/btf").succeeds();

    let stat = stat(cgroup.path())
        .complains("polling the cgroup files")
        .complains("CONFIG_DEBUG_INFO_BTF");

    assert_eq!(stat.row(&cgroup)["cpu_source"], "cgroupfs");
    cgwarden(&format!("diff {cgroup} --duration 100ms")).exits(2).prints("vouch for itself");
    Daemon::start("").wait_for_log("polling the cgroup files");
}

mod newest {
    use super::*;

    #[test]
    fn a_fresh_split_follows_the_tracepoints_between_anchors() {
        let _daemon =
            Daemon::start("[accounting]\nfresh_split = ['/asks-*']\ndetail_interval = '1h'");
        let (asks, other) = (Cgroup::new("asks"), Cgroup::new("other"));
        let child = asks.child("child");
        assert_eq!(stat(asks.path()).row(&asks)["memory_split_source"], "ebpf");
        let assert_split = |at_least: [u64; 3]| {
            let row = stat(asks.path()).row(&asks);
            assert_eq!(row["memory_split_source"], "ebpf");
            for (item, at_least) in ["anon", "file", "shmem"].into_iter().zip(at_least) {
                let followed = number(&row, &format!("memory_{item}_bytes"));
                assert!(
                    followed >= at_least * MIB
                        && followed.abs_diff(asks.field("memory.stat", item)) < MIB,
                    "{item} in {row}"
                );
            }
        };

        let heap = child.start("workload hold --mib 32");
        let _cache = child.start("workload cache --mib 16");
        child.run("dd if=/dev/zero of=/dev/shm/blob bs=1M count=8").succeeds();
        assert_split([32, 24, 8]);
        drop(heap);
        assert_split([0, 24, 8]);

        assert_eq!(stat(other.path()).row(&other)["memory_split_source"], "cgroupfs");
    }
}
