//! Containers of Debian's own Docker and Podman, checked against both `inspect` and the kernel's files.

use cgwarden_tests::{
    Daemon, Layout, MIB, Metrics, cgwarden, events, eventually, history, machine, stat,
};

use crate::owned::{Owned, Owner, burst_rule};

const COMPOSE: &str =
    "--label com.docker.compose.project=shop --label com.docker.compose.service=db";

/// Docker has systemd's driver only on v2.
fn docker() -> Owner {
    Owner::Docker(if machine().layout == Layout::V2 { "systemd" } else { "cgroupfs" })
}

fn a_size_sticks(owner: Owner) {
    // On v1 crun's child keeps a CPU limit from going down.
    let cpus = if owner == Owner::Podman && machine().layout != Layout::V2 { 0.5 } else { 1.0 };
    let container = Owned::start(
        owner.start(),
        "web",
        &format!("--memory 64m --memory-swap 64m --cpus {cpus} --restart always"),
    );
    let inspect = |what: &str| {
        owner.ask(&format!("inspect --format {{{{.HostConfig.{what}}}}} web")).succeeds().stdout
    };

    eventually("its engine is up", || cgwarden("resize web --set cpu=2 --dry-run").status == 0);
    cgwarden("resize web --set memory=256Mi,cpu=500m,pids=50").succeeds();

    let check = || {
        assert_eq!(
            (container.stated_limit(), container.cgroup.memory_limit()),
            (256 * MIB, Some(256 * MIB))
        );
        assert_eq!(container.cgroup.cpu_limit().unwrap().millicores(), 500);
        container.run("workload spike --mib 120 --hold 1ms").succeeds();
    };
    check();
    assert_eq!(
        ["NanoCpus", "MemorySwap", "RestartPolicy.Name"].map(inspect),
        ["500000000\n", "268435456\n", "always\n"]
    );
    if machine().layout == Layout::V2 {
        let swap =
            if owner == Owner::Podman { "container/memory.swap.max" } else { "memory.swap.max" };
        let swap = std::fs::read_to_string(container.cgroup.dir("memory").join(swap)).unwrap();
        assert_eq!((&*swap, container.cgroup.number("cpu.weight")), ("0\n", 50));
    }
    owner.ask("update --pids-limit 60 web").succeeds();
    check();
    cgwarden("release web --restore --dry-run").succeeds().prints("memory=64Mi");
    owner.ask("restart web").succeeds();
    check();
    cgwarden("resize web --limit memory=max").exits(1).complains("cannot lift");
    cgwarden("release web --restore").succeeds();
    assert_eq!(container.stated_limit(), 64 * MIB);
}

fn it_goes_by_its_names(owner: Owner) {
    let mut daemon =
        Daemon::start("[[rule]]\nlabel = 'com.docker.compose.service=d*'\nlimits.memory = '128Mi'");
    owner.start().launch("--rm --name brief", "true");
    let container = Owned::start(owner, "web", &format!("--memory 900m {COMPOSE}"));

    eventually("its rule has won", || container.stated_limit() == 128 * MIB);
    for name in ["web", "shop/db", &container.id[..8]] {
        let row = stat(name).row(&container.cgroup);
        assert_eq!(
            [&row["name"], &row["image"], &row["compose_service"]],
            ["web", "localhost/base:1", "db"]
        );
    }
    let labels = r#"name="web",image="localhost/base:1",compose_project="shop""#;
    assert_eq!(Metrics::scrape().value("cgwarden_container_info", labels), Some(1.0));
    daemon.restart();
    eventually("it has its name again", || cgwarden("containers").stdout.contains(" web "));
    assert!(events("--kind released").is_empty());
    let unit = Owned::start(Owner::Systemd, "db", "");
    cgwarden("resize db --set cpu=1")
        .exits(2)
        .complains(unit.cgroup.path())
        .complains(container.cgroup.path());

    drop(container);
    for name in ["brief", "web"] {
        eventually(&format!("{name} has a record"), || {
            !history(&format!("--name {name}")).is_empty()
        });
        assert!(
            history(name).iter().any(|it| it["name"] == name && it["image"] == "localhost/base:1")
        );
    }
    assert!(events("--kind drift").is_empty());
}

#[test]
fn a_size_sticks_under_docker() {
    let _daemon = Daemon::start("");
    a_size_sticks(docker());
}

#[test]
fn a_size_sticks_under_podman() {
    let _daemon = Daemon::start("");
    a_size_sticks(Owner::Podman);
}

#[test]
fn a_container_of_dockers_goes_by_its_names() {
    it_goes_by_its_names(docker());
}

#[test]
fn a_container_of_podmans_goes_by_its_names() {
    it_goes_by_its_names(Owner::Podman);
}

#[test]
fn an_open_container_survives_a_burst_with_the_daemon_killed() {
    for owner in [docker(), Owner::Podman] {
        let mut daemon =
            Daemon::start(&(burst_rule(owner.start(), "web") + "autoscale.open = true"));
        let container = Owned::start(owner, "web", "--memory 48m");
        container.await_limit(512);
        daemon.wait_for_log("resized");

        daemon.kill();

        container.run("workload spike --mib 300").succeeds();
    }
}

mod unified {
    use cgwarden_tests::repetitions;

    use super::*;

    fn bursts_survive(owner: Owner) {
        let _daemon = Daemon::start(&burst_rule(owner.start(), "web"));
        Owned::start(owner, "web", "--memory 48m").survives_bursts(repetitions(2, 20));
    }

    #[test]
    fn bursts_survive_under_docker_with_systemds_driver() {
        bursts_survive(Owner::Docker("systemd"));
    }

    #[test]
    fn bursts_survive_under_docker_without_systemds_driver() {
        bursts_survive(Owner::Docker("cgroupfs"));
    }

    #[test]
    fn bursts_survive_under_podman() {
        bursts_survive(Owner::Podman);
    }
}
