//! What cannot be done through systemd is refused or undone.

use std::fs;
use std::os::unix::net::UnixListener;

use cgwarden_tests::{
    Cgroup, Layout, Process, Signal, cgwarden, command, eventually, machine, run,
};

use super::Service;

/// Starts a resize that never sees its memory limit arrive, as it reads a copy of that file.
fn unconfirmed_resize(service: &Service) -> Process {
    service.resize("--set cpu=1").succeeds();
    let last = if machine().layout == Layout::V2 { "memory.max" } else { "memory.limit_in_bytes" };
    fs::write("/tmp/limit", service.cgroup.read(last)).unwrap();
    let script = format!(
        "mount --bind /tmp/limit {} && exec cgwarden resize {} --set cpu=2,memory=32Mi",
        service.cgroup.file(last).display(),
        service.cgroup
    );
    Process::spawn(command(&format!("unshare -m sh -c '{script}'")))
}

fn assert_undone(service: &Service) {
    assert_eq!(service.limits(), (Some(1000), None));
    let shown = ["CPUQuotaPerSecUSec", "CPUWeight", "MemoryMax"].map(|name| service.show(name));
    assert_eq!(shown, ["1s", "100", "infinity"]);
}

#[test]
fn a_change_that_the_kernel_does_not_show_is_undone() {
    let service = Service::start("sleep 1000");

    let resize = unconfirmed_resize(&service).wait().complains("did not become `33554432`");

    assert_ne!(resize.status, 0);
    assert_undone(&service);
}

#[test]
fn the_next_command_undoes_a_resize_that_was_killed() {
    let service = Service::start("sleep 1000");
    let mut resize = unconfirmed_resize(&service);
    resize.wait_until("systemd has acted", |_| service.limits() == (Some(2000), Some(32)));
    resize.stop(Signal::KILL);
    // Now all is as if it had died before it asked for the memory limit.
    let lift = "MemoryMax=infinity MemoryLimit=infinity";
    run(&format!("systemctl set-property --runtime {} {lift}", service.name)).succeeds();

    cgwarden("resume").succeeds();

    assert_undone(&service);
}

#[test]
fn a_unit_of_a_users_manager_is_refused() {
    let manager = Service::start(
        "--uid=user -p Delegate=yes -p RuntimeDirectory=manager -E XDG_RUNTIME_DIR=/run/manager \
         /usr/lib/systemd/systemd --user",
    );
    let unit = Cgroup::at(&format!("{}/init.scope", manager.cgroup));
    eventually("the user's manager has made its own unit", || unit.exists());

    cgwarden(&format!("resize {unit} --set pids=50")).exits(1).complains("systemctl --user");

    assert_ne!(manager.show("TasksMax"), "50");
}

#[test]
fn a_missing_or_silent_bus_gets_the_cause_and_the_fix() {
    let service = Service::start("sleep 1000");
    run("mount -t tmpfs tmpfs /run/dbus").succeeds();
    service.resize("--set cpu=1").exits(2).complains("Start dbus");

    let _silent = UnixListener::bind("/run/dbus/system_bus_socket").unwrap();
    service.resize("--set cpu=1").exits(2).complains("did not answer in time");

    assert_eq!(service.limits(), (None, None));
}
