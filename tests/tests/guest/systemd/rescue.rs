//! Bursts in units.

use cgwarden_tests::{Daemon, MIB, eventually};

use crate::owned::{Owned, Owner, burst_rule};

fn rule() -> String {
    burst_rule(Owner::Systemd, "web")
}

#[test]
fn an_open_unit_survives_a_burst_also_with_the_daemon_killed() {
    let mut daemon = Daemon::start(&(rule() + "autoscale.open = true"));
    let unit = Owned::start(Owner::Systemd, "web", "-p MemoryMax=48M");
    unit.await_limit(512);
    unit.run("workload spike --mib 150").succeeds();
    daemon.wait_for_log("autoscaling, as it needs");

    daemon.kill();

    unit.run("workload spike --mib 400").succeeds();
    eventually("systemd has the ceiling", || unit.stated_limit() == 512 * MIB);
}

mod unified {
    use cgwarden_tests::{Cgroup, Process, Signal, cgwarden, events, repetitions, run};

    use super::super::Service;
    use super::*;

    #[test]
    fn a_burst_survives_beside_reloads_and_resizes_and_is_killed_without_the_daemon() {
        let unit = Owned::start(Owner::Systemd, "web", "-p MemoryMax=48M");
        let mut daemon = Daemon::start(&rule());

        unit.survives_bursts(repetitions(4, 100));

        let rescues = events("web --kind resized");
        assert!(rescues.iter().any(|it| it["readings"]["alarm_to_limit_ns"].is_u64()));
        assert!(events("--kind drift").is_empty());
        cgwarden("pause").succeeds();
        daemon.stop();
        unit.run("workload spike --mib 300").exits(137);
    }

    /// The quota stands in for a small weight on a busy node. The daemon then runs once a period at most.
    #[test]
    fn a_wiped_brake_does_not_wait_for_the_daemons_turn_on_a_cpu() {
        let (daemon, starved) = (Daemon::start(&rule()), Cgroup::new("starved"));
        starved.adopt(daemon.pid());
        // Its weight has systemd turn the cpu controller on.
        let unit = Owned::start(Owner::Systemd, "web", "-p MemoryMax=48M -p CPUWeight=100");
        let has_brake = || unit.cgroup.read("memory.high") != "max";
        let wipe = || {
            unit.cgroup.write("memory.high", "max");
            eventually("its brake is back", has_brake);
        };
        eventually("it has a brake", has_brake);
        wipe();

        let _hog = starved.start("workload spin");
        starved.write("cpu.max", "1000 1000000");
        // Emulated, many more would use up the thread's budget.
        wipe();
        wipe();

        let periods = starved.field("cpu.stat", "nr_periods");
        starved.write("cpu.max", "max");
        assert!(periods < 5, "it took {periods} periods");
    }

    #[test]
    fn the_limit_comes_down_to_the_need_and_the_units_own_memory_high_comes_back() {
        let _daemon = Daemon::start(&rule());
        let unit = Owned::start(Owner::Systemd, "web", "-p MemoryMax=48M -p MemoryHigh=24M");
        eventually("it has a brake", || unit.cgroup.read("memory.high") == (36 * MIB).to_string());

        let mut holder =
            Process::spawn(unit.command("echo $$ >/data/pid; exec workload hold --mib 150"));
        eventually("it has settled", || {
            unit.cgroup.memory() > 150 * MIB && unit.stated_limit() < 300 * MIB
        });

        cgwarden("release web").succeeds();
        eventually("its own is out of the way", || unit.cgroup.number("memory.high") == 512 * MIB);
        run("sh -c 'kill $(cat /data/pid)'").succeeds();
        holder.wait();
        eventually("it is empty", || unit.cgroup.memory() < 10 * MIB);
        cgwarden("release web --restore").succeeds();
        assert_eq!([unit.stated_limit(), unit.cgroup.number("memory.high")], [48 * MIB, 24 * MIB]);
    }

    #[test]
    fn with_no_room_a_unit_dies_at_what_it_was_granted() {
        let _daemon = Daemon::start(&format!("node.capacity.memory = '128Mi'\n{}", rule()));
        let unit = Owned::start(Owner::Systemd, "web", "");
        unit.await_limit(48);

        unit.run("workload spike --mib 300").exits(137);

        assert_eq!(unit.stated_limit(), 128 * MIB);
        assert!(unit.cgroup.number("memory.peak") <= 129 * MIB && unit.cgroup.oom_kills() == 1);
    }

    #[test]
    fn a_brake_that_is_left_by_a_daemon_that_stops_sets_off_no_watchdog() {
        let mut daemon = Daemon::start(&burst_rule(Owner::Systemd, "job*"));
        let service = Service::start("-p WatchdogSec=10 -p MemoryMax=48M workload report --mib 46");
        eventually("it has a brake", || service.cgroup.read("memory.high") != "max");
        daemon.signal(Signal::TERM);
        eventually("the daemon has gone", || !daemon.is_running());

        run("touch /data/go").succeeds();

        eventually("it has outlived its watchdog's time", || {
            service.show("StatusText").parse::<u64>().is_ok_and(|rounds| rounds > 20)
                || service.show("Result") != "success"
        });
        assert_eq!(service.show("Result"), "success");
    }
}
