//! Replays a week of synthetic workloads through the policy, beside static limits at their peaks.
//!
//! It is a simulation, a second at a time. It takes a rescue to arrive in time, which the guest tests
//! show for growth at full speed.

use std::f64::consts::TAU;

use cgwarden_common::model::{Bytes, Millicores, Nanos};

use super::{CpuSample, Cushioning, Scaling, Slack};

const SECOND: u64 = 1_000_000_000;
const HOUR: u64 = 3_600;
const WEEK: u64 = 7 * 24 * HOUR;
const CUSHIONING: Cushioning = Cushioning::Throttle { cpus: 16 };

/// What a workload needs at its peak. Its floor is a twentieth of that, and its ceiling twice as much.
const PEAK_MEMORY: u64 = 4 << 30;
const PEAK_CPU: u64 = 4_000;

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

fn replay_one(load: &dyn Fn(u64) -> f64, is_scaled: bool) -> Outcome {
    let (mut memory, mut cpu, mut outcome) = (PEAK_MEMORY, PEAK_CPU, Outcome::default());
    let [mut memory_slack, mut cpu_slack] =
        [(); 2].map(|()| Slack::new(Nanos(0), Scaling::USUAL_WINDOW.into()));
    let mut resized_at = Nanos(0);
    for second in 0..WEEK {
        let (now, part) = (Nanos(second * SECOND), load(second) * (1.0 - 0.05 * noise(second)));
        let (held, wanted) = ((PEAK_MEMORY as f64 * part) as u64, (PEAK_CPU as f64 * part) as u64);
        if let Some(Bytes(grown)) = CUSHIONING
            .grown(Bytes(memory), Bytes(held), now.saturating_sub(resized_at))
            .filter(|_| is_scaled)
        {
            (memory, resized_at) = (grown.min(2 * PEAK_MEMORY), now);
            memory_slack.wanted_more(now);
        }
        let used = wanted.min(cpu);
        outcome.kills += u64::from(held > memory);
        outcome.throttled_seconds += (wanted - used) as f64 / wanted as f64;
        outcome.unused[0] += memory.saturating_sub(held) as f64 / PEAK_MEMORY as f64;
        outcome.unused[1] += (cpu - used) as f64 / PEAK_CPU as f64;
        if !is_scaled {
            continue;
        }

        memory_slack.observe(now, CUSHIONING.limit_for(Bytes(held)).0);
        if let Some(less) = memory_slack.give_back(now, memory, PEAK_MEMORY / 20) {
            (memory, resized_at) = (less, now);
        }
        let before = CpuSample { at: Nanos(0), usage: Nanos(0), periods: 0, throttled_periods: 0 };
        let throttled_periods = if wanted > cpu { 10 } else { 0 };
        let interval = CpuSample {
            at: Nanos(SECOND),
            usage: Nanos(used * 1_000_000),
            periods: 10,
            throttled_periods,
        }
        .since(before);
        cpu_slack.observe(now, interval.needed(Millicores(cpu)).0);
        if let Some(Millicores(grown)) = interval.grown(Millicores(cpu)) {
            cpu = grown.min(2 * PEAK_CPU);
            cpu_slack.wanted_more(now);
        }
        cpu = cpu_slack.give_back(now, cpu, PEAK_CPU / 20).unwrap_or(cpu);
    }
    outcome
}

#[test]
fn replay() {
    let workloads: [(&str, &dyn Fn(u64) -> f64); 4] = [
        ("a burst every 4 h", &|second| bursty(second, 4 * HOUR)),
        ("a burst every 30 min", &|second| bursty(second, HOUR / 2)),
        ("daily", &daily),
        ("leaking", &leaking),
    ];
    println!(
        "\nworkload              kills (static)  throttled (static)  unused memory, CPU against static"
    );
    for (name, load) in workloads {
        let [scaled, fixed] = [true, false].map(|is_scaled| replay_one(load, is_scaled));
        let [memory, cpu] = [0, 1].map(|of| 100.0 * scaled.unused[of] / fixed.unused[of]);
        let throttled =
            format!("{:.0} s ({:.0} s)", scaled.throttled_seconds, fixed.throttled_seconds);
        println!(
            "{name:21} {} ({})           {throttled:19} {memory:.0}%, {cpu:.0}%",
            scaled.kills, fixed.kills
        );
        assert!(scaled.kills <= fixed.kills);
    }
}
