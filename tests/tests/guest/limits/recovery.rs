//! A resize that fails or is killed halfway leaves the old size.

use std::fs;

use cgwarden_tests::{Cgroup, Daemon, Layout, Process, Signal, cgwarden, command, machine, run};

use super::{limits, resize};

fn memory_file() -> &'static str {
    if machine().layout == Layout::V2 { "memory.max" } else { "memory.limit_in_bytes" }
}

/// Starts a resize whose last write, the memory limit, goes to a copy of that file on the guest's
/// disk. `hinder` runs first, with the file's path in `$file`.
fn hindered_resize(cgroup: &Cgroup, hinder: &str) -> Process {
    resize(cgroup, "--set cpu=1").succeeds();
    let last = memory_file();
    fs::write("/data/limit", cgroup.read(last)).unwrap();
    let script = format!(
        "mount --bind /data/limit $file && {hinder} && \
         exec cgwarden resize {cgroup} --set cpu=2,memory=32Mi"
    );
    let mut resize = command(&format!("unshare -m sh -c '{script}'"));
    resize.env("file", cgroup.file(last));
    Process::spawn(resize)
}

#[test]
fn a_write_that_fails_takes_back_those_before_it() {
    let cgroup = Cgroup::new("undo");
    let mut resize = hindered_resize(&cgroup, "mount -o remount,bind,ro $file");

    resize.wait().exits(2).complains("Read-only file system");

    assert_eq!(limits(&cgroup), (Some(1000), None));
}

#[test]
fn the_next_command_undoes_a_resize_that_was_killed() {
    let cgroup = Cgroup::new("crash");
    let mut resize = hindered_resize(&cgroup, "fsfreeze --freeze /data");
    resize.wait_until("it is half applied", |_| limits(&cgroup) == (Some(2000), None));
    resize.signal(Signal::KILL);
    run("fsfreeze --unfreeze /data").succeeds();
    resize.wait().exits(137);
    assert_eq!(limits(&cgroup), (Some(2000), None));

    cgwarden("resume").succeeds();

    assert_eq!(limits(&cgroup), (Some(1000), None));
}

#[test]
fn a_resize_that_is_asked_to_stop_finishes_first() {
    let cgroup = Cgroup::new("stop");
    // The copy is a plain file, in which a shorter number would leave the old one's tail.
    resize(&cgroup, "--set memory=16Mi").succeeds();
    let mut resize = hindered_resize(&cgroup, "fsfreeze --freeze /data");
    resize.wait_until("it is half applied", |_| limits(&cgroup) == (Some(2000), Some(16)));

    [Signal::TERM, Signal::INT, Signal::HUP].into_iter().for_each(|it| resize.signal(it));
    run("fsfreeze --unfreeze /data").succeeds();

    resize.wait().succeeds().prints("resized");
}

#[test]
fn the_daemon_settles_what_it_could_not_undo_before_the_next_resize() {
    let _daemon = Daemon::start("");
    let cgroup = Cgroup::new("unsettled");
    resize(&cgroup, "--set cpu=1,memory=1000Mi").succeeds();
    let quota = if machine().layout == Layout::V2 { "cpu.max" } else { "cpu.cfs_quota_us" };
    let [quota, memory] = [quota, memory_file()].map(|it| cgroup.file(it).display().to_string());
    // In a plain file the shorter number leaves the old one's tail, so the write does not hold.
    fs::write("/data/limit", cgroup.read(memory_file())).unwrap();
    run(&format!("mount --bind /data/limit {memory}")).succeeds();
    run("fsfreeze --freeze /data").succeeds();
    let mut failing =
        Process::spawn(command(&format!("cgwarden resize {cgroup} --set cpu=2,memory=32Mi")));
    failing.wait_until("it is half applied", |_| limits(&cgroup).0 == Some(2000));
    run(&format!("mount --bind {quota} {quota}")).succeeds();
    run(&format!("mount -o remount,bind,ro {quota}")).succeeds();
    run("fsfreeze --unfreeze /data").succeeds();
    failing.wait().exits(2).complains("partly resized");
    run(&format!("umount {memory}")).succeeds();

    resize(&cgroup, "--set pids=100").exits(2).complains("still cannot be undone");
    run(&format!("umount {quota}")).succeeds();
    resize(&cgroup, "--set pids=100").succeeds();

    assert_eq!(limits(&cgroup), (Some(1000), Some(1000)));
}
