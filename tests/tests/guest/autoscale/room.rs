//! Growth on a node that is short of memory.

use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden, eventually, node, number};

use super::scaled;

/// A daemon, and `count` cgroups to which it has given a first limit and a ceiling.
fn many(count: usize, first: &str, ceiling: &str) -> (Daemon, Vec<Cgroup>) {
    let all = Vec::from_iter((0..count).map(|n| Cgroup::create(&format!("/many/{n}"))));
    let daemon = Daemon::start(&format!(
        "[[rule]]\nmatch = '/many/*'\nlimits.memory = '{first}'\nautoscale.max.memory = '{ceiling}'"
    ));
    eventually("all have a limit", || all.iter().all(|it| it.memory_limit().is_some()));
    (daemon, all)
}

#[test]
fn a_leak_dies_at_its_own_limit_and_a_bystander_lives() {
    let (mut daemon, cgroup) = scaled("", "limits.memory = '64Mi'\nautoscale.max.memory = '1Gi'");
    let outside = Cgroup::new("bystander");
    let mut bystander = outside.start("workload hold --mib 400");
    node::leave_available(300);
    node::times_run_out();

    cgroup.run("workload grow --mib 1000 --every 10ms").exits(137);

    assert!(bystander.is_running() && node::times_run_out() == 0);
    daemon.wait_for_log("the node has no more memory free");
}

#[test]
fn growth_that_lies_unused_goes_to_the_next_who_needs_it() {
    let (_daemon, all) = many(5, "48Mi", "384Mi");
    node::leave_available(700);

    for cgroup in &all {
        drop(cgroup.start("workload grow --mib 280 --every 10ms"));
    }

    assert!(all[0].memory_limit() < Some(280 * MIB));
}

#[test]
fn huge_pages_that_are_set_aside_are_no_capacity() {
    let _daemon = Daemon::start("accounting.interval = '200ms'");
    let capacity =
        || number(&cgwarden("queues --json").succeeds().json()[0]["max"], "memory_bytes");
    let before = capacity();

    node::leave_available(900);

    let pool = node::meminfo("Hugetlb") * 1024;
    eventually("the pool is left out", || capacity() == before - pool);
}

mod v2 {
    use cgwarden_tests::stat;

    use super::super::braked;
    use super::super::hindered::await_brake;
    use super::super::need::reader;
    use super::*;

    #[test]
    fn of_many_that_burst_at_once_those_that_fit_live() {
        let (_daemon, all) = many(30, "8Mi", "128Mi");
        all.iter().for_each(await_brake);
        node::leave_available(800);
        node::times_run_out();

        let mut jobs = Vec::from_iter(all.iter().map(|it| it.spawn("workload hold --mib 60")));

        for job in &mut jobs {
            eventually("it holds or has died", || !job.stdout().is_empty() || !job.is_running());
        }
        let living = jobs.iter_mut().map(|it| usize::from(it.is_running())).sum::<usize>();
        println!("{living} of 30 live");
        assert!(living >= 5 && node::times_run_out() == 0);
    }

    #[test]
    fn a_leak_stays_below_the_memory_high_of_its_parent() {
        let (_daemon, all) = many(1, "32Mi", "512Mi");
        let parent = Cgroup::at("/many");
        parent.write("memory.high", 128 * MIB);
        let late = parent.child("late");
        await_brake(&late);

        late.run("workload grow --mib 400 --every 40ms").exits(137);

        assert_eq!((parent.field("memory.events.local", "high"), all[0].oom_kills()), (0, 0));
    }

    #[test]
    fn a_leak_leaves_a_bystander_the_file_that_it_has_mapped() {
        let (_daemon, cgroup) = braked("", "1Gi");
        node::leave_available(400);
        let outside = Cgroup::new("bystander");
        let _reader = reader(&outside);
        eventually("it has been seen", || {
            stat(outside.path()).row(&outside)["memory_mapped_bytes"].as_u64() > Some(75 * MIB)
        });

        cgroup.run("workload grow --mib 1000 --every 10ms").exits(137);

        assert_eq!(outside.field("memory.stat", "workingset_refault_file"), 0);
    }

    #[test]
    fn containers_shows_the_time_that_a_brake_buys() {
        let (_daemon, cgroup) = braked("", "512Mi");

        let bought = number(&cgwarden("containers --json").succeeds().row(&cgroup), "brake_ns");

        assert!((1_500_000_000..3_500_000_000).contains(&bought), "{bought}");
        cgwarden("containers").succeeds().prints("BRAKE");
    }
}
