//! Settings of the kernel that change what can be promised.

use cgwarden_tests::{Daemon, Output, cgwarden, events, node};

const SPRINT: &str =
    "run --set memory=64Mi --autoscale memory=512Mi -- workload spike --mib 400 --hold 1ms";

fn finding(doctor: &Output, name: &str) -> Option<String> {
    let check = doctor.json().into_iter().find(|it| it["check"] == name)?;
    Some(format!("{}: {}", check["status"].as_str()?, check["detail"].as_str()?))
}

#[test]
fn doctor_tells_of_swap_once_there_is_any() {
    let doctor = cgwarden("doctor --json").succeeds();
    assert_eq!(
        ["swap", "nohz_full", "sched_ext"].map(|it| finding(&doctor, it)),
        [None, None, None]
    );

    node::add_swap();

    assert!(finding(&cgwarden("doctor --json").succeeds(), "swap").unwrap().contains("swap=0"));
}

mod lockdown {
    use super::*;

    /// No pass comes that could see the burst.
    #[test]
    fn the_cause_is_named_and_memory_events_start_the_rescue() {
        let doctor = cgwarden("doctor --json").exits(1);
        assert!(
            finding(&doctor, "ebpf").unwrap().ends_with("Boot with lockdown=integrity"),
            "{doctor}"
        );
        let mut daemon = Daemon::start("accounting.interval = '1h'");

        cgwarden(SPRINT).succeeds();

        daemon.wait_for_log("locked down for confidentiality");
        let rescues = events("--kind resized");
        assert!(
            rescues.iter().any(|it| it["readings"]["alarm_to_limit_ns"].is_u64()),
            "{rescues:?}"
        );
    }
}

mod nohz_full {
    use super::*;

    #[test]
    fn doctor_names_the_cpus_and_a_burst_on_one_is_rescued() {
        let doctor = cgwarden("doctor --json").succeeds();
        assert!(finding(&doctor, "nohz_full").unwrap().contains("on CPU 1 "), "{doctor}");
        let _daemon = Daemon::start("");

        cgwarden(&SPRINT.replace("workload", "taskset 2 workload")).succeeds();
    }
}
