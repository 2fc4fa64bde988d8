use std::fs;

use cgwarden_tests::{Cgroup, Daemon, MIB, Process, cgwarden, command, eventually, run};

use super::{charged, memory, start, waiting};

const NODE: &str = "node.capacity.memory = '128Mi'";

#[test]
fn a_pending_resize_can_be_replaced_cancelled_and_waited_for() {
    let _daemon = Daemon::start(NODE);
    let _jobs = [start("job", "--set memory=32Mi"), start("other", "--set memory=96Mi")];
    let wait_for = |size: &str| {
        let mut waiter =
            Process::spawn(command(&format!("cgwarden resize job --wait --set memory={size}")));
        waiter.wait_until("it says why it waits", |it| it.stderr().contains("is waiting"));
        waiter
    };

    let mut replaced = wait_for("64Mi");
    cgwarden("resize job --set memory=1Gi").exits(1).complains("the node has 128Mi");
    cgwarden("resize job --set memory=80Mi --dry-run").exits(3).prints("would queue");
    assert_eq!(waiting()[0]["wanted"]["memory_bytes"], 32 * MIB);
    cgwarden("resize job --set memory=48Mi").exits(3);
    replaced.wait().exits(1).complains("replaced");
    cgwarden("resize job --cancel").succeeds().prints("cancelled");
    cgwarden("resize job --cancel").exits(2).complains("no resize pending");

    let mut waiter = wait_for("64Mi");
    cgwarden("resize other --set memory=64Mi").succeeds();
    waiter.wait().succeeds();
    assert_eq!((memory("job"), charged()), (Some(64), 128));
}

#[test]
fn a_second_writer_is_reported_once_and_not_fought() {
    let mut daemon = Daemon::start("[[rule]]\nmatch = '/ruled'\nlimits.memory = '32Mi'");
    let cgroup = Cgroup::create("/ruled");
    daemon.wait_for_log("resized /ruled");

    cgroup.set_memory_limit(64 * MIB);

    daemon.wait_for_log("changed its limit of memory from 32Mi to 64Mi");
    cgwarden("stat --count 3 --interval 100ms").succeeds();
    assert_eq!(cgwarden("events --kind drift --json").succeeds().json().len(), 1);
    let listed = cgwarden("containers --json").succeeds().row(&cgroup);
    assert_eq!(listed["size"]["limits"]["memory_bytes"], 64 * MIB);
    daemon.restart();
    daemon.wait_for_log("changed its limit");
    cgwarden("resize /ruled --request memory=16Mi").succeeds();
    assert_eq!(cgroup.memory_limit(), Some(64 * MIB));
}

mod v2 {
    use super::*;

    #[test]
    fn an_opportunistic_container_is_charged_nothing_until_it_is_promoted() {
        let _daemon = Daemon::start(NODE);
        let _holder = start("holder", "--set memory=128Mi");
        let _guest = start("guest", "--class opportunistic --set cpu=1,memory=64Mi");
        let promise = |name| {
            ["cpu.weight", "memory.low"]
                .map(|file| Cgroup::at(&format!("/cgwarden/{name}")).number(file))
        };
        assert_eq!((promise("guest"), memory("guest"), charged()), ([1, 0], Some(64), 128));

        cgwarden("resize guest --class guaranteed").exits(3);
        cgwarden("resize holder --class opportunistic").succeeds();

        eventually("it is promoted", || promise("guest") == [100, 64 * MIB]);
        assert_eq!((promise("holder")[1], memory("holder"), charged()), (0, Some(128), 64));
    }

    #[test]
    fn a_stuck_write_holds_up_nothing_else_and_is_rolled_back() {
        let cgroup = Cgroup::new("stuck");
        // A copy of the file on a frozen disk stands in for a write that the kernel blocks.
        fs::write("/data/limit", "max").unwrap();
        run(&format!("mount --bind /data/limit {}", cgroup.file("pids.max").display())).succeeds();
        let mut daemon = Daemon::start(&format!("{NODE}\nnode.confirm_timeout = '500ms'"));
        cgwarden(&format!("resize {cgroup} --set memory=32Mi,pids=100")).succeeds();
        run("fsfreeze --freeze /data").succeeds();

        let stuck = cgwarden(&format!("resize {cgroup} --set memory=96Mi,pids=200"));
        let (bystander, held) = (cgwarden("run --set memory=16Mi -- true"), charged());
        run("fsfreeze --unfreeze /data").succeeds();

        stuck.exits(1).complains("not confirmed within 500ms");
        assert_eq!((bystander.status, held), (0, 96));
        daemon.wait_for_log("rolled back");
        assert_eq!(
            (cgroup.memory_limit(), cgroup.number("pids.max"), charged()),
            (Some(32 * MIB), 100, 32)
        );
    }
}
