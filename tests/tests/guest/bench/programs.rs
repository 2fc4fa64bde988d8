//! What autoscaling costs real programs, in speed and in memory, once they have settled.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use cgwarden_tests::bench::Target::{AtLeast, AtMost};
use cgwarden_tests::bench::{Series, interleave, require};
use cgwarden_tests::{Cgroup, MIB, cgwarden, node, number, stat};

use crate::programs::suite::{self, Program};
use crate::programs::{GENEROUS, daemon, fixed, scaled};

/// The least that is timed.
const ROUNDS: usize = 3;
const TIMED: Duration = Duration::from_secs(30);

/// Time for a window to pass, and for the slack to go back after it.
const WINDOW: &str = "30s";
const SETTLING: Duration = Duration::from_secs(60);

/// The seconds that rounds take in a cgroup, from cold caches, after it has worked for `warm_up`.
fn rounds(program: &Program, cgroup: &Cgroup, warm_up: Duration) -> Vec<f64> {
    node::drop_caches();
    let (running, began) = (program.start(cgroup), Instant::now());
    running.round();
    while began.elapsed() < warm_up {
        running.round();
    }
    let (mut times, began) = (Vec::new(), Instant::now());
    while times.len() < ROUNDS || began.elapsed() < TIMED {
        times.push(running.round().as_secs_f64());
    }
    times
}

/// Two servers cannot share a port, so the control runs before and after, against drift.
fn settled(program: &Program) -> ExitCode {
    let _daemon = daemon(WINDOW);
    let control = || rounds(program, &fixed(GENEROUS), SETTLING / 4);
    let (before, cgroup) = (control(), scaled("job"));
    let ours = Series(rounds(program, &cgroup, SETTLING));
    let limit = cgroup.memory_limit().unwrap();
    let need = number(&stat(cgroup.path()).row(&cgroup), "memory_need_peak_bytes");
    let control = Series([before, control()].concat());

    println!("{}", cgwarden("events").succeeds().stdout);
    control.show("a round under 512 MiB, seconds");
    ours.show(&format!("under {} MiB, for a need of {} MiB", limit / MIB, need / MIB));
    let speed = Series(vec![100.0 * control.median() / ours.median()]);
    require([
        speed.judge("throughput, percent of the control's", AtLeast(90.0)),
        Series(vec![limit as f64 / need as f64]).judge("limit, times the need", AtMost(1.3)),
    ])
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
    let copy = |cgroup| move || suite::COPY.start(cgroup).round().as_secs_f64();

    let [ours, same, control] =
        interleave(11, [&mut copy(&braked), &mut copy(&same), &mut copy(&generous)]);

    assert_eq!(braked.memory_limit(), Some(64 * MIB));
    ours.show("a copy under a brake, seconds");
    let speed = control.paired(&ours, |control, ours| 100.0 * control / ours);
    require([
        ours.percent_above(&same).judge("against the same static limit, percent", AtMost(5.0)),
        speed.judge("throughput, percent of the control's", AtLeast(90.0)),
    ])
}
