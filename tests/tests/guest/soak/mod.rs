//! Everything at once, for a while. `cargo xtask soak` runs it for longer.

mod batches;
mod mischief;

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cgwarden_tests::{
    Cgroup, Daemon, MIB, Metrics, Signal, cgwarden, events, eventually, poll_for,
};
use fastrand::Rng;

use self::batches::Batch;

const SCRAPERS: usize = 10;

/// How long before a SIGKILL a cgroup may have ended, and still not be stored.
const UNSTORED: Duration = Duration::from_secs(15);

const SETTLING: Duration = Duration::from_secs(30);

/// What the allocator and SQLite may keep of the daemon's busiest moment.
const MEMORY_SLACK: u64 = 12 * MIB;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// What must not grow with the cgroups that the daemon has seen.
#[derive(Debug)]
struct Levels {
    memory: u64,
    descriptors: usize,
    map_entries: u64,
    series: usize,
}

impl Levels {
    fn of(daemon: &Daemon) -> Self {
        let metrics = Metrics::scrape();
        let value = |name| metrics.value(name, "").unwrap() as u64;
        // These outlive their cause on purpose, within bounds of their own.
        let lasting = ["#", "cgwarden_oom_kills_total", "cgwarden_events_total"];
        let is_passing = |line: &&str| !lasting.iter().any(|name| line.starts_with(name));
        Self {
            memory: value("cgwarden_agent_resident_memory_bytes"),
            descriptors: fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count(),
            map_entries: value("cgwarden_agent_map_entries"),
            series: metrics.0.lines().filter(is_passing).count(),
        }
    }

    fn are_back_to(&self, first: &Self) -> bool {
        self.descriptors <= first.descriptors
            && self.map_entries <= first.map_entries
            && self.series <= first.series
    }
}

/// Reloads the daemon until `end`, and restarts it only until `calm`, so that a leak has time to
/// show. Returns when it was away.
fn torment(daemon: &mut Daemon, rng: &mut Rng, calm: Instant, end: Instant) -> Vec<Range<Instant>> {
    let mut absences = Vec::new();
    while Instant::now() < end {
        mischief::rest(rng, 6.0);
        let began = Instant::now();
        if began < calm && (absences.is_empty() || rng.u8(..20) == 0) {
            let is_crash = rng.bool();
            is_crash.then(|| daemon.kill());
            daemon.restart();
            absences.push(began - if is_crash { UNSTORED } else { Duration::ZERO }..Instant::now());
        } else {
            Daemon::configure(&format!("profile.any.cpu = '{}m'", rng.u32(100..900)));
            daemon.signal(Signal::HUP);
        }
    }
    absences
}

/// Does it all to `daemon` below `top` for `length`. Returns the batches, and when it was away.
fn storm(daemon: &mut Daemon, top: &Cgroup, length: Duration) -> (Vec<Batch>, Vec<Range<Instant>>) {
    let mut seeds = Rng::with_seed(setting("CGWARDEN_SOAK_SEED", 1));
    let [churn, nests, cells, roaming, sized] =
        ["churn", "nests", "cells", "roaming", "sized"].map(|name| top.child(name));
    roaming.write("cpu.max", "10000");
    let homes = ["left", "right"].map(|name| roaming.child(name));
    let (nomad, _resident) =
        (homes[0].start("workload spin"), sized.start("workload hold --mib 8"));
    let (pid, [resizes, scrapes]) = (nomad.pid(), [0, 0].map(AtomicU32::new));
    let tally =
        |count: &AtomicU32, is_done: bool| _ = count.fetch_add(is_done.into(), Ordering::Relaxed);

    type Round<'a> = &'a (dyn Fn(&mut Rng) + Sync);
    let scrape: Round = &|rng| tally(&scrapes, mischief::scrape(rng));
    let rounds: [Round; _] = [
        &|rng| mischief::nest(rng, &nests),
        &|rng| mischief::migrate(rng, pid, &homes),
        &|rng| mischief::oom_storm(rng, &cells),
        &|rng| tally(&resizes, mischief::resize(rng, &sized)),
        &mischief::unplug_a_cpu,
        &mischief::step_the_clock,
    ];
    let (calm, end) = (Instant::now() + length / 3, Instant::now() + length);
    let numbers = || (0..).take_while(move |_| Instant::now() < end);
    let outcome = thread::scope(|scope| {
        for round in rounds.into_iter().chain([scrape; SCRAPERS]) {
            let mut rng = seeds.fork();
            scope.spawn(move || numbers().for_each(|_| round(&mut rng)));
        }
        let batches = scope.spawn(|| numbers().map(|number| Batch::run(&churn, number)).collect());
        let absences = torment(daemon, &mut seeds, calm, end);
        (batches.join().unwrap(), absences)
    });

    let diff = cgwarden("diff --duration 1s --json").succeeds();
    assert_eq!(diff.row(&roaming)["cpu"]["verdict"], "agree", "{diff}");
    let [resizes, scrapes] = [resizes, scrapes].map(AtomicU32::into_inner);
    println!("{resizes} resizes were applied, and {scrapes} scrapes answered");
    assert!(resizes > 0 && scrapes > 0);
    outcome
}

mod v2 {
    use super::*;

    #[test]
    fn after_everything_at_once_the_numbers_hold_and_nothing_has_leaked() {
        let mut daemon = Daemon::start("profile.any.cpu = 1");
        cgwarden("diff --duration 100ms");
        eventually("it has timed its hook, and so has all its series", || {
            Metrics::scrape().value("cgwarden_agent_hook_cost_ratio", "").is_some()
        });
        let first = Levels::of(&daemon);

        let length = Duration::from_secs(setting("CGWARDEN_SOAK_SECONDS", 25));
        let (batches, absences) = storm(&mut daemon, &Cgroup::new("soak"), length);

        // Any one look may catch a file or a connection that is open for the moment.
        let back = || Some(Levels::of(&daemon)).filter(|it| it.are_back_to(&first));
        let last =
            poll_for(SETTLING, Duration::from_secs(1), back).unwrap_or_else(|| Levels::of(&daemon));
        println!("before: {first:?}\nafter:  {last:?}");
        assert!(last.are_back_to(&first) && last.memory <= first.memory + MEMORY_SLACK);

        assert_eq!(events("--kind gap").len(), absences.len());
        assert!(!daemon.log().contains("the maps"), "they never were full");
        batches::check(&batches, &absences);
    }
}
