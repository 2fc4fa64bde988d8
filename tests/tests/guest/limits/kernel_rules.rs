//! Where the kernel is particular: what it refuses to write, and whom it refuses to move or kill.

use cgwarden_tests::{Cgroup, Layout, machine};

use super::{limits, resize};

#[test]
fn a_request_of_no_cpu_gets_the_least_weight() {
    let cgroup = Cgroup::new("least");
    resize(&cgroup, "--request cpu=0").succeeds();

    let (file, least) =
        if machine().layout == Layout::V2 { ("cpu.weight", 1) } else { ("cpu.shares", 2) };
    assert_eq!(cgroup.number(file), least);
}

#[test]
fn a_request_may_not_exceed_a_limit_that_someone_else_set() {
    let cgroup = Cgroup::new("kept");
    cgroup.set_memory_limit(32 << 20);

    resize(&cgroup, "--request memory=64Mi").exits(1).complains("above the limit of 32Mi");
    resize(&cgroup, "--request memory=32Mi").succeeds();

    assert_eq!(limits(&cgroup), (None, Some(32)));
}

mod v2 {
    use cgwarden_tests::cgwarden;

    use super::*;

    #[test]
    fn a_cgroup_that_cannot_be_entered_is_not_blamed_on_the_command() {
        // Beside a threaded cgroup, an ordinary one can hold no process.
        let parent = Cgroup::create("/cgwarden");
        let sibling = parent.bare_child("threads");
        sibling.write("cgroup.type", "threaded");

        cgwarden("run --name job -- true").exits(125).complains("cannot enter the cgroup");
    }

    mod since_6_1 {
        use super::*;

        #[test]
        fn a_burst_above_the_new_quota_comes_down_to_it() {
            let cgroup = Cgroup::new("burst");
            resize(&cgroup, "--set cpu=1").succeeds();
            cgroup.write("cpu.max.burst", 80_000);

            resize(&cgroup, "--set cpu=200m").succeeds();

            assert_eq!(cgroup.read("cpu.max"), "20000 100000");
            assert_eq!(cgroup.number("cpu.max.burst"), 20_000);
        }
    }
}

mod v1 {
    use cgwarden_tests::MIB;

    use super::*;

    #[test]
    fn a_cpu_limit_below_a_descendants_is_refused_by_its_name() {
        let parent = Cgroup::new("floor");
        let child = parent.child("child");
        let grandchild = child.child("grandchild");
        grandchild.write("cpu.cfs_quota_us", 80_000);

        for flags in ["--set cpu=500m --dry-run", "--set cpu=500m"] {
            let cause = format!("{grandchild} below it is limited to cpu=800m");
            resize(&parent, flags).exits(1).complains(&cause);
        }
        assert_eq!(limits(&parent), (None, None));
        resize(&parent, "--set cpu=800m").succeeds();
    }

    #[test]
    fn a_cpu_limit_with_another_period_never_dips_below_a_descendants() {
        let parent = Cgroup::new("period");
        let child = parent.child("child");
        parent.write("cpu.cfs_period_us", 50_000);
        parent.write("cpu.cfs_quota_us", 50_000);
        child.write("cpu.cfs_quota_us", 80_000);

        resize(&parent, "--set cpu=900m").succeeds();

        assert_eq!(limits(&parent), (Some(900), None));
    }

    #[test]
    fn the_limit_with_swap_is_passed_in_both_directions() {
        const WITH_SWAP: &str = "memory.memsw.limit_in_bytes";
        let cgroup = Cgroup::new("swap");
        cgroup.set_memory_limit(32 * MIB);
        cgroup.write(WITH_SWAP, 32 * MIB);

        for mib in [64, 16] {
            resize(&cgroup, &format!("--set memory={mib}Mi")).succeeds();
            assert_eq!((limits(&cgroup).1, cgroup.number(WITH_SWAP)), (Some(mib), mib * MIB));
        }
        resize(&cgroup, "--limit memory=max").succeeds();
        assert_eq!(limits(&cgroup), (None, None));
    }
}

mod pure_v1 {
    use std::fs;

    use cgwarden_tests::{cgwarden, run};

    use super::*;

    /// The hybrid guest's kernel is too old for `cgroup.kill`, so this makes a hybrid host itself.
    #[test]
    fn a_process_that_left_only_the_cgroup2_directory_is_killed_too() {
        let job = Cgroup::at("/cgwarden/job");
        fs::create_dir("/tmp/unified").unwrap();
        run("mount -t cgroup2 cgroup2 /tmp/unified").succeeds();

        let script = "test -f /tmp/unified/cgwarden/job/cgroup.kill || exit 9; \
                      sleep 1000 & echo $! > /tmp/unified/cgroup.procs";
        cgwarden(&format!("run --name job -- sh -c '{script}'")).succeeds();

        assert!(!job.exists(), "{:?} survived", job.pids());
        fs::remove_dir("/tmp/unified/cgwarden").unwrap();
    }
}
