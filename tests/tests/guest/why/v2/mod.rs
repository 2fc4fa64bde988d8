//! Each cause, staged. The containers have ended and the daemon has been restarted when `why` is asked.

mod stages;

use cgwarden_tests::{
    Cgroup, Daemon, MIB, Metrics, Process, cgwarden, events, eventually, eventually_some,
    slow_repetitions,
};
use fastrand::Rng;
use serde_json::{Value, json};

use self::stages::{Set, Stage, Truth};
use super::{QUICK, await_probe, on_cpu, why};

fn daemon() -> Daemon {
    Daemon::start(&format!("{QUICK}{}", stages::RULE))
}

fn is_right(truth: &Truth, report: &Value) -> bool {
    let first = &report["findings"][0];
    let found = json!([
        first["cause"],
        first["culprits"][0]["cgroup"],
        first["shape"],
        first["limiting_cgroup"]
    ]);
    found == json!([truth.cause, truth.culprit, truth.shape, truth.limiting])
}

fn text(about: &str) -> String {
    cgwarden(&format!("why {about}")).succeeds().stdout
}

/// Returns the first finding.
fn staged(stage: Stage) -> Value {
    let (mut daemon, top) = (daemon(), Cgroup::new("stage"));
    let truth = stage(&mut Set { daemon: &mut daemon, top: &top, rng: &mut Rng::with_seed(1) });
    drop(top);
    daemon.restart();
    let (mut report, text) = (why(&truth.victim), text(&truth.victim));
    println!("{text}");
    assert!(is_right(&truth, &report), "{truth:?}");
    report["findings"][0].take()
}

#[test]
fn a_neighbour_on_the_same_cpu_and_not_the_busy_one_on_another() {
    let finding = staged(stages::neighbour);
    assert!(!finding["culprits"].to_string().contains("/far"), "{}", finding["culprits"]);
}

#[test]
fn its_own_quota() {
    assert!(staged(stages::quota)["cpu_limit_millicores"].is_u64());
}

#[test]
fn its_own_threads() {
    assert!(staged(stages::threads)["summary"].to_string().contains("its own threads"));
}

#[test]
fn thrashing() {
    assert!(staged(stages::thrashing)["memory_refaulted_bytes"].as_u64() > Some(24 * MIB));
}

#[test]
fn our_own_brake() {
    assert!(staged(stages::brake)["summary"].to_string().contains("cgwarden's own brake"));
}

#[test]
fn a_neighbour_s_disk_writes() {
    assert!(staged(stages::disk)["culprits"][0]["share"].as_f64() > Some(0.5));
}

#[test]
fn a_leak() {
    let kill = staged(stages::leak)["kill"].take();
    let anon =
        kill["memory"]["anon_bytes"].as_f64().unwrap() / kill["limit_bytes"].as_f64().unwrap();
    assert!((0.9..=1.0).contains(&anon), "{kill}");
}

#[test]
fn a_spike() {
    assert_eq!(staged(stages::spike)["kill"]["trigger"]["command"], "tail");
}

#[test]
fn a_parent_s_limit() {
    let kill = staged(stages::parent)["kill"].take();
    assert_eq!([&kill["command"], &kill["trigger"]["command"]], ["workload", "tail"]);
}

#[test]
fn the_node_running_out_names_the_culprit_in_the_event_too() {
    staged(stages::node_runs_out);
    let reason = events("--kind oom_kill")[0]["reason"].to_string();
    assert!(reason.contains("/hog had grown most"), "{reason}");
}

/// One that is at work near its bounds, and that nothing holds up.
fn healthy(top: &Cgroup, rng: &mut Rng) -> (Vec<Process>, Cgroup) {
    let (cgroup, mib) = (top.child("healthy"), rng.u64(4..24));
    let mut work = vec![cgroup.start(&format!("workload hold --mib {mib}"))];
    work.push(on_cpu(0, &cgroup, &format!("workload serve --cpu {}ms", rng.u32(1..40))).ready());
    if rng.bool() {
        cgroup.write("cpu.max", 50_000);
    }
    if rng.bool() {
        cgroup.set_memory_limit((mib + 12) * MIB);
    }
    if rng.bool() {
        let log =
            "while sleep 1; do dd if=/dev/zero of=/data/healthy bs=64k count=4 conv=fsync; done";
        work.push(on_cpu(0, &cgroup, &format!("sh -c '{log}'")));
    }
    (work, cgroup)
}

/// One whose own troubles are no other's.
fn distraction(top: &Cgroup, rng: &mut Rng) -> (Process, Cgroup) {
    let cgroup = top.child("other");
    let line = match rng.u32(..3) {
        0 => "workload idle",
        1 => "workload hold --mib 40",
        _ => {
            cgroup.write("cpu.max", 10_000);
            "workload spin"
        }
    };
    (on_cpu(0, &cgroup, line).ready(), cgroup)
}

fn mixes(seeds: std::ops::Range<u64>) -> [usize; 2] {
    let (mut daemon, mut cases) = (daemon(), Vec::new());
    for seed in seeds {
        let (top, rng) = (Cgroup::new("mix"), &mut Rng::with_seed(seed));
        let ((_work, healthy), _other) = (healthy(&top, rng), distraction(&top, rng));
        let truth = stages::ALL[seed as usize % stages::ALL.len()](&mut Set {
            daemon: &mut daemon,
            top: &top,
            rng,
        });
        cases.push((seed, truth, healthy.to_string()));
    }
    daemon.restart();
    let mut mistakes = [0; 2];
    for (seed, truth, healthy) in cases {
        if !is_right(&truth, &why(&truth.victim)) {
            println!("seed {seed} is wrong: {truth:?}\n{}", text(&truth.victim));
            mistakes[0] += 1;
        }
        if why(&healthy)["findings"] != json!([]) {
            println!("seed {seed} has a false alarm:\n{}", text(&healthy));
            mistakes[1] += 1;
        }
    }
    mistakes
}

#[test]
fn in_seeded_mixes_the_first_finding_is_right_and_a_healthy_container_has_none() {
    let count = slow_repetitions(2, 100) as u64;
    let [wrong, false_alarms] = mixes(0..count);
    println!("of {count} mixes, {wrong} are wrong, and {false_alarms} have a false alarm");
    assert!(wrong as u64 <= count / 20 && false_alarms as u64 <= count / 100);
}

#[test]
fn lasting_pressure_is_an_event_and_a_metric_and_the_probe_goes_when_it_is_over() {
    let _daemon = Daemon::start(&format!("{QUICK}recording.lasting_pressure = '6s'"));
    let is_probing = || Daemon::get("/v1/snapshot")["health"]["probe_attached"].clone();
    let [victim, noisy] = ["victim", "noisy"].map(Cgroup::new);
    assert_eq!(is_probing(), false);
    let work = [&victim, &noisy].map(|it| on_cpu(1, it, "workload spin"));
    await_probe();

    let event =
        eventually_some("there is an event", || events(&format!("{victim} --kind pressure")).pop());
    assert!(event["reason"].to_string().contains(&format!("behind {noisy}")), "{event}");
    let metric = || {
        Metrics::scrape()
            .value("cgwarden_lasting_pressure", &format!("{victim}\",cause=\"cpu_contention"))
    };
    assert_eq!(metric(), Some(1.0));
    drop(work);
    eventually("it is over", || metric().is_none() && is_probing() == false);
}
