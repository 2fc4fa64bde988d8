//! Replays a week of synthetic workloads through the controller, beside static limits at their peaks.
//!
//! A second at a time, the load changes, an alarm comes if it is due, and then a snapshot. So a rescue
//! is taken to arrive in time, which the guest tests show for growth at full speed.

use std::f64::consts::TAU;

use cgwarden_common::model::Resource;

use super::{World, seconds};
use crate::policy::advice::bench::{self as traces, Sample, peers};

const HOUR: u64 = 3_600;
const WEEK: u64 = 7 * 24 * HOUR;

/// What a workload needs at its peak. Its floor is a twentieth of that, and its ceiling twice as much.
const PEAK_MEMORY: u64 = 4 << 30;
const PEAK_CPU: u64 = 4_000;
const AUTOSCALE: &str =
    "autoscale = { min = { memory = '205Mi', cpu = '200m' }, max = { memory = '8Gi', cpu = 8 } }";

/// The most that may go unused, in percent of what static limits leave.
const TARGET_PERCENT: f64 = 50.0;

/// A fixed stream of numbers from 0 to 1.
fn noise(n: u64) -> f64 {
    let mixed = (n ^ (n >> 15)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ (mixed >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 11) as f64
        / (1_u64 << 53) as f64
}

/// A fifth of its peak, but for one two-minute burst at a random point in each `period`.
fn bursty(second: u64, period: u64) -> f64 {
    let start = (noise(second / period + 1) * (period - 120) as f64) as u64;
    if (start..start + 120).contains(&(second % period)) { 1.0 } else { 0.2 }
}

/// From a fifth at night to all at noon.
fn daily(second: u64) -> f64 {
    0.6 - 0.4 * (TAU * second as f64 / (24 * HOUR) as f64).cos()
}

/// From a tenth to all in twelve hours, and then a restart.
fn leaking(second: u64) -> f64 {
    0.1 + 0.9 * (second % (12 * HOUR)) as f64 / (12 * HOUR) as f64
}

#[derive(Default)]
struct Outcome {
    kills: u64,
    throttled_seconds: f64,
    /// Reservation that went unused, in seconds of the peak: memory, then CPU.
    unused: [f64; 2],
}

fn replay(load: &dyn Fn(u64) -> f64, policy: &str) -> Outcome {
    let rule =
        format!("[[rule]]\nmatch = '/job'\nlimits = {{ memory = '4Gi', cpu = 4 }}\n{policy}");
    let (mut world, mut outcome) = (World::daemon(&rule), Outcome::default());
    world.checker = None;
    world.create(["/job"]);
    for second in 0..WEEK {
        let part = load(second) * (1.0 - 0.05 * noise(second));
        let (held, wanted) = ((PEAK_MEMORY as f64 * part) as u64, (PEAK_CPU as f64 * part) as u64);
        let job = world.cgroup("/job");
        (job.need, job.demand) = (held, wanted);
        world.raise_alarms();
        world.drain();

        let [memory, cpu] =
            [Resource::Memory, Resource::Cpu].map(|of| world.limit("/job", &of).unwrap());
        let used = wanted.min(cpu);
        outcome.kills += u64::from(held > memory);
        outcome.throttled_seconds += (wanted - used) as f64 / wanted as f64;
        outcome.unused[0] += memory.saturating_sub(held) as f64 / PEAK_MEMORY as f64;
        outcome.unused[1] += (cpu - used) as f64 / PEAK_CPU as f64;
        world.advance(seconds(1), World::drain);
        world.pass();
        world.drain();
    }
    outcome
}

fn judge(load: &dyn Fn(u64) -> f64) {
    let [scaled, fixed] = [AUTOSCALE, ""].map(|policy| replay(load, policy));
    let [memory, cpu] = [0, 1].map(|of| 100.0 * scaled.unused[of] / fixed.unused[of]);
    let Outcome { kills, throttled_seconds, .. } = scaled;
    println!(
        "{kills} kills, throttled for {throttled_seconds:.0} s; unused memory {memory:.0}%, CPU {cpu:.0}% of static limits'"
    );
    assert_eq!(kills, 0);
    assert!(
        memory <= TARGET_PERCENT && cpu <= TARGET_PERCENT,
        "the target of {TARGET_PERCENT}% is missed"
    );
}

#[test]
fn replay_a_burst_every_4_hours() {
    judge(&|second| bursty(second, 4 * HOUR));
}

#[test]
fn replay_a_burst_every_30_minutes() {
    judge(&|second| bursty(second, HOUR / 2));
}

#[test]
fn replay_a_daily_rhythm() {
    judge(&daily);
}

#[test]
fn replay_a_leak() {
    judge(&leaking);
}

/// The kills, and the part of the limit that goes unused from the third day on.
fn follow(series: &[Sample]) -> (u64, f64) {
    const STEP: u64 = 30;
    let mut world = World::daemon(
        "[[rule]]\nmatch = '/job'\nlimits.memory = '32Gi'\nautoscale = { min = { memory = '16Mi' }, max = { memory = '48Gi' } }",
    );
    world.checker = None;
    world.create(["/job"]);
    let (mut kills, mut unused, mut reserved) = (0, 0, 0);
    for sample in series {
        for _ in 0..300 / STEP {
            world.cgroup("/job").need = sample.memory as u64;
            world.raise_alarms();
            world.drain();
            let limit = world.limit("/job", &Resource::Memory).unwrap();
            kills += u64::from(sample.memory as u64 > limit);
            if sample.day() >= 2 {
                unused += limit.saturating_sub(sample.memory as u64);
                reserved += limit;
            }
            world.advance(seconds(STEP), World::drain);
            world.pass();
            world.drain();
        }
    }
    (kills, unused as f64 / reserved as f64)
}

#[test]
fn traces_under_the_autoscaler() {
    let mut missed = Vec::new();
    for (name, set) in traces::sets() {
        println!("{name}, {} series", set.len());
        let vpa =
            traces::score("VPA's target", &set, |it| it.memory, |it, _| peers::vpa_memory(it));
        let (kills, unused): (Vec<_>, Vec<_>) = set.iter().map(|it| follow(it)).unzip();
        let (kills, unused) = (kills.iter().sum::<u64>(), traces::median(unused));
        println!("  the autoscaler: {kills} kills, {:.1}% unused", 100.0 * unused);
        missed.extend((kills > 0 || unused > vpa.unused / 2.0).then_some(name));
    }
    assert!(missed.is_empty(), "a kill, or over half of VPA's unused memory, in {missed:?}");
}
