use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden, eventually};

use super::scaled;

#[test]
fn a_container_past_its_threshold_grows_and_its_slack_goes_back_to_the_floor() {
    let rule = "limits.memory = '64Mi'\nautoscale = { max.memory = '256Mi', min.memory = '32Mi', window = '2s' }";
    let (_daemon, cgroup) = scaled(
        "accounting = { interval = '200ms', peak_window = '1s' }",
        &rule.replace("2s", "1h"),
    );
    let holder = cgroup.start("workload hold --mib 56");
    eventually("it has grown", || cgroup.memory_limit() >= Some(96 * MIB));

    Daemon::configure(&format!("[[rule]]\nmatch = '/scaled'\n{rule}"));
    eventually("it has given back what it does not need", || {
        cgroup.memory_limit() < Some(96 * MIB)
    });
    assert!(cgroup.memory_limit() > Some(64 * MIB) && cgroup.oom_kills() == 0);

    drop(holder);
    eventually("it is at its floor", || cgroup.memory_limit() == Some(32 * MIB));
}

/// No pass comes that could see it. On v1 there is no brake either, so only the tick can. The last
/// quarter of a large limit lasts for many of those.
#[test]
fn without_the_hook_a_threshold_still_raises_an_alarm() {
    let _daemon = Daemon::start("accounting = { hook_budget = '0%', interval = '1h' }");

    cgwarden("run --set memory=512Mi --autoscale memory=1Gi -- workload spike --mib 560")
        .succeeds();

    let rescues = cgwarden("events --kind resized --json").succeeds().json();
    assert!(rescues.iter().any(|it| it["readings"]["alarm_to_limit_ns"].is_u64()), "{rescues:?}");
}

#[test]
fn a_dry_run_logs_the_same_decisions_and_writes_nothing() {
    let rule =
        "[[rule]]\nmatch = '/scaled'\nlimits.memory = '64Mi'\nautoscale.max.memory = '128Mi'";
    let mut daemon = Daemon::start_with(rule, "--dry-run");
    let cgroup = Cgroup::create("/scaled");
    daemon.wait_for_log("would resize /scaled");

    let _holder = cgroup.start("workload hold --mib 150");

    daemon.wait_for_log("to memory=128Mi");
    daemon.wait_for_log("ceiling reached");
    assert_eq!(cgroup.memory_limit(), None);
    assert!(!cgroup.file("memory.high").exists() || cgroup.read("memory.high") == "max");
    assert!(cgwarden("events --kind resized --json").succeeds().json().is_empty());
}

mod v1 {
    use super::*;

    #[test]
    fn a_container_without_a_brake_has_the_hook_whatever_that_costs() {
        let daemon = Daemon::start(
            "accounting = { hook_budget = '0.0001%', interval = '1s', detail_interval = '1s' }\n\
             [[rule]]\nmatch = '/scaled'\nlimits.memory = '128Mi'\nautoscale.max.memory = '1Gi'",
        );
        eventually("the hook is too dear", || !daemon.has_hook());

        let cgroup = Cgroup::create("/scaled");
        eventually("it is back", || daemon.has_hook());
        let grower = cgroup.start("workload grow --mib 400 --every 10ms");

        assert!(daemon.has_hook() && cgroup.memory_limit() > Some(400 * MIB));
        cgwarden("doctor").prints("stays for an autoscaled container without a brake");
        drop((grower, cgroup));
        eventually("it has gone again", || !daemon.has_hook());
    }
}

mod v2 {
    use std::time::{Duration, Instant};

    use cgwarden_tests::{
        BpfOutage, Process, Signal, command, machine, number, poll_for, slow_repetitions,
    };

    use super::super::braked;
    use super::*;

    const SPRINT: &str = "--set memory=64Mi -- workload spike --mib 400 --hold 1ms";

    #[test]
    fn growth_at_full_speed_is_rescued_every_time_and_killed_without_autoscaling() {
        let _daemon = Daemon::start("");
        let runs = slow_repetitions(3, 100);
        for _ in 0..runs {
            cgwarden(&format!("run --autoscale memory=512Mi {SPRINT}")).succeeds();
            cgwarden(&format!("run {SPRINT}")).exits(137).complains("by the OOM killer");
        }

        let rescues = cgwarden("events --kind resized --json").succeeds().json();
        let by_alarm =
            rescues.iter().filter(|event| event["readings"]["alarm_to_limit_ns"].is_u64()).count();
        assert!(by_alarm >= runs, "eBPF raised only {by_alarm} of {} alarms", rescues.len());
        println!(
            "0 of {runs} killed, with {} rescues, {by_alarm} of them on an alarm",
            rescues.len()
        );
    }

    /// No pass comes that could see the burst.
    #[test]
    fn once_ebpf_has_failed_memory_events_raise_the_alarm() {
        let outage = BpfOutage::install();
        let mut daemon = Daemon::start("accounting.interval = '1h'");
        outage.set(true);
        Daemon::get("/v1/snapshot?fresh=true");
        daemon.wait_for_log("in place of eBPF");

        cgwarden(&format!("run --autoscale memory=512Mi {SPRINT}")).succeeds();
    }

    #[test]
    fn run_rescues_without_a_daemon() {
        cgwarden(&format!("run --autoscale memory=512Mi {SPRINT}")).succeeds();
    }

