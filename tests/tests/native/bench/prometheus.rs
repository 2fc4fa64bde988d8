//! What advice for a fleet costs.

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cgwarden_tests::bench::Target::AtMost;
use cgwarden_tests::bench::{Series, require};
use cgwarden_tests::{MIB, Process, command};

use crate::prometheus::server::{HOUR, Prometheus, now};

const WORKLOADS: usize = 5_000;

const RULES: [(&str, f64); 8] = [
    ("memory_need_bytes:max1h", 4e8),
    ("memory_reach_bytes:max1h", 5e8),
    ("cpu_peak_cores:max1h", 1.0),
    ("cpu_cores:p90_1h", 0.3),
    ("memory_request_bytes:last", 1e9),
    ("memory_limit_bytes:last", 2e9),
    ("cpu_request_cores:last", 1.0),
    ("cpu_limit_cores:last", 4.0),
];

/// Absent once it has ended.
fn peak_kib(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}

#[test]
fn with_14_days_of_5000_workloads() -> ExitCode {
    let (mut prometheus, now) = (Prometheus::new(), now());
    for day in 0..14 {
        let hours = move || (0..24).map(move |hour| now - (24 * day + 23 - hour) * HOUR);
        let series = RULES.iter().flat_map(|rule| (0..WORKLOADS).map(move |it| (rule, it)));
        prometheus.load(series.flat_map(|((rule, value), it)| {
            let name = format!(r#"workload:cgwarden_{rule}{{workload="deployment/n/w{it}/c"}}"#);
            hours()
                .map(move |at| format!("{name} {:.3} {at}", value * (1.0 + fastrand::f64() / 4.0)))
        }));
    }
    prometheus.start("");

    let (began, address) = (Instant::now(), &prometheus.address);
    let mut process =
        Process::spawn(command(&format!("cgwarden recommend --prometheus http://{address}")));
    let mut kib = 0.0;
    while let Some(peak) = peak_kib(process.pid()) {
        kib = peak;
        thread::sleep(Duration::from_millis(1));
    }
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!(process.wait().succeeds().stdout.matches(" high").count(), WORKLOADS);

    require([
        Series(vec![seconds]).judge("seconds", AtMost(60.0)),
        Series(vec![kib * 1024.0 / MIB as f64]).judge("MiB at its peak", AtMost(256.0)),
    ])
}
