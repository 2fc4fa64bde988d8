//! A unit goes by its name in every command, and a job can be tied to one.

use cgwarden_tests::{Cgroup, Daemon, cgwarden, events, eventually, history, run, stat};

use super::Service;

#[test]
fn every_command_takes_a_units_name_or_its_folder() {
    let _daemon = Daemon::start("[[rule]]\nunit = 'absent.service'\nlimits.cpu = 1");
    let service = Service::start("sleep 1000");
    let (name, folder) = (&service.name, service.cgroup.dir("memory"));

    for name in
        [name, &name.to_uppercase(), name.trim_end_matches(".service"), folder.to_str().unwrap()]
    {
        stat(&format!("' {name}'")).row(&service.cgroup);
    }
    cgwarden(&format!("resize {name} --set cpu=1")).succeeds();
    assert_eq!(events(name)[0]["cgroup"], service.cgroup.path());
    cgwarden("containers").succeeds().prints("rule unit absent.service matches nothing");
    cgwarden("stat absent.service").exits(2).complains("no container named absent.service");

    run(&format!("systemctl stop {name}")).succeeds();
    eventually("it has a record", || {
        !cgwarden(&format!("history {name} --json")).stdout.is_empty()
    });
    assert_eq!(history(name)[0]["unit"], **name);
}

#[test]
fn a_job_that_is_tied_to_its_run_ends_with_the_service() {
    let _daemon = Daemon::start("");
    let job = r#"cgwarden run --name tied --tied -- sh -c 'trap "" TERM; exec sleep 1000'"#;
    let (service, cgroup) =
        (Service::start(&format!("-p TimeoutStopSec=1 {job}")), Cgroup::at("/cgwarden/tied"));
    let ignores_sigterm =
        |pid| std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "sleep\n");
    eventually("the job runs", || cgroup.pids().into_iter().any(ignores_sigterm));

    run(&format!("systemctl stop {}", service.name)).succeeds();

    eventually("the job has ended", || cgroup.pids().is_empty());
    cgwarden("run --name tied -- true").succeeds();
}

#[test]
fn an_oom_kill_is_a_warning_in_the_journal_with_one_time() {
    let service = Service::start("--service-type=notify cgwarden daemon");

    cgwarden("run --set memory=16Mi -- workload hog").exits(137);

    let warnings = || {
        run(&format!("journalctl --output cat --priority warning --unit {}", service.name)).stdout
    };
    eventually("it is there", || {
        warnings().lines().any(|it| it.starts_with("the OOM killer killed"))
    });
}
