//! What a command costs the daemon follows what it asked for, not how many cgroups there are.

use std::fs;

use cgwarden_tests::{
    Cgroup, Daemon, Layout, cgwarden, eventually, history, machine, number, record, stat,
};
use serde_json::Value;

const BYSTANDERS: usize = 300;

/// A daemon that makes no pass unasked.
fn daemon(calculator: &str) -> Daemon {
    let config = "[accounting]\ninterval = '1h'\ndetail_interval = '1h'";
    let daemon = Daemon::start_with(config, &format!("--calculator {calculator}"));
    // The first `run` makes the parent of all, which is news.
    cgwarden("run -- true").succeeds();
    Daemon::get("/v1/snapshot?fresh=true");
    daemon
}

/// How many times the daemon calls `read` and its like meanwhile.
fn reads_during(daemon: &Daemon, action: impl FnOnce()) -> usize {
    let reads = || {
        let io = fs::read_to_string(format!("/proc/{}/io", daemon.pid())).unwrap();
        io.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse::<usize>().unwrap()
    };
    let before = reads();
    action();
    reads() - before
}

#[test]
fn run_and_stat_read_no_files_of_other_cgroups() {
    let top = Cgroup::new("crowd");
    let crowd = top.children(BYSTANDERS);
    for calculator in ["hybrid", "cgroupfs"] {
        let daemon = daemon(calculator);

        let run = reads_during(&daemon, || drop(cgwarden("run -- true").succeeds()));
        let stat = reads_during(&daemon, || {
            assert!(stat(crowd[0].path()).row(&crowd[0]).get("memory_anon_bytes").is_some());
        });

        println!("{calculator}: {run} reads for run, {stat} for stat");
        assert!(run < BYSTANDERS && stat < BYSTANDERS, "{calculator}: run {run}, stat {stat}");
    }
}

#[test]
fn run_gets_an_exact_record_without_a_whole_pass() {
    for calculator in ["hybrid", "ebpf", "cgroupfs"] {
        let _daemon = daemon(calculator);
        let last_pass = || number(&Daemon::get("/v1/snapshot"), "monotonic_ns");
        let parent = Cgroup::at("/cgwarden");
        let (pass_before, time_before) = (last_pass(), parent.cpu_time());

        let line =
            format!("run --json --name {calculator} --set memory=64Mi -- workload spin --cpu 30ms");
        let output = cgwarden(&line).succeeds();

        assert_eq!(last_pass(), pass_before, "{calculator}");
        let printed: Value = serde_json::from_str(output.stderr.lines().last().unwrap()).unwrap();
        let used = (parent.cpu_time() - time_before).as_nanos();
        assert!(
            u128::from(number(&printed, "cpu_usage_ns")).abs_diff(used) < 2_000,
            "{used}: {printed}"
        );
        assert_eq!(printed["incomplete"], false);
        assert_eq!(number(&printed, "memory_limit_bytes"), 64 << 20);
        let lacks_peak = calculator == "cgroupfs"
            && machine().layout == Layout::V2
            && !parent.file("memory.peak").exists();
        assert_eq!(printed["memory_peak_bytes"].as_u64() > Some(0), !lacks_peak, "{printed}");

        // The daemon's own notice of that end is stored no later than this one.
        let later = Cgroup::new("later");
        Daemon::get("/v1/snapshot?fresh=true");
        later.remove();
        eventually("a later record is stored", || {
            Daemon::get("/v1/snapshot?fresh=true");
            !history(later.path()).is_empty()
        });
        let stored = record(format!("/cgwarden/{calculator}"));
        assert!(
            stored.as_object().unwrap().iter().all(|(field, it)| printed[field] == *it),
            "{stored}"
        );
        let (row, kernel) = parent.stat_while_quiet("", Cgroup::cpu_time);
        assert!(
            u128::from(number(&row, "cpu_usage_ns")).abs_diff(kernel.as_nanos()) < 2_000,
            "{row}"
        );
    }
}
