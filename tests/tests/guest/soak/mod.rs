//! Everything at once, for a while. `cargo xtask soak` runs it for longer.

mod batches;
mod engines;
mod levels;
mod losses;
mod mischief;

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use cgwarden_tests::{Cgroup, Daemon, Metrics, Signal, cgwarden, events, eventually, poll_for};
use fastrand::Rng;

use self::batches::Batch;
use self::levels::Levels;
use self::losses::Losses;

const SCRAPERS: usize = 10;

/// The probe and its descriptor stay for half a minute and a turn after the last contention.
const SETTLING: Duration = Duration::from_secs(90);
const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// In less time, memory is still on its way to its level.
const TIME_TO_LEVEL_OFF: Duration = Duration::from_secs(600);

/// One of the things that are repeated side by side.
type Round<'a> = &'a (dyn Fn(&mut Rng) + Sync);

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Changes the daemon's modes until `end`, and restarts it only until `calm`, so that a leak has time to
/// show. Returns when it was away.
fn torment(
    daemon: &mut Daemon,
    rules: &str,
    rng: &mut Rng,
    [calm, end]: [Instant; 2],
) -> Vec<Range<Instant>> {
    let mut absences = Vec::new();
    while Instant::now() < end {
        mischief::rest(rng, 6.0);
        let began = Instant::now();
        if began < calm && (absences.is_empty() || rng.u8(..20) == 0) {
            if rng.bool() {
                daemon.kill();
            }
            daemon.restart();
            absences.push(began..Instant::now());
        } else {
            Daemon::configure(&(mischief::modes(rng) + rules));
            daemon.signal(Signal::HUP);
        }
    }
    absences
}

/// What a storm has left to be checked.
struct Aftermath {
    batches: Vec<Batch>,
    absences: Vec<Range<Instant>>,
    losses: Losses,
    /// The daemon's resident memory, since its last restart.
    memory: Vec<u64>,
}

/// Does it all to `daemon` for `length`.
fn storm(daemon: &mut Daemon, rules: &str, further: &[Round], length: Duration) -> Aftermath {
    let (top, mut seeds) = (Cgroup::new("soak"), Rng::with_seed(setting("CGWARDEN_SOAK_SEED", 1)));
    let [churn, nests, cells, roaming, sized, ruled] =
        ["churn", "nests", "cells", "roaming", "sized", "ruled"].map(|name| top.child(name));
    roaming.write("cpu.max", "10000");
    let homes = ["left", "right"].map(|name| roaming.child(name));
    let nomad = homes[0].start("workload spin");
    let mut residents = [&sized, &ruled].map(|it| it.start("workload hold --mib 8"));
    let (pid, [resizes, scrapes, answers]) = (nomad.pid(), [0; 3].map(AtomicU32::new));
    let tally =
        |count: &AtomicU32, is_done: bool| _ = count.fetch_add(is_done.into(), Ordering::Relaxed);

    let scrape: Round = &|rng| tally(&scrapes, mischief::scrape(rng));
    let rounds: [Round; _] = [
        &|rng| mischief::nest(rng, &nests),
        &|rng| mischief::migrate(rng, pid, &homes),
        &|rng| mischief::oom_storm(rng, &cells),
        &|rng| tally(&resizes, mischief::resize(rng, &sized)),
        &|rng| tally(&answers, mischief::ask_the_past(rng)),
        &|rng| mischief::swap(rng, &ruled),
        &mischief::unplug_a_cpu,
        &mischief::step_the_clock,
    ];
    let (calm, end) = (Instant::now() + length / 3, Instant::now() + length);
    let numbers = || (0..).take_while(move |_| Instant::now() < end);
    let watch = || {
        let (mut losses, mut memory) = (Losses::default(), Vec::new());
        for _ in numbers() {
            thread::sleep(LOOK_INTERVAL);
            losses.look();
            memory.extend((Instant::now() > calm).then(levels::resident_memory).flatten());
        }
        (losses, memory)
    };
    let aftermath = thread::scope(|scope| {
        for &round in rounds.iter().chain(further).chain(&[scrape; SCRAPERS]) {
            let mut rng = seeds.fork();
            scope.spawn(move || numbers().for_each(|_| round(&mut rng)));
        }
        let batches = scope.spawn(|| numbers().map(|number| Batch::run(&churn, number)).collect());
        let watcher = scope.spawn(watch);
        let absences = torment(daemon, rules, &mut seeds, [calm, end]);
        let (losses, memory) = watcher.join().unwrap();
        Aftermath { batches: batches.join().unwrap(), absences, losses, memory }
    });

    let diff = cgwarden("diff --duration 1s --json").succeeds();
    assert_eq!(diff.row(&roaming)["cpu"]["verdict"], "agree", "{diff}");
    assert!(residents.iter_mut().all(|it| it.is_running()), "one within its limit has died");
    let [resizes, scrapes, answers] = [resizes, scrapes, answers].map(AtomicU32::into_inner);
    println!("{resizes} resizes were applied, {scrapes} scrapes answered, and {answers} questions");
    assert!(resizes > 0 && scrapes > 0 && (answers > 0 || length < TIME_TO_LEVEL_OFF));
    aftermath
}

/// A storm with `further` rounds, under a configuration that always has these `rules`. Returns when the
/// daemon was away.
fn soak(rules: &str, further: &[Round]) -> Vec<Range<Instant>> {
    let usual = format!("profile.any.cpu = 1\n{rules}");
    let mut daemon = Daemon::start(&usual);
    cgwarden("diff --duration 100ms");
    // The first brake starts the guardian, which stays.
    cgwarden("run --set memory=64Mi --autoscale memory=128Mi -- sleep 1").succeeds();
    eventually("it has timed its hook, and so has all its series", || {
        Metrics::scrape().value("cgwarden_agent_hook_cost_ratio", "").is_some()
    });
    let first = Levels::at_rest(&daemon);

    let length = Duration::from_secs(setting("CGWARDEN_SOAK_SECONDS", 25));
    let Aftermath { batches, absences, mut losses, memory } =
        storm(&mut daemon, rules, further, length);
    Daemon::configure(&usual);

    // Any one look may catch a file or a connection that is open for the moment.
    let back = || Some(Levels::of(&daemon)).filter(|it| it.are_back_to(&first));
    let last =
        poll_for(SETTLING, Duration::from_secs(1), back).unwrap_or_else(|| Levels::of(&daemon));
    println!("before: {first}\nafter:  {last}");

    assert_eq!(events("--kind gap").len(), absences.len());
    assert!(!daemon.log().contains("the maps"), "they never were full");
    daemon.stop().succeeds();
    losses.look();
    batches::check(&batches, &absences, losses.all);
    if length >= TIME_TO_LEVEL_OFF {
        levels::assert_memory_levels_off(&memory);
    }
    assert!(last.are_back_to(&first), "{first:#?}\n{last:#?}");
    absences
}

mod v2 {
    use super::*;

    #[test]
    fn after_everything_at_once_the_numbers_hold_and_nothing_has_leaked() {
        soak("", &[&mischief::pause]);
    }
}
