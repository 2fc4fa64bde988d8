//! The series, against the kernel's own files.

use cgwarden_tests::{Cgroup, Daemon, MIB, Metrics, cgwarden, eventually};

const OOM_KILLS: &str = "cgwarden_oom_kills_total";

#[test]
fn a_container_s_series_match_its_files_and_its_size() {
    let mut daemon = Daemon::start("[queue.etl]\nmax.cpu = 2");
    let cgroup = Cgroup::new("held");
    let _holder = cgroup.start("workload hold --mib 16");
    cgwarden(&format!("resize {cgroup} --queue etl --set cpu=500m,memory=64Mi")).succeeds();

    eventually("the series agree with the files", || {
        let metrics = Metrics::scrape();
        let seconds = metrics.of("cgwarden_cpu_usage_seconds_total", &cgroup).unwrap_or(-1.0);
        (seconds - cgroup.cpu_time().as_secs_f64()).abs() < 2e-6
            && metrics.of("cgwarden_memory_usage_bytes", &cgroup) == Some(cgroup.memory() as f64)
            && metrics.of("cgwarden_memory_limit_bytes", &cgroup) == Some((64 * MIB) as f64)
            && metrics.of("cgwarden_cpu_limit_cores", &cgroup) == Some(0.5)
    });
    let metrics = Metrics::scrape();
    let etl = r#"queue="etl",resource="cpu""#;
    assert_eq!(metrics.value("cgwarden_queue_usage", etl), Some(0.5));
    assert_eq!(metrics.value("cgwarden_queue_max", etl), Some(2.0));
    assert_eq!(metrics.value("cgwarden_queue_min", etl), None);
    assert_eq!(metrics.value("cgwarden_events_total", r#""resized""#), Some(1.0));
    assert_eq!(metrics.value("cgwarden_managed_containers", ""), Some(1.0));
    assert_eq!(metrics.of("container_memory_usage_bytes", &cgroup), None);

    Daemon::configure("[queue.etl]\n[metrics]\ncadvisor = true");
    daemon.wait_for_log("reloaded");
    eventually("it has cAdvisor's names too", || {
        Metrics::scrape().of("container_memory_usage_bytes", &cgroup).is_some()
    });
}

#[test]
fn an_oom_count_starts_at_zero_and_outlives_its_cgroups() {
    let _daemon = Daemon::start("");
    let idle = Cgroup::create("/cgwarden/job");
    eventually("it counts from zero", || Metrics::scrape().of(OOM_KILLS, &idle) == Some(0.0));
    drop(idle);

    for _ in 0..2 {
        cgwarden("run --name job --set memory=16Mi -- workload hog").exits(137);
    }

    eventually("only the count is left", || {
        let metrics = Metrics::scrape();
        metrics.of(OOM_KILLS, "/cgwarden/job") == Some(2.0)
            && metrics.of("cgwarden_memory_usage_bytes", "/cgwarden/job").is_none()
    });
}

#[test]
fn churn_leaves_no_series_behind() {
    let _daemon = Daemon::start("");
    let parent = Cgroup::new("churn");
    let dir = parent.dir("cpuacct");

    cgwarden_tests::run(&format!("workload churn --count 100 {}", dir.display())).succeeds();

    eventually("only their parent has their time", || {
        let metrics = Metrics::scrape();
        metrics.of("cgwarden_cpu_usage_seconds_total", &parent) >= Some(0.1)
            && !metrics.0.contains("job-")
    });
}
