//! What size a workload should have, by what it has needed day by day.

#[cfg(test)]
pub mod bench;
mod notes;
pub mod readings;
#[cfg(test)]
mod tests;

use cgwarden_common::model::{Limit, Nanos, Resource, Size};
use serde::{Deserialize, Serialize};

use super::estimate::{self, Margin};
use super::workload::Workload;
use crate::policy::MIB;

pub const DAYS: usize = 14;

/// A request follows one week, which has each weekday once.
const REQUEST_DAYS: usize = 7;

const MEMORY_REQUEST: Margin = Margin { base: 0.05, most_for_spread: 0.25, for_youth: 0.25 };
const MEMORY_LIMIT: Margin = Margin { base: 0.2, most_for_spread: 0.2, for_youth: 0.2 };

/// Beyond its request a workload only competes for the CPU, and beyond its limit it only waits.
const CPU_REQUEST: Margin = Margin { base: 0.05, most_for_spread: 0.0, for_youth: 0.0 };
const CPU_LIMIT: Margin = Margin { base: 0.25, most_for_spread: 0.0, for_youth: 0.0 };

/// Any program needs some cache, to read and write through.
const CACHE_ROOM: u64 = 16 * MIB;

/// Cache with room leaves no proof that it is needed. So a limit has room for what may be, up to this
/// many times the need.
const MAX_BEYOND_NEED: u64 = 5;

const MIN_CPU: u64 = 10;
pub const ONE_CORE: u64 = 1_000;

/// A second's work may all have been done in one of so many periods of a quota.
const PERIODS: u64 = 10;

pub const DAY_SECONDS: u32 = 86_400;
const A_DAY: Nanos = Nanos(DAY_SECONDS as u64 * 1_000_000_000);

/// A job that has run to its end so often has shown all of its life.
const ENOUGH_RUNS: u64 = 3;

