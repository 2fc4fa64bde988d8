//! The `.deb`, from its installation to its purge, with each feature at work under the unit.

use std::fs;
use std::path::Path;

use cgwarden_tests::{
    Cgroup, Daemon, Layout, MIB, Metrics, Output, PORT, Process, eventually, fetch, machine, run,
};

use super::Service;
use crate::owned::{Owned, Owner};

const OVERRIDES: &str = "/run/systemd/system/cgwarden.service.d";

const RULES: &str = "
[[rule]]
match = '/scaled'
limits.memory = '64Mi'
autoscale.max.memory = '256Mi'

[[rule]]
unit = 'grower'
limits.memory = '64Mi'
autoscale.max.memory = '512Mi'

[[rule]]
match = '/polled/*'
enforcement = 'poll'
limits.memory = '16Mi'
";

/// The installed package, which is purged on drop.
struct Package;

impl Package {
    fn install() -> Self {
        let package = Self;
        run("dpkg --install /cgwarden.deb").succeeds();
        await_readiness();
        package
    }
}

impl Drop for Package {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", run("journalctl --unit cgwarden --no-pager"));
        }
        run("dpkg --purge cgwarden");
    }
}

/// The guest has another `cgwarden` earlier on its path.
fn installed(arguments: &str) -> Output {
    run(&format!("/usr/bin/cgwarden {arguments}"))
}

fn await_readiness() {
    eventually("the daemon is ready", || fetch(PORT, "/readyz").is_some_and(|it| it.0 == 200));
}

fn override_unit(settings: &str) {
    fs::create_dir_all(OVERRIDES).unwrap();
    fs::write(format!("{OVERRIDES}/test.conf"), settings).unwrap();
    super::reload();
}

fn main_pid() -> String {
    run("systemctl show --value --property MainPID cgwarden").succeeds().stdout
}

