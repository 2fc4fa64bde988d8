//! What `diff` concludes. That it agrees on ordinary workloads is among the accounting tests.

mod churn;
mod memory;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use cgwarden_tests::{Cgroup, cgwarden, stat};

#[test]
fn a_machine_without_cgroups_has_nothing_to_compare() {
    cgwarden("diff --duration 10ms").exits(2).prints("nothing to compare");
}

#[test]
fn the_files_are_not_compared_with_themselves() {
    let cgroup = Cgroup::new("itself");
    let _spinner = cgroup.start("workload spin");

    cgwarden(&format!("diff {cgroup} --calculator cgroupfs --duration 100ms"))
        .exits(2)
        .prints("vouch for itself");
}

#[test]
fn it_works_without_a_daemon() {
    let cgroup = Cgroup::new("alone");
    let _spinner = cgroup.start("workload spin");

    cgwarden(&format!("diff {cgroup} --duration 200ms"))
        .succeeds()
        .prints("OK: the sources agree on 1 of 1");
}

#[test]
fn names_that_are_not_utf8_stay_apart() {
    let parent = Cgroup::new("bytes");
    let dirs = [b"a\xfe", b"a\xff"].map(|name| parent.dir("cpuacct").join(OsStr::from_bytes(name)));
    dirs.iter().try_for_each(fs::create_dir).unwrap();

    let stat = stat(&format!("{parent} --virtual"));
    let diff = cgwarden(&format!("diff {parent} --duration 10ms --json"));
    dirs.iter().try_for_each(fs::remove_dir).unwrap();

    for cgroup in [format!("{parent}/a\nfe"), format!("{parent}/a\nff")] {
        assert_eq!(stat.row(&cgroup)["processes"], 0);
        assert_eq!(diff.row(&cgroup)["verdict"], "agree");
    }
}

mod linux_5_10 {
    use super::*;

    #[test]
    fn untraced_real_time_is_a_disagreement_with_its_cause() {
        let cgroup = Cgroup::new("fifo");
        let _spinner = cgroup.start("workload spin --fifo");

        let diff = cgwarden(&format!("diff {cgroup} --calculator ebpf --duration 500ms"));

        diff.exits(1).prints("DISAGREE").prints("SCHED_FIFO").prints("but its processes");
    }

    #[test]
    fn hybrid_has_real_time_from_the_kernel_s_totals() {
        let cgroup = Cgroup::new("fifo");
        let _spinner = cgroup.start("workload spin --fifo");

        cgwarden(&format!("diff {cgroup} --duration 500ms")).succeeds();
    }
}
