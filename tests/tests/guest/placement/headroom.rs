use cgwarden_tests::{Daemon, MIB, Process, Signal, cgwarden, command, eventually_some, run};
use serde_json::{Value, json};

fn headroom_once(what: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually_some(what, || Some(Daemon::get("/v1/headroom")).filter(&condition))
}

fn unused(report: &Value, of: &str) -> u64 {
    report["unused"][of].as_u64().unwrap()
}

#[test]
fn it_tells_what_is_requested_from_what_is_used_on_the_whole_machine() {
    let _daemon = Daemon::start(
        "node.capacity.gpu = 4
         profile.trainer.gpu = 1
         accounting.peak_window = '6s'",
    );
    let is_idle = |it: &Value| it["unused"]["cpu_millicores"].as_u64() > Some(1_200);
    let idle = headroom_once("the machine is idle", is_idle);
    assert_eq!((&idle["active_cores"], &idle["fits"]["trainer"]), (&json!(2.0), &json!(4)));
    assert_eq!(idle["unallocated"], idle["capacity"]);

    let hogs = ["workload hold --mib 200", "workload threads --count 4"].map(Process::start);
    let busy = headroom_once("its use shows", |it| {
        let taken = unused(&idle, "memory_bytes").saturating_sub(unused(it, "memory_bytes"));
        let is_stalling = it["cpu_pressure_ratio"].as_f64() > Some(0.2);
        unused(it, "cpu_millicores") < 500 && taken > 150 * MIB && is_stalling
    });
    assert_eq!(busy["unallocated"], busy["capacity"]);
    let margin = |it: &Value| it["eviction_margin_bytes"].as_u64().unwrap();
    assert!(margin(&busy) + 150 * MIB < margin(&idle));
    cgwarden("headroom --set cpu=1").exits(1).prints("cpu=1");
    drop(hogs);

    let mut holder = Process::start("cgwarden run --set gpu=3 -- workload idle");
    cgwarden("headroom --profile trainer --json").succeeds().prints(r#""fits":{"trainer":1}"#);
    let _waiter = Process::spawn(command("cgwarden run --set gpu=2 -- workload idle"));
    let lined_up = headroom_once("one waits", |it| it["pending"] == 1);
    assert_eq!(
        (&lined_up["wanted"], &lined_up["fits"]["trainer"]),
        (&json!({ "gpu": 2 }), &json!(0))
    );
    run("wget -qO- http://127.0.0.1:9747/metrics")
        .prints("cgwarden_headroom_unallocated{resource=\"gpu\"} 1\n")
        .prints("cgwarden_headroom_pending_requests 1\n")
        .prints("cgwarden_headroom_fits{profile=\"trainer\"} 0\n");

    holder.stop(Signal::TERM);
    headroom_once("the room and the CPUs are back", |it| it["fits"]["trainer"] == 2 && is_idle(it));
    cgwarden("pause").succeeds();
    cgwarden("headroom --profile trainer").exits(1).prints("control is paused");
    cgwarden("headroom --profile trainr").exits(2).complains("Did you mean `trainer`?");
}

#[test]
fn without_a_daemon_it_measures_for_a_moment() {
    let _holder = Process::start("cgwarden run --set memory=100Mi -- workload idle");

    let report = cgwarden("headroom --json").succeeds().json().remove(0);

    let capacity = report["capacity"]["memory_bytes"].as_u64().unwrap();
    assert_eq!(report["unallocated"]["memory_bytes"], capacity - 100 * MIB);
    assert!((capacity / 2..capacity).contains(&unused(&report, "memory_bytes")));
    assert!(unused(&report, "cpu_millicores") <= 2_000);
}
