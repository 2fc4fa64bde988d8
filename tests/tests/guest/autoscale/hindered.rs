//! Rescues while a disk, another container or the daemon itself is stuck.

use std::fs;

use cgwarden_tests::{Cgroup, Daemon, MIB, Process, events, eventually, run};

/// Holds up every write to `/data`.
pub struct Frozen;

impl Frozen {
    pub fn new() -> Self {
        run("fsfreeze --freeze /data").succeeds();
        Self
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        run("fsfreeze --unfreeze /data");
    }
}

/// A daemon with its state in `/data`, which lets what is in `/scaled` grow from 64 MiB to 512.
pub fn daemon_on_data(preamble: &str) -> Daemon {
    for dir in ["/data/state", "/var/lib/cgwarden"] {
        fs::create_dir_all(dir).unwrap();
    }
    run("mount --bind /data/state /var/lib/cgwarden").succeeds();
    Daemon::start(&format!(
        "{preamble}\n[[rule]]\nmatch = '/scaled/*'\nlimits.memory = '64Mi'\nautoscale.max.memory = '512Mi'",
    ))
}

/// Puts one of a cgroup's files in `/data`, where a write to it can be held up.
pub fn move_to_data(cgroup: &Cgroup, file: &str) {
    fs::write("/data/file", "max").unwrap();
    run(&format!("mount --bind /data/file {}", cgroup.file(file).display())).succeeds();
}

pub fn await_brake(cgroup: &Cgroup) {
    eventually("it has a brake", || cgroup.read("memory.high").parse::<u64>().is_ok());
}

/// Has a container grow, so that its brake must be set again.
pub fn grow(cgroup: &Cgroup) -> Process {
    let holder = cgroup.start("workload hold --mib 56");
    eventually("it has grown", || cgroup.memory_limit() > Some(64 * MIB));
    holder
}

/// The names of its threads that are in uninterruptible sleep.
fn blocked_threads(daemon: &Daemon) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let stats = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("stat")).ok());
    stats.filter_map(|it| Some(it.split_once('(')?.1.split_once(") D ")?.0.to_owned())).collect()
}

mod v1 {
    use super::*;

    #[test]
    fn every_step_is_taken_while_the_state_is_frozen_and_none_is_refused() {
        let parent = Cgroup::create("/scaled");
        let cgroup = parent.child("job");
        let _daemon = daemon_on_data("");
        eventually("it is stored", || !events("--kind resized").is_empty());

        let frozen = Frozen::new();
        let mut holders = Vec::new();
        for _ in 0..3 {
            // Without a brake, only what stops short of the limit is sure to live.
            let limit = cgroup.memory_limit().unwrap();
            let room = limit * 9 / 10 - cgroup.number("memory.usage_in_bytes");
            holders.push(cgroup.start(&format!("workload hold --mib {}", room / MIB)));
            eventually("it has grown", || cgroup.memory_limit() > Some(limit));
        }
        drop(frozen);

        eventually("the steps are stored", || events("--kind resized").len() > 3);
        assert_eq!((events("--kind refused"), cgroup.oom_kills()), (vec![], 0));
    }
}

mod v2 {
    use cgwarden_tests::cgwarden;

    use super::*;

    #[test]
    fn growth_waits_at_its_brake_for_the_next_daemon() {
        let parent = Cgroup::create("/scaled");
        let cgroup = parent.child("job");
        let mut daemon = daemon_on_data("");
        await_brake(&cgroup);

        daemon.stop();
        let holder = cgroup.spawn("workload hold --mib 200");
        eventually("it is held back", || cgroup.field("memory.events", "high") > 0);
        daemon.restart();

        let _holder = holder.ready();
        assert!(cgroup.memory_limit() > Some(200 * MIB) && cgroup.oom_kills() == 0);
    }

    /// On older kernels a frozen disk can hold up the whole daemon.
    mod since_6_12 {
        use super::*;

        #[test]
        fn a_brake_that_is_slow_to_set_holds_up_no_other_container() {
            let parent = Cgroup::create("/scaled");
            let [slow, other] = ["slow", "other"].map(|name| parent.child(name));
            move_to_data(&slow, "memory.high");
            let daemon = daemon_on_data("");
            [&slow, &other].into_iter().for_each(await_brake);

            let _frozen = Frozen::new();
            let _holder = grow(&slow);
            eventually("the store and the brake are stuck", || blocked_threads(&daemon).len() > 1);

            other.run("workload spike --mib 400 --hold 1ms").succeeds();
        }

        #[test]
        fn a_loop_that_hangs_is_reported_and_leaves_no_brake() {
            let parent = Cgroup::create("/scaled");
            let cgroup = parent.child("job");
            move_to_data(&cgroup, "memory.max");
            let daemon = daemon_on_data("");
            await_brake(&cgroup);

            let frozen = Frozen::new();
            let _holder = cgroup.spawn("workload hold --mib 60");
            eventually("it hangs", || blocked_threads(&daemon).contains(&"control".to_owned()));

            eventually("it says so", || Daemon::fetch("/healthz").1.contains("control loop"));
            assert_eq!(Daemon::fetch("/healthz").0, 503);
            cgwarden("doctor").exits(1).prints("the control loop has been stuck");
            eventually("the brake is lifted", || cgroup.read("memory.high") == "max");
            drop(frozen);
            eventually("it is well again", || Daemon::fetch("/healthz").0 == 200);
        }
    }
}