    #[test]
    fn a_leak_is_killed_at_its_ceiling_and_what_levels_off_below_is_not_throttled() {
        let (mut daemon, cgroup) = braked("", "128Mi");

        let level = cgroup.start("workload hold --mib 122");
        eventually("nothing holds it back", || cgroup.read("memory.high") == "max");
        assert_eq!((cgroup.memory_limit(), cgroup.oom_kills()), (Some(128 * MIB), 0));
        drop(level);

        let leak = cgwarden("run --set memory=64Mi --autoscale memory=128Mi -- workload hog");
        leak.exits(137).complains("not rescued: ceiling reached");
        daemon.wait_for_log("not rescued at a limit of 128Mi: ceiling reached");
    }

    #[test]
    fn clean_cache_is_no_reason_to_grow_and_tmpfs_is() {
        let (_daemon, cgroup) = braked("", "256Mi");
        cgwarden_tests::run("dd if=/dev/zero of=/data/big bs=1M count=100 conv=fsync").succeeds();
        std::fs::write("/proc/sys/vm/drop_caches", "1").unwrap();

        cgroup.run("dd if=/data/big of=/dev/null bs=1M").succeeds();
        assert!(cgroup.field("memory.events", "high") > 0);
        assert_eq!(cgroup.memory_limit(), Some(64 * MIB));

        cgroup.run("dd if=/dev/zero of=/dev/shm/big bs=1M count=100").succeeds();
        assert!(cgroup.memory_limit() > Some(100 * MIB) && cgroup.oom_kills() == 0);
    }

    #[test]
    fn with_no_room_in_the_ledger_the_stall_ends_and_the_reason_is_given() {
        let (mut daemon, cgroup) = braked("node.capacity.memory = '80Mi'", "256Mi");

        cgroup.run("workload hog").exits(137);

        daemon.wait_for_log("not rescued at a limit of 80Mi: the ledger has no room");
    }

    #[test]
    fn no_throttle_outlasts_the_daemon_s_whole_cgroup() {
        let home = Cgroup::new("daemon");
        let mut daemon = Daemon::start(
            "[[rule]]\nmatch = '/scaled'\nlimits.memory = '64Mi'\nautoscale.max.memory = '1Gi'",
        );
        home.adopt(daemon.pid());
        let cgroup = Cgroup::create("/scaled");
        eventually("it has a brake", || cgroup.read("memory.high") != "max");
        daemon.signal(Signal::STOP);
        let holder = cgroup.spawn("workload hold --mib 60");
        eventually("it is held back", || cgroup.field("memory.events", "high") > 0);

        let killed = Instant::now();
        home.kill();

        eventually("the throttle is lifted", || cgroup.read("memory.high") == "max");
        let _running = holder.ready();
        assert!(killed.elapsed() < Duration::from_secs(10));
    }

    #[test]
    fn no_throttle_outlasts_a_daemon_that_hangs_or_is_paused() {
        let (mut daemon, cgroup) = braked("", "1Gi");
        let is_throttled = || cgroup.read("memory.high") != "max";

        daemon.signal(Signal::STOP);
        eventually("the guardian lifts it", || !is_throttled());
        daemon.signal(Signal::CONT);
        eventually("it is back", is_throttled);

        cgwarden("pause").succeeds();
        eventually("the pause lifts it", || !is_throttled());
    }

    #[test]
    fn a_run_without_a_daemon_is_watched_again_after_a_pause() {
        let line = "run --name job --set memory=64Mi --autoscale memory=512Mi -- workload idle";
        let _run = Process::spawn(command(&format!("cgwarden {line}"))).ready();
        let high = || std::fs::read_to_string("/sys/fs/cgroup/cgwarden/job/memory.high").unwrap();

        cgwarden("pause").succeeds();
        eventually("the pause lifts the throttle", || high().trim() == "max");
        cgwarden("resume").succeeds();

        eventually("it is back", || high().trim() != "max");
    }

    #[test]
    fn a_rescue_waits_for_no_disk_and_survives_a_crash_before_it_is_stored() {
        std::fs::create_dir_all("/var/lib/cgwarden").unwrap();
        cgwarden_tests::run(
            "sh -c 'mkdir -p /data/state && mount --bind /data/state /var/lib/cgwarden'",
        )
        .succeeds();
        let (mut daemon, cgroup) = braked("", "512Mi");
        cgwarden("pause").succeeds();
        cgwarden("resume").succeeds();
        eventually("it has a brake", || cgroup.read("memory.high") != "max");

        cgwarden_tests::run("fsfreeze --freeze /data").succeeds();
        let holder = cgroup.spawn("workload hold --mib 200");
        // Older kernels can hold up the whole daemon, which must then leave no throttle.
        let is_let_go = || machine().kernel < (6, 12) && cgroup.read("memory.high") == "max";
        let is_over = || (holder.stdout().contains("ready") || is_let_go()).then_some(());
        let outcome = poll_for(Duration::from_secs(90), Duration::from_millis(100), is_over);
        daemon.signal(Signal::KILL);
        cgwarden_tests::run("fsfreeze --unfreeze /data").succeeds();
        assert!(outcome.is_some());

        eventually("the daemon has gone", || !daemon.is_running());
        daemon.restart();
        let charged =
            || number(&cgwarden("queues --json").succeeds().json()[0]["usage"], "memory_bytes");
        eventually("the ledger has the limit", || Some(charged()) == cgroup.memory_limit());
    }
}
