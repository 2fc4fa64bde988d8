//! A job's user, its time, and its end.

use cgwarden_tests::{Cgroup, Daemon, Metrics, Process, cgwarden, events};

const STUBBORN: &str = r#"sh -c 'trap "" TERM; echo ready; sleep 1000 & wait'"#;

#[test]
fn a_job_runs_as_a_user_inside_its_container() {
    let script = "sh -c 'echo $(id -u) $(id -G) $HOME $USER; cat /proc/self/cgroup'";
    cgwarden(&format!("run --name job --user user -- {script}"))
        .succeeds()
        .prints("1000 1000 /tmp user\n")
        .prints("/cgwarden/job");
    cgwarden("run --user nobody-here -- true").exits(125).complains("no user");
}

#[test]
fn a_job_that_overstays_gets_sigterm_and_then_sigkill() {
    cgwarden("run --timeout 1s -- sleep 1000")
        .exits(124)
        .complains("time, and was ended by signal 15");
    cgwarden(&format!("run --timeout 3s --grace 100ms -- {STUBBORN}"))
        .exits(124)
        .complains("signal 9");
    cgwarden("run --timeout 1h -- false").exits(1);
}

#[test]
fn kill_ends_a_job_and_nothing_else() {
    for daemon in [false, true] {
        let _daemon = daemon.then(|| Daemon::start(""));
        let mut job = Process::start(&format!("cgwarden run --name job -- {STUBBORN}"));
        cgwarden("kill job --dry-run").succeeds().prints("would end");
        assert!(job.is_running());

        cgwarden("kill job --grace 200ms").succeeds().prints("by SIGKILL");

        job.wait().exits(137);
        if daemon {
            let kills = Metrics::scrape().value("cgwarden_events_total", r#"kind="killed""#);
            assert_eq!(kills, Some(0.0), "it would raise the alert");
        }
    }
    assert_eq!(events("--kind killed").len(), 2);
    let other = Cgroup::new("other");
    let mut bystander = other.start("workload idle");
    cgwarden(&format!("kill {other}")).exits(2).complains("not made by `cgwarden run`");
    assert!(bystander.is_running());
}

#[test]
fn a_child_has_its_grace_though_the_command_ends_at_once() {
    let child = r#"sh -c 'trap \"sleep 1; echo saved; exit\" TERM; echo ready; sleep 1000 & wait'"#;
    let mut job = Process::start(&format!(r#"cgwarden run --name job -- sh -c "{child}; true""#));

    cgwarden("kill job --grace 1m").succeeds();

    job.wait().exits(143).prints("saved");
}

#[test]
fn a_command_that_leaves_its_container_is_warned_of() {
    let elsewhere = Cgroup::new("elsewhere");
    let mut job = Process::start("cgwarden run --name job -- workload idle");

    elsewhere.adopt(Cgroup::at("/cgwarden/job").pids()[0]);

    job.wait_until("it warns", |it| {
        it.stderr().contains(&format!("has left /cgwarden/job for {elsewhere}"))
    });
}
