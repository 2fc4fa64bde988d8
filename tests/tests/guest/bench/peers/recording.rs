//! What the recording adds to the daemon, at the default interval.

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cgwarden_tests::bench::Target::{AtLeast, AtMost};
use cgwarden_tests::bench::{Agent, Series, require};
use cgwarden_tests::{Cgroup, MIB, Signal};

use super::{BELOW, rate};
use crate::bench::{self, CONTAINERS};

/// One block is closed and stored in it.
const WINDOW: Duration = Duration::from_secs(60);

const MINUTES_A_DAY: f64 = 24.0 * 60.0;

#[derive(Default)]
struct Costs {
    cpu: Series,
    memory: Series,
    written: Series,
}

impl Costs {
    fn measure(&mut self, config: &str) -> Agent {
        let home = Cgroup::new("agent");
        let agent = Agent::start_by(|line| home.command(line), config, "");
        let written = std::cell::RefCell::new(Vec::new());
        self.cpu.0.push(rate(Some("cgwarden_cpu_usage"), WINDOW, || {
            written.borrow_mut().push(agent.written_bytes() as f64 / MIB as f64);
            home.cpu_time() + agent.hook_time()
        }));
        self.written.0.push(written.borrow()[1] - written.borrow()[0]);
        self.memory.0.push((agent.resident_bytes() + agent.map_bytes(0)) as f64 / MIB as f64);
        agent
    }
}

/// As if every pass were kept all day, and no minutes were joined.
fn our_day(agent: &Agent) -> f64 {
    let store = rusqlite::Connection::open(agent.folder().join("state.db")).unwrap();
    let sql = "SELECT sum(length(data)) * 60000.0 / sum(recorded_ms * (tier = 0)) FROM blocks";
    store.query_row(sql, [], |row| row.get::<_, f64>(0)).unwrap() * MINUTES_A_DAY
}

/// At its default interval of 5 s, and as tightly as it can compress.
fn below_s_day() -> f64 {
    const STORE: &str = "/var/log/below/store";
    fs::create_dir_all(STORE).unwrap();
    let size = || -> u64 {
        fs::read_dir(STORE).unwrap().map(|it| it.unwrap().metadata().unwrap().len()).sum()
    };
    let (home, before) = (Cgroup::new("peer"), size());
    let (began, mut below) =
        (Instant::now(), home.spawn(&format!("{BELOW} --compress --dict-compress-chunk-size 16")));
    thread::sleep(16 * Duration::from_secs(5));
    below.stop(Signal::KILL);
    (size() - before) as f64 / began.elapsed().as_secs_f64() * 60.0 * MINUTES_A_DAY
}

#[test]
fn at_250_containers() -> ExitCode {
    let (_one_cpu, _containers) = (bench::keep_to_one_cpu(), bench::containers());
    fs::write("/proc/sys/kernel/bpf_stats_enabled", "1").unwrap();
    let (mut with, mut without, mut ours) = (Costs::default(), Costs::default(), Series::default());
    for _ in 0..3 {
        ours.0.push(our_day(&with.measure("")) / CONTAINERS as f64 / 1024.0);
        drop(without.measure("recording.size = 0"));
    }
    fs::write("/proc/sys/kernel/bpf_stats_enabled", "0").unwrap();

    with.cpu.show("with the recording, ms of CPU a second");
    without.cpu.show("without");
    with.memory.show("with it, MiB of memory");
    ours.show("a container's day, KiB");
    let below = Series(vec![below_s_day() / CONTAINERS as f64 / 1024.0; 3]);
    below.show("below's");
    require([
        with.cpu.over(&without.cpu).judge("times the CPU", AtMost(1.25)),
        with.memory
            .paired(&without.memory, |with, without| with - without)
            .judge("more MiB of memory", AtMost(8.0)),
        with.written.judge("MiB that the daemon writes in a minute", AtMost(1.0)),
        below.over(&ours).judge("times fewer bytes than below", AtLeast(1.0)),
    ])
}
