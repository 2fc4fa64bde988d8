//! Observing without root.

use std::thread;

use cgwarden_tests::{
    Cgroup, MIB, Metrics, PORT, Process, cgwarden, command, eventually, fetch, number, run,
};
use rustix::process::{Gid, Resource, Rlimit, Uid, setrlimit};
use rustix::thread::{
    CapabilitySet, CapabilitySets, configure_capability_in_ambient_set, set_capabilities,
    set_keep_capabilities, set_thread_gid, set_thread_groups, set_thread_uid,
};

const PLACES: &str = "--socket /tmp/own/api.sock --state-dir /tmp/own";

/// Starts `cgwarden` as an ordinary user with `CAP_BPF` and `CAP_PERFMON`, and nothing more.
fn observer(arguments: &str) -> Process {
    let line = format!("cgwarden {arguments} {PLACES}");
    // To the kernel each thread has credentials of its own.
    let start = move || {
        let both = CapabilitySet::BPF | CapabilitySet::PERFMON;
        set_keep_capabilities(true).unwrap();
        set_thread_groups(&[]).unwrap();
        set_thread_gid(Gid::from_raw(1000)).unwrap();
        set_thread_uid(Uid::from_raw(1000)).unwrap();
        let sets = CapabilitySets { effective: both, permitted: both, inheritable: both };
        set_capabilities(None, sets).unwrap();
        both.iter().for_each(|one| configure_capability_in_ambient_set(one, true).unwrap());
        Process::spawn(command(&line))
    };
    thread::spawn(start).join().unwrap()
}

fn observe() {
    let held = Cgroup::new("held");
    let _holder = held.start("workload hold --mib 16");
    let stat = observer(&format!("stat {held} --calculator ebpf --count 1 --json")).wait();
    assert!(number(&stat.succeeds().row(&held), "memory_bytes") >= 16 * MIB);

    let mut daemon = observer("daemon");
    daemon.wait_until("it is ready", |_| fetch(PORT, "/readyz").is_some_and(|it| it.0 == 200));
    run(&format!("cat /proc/{}/status", daemon.pid()))
        .prints("CapEff:\t000000c000000000")
        .prints("Uid:\t1000\t1000");
    let metrics = Metrics::scrape();
    assert_eq!(metrics.value("cgwarden_agent_info", r#",calculator="hybrid""#), Some(1.0));
    assert_eq!(metrics.value("cgwarden_agent_in_control", ""), Some(0.0));
    assert!(metrics.of("cgwarden_memory_usage_bytes", &held) >= Some((16 * MIB) as f64));
    observer(&format!("diff {held} --duration 1s")).wait().succeeds();

    let brief = Cgroup::new("brief");
    brief.set_memory_limit(16 * MIB);
    brief.run("workload hog").exits(137);
    brief.remove();
    eventually("its record names the victim", || {
        let records = cgwarden(&format!("history {brief} --json {PLACES}")).succeeds().json();
        records.iter().any(|record| record["oom_victims"][0]["command"] == "workload")
    });
}

mod since_6_1 {
    #[test]
    fn cap_bpf_and_cap_perfmon_are_enough_to_observe() {
        super::observe();
    }
}

mod linux_5_10 {
    use super::*;

    #[test]
    fn the_maps_also_need_a_higher_limit_on_locked_memory() {
        let mut refused = observer("stat --calculator ebpf --count 1");
        refused.wait().exits(2).complains("LimitMEMLOCK");

        setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None }).unwrap();
        observe();
    }
}
