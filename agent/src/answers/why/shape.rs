//! Tells a leak from a spike, by how memory went before a kill.

use serde::{Deserialize, Serialize};

use crate::recording::{Millis, Period, SECOND};

/// What comes within this time of the kill is sudden.
const SUDDEN: Millis = 10 * SECOND;

/// The shortest rise that can be a leak.
const SHORTEST_LEAK: Millis = 10 * SECOND;

/// An end that is no more than so many times as steep as the rise before it is part of that.
const MAX_SPEEDUP: f64 = 2.0;

/// Less than this part of the final level explains nothing.
const MATTERS: f64 = 0.1;

/// A rise is steady if each of so many parts of its time brings this part of it.
const PARTS: usize = 4;
const EACH_PART: f64 = 0.08;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// It rose steadily.
    Leak,
    /// It rose at once.
    Spike,
    /// It had been about as high all along.
    Flat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rise {
    pub shape: Shape,
    pub period: Period,
    /// What it held as that began.
    pub base: u64,
}

/// `held` has times and amounts, the earliest first, and ends `at` a kill, at `level`.
pub fn classify(held: &[(Millis, u64)], at: Millis, level: u64) -> Rise {
    let calm = at - SUDDEN;
    let earlier = &held[..held.partition_point(|(time, _)| *time <= calm)];
    let Some(&(last, _)) = earlier.last() else {
        let period =
            Period { from: held.first().map_or(at - SECOND, |it| it.0.min(at - SECOND)), to: at };
        return Rise { shape: Shape::Spike, period, base: 0 };
    };
    // The least of a few passes, since one may have had a spike that it survived.
    let before = floor(earlier, Period::before(last, 2 * SECOND)).unwrap_or(0);
    let jump = level.saturating_sub(before);

    let life = last - earlier[0].0;
    let windows = std::iter::successors(Some(SHORTEST_LEAK), |it| (*it < life).then(|| it * 5 / 4));
    let rises =
        windows.filter_map(|it| steady_rise(earlier, Period::before(last, it.min(life)), before));
    // Of those that rise about as much, the shortest says when it began.
    let best = rises.reduce(|best, it| if it.0 > best.0 + best.0 / 50 { it } else { best });
    let matters = |amount: u64| amount as f64 >= MATTERS * level as f64;
    // In a short life, the last seconds of a leak are most of it.
    let keeps_pace = |rise: u64, from: Millis| {
        jump as f64 / (at - last) as f64 <= MAX_SPEEDUP * rise as f64 / (last - from) as f64
    };
    match best {
        Some((rise, from)) if (rise > jump || keeps_pace(rise, from)) && matters(rise) => {
            Rise { shape: Shape::Leak, period: Period { from, to: at }, base: before - rise }
        }
        _ if matters(jump) => {
            let is_low = |it: &&(Millis, u64)| it.0 < at && it.1 <= before + jump / 10;
            let from = held.iter().rfind(is_low).map_or(calm, |it| it.0);
            Rise { shape: Shape::Spike, period: Period { from, to: at }, base: before }
        }
        _ => {
            Rise { shape: Shape::Flat, period: Period { from: earlier[0].0, to: at }, base: before }
        }
    }
}

fn floor(held: &[(Millis, u64)], period: Period) -> Option<u64> {
    let rest = &held[held.partition_point(|(time, _)| *time < period.from)..];
    rest.iter().take_while(|(time, _)| *time <= period.to).map(|(_, amount)| *amount).min()
}

/// By how much the floor has risen to `top`, and since when, if it did so all through `window`.
/// A heap that is collected now and then has a floor too.
fn steady_rise(held: &[(Millis, u64)], window: Period, top: u64) -> Option<(u64, Millis)> {
    if window.length() < SHORTEST_LEAK {
        return None;
    }
    let edge = |part: usize| window.from + window.length() * part as Millis / PARTS as Millis;
    let floors =
        (0..PARTS).map(|part| floor(held, Period { from: edge(part), to: edge(part + 1) }));
    let floors: Vec<u64> = floors.collect::<Option<_>>()?;
    let whole = floors[PARTS - 1].checked_sub(floors[0])? as f64;
    let is_steady = floors.windows(2).all(|it| it[1] as f64 - it[0] as f64 > EACH_PART * whole);
    // A sawtooth's last tooth is no part of the rise.
    let rise = top.saturating_sub(floors[0]).min((2.0 * whole) as u64);
    is_steady.then_some((rise, window.from))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shape of so many seconds of memory, that end in a kill at 1,000.
    fn shape(seconds: i64, held: impl Fn(i64) -> i64) -> Shape {
        let held =
            Vec::from_iter((0..seconds).map(|it| (it * SECOND, held(it).clamp(0, 1_000) as u64)));
        classify(&held, seconds * SECOND, 1_000).shape
    }

    #[test]
    fn a_steady_rise_is_a_leak_however_slow_and_whatever_came_before() {
        assert_eq!(shape(40, |it| it * 25), Shape::Leak);
        assert_eq!(shape(22, |it| it * 45), Shape::Leak);
        assert_eq!(shape(100_000, |it| 500 + it / 200), Shape::Leak);
        assert_eq!(shape(3_600, |it| 400.max(1_000 - (3_600 - it) * 5)), Shape::Leak);
    }

    #[test]
    fn a_heap_that_is_collected_leaks_if_its_floor_rises() {
        assert_eq!(shape(3_000, |it| 200 + it / 5 + it % 50 * 4), Shape::Leak);
        assert_eq!(
            shape(3_012, |it| if it > 3_008 { 1_000 } else { 200 + it % 50 * 4 }),
            Shape::Spike
        );
    }

    #[test]
    fn neither_a_start_nor_one_step_is_a_leak() {
        assert_eq!(shape(4, |it| it * 250), Shape::Spike);
        assert_eq!(shape(600, |it| (it * 150).min(800)), Shape::Spike);
        assert_eq!(shape(600, |it| if it < 300 { 100 } else { 700 }), Shape::Spike);
    }

    #[test]
    fn one_that_has_always_been_near_its_limit_is_flat() {
        assert_eq!(shape(600, |it| 960 + it % 7), Shape::Flat);
    }
}
