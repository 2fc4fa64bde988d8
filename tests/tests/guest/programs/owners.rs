//! The real programs as units and as Docker's containers.

use std::fs;

use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden, events, eventually, node, run};

use super::suite::{self, Site};
use crate::owned::{Owned, Owner};

fn all_survive(owner: Owner) {
    let rule = "limits.memory = '64Mi'\nautoscale.max.memory = '512Mi'";
    let _daemon =
        Daemon::start(&format!("[[rule]]\n{}\n{rule}", owner.start().selector("program-*")));
    for (name, program) in suite::ALL {
        node::drop_caches();
        let owned = Owned::start(owner, &format!("program-{name}"), "");
        owned.await_limit(64);
        let running = program.start(&owned, Site::FIRST);
        let (took, limit) = (running.round(), owned.cgroup.memory_limit().unwrap() / MIB);
        println!("{name}: {took:.1?}, under {limit} MiB");
    }
}

#[test]
fn all_survive_as_units() {
    all_survive(Owner::Systemd);
}

#[test]
fn all_survive_as_dockers_containers() {
    all_survive(Owner::Docker("systemd"));
}

#[test]
fn redis_restarts_with_all_its_data_and_needs_no_rescue() {
    let _daemon = Daemon::start(
        "[[rule]]\nunit = 'store'\nlimits.memory = '64Mi'\nautoscale.max.memory = '1Gi'",
    );
    let server =
        "redis-server --dir /data --save '' --rdbcompression no --enable-debug-command yes";
    fs::write(
        "/etc/systemd/system/store.service",
        format!("[Service]\nSlice=test.slice\nMemoryMax=64M\nExecStart={server}"),
    )
    .unwrap();
    let cgroup = Cgroup::at("/test.slice/store.service");
    let has_keys = |count: &str| run("redis-cli dbsize").stdout.trim() == count;
    run("systemctl start store").succeeds();
    eventually("it serves", || has_keys("0") && cgroup.read("memory.high") != "max");
    run("redis-cli debug populate 40000 key 4000").succeeds();
    run("redis-cli save").succeeds();
    eventually("it has settled", || cgroup.memory_limit() < Some(512 * MIB));
    let after = events("").last().unwrap()["sequence"].clone();

    run("systemctl restart store").succeeds();

    eventually("it has its data", || has_keys("40000"));
    let since =
        cgwarden(&format!("events --after {after}")).prints("with what its workload has needed");
    assert!(!since.stdout.contains("autoscaling") && cgroup.oom_kills() == 0, "{since}");
}

#[test]
fn a_jvm_sizes_its_heap_by_the_ceiling_only_if_it_is_open() {
    let _daemon = Daemon::start("");
    let job = "--set memory=128Mi --autoscale memory=1Gi";
    cgwarden(&format!("run {job} -- java -cp /srv Churn")).exits(1).complains("OutOfMemoryError");
    cgwarden(&format!("run {job} --autoscale-open -- java -cp /srv Churn")).succeeds();
}
