//! How soon a limit is raised.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{hint, thread};

use cgwarden_tests::bench::Target::AtMost;
use cgwarden_tests::bench::{Series, require};
use cgwarden_tests::{Cgroup, Daemon, MIB, cgwarden};

use crate::autoscale::hindered::{self, Frozen};

const ROUNDS: usize = 40;

/// What a rescue cannot beat: a thread that is woken by one which goes on touching memory, and writes
/// a file that it holds open. It has the control loop's priority.
fn wake_and_write(times: u64) -> Vec<Duration> {
    let cgroup = Cgroup::new("bare");
    let limit = File::options().write(true).open(cgroup.file("memory.max")).unwrap();
    let ((mut alarms, mut alarm), began) = (io::pipe().unwrap(), Instant::now());
    let rescuer = thread::spawn(move || {
        rustix::process::setpriority_process(Some(rustix::thread::gettid()), -20).unwrap();
        let rescue = |step: u64| {
            let mut raised_at = [0; 16];
            alarms.read_exact(&mut raised_at).unwrap();
            limit.write_at(((64 + step) * MIB).to_string().as_bytes(), 0).unwrap();
            began.elapsed() - Duration::from_nanos_u128(u128::from_ne_bytes(raised_at))
        };
        (0..times).map(rescue).collect()
    });
    let touch = || hint::black_box(vec![1_u8; 64 << 20]);
    let mut held = vec![touch()];
    for _ in 0..times {
        alarm.write_all(&began.elapsed().as_nanos().to_ne_bytes()).unwrap();
        held.push(touch());
    }
    rescuer.join().unwrap()
}

#[test]
fn from_threshold_to_raised_limit() -> ExitCode {
    let _daemon = Daemon::start("");
    let mut bare = Vec::new();
    for _ in 0..ROUNDS {
        cgwarden(
            "run --set memory=64Mi --autoscale memory=512Mi -- workload spike --mib 400 --hold 1ms",
        )
        .succeeds();
        bare.extend(wake_and_write(5));
    }
    judge(bare)
}

#[test]
fn while_another_container_is_being_armed_and_the_disk_is_frozen() -> ExitCode {
    let parent = Cgroup::create("/scaled");
    let (slow, jobs) = (parent.child("slow"), parent.children(ROUNDS));
    hindered::move_to_data(&slow, "memory.high");
    let _daemon = hindered::daemon_on_data("node.capacity.memory = '64Gi'");
    jobs.iter().chain([&slow]).for_each(hindered::await_brake);

    let frozen = Frozen::new();
    let _holder = hindered::grow(&slow);
    let mut bare = Vec::new();
    for job in jobs {
        job.run("workload spike --mib 400 --hold 1ms").succeeds();
        bare.extend(wake_and_write(5));
    }
    drop(frozen);
    // Its event is stored after all the others.
    cgwarden("pause").succeeds();
    judge(bare)
}

fn judge(bare: Vec<Duration>) -> ExitCode {
    let events = cgwarden("events --kind resized --json").succeeds().json();
    let ours = events.iter().filter_map(|event| event["readings"]["alarm_to_limit_ns"].as_u64());

    let [ours, bare] =
        [("cgwarden", ours.map(Duration::from_nanos).collect()), ("a bare loop", bare)].map(
            |(name, mut times)| {
                times.sort_unstable();
                let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
                println!(
                    "{name:12} median {median:.2?}, p99 {p99:.2?} of {} (emulated)",
                    times.len()
                );
                p99
            },
        );
    let ratio = Series(vec![ours.div_duration_f64(bare)]);
    require([ratio.judge("p99 against the bare loop, times", AtMost(3.0))])
}
