//! The whole daemon, beside cAdvisor and below. They take turns over the same containers.

mod recording;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cgwarden_tests::bench::Target::AtLeast;
use cgwarden_tests::bench::{Agent, interleave, require};
use cgwarden_tests::{Cgroup, PORT, eventually, fetch};

use super::CONTAINERS;

const ROUNDS: usize = 3;

/// In seconds. At less, the peers cannot keep up in an emulated guest.
const INTERVAL: u64 = 2;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

/// The daemon has judged its hook by then.
const WARM_UP: Duration = Duration::from_secs(12);

/// Two scrapes, and a whole number of every period that the daemon has.
const WINDOW: Duration = Duration::from_secs(30);

/// The peers collect CPU and memory, and as little else as their flags allow.
const CADVISOR: &str = "cadvisor -listen_ip 127.0.0.1 -port 9747 -allow_dynamic_housekeeping=false \
    -disable_metrics disk,diskIO,network,tcp,advtcp,udp,sched,process,percpu,hugetlb,accelerator,\
referenced_memory,cpu_topology,resctrl,memory_numa";
const BELOW: &str = "below record --disable-disk-stat --disable-exitstats";

/// Scrapes, and says whether every container is there.
fn scrape(family: &str) -> bool {
    let Some((200, text)) = fetch(PORT, "/metrics") else { return false };
    let is_container = |line: &&str| line.starts_with(family) && line.contains("/bench-");
    text.lines().filter(is_container).count() > CONTAINERS
}

/// The milliseconds of CPU time a second that `used` counts, while `family` is scraped.
fn rate(family: Option<&str>, window: Duration, used: impl Fn() -> Duration) -> f64 {
    eventually("it has found the containers", || family.is_none_or(scrape));
    thread::sleep(WARM_UP);
    let (began, before) = (Instant::now(), used());
    for scrapes in 1..=window.div_duration_f64(SCRAPE_INTERVAL) as u32 {
        assert!(family.is_none_or(scrape));
        thread::sleep((scrapes * SCRAPE_INTERVAL).saturating_sub(began.elapsed()));
    }
    1e3 * (used() - before).div_duration_f64(began.elapsed())
}

fn peer(line: &str, family: Option<&str>) -> f64 {
    let home = Cgroup::new("peer");
    let mut process = home.spawn(line);
    let rate = rate(family, WINDOW, || home.cpu_time());
    assert!(process.is_running(), "{}", process.wait());
    rate
}

#[test]
fn at_250_containers() -> ExitCode {
    let _one_cpu = super::keep_to_one_cpu();
    let _containers = super::containers();
    fs::create_dir_all("/var/log/below/store").unwrap();
    fs::write("/proc/sys/kernel/bpf_stats_enabled", "1").unwrap();

    let mut cgwarden = || {
        let (home, config) = (Cgroup::new("agent"), format!("accounting.interval = '{INTERVAL}s'"));
        let agent = Agent::start_by(|line| home.command(line), &config, "");
        let rate = rate(Some("cgwarden_cpu_usage"), WINDOW, || home.cpu_time() + agent.hook_time());
        assert!(agent.hook_time() > Duration::ZERO);
        rate
    };
    let cadvisor = format!("{CADVISOR} -housekeeping_interval {INTERVAL}s");
    let [ours, cadvisor, below] = interleave(
        ROUNDS,
        [&mut cgwarden, &mut || peer(&cadvisor, Some("container_cpu_usage")), &mut || {
            peer(&format!("{BELOW} --interval-s {INTERVAL}"), None)
        }],
    );
    fs::write("/proc/sys/kernel/bpf_stats_enabled", "0").unwrap();

    ours.show("cgwarden with its programs, ms of CPU a second");
    cadvisor.show("cAdvisor");
    below.show("below");
    require([
        cadvisor.over(&ours).judge("times cheaper than cAdvisor", AtLeast(30.0)),
        below.over(&ours).judge("times cheaper than below", AtLeast(40.0)),
    ])
}