fn a_service_shows_up_and_is_resized() {
    let service = Service::workload("hold --mib 16");
    let labels = format!(r#"role="unit",name="{}""#, service.name);
    eventually("its usage shows up", || {
        let metrics = Metrics::scrape();
        metrics.value("cgwarden_memory_usage_bytes", &labels) >= Some((16 * MIB) as f64)
            && metrics.value("cgwarden_cpu_usage_seconds_total", &labels) > Some(0.0)
    });
    let row = installed(&format!("stat {} --count 1 --json", service.cgroup)).row(&service.cgroup);
    assert_eq!(row["cpu_source"], "ebpf");

    installed(&format!("resize {} --set cpu=250m,memory=64Mi", service.cgroup)).succeeds();
    assert!(Path::new(&format!("/run/systemd/cgwarden/{}.MemoryMax.json", service.name)).exists());
    assert_eq!(service.limits(), (Some(250), Some(64)));
    assert_eq!(service.show("MemoryMax"), "67108864");
}

fn a_user_s_cgroup_is_resized_and_a_command_is_run() {
    let delegated = Cgroup::create("/delegated");
    run(&format!("chown --recursive user {}", delegated.dir("memory").display())).succeeds();
    installed("resize /delegated --set memory=32Mi").succeeds();
    assert_eq!(delegated.memory_limit(), Some(32 * MIB));

    installed("run --name leak --set memory=16Mi -- workload hog").exits(137);
    installed("history --oom").succeeds().prints("/cgwarden/leak");
}

fn a_user_s_hog_is_killed() {
    let polled = Cgroup::create("/polled");
    let hog = polled.bare_child("hog");
    hog.run("setpriv --reuid 1000 workload hold --mib 32").exits(143);
}

/// This leaves the daemon dead, so that no successor can take the credit.
fn a_container_is_rescued_and_no_throttle_outlasts_the_unit() {
    let scaled = Cgroup::create("/scaled");
    eventually("it has a brake", || scaled.read("memory.high") != "max");
    let _holder = scaled.start("workload hold --mib 80");
    assert_eq!(scaled.oom_kills(), 0);

    eventually("it has a brake again", || scaled.read("memory.high") != "max");
    override_unit("[Service]\nRestart=no");
    run("systemctl kill --signal KILL cgwarden").succeeds();
    eventually("the guardian lifts it", || scaled.read("memory.high") == "max");
}

fn a_unit_grows_through_an_upgrade() {
    let unit = Owned::start(Owner::Systemd, "grower", "");
    unit.await_limit(64);
    let is_braked = machine().layout == Layout::V2;
    let grow = || Process::spawn(unit.command("workload grow --mib 200 --every 80ms"));
    let _grower = is_braked.then(grow);

    run("dpkg --install /cgwarden.deb").succeeds();

    await_readiness();
    eventually("it has it all", || {
        !is_braked || unit.cgroup.memory() > 200 * MIB || unit.cgroup.oom_kills() > 0
    });
    assert_eq!(unit.cgroup.oom_kills(), 0);
}

fn the_watchdog_is_fed() {
    let fed_at = || run("systemctl show --value --property WatchdogTimestampMonotonic cgwarden");
    let before = fed_at().succeeds().stdout;
    eventually("it is fed again", || fed_at().stdout != before);
}

fn the_manual_s_override_observes_without_root() {
    let manual = include_str!("../../../../docs/install.md");
    override_unit(manual.split("```ini").nth(1).unwrap().split("```").next().unwrap());
    run("systemctl restart cgwarden").succeeds();
    assert_eq!(Daemon::fetch("/v1/agent").0, 200, "the unit was ready before its socket");
    await_readiness();

    let metrics = Metrics::scrape();
    assert_eq!(metrics.value("cgwarden_agent_info", r#",calculator="hybrid""#), Some(1.0));
    assert_eq!(metrics.value("cgwarden_agent_in_control", ""), Some(0.0));
    installed("history --oom").succeeds().prints("/cgwarden/leak");
}

#[test]
fn the_deb_installs_a_unit_under_which_every_feature_works() {
    let package = Package::install();
    run("systemctl is-enabled cgwarden").succeeds();
    run("dpkg --listfiles cgwarden")
        .prints("man1/cgwarden-stat.1.gz")
        .prints("completions/cgwarden");
    a_service_shows_up_and_is_resized();
    a_user_s_cgroup_is_resized_and_a_command_is_run();

    let before = main_pid();
    the_watchdog_is_fed();
    Daemon::configure("[[rules]]");
    run("systemctl reload cgwarden").exits(1);
    Daemon::configure(RULES);
    run("systemctl reload cgwarden").succeeds();
    assert_eq!(main_pid(), before);
    let log = run("journalctl --unit cgwarden --no-pager").succeeds().prints("started").stdout;
    assert!(!log.contains("WARN"), "{log}");

    a_unit_grows_through_an_upgrade();
    assert_ne!(main_pid(), before);
    installed("unload --dry-run").succeeds().prints("would remove");
    assert_eq!(fs::read_to_string(Daemon::CONFIG).unwrap(), RULES);
    installed("history --oom").succeeds().prints("/cgwarden/leak");

    if machine().layout == Layout::V2 {
        a_user_s_hog_is_killed();
        a_container_is_rescued_and_no_throttle_outlasts_the_unit();
    }

    the_manual_s_override_observes_without_root();

    drop(package);
    let wanted = "/etc/systemd/system/multi-user.target.wants/cgwarden.service";
    for path in [
        "/usr/bin/cgwarden",
        "/var/lib/cgwarden",
        "/etc/cgwarden",
        "/var/lib/private/cgwarden",
        wanted,
    ] {
        assert!(Path::new(path).symlink_metadata().is_err(), "{path} is left");
    }
    run("cgwarden unload --dry-run").prints("nothing is left");
    assert_eq!(fetch(PORT, "/readyz"), None);
}
