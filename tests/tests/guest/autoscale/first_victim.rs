//! A bystander that takes the memory which has been lent.

use std::fs;

use cgwarden_tests::{Cgroup, Daemon, Process, cgwarden, eventually, node};

use super::scaled;

/// More than is left on the node, and less than that with the loan.
const BYSTANDER: &str = "workload grow --mib 280 --every 10ms";

fn is_marked(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap() != "0\n"
}

/// A container with a small process, and a large one that lives on a loan. The node has `available` MiB.
fn borrowing(available: u64) -> (Daemon, Cgroup, [Process; 2]) {
    let (daemon, cgroup) = scaled("", "limits.memory = '64Mi'\nautoscale.max.memory = '512Mi'");
    let both = ["hold --mib 1", "grow --mib 200 --every 15ms"]
        .map(|it| cgroup.start(&format!("workload {it}")));
    eventually("they are marked", || both.iter().map(Process::pid).all(is_marked));
    node::leave_available(available);
    node::times_run_out();
    (daemon, cgroup, both)
}

#[test]
fn the_largest_borrower_dies_before_the_node_runs_out() {
    let (mut daemon, _cgroup, [mut small, mut large]) = borrowing(160);

    let outside = Cgroup::new("bystander");
    let mut bystander = outside.start(BYSTANDER);

    assert_eq!(node::times_run_out(), 0);
    large.wait().exits(137);
    assert!(small.is_running() && bystander.is_running());
    let told = format!("killed workload (pid {}) in /scaled, as the node had only", large.pid());
    daemon.wait_for_log(&told);
    eventually("`why` tells of it", || {
        let answer = cgwarden("why /scaled").stdout;
        let answer = Vec::from_iter(answer.split_whitespace()).join(" ");
        answer.contains(&told) && answer.contains("It lived on lent memory")
    });
}

#[test]
fn run_says_why_its_command_was_killed_and_what_to_ask_for() {
    let _daemon = Daemon::start("");
    let run = "run --name job --set memory=64Mi --autoscale memory=512Mi --";
    let mut job = Process::start(&format!("cgwarden {run} workload grow --mib 200 --every 15ms"));
    let cgroup = Cgroup::at("/cgwarden/job");
    eventually("it is marked", || cgroup.pids().into_iter().all(is_marked));
    node::leave_available(160);

    let outside = Cgroup::new("bystander");
    let _bystander = outside.start(BYSTANDER);

    job.wait().exits(137).complains("; cgwarden killed workload").complains("; next time ask for");
    let again = cgwarden(&format!("{run} true")).succeeds();
    assert!(!again.stderr.contains("killed"), "{}", again.stderr);
}

mod newest {
    use cgwarden_tests::Signal;

    use super::*;

    /// What a process leaves behind lies on its CPU's own list, and the kernel runs out beside it.
    #[test]
    fn memory_that_has_only_just_been_freed_is_not_counted_on() {
        let (_daemon, _cgroup, [_small, mut large]) = borrowing(240);
        let outside = Cgroup::new("bystander");
        outside.start("workload hold --mib 100").stop(Signal::KILL);

        let mut bystander = outside.start("workload grow --mib 330 --every 10ms");

        assert_eq!(node::times_run_out(), 0);
        large.wait().exits(137);
        assert!(bystander.is_running());
    }
}

mod v2 {
    use super::*;

    #[test]
    fn while_there_is_swap_nobody_dies() {
        node::add_swap();
        let (_daemon, _cgroup, mut both) = borrowing(160);

        let outside = Cgroup::new("bystander");
        let _bystander = outside.start(BYSTANDER);

        assert!(both.iter_mut().all(Process::is_running));
    }

    /// The kernel may go on to kill the bystander too, so nothing is asked of that.
    #[test]
    fn a_group_is_left_to_the_kernel_which_takes_it_though_it_is_the_smaller() {
        let (_daemon, cgroup, both) = borrowing(300);
        cgroup.write("memory.oom.group", 1);

        let outside = Cgroup::new("bystander");
        let _bystander = outside.spawn("workload grow --mib 420 --every 10ms");

        for mut process in both {
            process.wait().exits(137);
        }
        assert!(node::times_run_out() > 0);
    }
}
