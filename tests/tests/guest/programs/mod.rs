//! Real programs that run well in 512 MiB, autoscaled from an eighth of that.

mod advice;
mod owners;
pub mod suite;
mod walkthrough;
mod why;

use cgwarden_tests::{Cgroup, Daemon, MIB, eventually, node, repetitions};

use self::suite::{Program, Site};

pub const GENEROUS: u64 = 512 * MIB;

/// A daemon that autoscales what is in `/scaled`, and gives slack back after `window`.
pub fn daemon(window: &str) -> Daemon {
    Daemon::start(&format!(
        "accounting.peak_window = '5s'\n[[rule]]\nmatch = '/scaled/*'\nlimits.memory = '64Mi'\n\
         autoscale = {{ max.memory = '512Mi', window = '{window}' }}"
    ))
}

/// A new cgroup for that daemon, once it has its brake.
pub fn scaled(name: &str) -> Cgroup {
    let cgroup = Cgroup::create(&format!("/scaled/{name}"));
    eventually("it has a brake", || cgroup.read("memory.high") != "max");
    cgroup
}

pub fn fixed(limit: u64) -> Cgroup {
    let cgroup = Cgroup::new("fixed");
    cgroup.set_memory_limit(limit);
    cgroup
}

/// Runs a program from cold caches, and returns the limit that it ends with.
fn run_once(program: &Program, cgroup: &Cgroup) -> u64 {
    node::drop_caches();
    let running = program.start(cgroup, Site::FIRST);
    let (took, limit) = (running.round(), cgroup.memory_limit().unwrap() / MIB);
    println!("{cgroup}: {took:.1?}, under {limit} MiB");
    limit
}

/// Under `--full` the control runs first, and the second half of the runs has swap.
fn survives(program: &Program) -> u64 {
    let (_daemon, runs) = (daemon("5m"), repetitions(1, 10));
    if runs > 1 {
        run_once(program, &fixed(GENEROUS));
    }
    let limits = (0..runs).map(|run| {
        if run == 5 {
            node::add_swap();
        }
        run_once(program, &scaled(&run.to_string()))
    });
    limits.min().unwrap()
}

#[test]
fn redis() {
    assert!(survives(&suite::REDIS) > 160);
}

#[test]
fn postgresql() {
    assert!(survives(&suite::POSTGRESQL) > 64);
}

#[test]
fn nginx() {
    assert!(survives(&suite::NGINX) > 64);
}

#[test]
fn jvm() {
    assert!(survives(&suite::JVM) > 120);
}

#[test]
fn python() {
    assert!(survives(&suite::PYTHON) > 240);
}

#[test]
fn sort() {
    assert!(survives(&suite::SORT) > 115);
}

#[test]
fn xz() {
    assert!(survives(&suite::XZ) > 100);
}

#[test]
fn copy() {
    assert_eq!(survives(&suite::COPY), 64);
}
