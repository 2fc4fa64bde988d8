//! A resize takes effect whatever else limits the workload, and changes nothing else.

use std::time::Duration;

use cgwarden_tests::{Cgroup, Layout, MIB, machine};

use super::{limits, resize};

#[test]
fn a_child_with_the_same_limits_rises_along() {
    let parent = Cgroup::new("outer");
    let child = parent.child("container");
    resize(&parent, "--set cpu=200m,memory=32Mi,pids=10").succeeds();
    child.set_memory_limit(32 * MIB);
    child.write("pids.max", 10);
    match machine().layout {
        Layout::V2 => child.write("cpu.max", 20_000),
        _ => child.write("cpu.cfs_quota_us", 20_000),
    }

    resize(&parent, "--set cpu=1,memory=128Mi,pids=50").succeeds();

    assert_eq!((limits(&child), child.number("pids.max")), ((Some(1000), Some(128)), 50));
    child.run("workload spike --mib 100 --hold 1ms").succeeds();
}

#[test]
fn an_only_child_with_a_lower_limit_of_its_own_is_named() {
    let parent = Cgroup::new("outer");
    let child = parent.child("container");
    parent.set_memory_limit(64 * MIB);
    child.set_memory_limit(32 * MIB);

    resize(&parent, "--set memory=128Mi").succeeds().complains(&format!("{child} keeps its own"));

    assert_eq!(limits(&child).1, Some(32));
}

#[test]
fn a_child_with_a_size_of_its_own_is_named_and_left_alone() {
    let parent = Cgroup::new("pool");
    let child = parent.child("managed");
    parent.set_memory_limit(64 * MIB);
    resize(&child, "--set memory=64Mi").succeeds();

    resize(&parent, "--set memory=128Mi").succeeds().complains(&format!("{child} keeps its own"));

    assert_eq!(limits(&child).1, Some(64));
}

#[test]
fn of_two_children_that_repeat_the_limit_one_is_named() {
    let parent = Cgroup::new("outer");
    let children = parent.children(2);
    children.iter().chain([&parent]).for_each(|it| it.set_memory_limit(64 * MIB));

    resize(&parent, "--set memory=128Mi").succeeds().complains("keeps its own");
}

#[test]
fn a_cpu_period_stays_through_a_resize_and_its_undoing() {
    let cgroup = Cgroup::new("period");
    if machine().layout == Layout::V2 {
        cgroup.write("cpu.max", "5000 10000");
    } else {
        cgroup.write("cpu.cfs_period_us", 10_000);
        cgroup.write("cpu.cfs_quota_us", 5_000);
    }
    let found = || cgroup.cpu_limit().map(|it| (it.millicores(), it.period));

    resize(&cgroup, "--set cpu=1").succeeds();
    assert_eq!(found(), Some((1000, Duration::from_millis(10))));

    resize(&cgroup, "--undo").succeeds();
    assert_eq!(found(), Some((500, Duration::from_millis(10))));
}

#[test]
fn an_amount_with_a_sign_or_a_multiple_starts_from_the_limit_that_is_there() {
    let cgroup = Cgroup::new("relative");
    resize(&cgroup, "--set memory=+100Mi").exits(1).complains("no memory limit to start from");
    cgroup.set_memory_limit(256 * MIB);

    for (amount, mib) in [("+100Mi", 356), ("-156Mi", 200), ("2x", 400), ("0.5X", 200)] {
        resize(&cgroup, &format!("--set memory={amount}")).succeeds();
        assert_eq!(limits(&cgroup).1, Some(mib));
    }
    resize(&cgroup, "--set memory=-1Gi").exits(1).complains("below zero");
}

mod since_6_1 {
    use super::*;

    #[test]
    fn an_idle_cgroup_gets_its_limits_and_stays_idle() {
        let cgroup = Cgroup::new("idle");
        cgroup.write("cpu.idle", 1);

        resize(&cgroup, "--set cpu=500m,memory=64Mi").succeeds();

        assert_eq!((limits(&cgroup), cgroup.number("cpu.idle")), ((Some(500), Some(64)), 1));
    }
}

mod v2 {
    use super::*;

    #[test]
    fn a_memory_high_of_its_own_rises_along() {
        let cgroup = Cgroup::new("high");
        cgroup.set_memory_limit(64 * MIB);
        cgroup.write("memory.high", 48 * MIB);

        resize(&cgroup, "--set memory=256Mi").succeeds();

        assert_eq!(cgroup.number("memory.high"), 192 * MIB);
        cgroup.run("workload spike --mib 150 --hold 1ms").succeeds();
    }

    #[test]
    fn so_does_one_that_was_the_only_limit() {
        let cgroup = Cgroup::new("high");
        cgroup.write("memory.high", 48 * MIB);

        resize(&cgroup, "--set memory=256Mi").succeeds();

        assert_eq!(cgroup.number("memory.high"), 256 * MIB);
    }
}
