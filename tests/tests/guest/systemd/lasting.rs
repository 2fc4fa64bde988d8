//! A size outlasts reloads and restarts, until an administrator sets another.

use std::{fs, process};

use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden, events, eventually, run};

use super::Service;

/// A service with a unit file.
fn installed(case: &str, settings: &str) -> Service {
    let name = format!("{case}{}.service", process::id());
    let service = Service { cgroup: Cgroup::at(&format!("/test.slice/{name}")), name };
    service.write_unit(settings);
    service.systemctl("start");
    service
}

impl Service {
    fn write_unit(&self, settings: &str) {
        let unit = format!("[Service]\nSlice=test.slice\nExecStart=sleep 1000\n{settings}");
        fs::write(format!("/etc/systemd/system/{}", self.name), unit).unwrap();
    }

    /// As `systemctl edit` does.
    fn edit(&self, settings: &str) {
        let dir = format!("/etc/systemd/system/{}.d", self.name);
        fs::create_dir_all(&dir).unwrap();
        fs::write(format!("{dir}/override.conf"), format!("[Service]\r\n{settings}\r\n")).unwrap();
    }

    fn set_property(&self, assignment: &str) {
        run(&format!("systemctl set-property {} {assignment}", self.name)).succeeds();
    }

    fn systemctl(&self, verb: &str) {
        run(&format!("systemctl {verb} {}", self.name)).succeeds();
    }

    fn has_memory(&self, mib: u64) -> bool {
        self.limits().1 == Some(mib) && self.show("MemoryMax") == (mib * MIB).to_string()
    }
}

/// systemd may put off its writes until another unit of the slice starts.
fn reload() {
    super::reload();
    run("systemd-run --slice=test --wait true").succeeds();
}

/// The ways in which an administrator limits a service.
const WAYS: [fn(&Service, &str); 3] = [Service::write_unit, Service::edit, Service::set_property];

#[test]
fn a_size_outlasts_a_reload_and_gives_way_to_the_administrators_next() {
    let _daemon = Daemon::start("");
    let cases = (0..9).map(|it| (installed(&format!("way{it}-"), ""), WAYS[it / 3], WAYS[it % 3]));
    // The unit's own file would not have beaten a drop-in, nor `set-property` an override.
    let cases =
        Vec::from_iter(cases.enumerate().filter(|(it, _)| ![3, 5, 6].contains(it)).map(|it| it.1));
    cases.iter().for_each(|(service, first, _)| first(service, "MemoryMax=64M"));
    reload();

    for (service, ..) in &cases {
        service.resize("--set memory=256Mi").succeeds();
    }
    reload();
    cases.iter().for_each(|(service, ..)| assert!(service.has_memory(256), "{}", service.name));

    cases.iter().for_each(|(service, _, next)| next(service, "MemoryMax=100M"));
    super::reload();
    for (service, ..) in &cases {
        eventually(&format!("{} has its own", service.name), || service.has_memory(100));
        eventually("that is seen", || {
            !events(&format!("{} --kind drift", service.name)).is_empty()
        });
    }
    reload();
    cases.iter().for_each(|(service, ..)| assert!(service.has_memory(100), "{}", service.name));
}

#[test]
fn only_the_limits_that_an_edit_changes_give_way_and_all_of_those() {
    let (_daemon, service) = (Daemon::start(""), installed("edit", "MemoryMax=64M\nTasksMax=10"));
    service.resize("--set cpu=1,memory=256Mi,pids=50").succeeds();

    service.write_unit("MemoryMax=1G\nMemoryMax=64M\nTasksMax=20\nCPUQuota=30%");
    super::reload();

    eventually("both have won", || {
        service.limits().0 == Some(300) && service.cgroup.number("pids.max") == 20
    });
    eventually("systemd is content", || service.show("NeedDaemonReload") == "no");
    assert!(service.has_memory(256));
}

#[test]
fn only_a_size_that_persists_is_there_without_what_a_reboot_clears() {
    let service = installed("persist", "");
    service.edit("MemoryMax=64M");
    reload();
    service.resize("--set memory=96Mi").succeeds();

    service.resize("--set memory=128Mi --persist").succeeds();
    service.resize("--set memory=256Mi").succeeds();
    reload();
    assert!(service.has_memory(256));

    run("rm -r /run/systemd/system.control /run/systemd/cgwarden").succeeds();
    reload();
    assert!(service.has_memory(128));

    service.resize("--set memory=96Mi").succeeds();
    cgwarden(&format!("release {} --restore", service.name)).succeeds();
    run("rm -rf /run/systemd/system.control /run/systemd/cgwarden").succeeds();
    reload();
    assert!(service.has_memory(64));
    Service::start("sleep 1000").resize("--set cpu=1 --persist").exits(1).complains("a unit file");
}

#[test]
fn a_unit_begins_with_what_it_needed_until_it_is_released() {
    let service = installed("grown", "MemoryMax=64M");
    let mut daemon = Daemon::start("[[rule]]\nunit = 'grown*'\nautoscale.max.memory = '4x'");
    daemon.wait_for_log("resized");
    let holder = service.cgroup.start("workload hold --mib 56");
    eventually("it has grown and settled", || service.has_memory(96));
    drop(holder);

    daemon.stop();
    service.systemctl("stop");
    run("rm -r /run/systemd/system.control /run/systemd/cgwarden").succeeds();
    reload();
    daemon.restart();
    service.systemctl("start");
    daemon.wait_for_log("with what its workload has needed");
    assert!(service.limits().1 >= Some(96));

    cgwarden(&format!("release {} --restore", service.name)).succeeds().prints("memory=64Mi");
    assert!(service.has_memory(64));
    assert!(cgwarden("containers --json").succeeds().json().is_empty());
    service.systemctl("restart");
    eventually("its rule has it again", || !cgwarden("containers --json").json().is_empty());
    assert!(service.has_memory(64));

    service.systemctl("stop");
    cgwarden(&format!("release {}", service.name)).succeeds().prints("forgot unit/grown");
}

#[test]
fn the_daemon_keeps_one_connection_and_makes_another_when_the_bus_has_restarted() {
    let (daemon, service) = (Daemon::start(""), Service::start("sleep 1000"));
    let connections = || {
        let listed = run("busctl list --unique --no-legend").succeeds().stdout;
        let is_ours =
            |line: &&str| line.split_whitespace().nth(1) == Some(&daemon.pid().to_string());
        Vec::from_iter(listed.lines().filter(is_ours).map(str::to_owned))
    };
    service.resize("--set cpu=1").succeeds();
    let first = connections();
    service.resize("--set cpu=2").succeeds();
    assert_eq!((first.len(), connections()), (1, first));

    run("systemctl restart dbus").succeeds();
    eventually("systemd is on the bus again", || {
        run("busctl status org.freedesktop.systemd1").status == 0
    });

    service.resize("--set cpu=500m").succeeds();
}
