//! All that the daemon costs, from an idle node to a storm of context switches.

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cgwarden_tests::Cgroup;
use cgwarden_tests::bench::Target::AtMost;
use cgwarden_tests::bench::{Agent, Series, interleave, require};

/// One turn of the slow lane, after which the daemon has also judged its hook.
const TURN: Duration = Duration::from_secs(10);

/// The milliseconds of CPU time a second. The kernel times the programs themselves, and the daemon's own
/// measure of its hook, which has the way into it too, is added in full.
fn cost(calculator: &str) -> Series {
    let home = Cgroup::new("agent");
    let agent =
        Agent::start_by(|line| home.command(line), "", &format!("--calculator {calculator}"));
    thread::sleep(TURN + TURN / 4);
    let turn = |_| {
        let (began, own, programs) = (Instant::now(), home.cpu_time(), agent.hook_time());
        thread::sleep(TURN);
        let used = (home.cpu_time() - own) + agent.hook_time().saturating_sub(programs);
        1e3 * (used.div_duration_f64(began.elapsed()) + agent.hook_share())
    };
    Series((0..3).map(turn).collect())
}

#[test]
fn at_a_thousand_cgroups_beside_the_cgroupfs_calculator() -> ExitCode {
    let _one_cpu = super::keep_to_one_cpu();
    let top = Cgroup::new("bench");
    let cgroups = top.children(1_000);
    fs::write("/proc/sys/kernel/bpf_stats_enabled", "1").unwrap();

    let verdicts = [
        ("idle", 1, "idle", 1.0),
        ("with 50 at work", 50, "serve --cpu 2ms", 1.0),
        ("in a storm", 1, "switches --rounds 1000000000", 0.2),
    ]
    .map(|(load, count, workload, most)| {
        let start = |it: &Cgroup| it.start(&format!("workload {workload}"));
        let _load = Vec::from_iter(cgroups[..count].iter().map(start));
        let [ours, polling] = ["hybrid", "cgroupfs"].map(cost);
        ours.show(&format!("hybrid {load}, ms of CPU a second"));
        polling.show("cgroupfs");
        ours.over(&polling).judge("times that", AtMost(most))
    });

    fs::write("/proc/sys/kernel/bpf_stats_enabled", "0").unwrap();
    require(verdicts)
}

#[test]
fn a_switch_eight_levels_down_with_memory_sampled_at_each() {
    let _one_cpu = super::keep_to_one_cpu();
    let top = Cgroup::new("bench");
    let levels = (0..6).fold(vec![top.child("a")], |mut all, above| {
        all.push(all[above].child("a"));
        all
    });
    let switch = |budget: Option<u8>| {
        let _agent = budget.map(|it| {
            Agent::start(&format!("accounting.hook_budget = '{it}%'\nrecording.size = 0"), "")
        });
        let output = levels[6].run("workload switches --rounds 20000").succeeds();
        output.stdout.lines().last().unwrap().parse().unwrap()
    };

    let [none, detached, attached] =
        interleave(11, [&mut || switch(None), &mut || switch(Some(0)), &mut || switch(Some(100))]);

    attached.percent_above(&none).show("with the hook held attached, % slower");
    detached.percent_above(&none).show("without it, % slower");
}
