//! What autoscaling costs real programs, in speed and in memory, once they have settled.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use cgwarden_tests::bench::Target::{AtLeast, AtMost};
use cgwarden_tests::bench::{Series, interleave, require};
use cgwarden_tests::{MIB, cgwarden, node, number, stat};

use crate::programs::suite::{self, Program, Site};
use crate::programs::{GENEROUS, daemon, fixed, scaled};

/// The least that is timed of each.
const ROUNDS: usize = 9;
const TIMED: Duration = Duration::from_secs(45);

/// Time for a window to pass, and for the slack to go back after it.
const WINDOW: &str = "30s";
const SETTLING: Duration = Duration::from_secs(60);

/// The program and its control take turns, since the machine's speed drifts by more than the target.
fn settled(program: &Program) -> ExitCode {
    let (_daemon, site) = (daemon(WINDOW), Site::second());
    node::drop_caches();
    let (cgroup, generous) = (scaled("job"), fixed(GENEROUS));
    let (ours, began) = (program.start(&cgroup, Site::FIRST), Instant::now());
    while began.elapsed() < SETTLING {
        ours.round();
    }
    let control = program.start(&generous, site);
    control.round();
    // An odd number has a middle.
    let rounds = ROUNDS.max(TIMED.div_duration_f64(control.round()) as usize) | 1;

    let [ours, control] = interleave(
        rounds,
        [&mut || ours.round().as_secs_f64(), &mut || control.round().as_secs_f64()],
    );

    let limit = cgroup.memory_limit().unwrap();
    let need = number(&stat(cgroup.path()).row(&cgroup), "memory_need_peak_bytes");
    println!("{}", cgwarden("events").succeeds().stdout);
    control.show(&format!("each of {rounds} rounds under 512 MiB, seconds"));
    ours.show(&format!("under {} MiB, for a need of {} MiB", limit / MIB, need / MIB));
    require([
        speed(&ours, &control),
        Series(vec![limit as f64 / need as f64]).judge("limit, times the need", AtMost(1.3)),
    ])
}

fn speed(ours: &Series, control: &Series) -> bool {
    let speed = control.paired(ours, |control, ours| 100.0 * control / ours);
    speed.judge("throughput, percent of the control's", AtLeast(90.0))
}

#[test]
fn redis() -> ExitCode {
    settled(&suite::REDIS)
}

#[test]
fn postgresql() -> ExitCode {
    settled(&suite::POSTGRESQL)
}

#[test]
fn nginx() -> ExitCode {
    settled(&suite::NGINX)
}

#[test]
fn jvm() -> ExitCode {
    settled(&suite::JVM)
}

#[test]
fn python() -> ExitCode {
    settled(&suite::PYTHON)
}

#[test]
fn sort() -> ExitCode {
    settled(&suite::SORT)
}

#[test]
fn xz() -> ExitCode {
    settled(&suite::XZ)
}

#[test]
fn copy() -> ExitCode {
    let _daemon = daemon(WINDOW);
    let (braked, same, generous) = (scaled("job"), fixed(64 * MIB), fixed(GENEROUS));
    let copy = |cgroup| move || suite::COPY.start(cgroup, Site::FIRST).round().as_secs_f64();

    let [ours, same, control] =
        interleave(45, [&mut copy(&braked), &mut copy(&same), &mut copy(&generous)]);

    assert_eq!(braked.memory_limit(), Some(64 * MIB));
    ours.show("a copy under a brake, seconds");
    same.show("under the same static limit, seconds");
    require([
        ours.percent_above(&same).judge("against the same static limit, percent", AtMost(5.0)),
        speed(&ours, &control),
    ])
}
