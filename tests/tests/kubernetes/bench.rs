//! The daemon beside the current cAdvisor, which runs inside the kubelet.

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use cgwarden_tests::bench::Target::AtLeast;
use cgwarden_tests::bench::{Series, require};
use cgwarden_tests::cluster::{self, NODE, kubectl, on_node, patiently};
use cgwarden_tests::fetch;

const CONTAINERS: usize = 250;
const ROUNDS: usize = 3;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
const SCRAPES: u32 = 2;

/// The kubelet watches what is below its pods' cgroup.
const TOP: &str = "/sys/fs/cgroup/kubepods.slice/bench";

fn cpu_time(unit: &str) -> Duration {
    let stat = on_node(&format!("cat /sys/fs/cgroup/system.slice/{unit}.service/cpu.stat"));
    Duration::from_micros(stat.split_whitespace().nth(1).unwrap().parse().unwrap())
}

/// The time in the daemon's attached programs, as the kernel has measured it.
fn program_time() -> Duration {
    let sum = on_node(
        r#"cd /proc/$(systemctl show --value --property MainPID bench)/fdinfo
           busybox awk 'FNR == 1 { is_link = 0 }
               /^link_id/ { is_link = 1 }
               /^prog_id/ { id = $2; if (is_link) attached[id] }
               /^run_time_ns/ { time[id] = $2 }
               END { for (id in attached) sum += time[id]; printf "%.0f", sum }' *"#,
    );
    Duration::from_nanos(sum.parse().unwrap())
}

/// The milliseconds of CPU time a second that `used` counts, while it is scraped.
fn rate(used: impl Fn() -> Duration, scrape: impl Fn() -> bool) -> Series {
    patiently("it has found the containers", || scrape().then_some(()));
    thread::sleep(SCRAPE_INTERVAL);
    let round = |_| {
        let (before, began) = (used(), Instant::now());
        for scrapes in 1..=SCRAPES {
            assert!(scrape());
            thread::sleep((scrapes * SCRAPE_INTERVAL).saturating_sub(began.elapsed()));
        }
        1e3 * (used() - before).div_duration_f64(began.elapsed())
    };
    Series((0..ROUNDS).map(round).collect())
}

fn containers_in(metrics: &str, family: &str) -> usize {
    metrics.lines().filter(|line| line.starts_with(family) && line.contains("/bench/")).count()
}

fn kubelet(containers: usize) -> Series {
    let scrape = || {
        let metrics = kubectl(&format!("get --raw /api/v1/nodes/{NODE}/proxy/metrics/cadvisor"));
        containers_in(&metrics.stdout, "container_cpu_usage_seconds_total") == containers
    };
    rate(|| cpu_time("kubelet"), scrape)
}

/// It collects as often as the kubelet does.
fn cgwarden() -> Series {
    on_node(
        "busybox wget -q -O /run/cgwarden-bench http://192.168.77.1:8000/cgwarden
         chmod +x /run/cgwarden-bench
         echo 1 >/proc/sys/kernel/bpf_stats_enabled
         echo \"accounting = { interval = '10s', pin = false }\" >/run/bench.toml
         systemd-run --unit bench /run/cgwarden-bench daemon --config /run/bench.toml \
             --state-dir /var/lib/bench --listen 0.0.0.0:9747",
    );
    let scrape = || {
        let (_, metrics) = fetch("192.168.77.2:9747", "/metrics").unwrap_or_default();
        containers_in(&metrics, "cgwarden_cpu_usage") == CONTAINERS
    };
    let rate = rate(|| cpu_time("bench") + program_time(), scrape);
    assert!(program_time() > Duration::ZERO);
    rate
}

#[test]
fn beside_the_kubelets_cadvisor() -> ExitCode {
    cluster::join_node();
    // Emulated CPUs take turns, and each counts the other's turn as its own time.
    on_node("echo 0 >/sys/devices/system/cpu/cpu1/online");
    let alone = kubelet(0);
    on_node(&format!(
        "set -e
         busybox wget -q -O /run/workload http://192.168.77.1:8000/workload
         chmod +x /run/workload
         mkdir {TOP}
         echo +cpu +memory +pids +io >{TOP}/cgroup.subtree_control
         for n in $(seq {CONTAINERS}); do
             mkdir {TOP}/$n
             case $n in *0) work='serve --cpu 5ms' ;; *) work=idle ;; esac
             sh -c \"echo 0 >{TOP}/$n/cgroup.procs; exec /run/workload $work\" >/dev/null 2>&1 &
         done"
    ));
    let watching = kubelet(CONTAINERS);
    on_node("systemctl stop kubelet");
    let (cadvisor, ours) = (watching.paired(&alone, |more, less| more - less), cgwarden());

    alone.show("the kubelet, ms of CPU a second");
    cadvisor.show("more with 250 cgroups to watch");
    ours.show("cgwarden with its programs");
    require([cadvisor.over(&ours).judge("times cheaper", AtLeast(40.0))])
}
