//! The peaks of a node's use, and the length of its line, over the recent past.

use std::collections::VecDeque;
use std::time::Duration;

use cgwarden_common::model::{Bytes, Millicores, Nanos};

const SECOND: u64 = 1_000_000_000;

/// Passes can follow each other closely. Those that do add nothing.
const MIN_GAP: Nanos = Nanos(SECOND / 4);
const MAX_READINGS: usize = 4096;

/// CPU is averaged over this part of the window. Any node is busy for a second now and then.
const SPANS: u64 = 6;

/// For how many seconds the length of the line is told.
const HISTORY: u64 = 60;

/// The whole node at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub at: Nanos,
    pub cpu_time: Option<Nanos>,
    pub memory: Option<Bytes>,
    pub allocated_cpu: Millicores,
    pub allocated_memory: Bytes,
    pub pending: u32,
}

/// Each peak leaves out as much as has been released since, so a node whose jobs have ended is free
/// at once.
#[derive(Debug)]
pub struct Recent {
    window: Nanos,
    /// The newest first.
    readings: VecDeque<Reading>,
}

impl Recent {
    pub fn new(window: Duration) -> Self {
        Self { window: window.into(), readings: VecDeque::new() }
    }

    pub fn observe(&mut self, reading: Reading) {
        if self.last_at().is_some_and(|last| reading.at < last + MIN_GAP) {
            return;
        }
        self.readings.push_front(reading);
        let kept = self.window.max(Nanos(HISTORY * SECOND));
        let within = self.readings.partition_point(|it| it.at + kept > reading.at);
        self.readings.truncate((within + 1).min(MAX_READINGS));
    }

    pub fn last_at(&self) -> Option<Nanos> {
        self.readings.front().map(|newest| newest.at)
    }

    pub fn peak_memory(&self, allocated: Bytes) -> Option<Bytes> {
        let left = |it: &Reading| {
            Some(it.memory?.saturating_sub(it.allocated_memory.saturating_sub(allocated)))
        };
        self.in_window().map_while(left).max()
    }

    pub fn peak_cpu(&self, allocated: Millicores) -> Option<Millicores> {
        let (mut peak, mut used, mut length) = (None, Nanos(0), Nanos(0));
        for (end, start) in self.in_window().zip(self.readings.iter().skip(1)) {
            let Some((after, before)) = end.cpu_time.zip(start.cpu_time) else { break };
            let step = end.at.saturating_sub(start.at);
            let released = end.allocated_cpu.max(start.allocated_cpu).saturating_sub(allocated);
            let theirs = Nanos((step.0 / 1_000).saturating_mul(released.0));
            used += after.saturating_sub(before).saturating_sub(theirs);
            length += step;
            if length.0 >= self.window.0 / SPANS {
                peak = peak.max(used.per(length));
                (used, length) = (Nanos(0), Nanos(0));
            }
        }
        peak.or(used.per(length)).max(self.cpu_since_release(allocated))
    }

    /// What was released may never have been used, which shows as soon as the rate stays up.
    fn cpu_since_release(&self, allocated: Millicores) -> Option<Millicores> {
        let since = self.in_window().take_while(|it| it.allocated_cpu <= allocated);
        let (newest, oldest) = (self.readings.front()?, since.last()?);
        newest.cpu_time?.saturating_sub(oldest.cpu_time?).per(newest.at.saturating_sub(oldest.at))
    }

    /// How many requests waited at each whole second before `now`.
    pub fn pending_history(&self, now: Nanos) -> Vec<u32> {
        let at = |seconds_ago| {
            let later =
                self.readings.partition_point(|it| it.at + Nanos(seconds_ago * SECOND) > now);
            self.readings.get(later).map(|it| it.pending)
        };
        let mut history: Vec<_> = (0..HISTORY).map_while(at).collect();
        while history.pop_if(|pending| *pending == 0).is_some() {}
        history
    }

    fn in_window(&self) -> impl Iterator<Item = &Reading> {
        let now = self.last_at().unwrap_or_default();
        self.readings.iter().take_while(move |it| it.at + self.window > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each phase is its seconds, and the cores and bytes that are used and allocated in it.
    fn after(phases: &[(u64, u64, u64)]) -> Recent {
        let mut recent = Recent::new(Duration::from_secs(60));
        let (mut at, mut cpu_time) = (Nanos(0), Nanos(0));
        for &(seconds, used, allocated) in phases {
            for _ in 0..seconds {
                at += Nanos(SECOND);
                cpu_time += Nanos(used * SECOND);
                recent.observe(Reading {
                    at,
                    cpu_time: Some(cpu_time),
                    memory: Some(Bytes(used)),
                    allocated_cpu: Millicores(1_000 * allocated),
                    allocated_memory: Bytes(allocated),
                    pending: used as u32,
                });
            }
        }
        recent
    }

    fn peaks(recent: &Recent, allocated: u64) -> (u64, u64) {
        let cpu = recent.peak_cpu(Millicores(1_000 * allocated));
        (cpu.unwrap().0, recent.peak_memory(Bytes(allocated)).unwrap().0)
    }

    #[test]
    fn one_reading_tells_no_rate() {
        let recent = after(&[(1, 3, 0)]);
        assert_eq!(recent.peak_cpu(Millicores(0)), None);
        assert_eq!(peaks(&after(&[(2, 3, 0)]), 0), (3_000, 3));
    }

    #[test]
    fn a_peak_stands_for_the_length_of_the_window() {
        assert_eq!(peaks(&after(&[(20, 8, 0), (50, 1, 0)]), 0), (8_000, 8));
        assert_eq!(peaks(&after(&[(20, 8, 0), (60, 1, 0)]), 0), (1_000, 1));
    }

    #[test]
    fn a_busy_second_counts_in_full_only_for_memory() {
        assert_eq!(peaks(&after(&[(30, 0, 0), (1, 10, 0), (5, 0, 0)]), 0), (1_000, 10));
    }

    #[test]
    fn work_that_has_ended_no_longer_counts() {
        let recent = after(&[(30, 8, 6)]);
        assert_eq!(
            [6, 4, 0].map(|left| peaks(&recent, left)),
            [(8_000, 8), (6_000, 6), (2_000, 2)]
        );
    }

    #[test]
    fn the_end_of_an_idle_container_frees_nothing_that_others_use() {
        assert_eq!(peaks(&after(&[(30, 8, 8), (2, 8, 0)]), 0), (8_000, 8));
    }

    #[test]
    fn a_reading_that_goes_missing_makes_the_peak_unknown() {
        let mut recent = after(&[(30, 8, 0)]);
        recent.observe(Reading { at: Nanos(31 * SECOND), ..Reading::default() });
        assert_eq!((recent.peak_cpu(Millicores(0)), recent.peak_memory(Bytes(0))), (None, None));
    }

    #[test]
    fn the_line_is_told_by_the_second_for_a_minute() {
        let history = |phases, now| after(phases).pending_history(Nanos(now * SECOND));
        assert_eq!(history(&[(5, 0, 0), (2, 7, 0), (1, 0, 0)], 9), [0, 0, 7, 7]);
        assert_eq!(history(&[(100, 1, 0)], 100), [1; 60]);
    }
}
