//! What the daemon writes to its disk.

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cgwarden_tests::bench::Target::AtMost;
use cgwarden_tests::bench::{Series, require};
use cgwarden_tests::{Cgroup, MIB};

use super::agent_for;

/// Each lives for as long as it takes ten more to be made.
fn churn(subtree: &Cgroup, count: u32, a_second: u32) {
    let (began, top) = (Instant::now(), subtree.dir("cpuacct"));
    let dir = |number: u32| top.join(format!("docker-{:064x}.scope", u128::from(number) << 96));
    for number in 0..count + 10 {
        if number < count {
            fs::create_dir(dir(number)).expect("the subtree is ours");
        }
        if let Some(old) = number.checked_sub(10) {
            fs::remove_dir(dir(old)).expect("it is empty");
        }
        thread::sleep(
            (Duration::from_secs(number.into()) / a_second).saturating_sub(began.elapsed()),
        );
    }
}

#[test]
fn while_50_cgroups_end_each_second() -> ExitCode {
    let subtree = Cgroup::new("cgwarden-bench");
    let agent = agent_for(&subtree, "hybrid");
    churn(&subtree, 105_000, 2_000);
    churn(&subtree, 250, 50);
    assert!(agent.get("/v1/history?limit=1").contains(r#""matching":100"#), "the store is full");

    let before = agent.written_bytes();
    churn(&subtree, 3_000, 50);
    let mib = (agent.written_bytes() - before) as f64 / MIB as f64;

    require([Series(vec![mib]).judge("MiB written in a minute", AtMost(12.0))])
}
