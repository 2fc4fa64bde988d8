//! What a `run` costs the daemon, beside few cgroups and beside many.

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use cgwarden_tests::bench::Target::AtMost;
use cgwarden_tests::bench::{Series, require};
use cgwarden_tests::{Cgroup, Daemon, cgwarden};

const ROUNDS: usize = 5;
const RUNS: u32 = 8;

/// Each measurement lasts this long, with the runs or without.
const SPAN: Duration = Duration::from_secs(8);

/// The CPU time of all its threads, those that have ended too.
fn cpu_time(home: &Cgroup) -> f64 {
    home.cpu_time().as_secs_f64() * 1e3
}

/// The daemon's milliseconds over a span, at the start of which comes `action`.
fn cost_of(home: &Cgroup, action: impl FnOnce()) -> f64 {
    let (began, before) = (Instant::now(), cpu_time(home));
    action();
    assert!(began.elapsed() < SPAN, "the runs took {:?}", began.elapsed());
    thread::sleep(SPAN - began.elapsed());
    cpu_time(home) - before
}

/// The milliseconds that each `run` adds to what the daemon uses idle over the same time.
fn net_cost_beside(count: usize) -> Series {
    let (top, home) = (Cgroup::new("bench"), Cgroup::new("daemon"));
    let _cgroups = top.children(count);
    // A turn of the slow lane would fall in one span and not in the other.
    let daemon = Daemon::start("accounting.detail_interval = '1h'");
    home.adopt(daemon.pid());
    let run = || drop(cgwarden("run -- true").succeeds());
    run();
    thread::sleep(SPAN);

    let (mut busy, mut idle) = (Series::default(), Series::default());
    for _ in 0..ROUNDS {
        busy.0.push(cost_of(&home, || (0..RUNS).for_each(|_| run())));
        idle.0.push(cost_of(&home, || ()));
    }
    idle.show(&format!("the idle daemon beside {count} cgroups, ms in {SPAN:?}"));
    let net = busy.paired(&idle, |busy, idle| (busy - idle) / f64::from(RUNS));
    net.show(&format!("a run beside {count} cgroups, net of that, ms"));
    net
}

#[test]
fn beside_five_thousand_cgroups() -> ExitCode {
    let _one_cpu = super::keep_to_one_cpu();
    let [few, many] = [10, 5_000].map(net_cost_beside);
    require([many.over(&few).judge("times the cost beside 10, net of idling", AtMost(2.0))])
}
