//! Autoscaling beside the others who have a say: people, queues, parents and other writers.

use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden, eventually, number};

use super::scaled;

fn charged(resource: &str) -> u64 {
    number(&cgwarden("queues --json").succeeds().json()[0]["usage"], resource)
}

#[test]
fn a_resize_that_waits_neither_stops_growth_nor_is_lost() {
    let rule = "limits = { cpu = '50m', pids = 10 }\nautoscale.max.cpu = '200m'";
    let (_daemon, cgroup) = scaled("node.capacity = { cpu = 1, pids = 100 }", rule);
    let blocker = Cgroup::new("blocker");
    cgwarden(&format!("resize {blocker} --set pids=90")).succeeds();
    cgwarden("resize /scaled --set pids=50").exits(3);

    let _spinner = cgroup.start("workload spin");
    eventually("it has grown", || charged("cpu_millicores") == 200);
    drop(blocker);

    eventually("the resize is applied", || cgroup.read("pids.max") == "50");
    assert_eq!(cgroup.cpu_limit().unwrap().millicores(), 200);
}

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
    use super::super::cushioned;
    use super::*;

    #[test]
    fn a_limit_that_someone_else_has_raised_is_never_lowered_by_a_rescue() {
        let (mut daemon, cgroup) = cushioned("", "128Mi");
        cgroup.set_memory_limit(512 * MIB);

        let mut holder = cgroup.start("workload hold --mib 200");

        daemon.wait_for_log("something else changed its limit");
        assert!(holder.is_running());
        assert_eq!((cgroup.memory_limit(), &*cgroup.read("memory.high")), (Some(512 * MIB), "max"));
    }

    #[test]
    fn a_promotion_waits_for_the_size_that_the_container_has_grown_to() {
        let blocker = Cgroup::new("blocker");
        Daemon::configure("node.capacity.memory = '256Mi'");
        cgwarden(&format!("resize {blocker} --set memory=256Mi")).succeeds();
        let (_daemon, cgroup) = cushioned("node.capacity.memory = '256Mi'", "200Mi");
        let _holder = cgroup.start("workload hold --mib 190");

        cgwarden(&format!("resize {blocker} --set memory=128Mi")).succeeds();
        cgwarden("queues").succeeds().prints("short of memory=72Mi");

        drop(blocker);
        eventually("it is promoted", || charged("memory_bytes") == 200 * MIB);
    }

    #[test]
    fn a_rescue_is_a_change_that_can_be_undone_and_that_outdates_a_version() {
        let (mut daemon, cgroup) = cushioned("", "96Mi");
        let version = &cgwarden("containers --json").succeeds().row(&cgroup)["version"];
        drop(cgroup.start("workload hold --mib 70"));
        daemon.wait_for_log("to memory=96Mi");

        cgwarden(&format!("resize /scaled --set memory=80Mi --if-version {version}")).exits(1);
        cgwarden("resize /scaled --undo").succeeds();
        assert_eq!(cgroup.memory_limit(), Some(64 * MIB));
    }

    #[test]
    fn a_cushion_that_is_lifted_from_outside_comes_back() {
        let (_daemon, cgroup) = cushioned("", "128Mi");
        cgroup.write("memory.high", "max");
        eventually("it is back", || cgroup.read("memory.high") != "max");
    }

    #[test]
    fn two_queues_that_want_memory_end_at_their_fair_shares() {
        let rule = |name| {
            format!(
                "[[rule]]\nmatch = '/{name}'\nqueue = '{name}'\nlimits.memory = '32Mi'\n\
                 autoscale.max.memory = '1Gi'\n"
            )
        };
        let node = "node.capacity.memory = '256Mi'\nqueue = { a.weight = 2, b.weight = 1 }";
        let mut daemon = Daemon::start(&format!("{node}\n{}{}", rule("a"), rule("b")));
        let [a, b, bystander, blocker] = ["/a", "/b", "/bystander", "/blocker"].map(Cgroup::create);
        cgwarden("resize /bystander --set memory=16Mi").succeeds();
        cgwarden("resize /blocker --set memory=176Mi").succeeds();
        let limits = || [&a, &b, &bystander].map(|it| it.memory_limit().unwrap_or(0) / MIB);
        eventually("both are limited", || limits() == [32, 32, 16]);
        let _hungry = [&a, &b].map(|cgroup| {
            cgroup.start(&format!("workload fill {}", cgroup.dir("memory").display()))
        });
        ["/a waits", "/b waits"].into_iter().for_each(|line| daemon.wait_for_log(line));

        drop(blocker);

        eventually("the node is full again", || charged("memory_bytes") == 256 * MIB);
        assert_eq!(limits(), [160, 80, 16]);
    }
}
