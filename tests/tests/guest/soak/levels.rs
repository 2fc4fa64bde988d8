//! What the daemon holds, which must not grow with what it has seen.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, fs, thread};

use cgwarden_tests::{Daemon, MIB, Metrics};

const MAX_CONNECTIONS: usize = 8;

/// What a daemon that has worked holds beyond a new one: SQLite's cache, and the recording's last minutes.
const MEMORY_SLACK: u64 = 16 * MIB;

/// By how much the allocator's and SQLite's luck moves a level floor.
const MEMORY_NOISE: u64 = MIB;

/// Longer than `detail_interval`, within which a new cgroup gets the last of its series.
const REST: Duration = Duration::from_secs(12);

#[derive(Debug)]
pub struct Levels {
    memory: u64,
    /// What each leads to, so that one too many can be named.
    descriptors: Vec<PathBuf>,
    map_entries: u64,
    series: usize,
}

impl Levels {
    pub fn of(daemon: &Daemon) -> Self {
        let metrics = Metrics::scrape();
        let value = |name| metrics.value(name, "").unwrap() as u64;
        // These outlive their cause on purpose, within bounds of their own.
        let lasting =
            ["#", "cgwarden_oom_kills_total", "cgwarden_events_total", "cgwarden_workload_"];
        let is_passing = |line: &&str| !lasting.iter().any(|name| line.starts_with(name));
        // SQLite keeps one for each reader that it has had at once, since closing it would drop the writer's locks.
        let open = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten();
        let (of_store, others): (Vec<_>, Vec<_>) =
            open.flat_map(|it| it.path().read_link()).partition(|it| it.ends_with("state.db"));
        assert!(of_store.len() <= MAX_CONNECTIONS, "{of_store:?}");
        Self {
            memory: metrics.resident_memory(),
            descriptors: others,
            map_entries: value("cgwarden_agent_map_entries"),
            series: metrics.0.lines().filter(is_passing).count(),
        }
    }

    /// Once they have stopped rising. Some files are closed when a cgroup goes, until a pass needs them.
    pub fn at_rest(daemon: &Daemon) -> Self {
        let mut last = Self::of(daemon);
        for _ in 0..5 {
            thread::sleep(REST);
            let next = Self::of(daemon);
            if next.are_back_to(&last) {
                return last;
            }
            last = next;
        }
        panic!("an idle daemon keeps taking more: {last:#?}");
    }

    pub fn are_back_to(&self, first: &Self) -> bool {
        self.memory <= first.memory + MEMORY_SLACK
            && self.descriptors.len() <= first.descriptors.len()
            && self.map_entries <= first.map_entries
            && self.series <= first.series
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { memory, descriptors, map_entries, series } = self;
        let (kib, open) = (memory >> 10, descriptors.len());
        write!(f, "{kib} KiB, {open} descriptors, {map_entries} map entries and {series} series")
    }
}

pub fn resident_memory() -> Option<u64> {
    let (_, text) = Daemon::try_fetch("/metrics").filter(|(status, _)| *status == 200)?;
    Some(Metrics(text).resident_memory())
}

/// `samples` are of one daemon, under the same load throughout. Its peaks follow the questions.
pub fn assert_memory_levels_off(samples: &[u64]) {
    let range = |part: &[u64]| [part.iter().min(), part.iter().max()].map(|it| it.unwrap() >> 10);
    let quarters = Vec::from_iter(samples.chunks(samples.len().div_ceil(4)).map(range));
    println!("the least and the most of its memory in each quarter, in KiB: {quarters:?}");
    assert!(quarters[3][0] <= quarters[1][0].max(quarters[2][0]) + (MEMORY_NOISE >> 10));
}