/// What the neediest replica did within 24 hours. Memory is in bytes, and CPU in millicores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Day {
    pub observed: Nanos,
    pub need: Option<u64>,
    /// That, with the cache that it may depend on.
    pub reach: Option<u64>,
    /// The rate that it stayed within for nine tenths of the time.
    pub cpu: Option<u64>,
    pub cpu_peak: Option<u64>,
    /// The highest level at which it was killed or held back.
    pub memory_cut_off: Option<u64>,
    pub cpu_cut_off: Option<u64>,
    pub kills: u64,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The latest first.
    pub days: [Day; DAYS],
    /// The most that a replica has held since a start that lies before these days.
    pub since_start: Option<u64>,
    /// How often it has run to its end, if it is a job.
    pub runs: u64,
    pub replicas: u64,
    pub current: Size,
    /// The autoscalers that go by use over request, each with its resource. An error says why that is not known.
    pub hpas: Option<Result<Vec<(Resource, String)>, String>>,
    /// Why some of it may be missing.
    pub doubt: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Low,
    Medium,
    High,
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Risk {
    Killed,
    HeldBack,
    NearLimit,
    Throttled,
    OverRequest,
    None,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Advice {
    pub workload: Workload,
    pub replicas: u64,
    pub current: Size,
    pub recommended: Size,
    /// What the history alone gives, whatever the confidence.
    pub estimate: Size,
    pub confidence: Confidence,
    pub risk: Risk,
    pub evidence: Evidence,
    /// The same in sentences.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub days: usize,
    pub observed_ns: Nanos,
    pub runs: u64,
    pub memory_need_peak_bytes: Option<u64>,
    pub memory_reach_bytes: Option<u64>,
    pub memory_since_start_bytes: Option<u64>,
    pub memory_cut_off_bytes: Option<u64>,
    pub oom_kills: u64,
    pub cpu_p90_millicores: Option<u64>,
    pub cpu_peak_millicores: Option<u64>,
    pub cpu_cut_off_millicores: Option<u64>,
}

impl Day {
    pub const NONE: Self = Self {
        observed: Nanos(0),
        need: None,
        reach: None,
        cpu: None,
        cpu_peak: None,
        memory_cut_off: None,
        cpu_cut_off: None,
        kills: 0,
    };

    /// Takes in another part of the same day, or another replica.
    pub fn absorb(&mut self, other: &Self) {
        *self = Self {
            observed: self.observed + other.observed,
            need: self.need.max(other.need),
            reach: self.reach.max(other.reach),
            cpu: self.cpu.max(other.cpu),
            cpu_peak: self.cpu_peak.max(other.cpu_peak),
            memory_cut_off: self.memory_cut_off.max(other.memory_cut_off),
            cpu_cut_off: self.cpu_cut_off.max(other.cpu_cut_off),
            kills: self.kills.saturating_add(other.kills),
        };
    }
}

/// What a [`Day`] has as its `cpu`, from the rates of its minutes.
pub fn usual_rate(rates: &mut [u64]) -> Option<u64> {
    let place = (rates.len() * 9).div_ceil(10).checked_sub(1)?;
    Some(*rates.select_nth_unstable(place).1)
}

impl History {
    /// The oldest first, without the days that lack it.
    fn each(&self, of: fn(&Day) -> Option<u64>) -> Vec<u64> {
        self.days.iter().rev().filter_map(of).collect()
    }

    fn evidence(&self) -> Evidence {
        let mut all = Day::default();
        self.days.iter().for_each(|it| all.absorb(it));
        Evidence {
            days: self.days.iter().filter(|it| it.observed > Nanos(0)).count(),
            observed_ns: self.days.iter().map(|it| it.observed.min(A_DAY)).sum(),
            runs: self.runs,
            memory_need_peak_bytes: all.need,
            memory_reach_bytes: all.reach,
            memory_since_start_bytes: self.since_start,
            memory_cut_off_bytes: all.memory_cut_off,
            oom_kills: all.kills,
            cpu_p90_millicores: self.each(|it| it.cpu).into_iter().rev().take(REQUEST_DAYS).max(),
            cpu_peak_millicores: all.cpu_peak,
            cpu_cut_off_millicores: all.cpu_cut_off,
        }
    }

    /// The request and the limit.
    fn memory(&self, evidence: &Evidence) -> Option<[u64; 2]> {
        let (needs, need) = (self.each(|it| it.need), evidence.memory_need_peak_bytes?);
        let request = estimate::cover(&needs, REQUEST_DAYS, MEMORY_REQUEST)?;
        let unproven = evidence.memory_reach_bytes.max(self.since_start).unwrap_or(0);
        let unproven = unproven.min(need.saturating_mul(MAX_BEYOND_NEED));
        let limit = estimate::cover(&needs, DAYS, MEMORY_LIMIT)?
            .max(need.saturating_add(CACHE_ROOM))
            .max(unproven.saturating_add(unproven / 8))
            .max(evidence.memory_cut_off_bytes.map_or(0, estimate::beyond));
        Some(
            [request, limit.max(request)]
                .map(|it| it.clamp(1, i64::MAX as u64 - MIB).next_multiple_of(MIB)),
        )
    }

    fn cpu(&self, evidence: &Evidence) -> Option<[u64; 2]> {
        let request = estimate::cover(&self.each(|it| it.cpu), REQUEST_DAYS, CPU_REQUEST)?;
        let peaks = self.each(|it| it.cpu_peak.max(it.cpu));
        let in_one_period = peaks.iter().max()?.max(&MIN_CPU).saturating_mul(PERIODS).min(ONE_CORE);
        let limit = estimate::cover(&peaks, DAYS, CPU_LIMIT)?
            .max(in_one_period)
            .max(evidence.cpu_cut_off_millicores.map_or(0, estimate::beyond));
        Some(
            [request, limit].map(|it| it.clamp(MIN_CPU, u32::MAX.into()).next_multiple_of(MIN_CPU)),
        )
    }

    fn limit(&self, of: &Resource) -> Option<u64> {
        self.current.limits.get(of).and_then(Limit::amount)
    }

    /// Whether nothing but a higher limit has let it go further since.
    fn is_cut_off(&self, of: &Resource, evidence: &Evidence) -> bool {
        let level = if *of == Resource::Cpu {
            evidence.cpu_cut_off_millicores
        } else {
            evidence.memory_cut_off_bytes
        };
        let reached = evidence.memory_need_peak_bytes.filter(|_| *of == Resource::Memory);
        level.is_some_and(|level| match self.limit(of) {
            // Sockets and dying tasks charge past a limit, so more use alone does not show that it was raised.
            Some(limit) if *of == Resource::Cpu || limit <= level => limit <= level,
            limit => reached <= Some(level) && limit.is_none_or(|it| it < estimate::beyond(level)),
        })
    }

    fn confidence(&self, evidence: &Evidence) -> Confidence {
        // A restart or two must not make a day fall short.
        let days = evidence.observed_ns.0 as f64 / A_DAY.0 as f64 + 0.05;
        let days = if self.runs >= ENOUGH_RUNS { evidence.days as f64 } else { days };
        let is_cut_off =
            || [Resource::Cpu, Resource::Memory].iter().any(|it| self.is_cut_off(it, evidence));
        match days {
            _ if self.doubt.is_some() || days < 1.0 => Confidence::Low,
            _ if days < REQUEST_DAYS as f64 || is_cut_off() => Confidence::Medium,
            _ => Confidence::High,
        }
    }

    fn risk(&self, evidence: &Evidence) -> Risk {
        let need = evidence.memory_need_peak_bytes.unwrap_or(0);
        let is_over = |of, used: Option<u64>| {
            self.current.requests.get(&of).is_some_and(|it| used > Some(it))
        };
        if self.is_cut_off(&Resource::Memory, evidence) {
            if evidence.oom_kills > 0 { Risk::Killed } else { Risk::HeldBack }
        } else if self.limit(&Resource::Memory).is_some_and(|it| need > it - it / 10) {
            Risk::NearLimit
        } else if self.limit(&Resource::Cpu).is_some() && self.is_cut_off(&Resource::Cpu, evidence)
        {
            Risk::Throttled
        } else if is_over(Resource::Memory, Some(need))
            || is_over(Resource::Cpu, evidence.cpu_p90_millicores)
        {
            Risk::OverRequest
        } else {
            Risk::None
        }
    }

    /// There is none for a history with no reading at all.
    pub fn advise(&self, workload: Workload) -> Option<Advice> {
        let evidence = self.evidence();
        let confidence = self.confidence(&evidence);
        let both =
            [(Resource::Cpu, self.cpu(&evidence)), (Resource::Memory, self.memory(&evidence))];
        let (mut estimate, mut recommended) = (Size::default(), Size::default());
        for (of, [request, limit]) in both.into_iter().filter_map(|(of, it)| Some((of, it?))) {
            let size = |request, limit| Size {
                requests: [(of.clone(), request)].into_iter().collect(),
                limits: [(of.clone(), limit)].into_iter().collect(),
            };
            estimate = estimate.with(&size(request, Limit::At(limit)));
            // To be given a first limit is a cut too.
            let kept = size(
                request.max(self.current.resolved().requests.get(&of).unwrap_or(0)),
                self.current.limits.get(&of).unwrap_or(Limit::Unlimited).max(Limit::At(limit)),
            );
            let may_cut = confidence > Confidence::Low && !self.is_cut_off(&of, &evidence);
            recommended =
                recommended.with(&if may_cut { size(request, Limit::At(limit)) } else { kept });
        }
        if estimate.is_empty() {
            return None;
        }
        let (current, risk, replicas) = (self.current.clone(), self.risk(&evidence), self.replicas);
        let (notes, warnings) = (Vec::new(), Vec::new());
        let advice = Advice {
            workload,
            replicas,
            current,
            recommended,
            estimate,
            confidence,
            risk,
            evidence,
            notes,
            warnings,
        };
        Some(Advice {
            notes: notes::notes(self, &advice),
            warnings: notes::warnings(self, &advice),
            ..advice
        })
    }
}

impl Advice {
    /// What all its replicas request now, and would. One that has no request now counts in neither.
    pub fn requests(&self, of: &Resource) -> Option<[u64; 2]> {
        let both = [self.current.resolved().requests.get(of)?, self.recommended.requests.get(of)?];
        Some(both.map(|it| it.saturating_mul(self.replicas.max(1))))
    }

    /// What could be given back, in bytes. A core counts as 4 GiB, as on a usual machine.
    fn waste(&self) -> u64 {
        let spare = |of| self.requests(&of).map_or(0, |[now, then]| now.saturating_sub(then));
        spare(Resource::Cpu)
            .saturating_mul((4 << 30) / ONE_CORE)
            .saturating_add(spare(Resource::Memory))
    }
}

/// What is at risk comes first, and then what is wasted.
pub fn sort(all: &mut [Advice]) {
    all.sort_by_cached_key(|it| (it.risk, std::cmp::Reverse(it.waste()), it.workload.clone()));
}
