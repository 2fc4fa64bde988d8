//! Autoscaling beside the others who have a say: parents and other writers.

use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden, eventually};

#[test]
fn growth_goes_as_far_as_the_parent_allows() {
    let parent = Cgroup::create("/parent");
    cgwarden("resize /parent --limit cpu=150m --request cpu=0").succeeds();
    let mut daemon =
        Daemon::start("[[rule]]\nmatch = '/parent/*'\nlimits.cpu = '100m'\nautoscale.max.cpu = 1");
    let child = parent.child("child");
    daemon.wait_for_log("resized /parent/child");

    let _spinner = child.start("workload spin");

    daemon.wait_for_log("beyond cpu=150m: a cgroup above it allows no more");
}

mod v2 {
    use super::super::braked;
    use super::*;

    #[test]
    fn a_limit_that_someone_else_has_raised_is_never_lowered_by_a_rescue() {
        let (mut daemon, cgroup) = braked("", "128Mi");
        cgroup.set_memory_limit(512 * MIB);

        let mut holder = cgroup.start("workload hold --mib 200");

        daemon.wait_for_log("something else changed its limit");
        assert!(holder.is_running());
        assert_eq!((cgroup.memory_limit(), &*cgroup.read("memory.high")), (Some(512 * MIB), "max"));
    }

    #[test]
    fn a_brake_that_is_lifted_from_outside_comes_back() {
        let (_daemon, cgroup) = braked("", "128Mi");
        cgroup.write("memory.high", "max");
        eventually("it is back", || cgroup.read("memory.high") != "max");
    }
}
