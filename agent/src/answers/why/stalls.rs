//! Who caused a stall, and what to do about it.

use cgwarden_common::model::{Bytes, CgroupPath, Millicores, Nanos};
use rustc_hash::FxHashMap;

use super::chart::{self, Measure};
use super::survey::{Trouble, point_of};
use super::{Culprit, Figures, Finding, OUTSIDE_ADVICE, listed};
use crate::answers::scene::Scene;
use crate::recording::{Cause, Column, MINUTE, Period, Point, SECOND, length, quota_wait, shares};
use crate::store::{Detail, StoreError};
use crate::words::percent;

/// Over a longer time than this, the minutes are exact enough.
const DETAILED: i64 = 10 * MINUTE;

/// A neighbour that moves fewer bytes a second keeps no disk busy.
const MIN_TRAFFIC: u64 = 256 << 10;

/// What one cause adds to a finding.
#[derive(Default)]
struct Explanation {
    figures: Figures,
    culprits: Vec<Culprit>,
    /// Sentences.
    evidence: String,
    advice: String,
    /// What to draw beside the stall.
    lines: Vec<(CgroupPath, Measure)>,
}

/// A trouble's worst episode.
struct Inquiry<'a> {
    scene: &'a Scene<'a>,
    cgroup: &'a CgroupPath,
    period: Period,
}

pub fn explain(scene: &Scene, trouble: &Trouble) -> Result<Finding, StoreError> {
    let &Trouble { ref cgroup, cause, worst, count, total, .. } = trouble;
    let inquiry = Inquiry { scene, cgroup, period: worst.period };
    let explanation = match cause {
        Cause::CpuQuota => inquiry.quota(),
        Cause::CpuContention => inquiry.contention(),
        Cause::MemoryBrake => inquiry.brake(),
        Cause::MemoryThrashing | Cause::OomKill => inquiry.thrashing(),
        Cause::IoWait => inquiry.io(),
    }?;
    let share = (worst.stalled.0 as f64 / length(worst.period.length()).0.max(1) as f64).min(1.0);
    let (name, verb) = (scene.called(cgroup), cause.verb());
    // Thrashing may show in no pressure at all.
    let is_timed = worst.stalled > Nanos(0);
    let lost = format!(" and lost {} of the time, {} in all", percent(share), worst.stalled);
    let mut summary =
        format!("{name} {verb}{}. {}", if is_timed { &lost } else { "" }, explanation.evidence);
    match (count, is_timed) {
        (..2, _) => {}
        (_, true) => {
            summary +=
                &format!(" That was the worst of {count} times, which cost {total} together.")
        }
        (_, false) => summary += &format!(" That was the worst of {count} times."),
    }
    let mut lines = vec![(cgroup, Measure::Stall(cause))];
    lines.extend(explanation.lines.iter().map(|(cgroup, measure)| (cgroup, *measure)));
    let around = worst.period.widened((worst.period.length() / 2).max(20 * SECOND));
    Ok(Finding {
        cause,
        cgroup: cgroup.clone(),
        name: scene.name(cgroup),
        period: worst.period,
        occurrences: count,
        figures: Figures {
            stalled: is_timed.then_some(worst.stalled),
            stalled_share: is_timed.then_some(share),
            total_stalled: is_timed.then_some(total),
            ..explanation.figures
        },
        charts: chart::draw(scene, around, &lines, None)?,
        culprits: explanation.culprits,
        summary,
        advice: explanation.advice,
    })
}

impl Inquiry<'_> {
    fn detail(&self) -> Detail {
        if self.period.length() > DETAILED { Detail::Minutes } else { Detail::Finest }
    }

    /// Each cgroup that is `wanted`, over the episode.
    fn sums(
        &self,
        wanted: impl Fn(&CgroupPath) -> bool,
    ) -> Result<FxHashMap<CgroupPath, Point>, StoreError> {
        let Scene { recording, record, .. } = self.scene;
        let sums = recording
            .sums(self.period, self.detail(), |id| self.scene.path(id).is_some_and(&wanted))?;
        let mut sums = Vec::from_iter(
            sums.into_iter().filter_map(|(id, sum)| Some((self.scene.path(id)?.clone(), sum))),
        );
        sums.extend(record.iter().filter_map(|it| Some((it.last.cgroup.clone(), point_of(it)?))));
        sums.sort_by_key(|(_, it)| it.period);
        let mut by_path = FxHashMap::<_, Point>::default();
        for (path, point) in sums {
            by_path.entry(path).and_modify(|sum| sum.merge(&point)).or_insert(point);
        }
        Ok(by_path)
    }

    /// Among the cgroup, those above it and those below, the one that has most of something.
    fn most_in_lineage(
        &self,
        amount: impl Fn(&Point) -> u64,
    ) -> Result<Option<(CgroupPath, Point)>, StoreError> {
        let kin = self.sums(|it| self.cgroup.is_within(it) || it.is_within(self.cgroup))?;
        let rank = |(path, it): &(CgroupPath, Point)| (self.cgroup.is_within(path), amount(it));
        Ok(kin.into_iter().filter(|(_, it)| amount(it) > 0).max_by_key(rank))
    }

    /// As in "its own limit", or "the limit of system.slice".
    fn whose(&self, owner: &CgroupPath, thing: &str) -> String {
        match owner == self.cgroup {
            true => format!("its own {thing}"),
            false => format!("the {thing} of {}", self.scene.called(owner)),
        }
    }

    fn only(&self, culprit: &CgroupPath) -> Vec<Culprit> {
        self.scene.culprits(vec![(culprit.clone(), 1)])
    }

    /// The cgroup's own descendants count as itself.
    fn ranked(&self, amounts: Vec<(CgroupPath, u64)>) -> Vec<Culprit> {
        let is_part = |it: &CgroupPath| !self.cgroup.is_root() && it.is_within(self.cgroup);
        let each =
            |(path, amount)| (if is_part(&path) { self.cgroup.clone() } else { path }, amount);
        self.scene.culprits(shares::ranked(amounts.into_iter().map(each)))
    }

    fn listed(&self, culprits: &[Culprit], itself: &str) -> String {
        listed(culprits, |it| {
            let is_itself = it.cgroup == *self.cgroup && !it.cgroup.is_root();
            if is_itself { itself.into() } else { it.in_a_sentence() }
        })
    }

    fn quota(&self) -> Result<Explanation, StoreError> {
        let Some((owner, sum)) = self.most_in_lineage(quota_wait)? else {
            return Ok(Explanation::default());
        };
        let limit = sum.values.get(Column::CpuLimit).map(Millicores);
        let quota = self.whose(&owner, "CPU quota")
            + &limit.map(|it| format!(", {it},")).unwrap_or_default();
        let [throttled, periods] =
            [Column::ThrottledPeriods, Column::Periods].map(|it| sum.values.or_zero(it));
        let is_bursty = sum.cpu().zip(limit).is_some_and(|(used, limit)| used.0 < limit.0 / 2);
        let advice = match is_bursty {
            true => {
                "It uses less than half of that on average, but in bursts. Raise or lift the limit, or run fewer threads."
            }
            false => "Raise or lift that limit, or let cgwarden autoscale it.",
        };
        Ok(Explanation {
            evidence: format!("{} ran out in {throttled} of {periods} periods.", capital(&quota)),
            advice: advice.into(),
            culprits: self.only(&owner),
            lines: vec![(owner.clone(), Measure::Cpu)],
            figures: Figures {
                limiting_cgroup: Some(owner),
                cpu_limit: limit,
                ..Figures::default()
            },
        })
    }

    fn contention(&self) -> Result<Explanation, StoreError> {
        let (scene, mut held) = (self.scene, Vec::new());
        for part in scene.recording.parts(self.period, self.detail()) {
            let part = part?;
            let ours = part
                .blame()
                .filter(|it| scene.path(it.waiter).is_some_and(|it| it.is_within(self.cgroup)));
            held.extend(ours.map(|it| {
                (scene.path(it.holder).cloned().unwrap_or_else(CgroupPath::root), it.time.0)
            }));
            held = shares::ranked(held);
        }
        let culprits = self.ranked(held);
        let mut lines = vec![(self.cgroup.clone(), Measure::Cpu)];
        let (evidence, advice) = match culprits.first() {
            None => (
                self.unprobed()?,
                "Give it a CPU request, which sets its weight against the others.".into(),
            ),
            Some(first) => {
                let advice = if first.cgroup.is_root() {
                    OUTSIDE_ADVICE.into()
                } else if first.cgroup == *self.cgroup {
                    "It has more busy threads than CPUs to run them on. Run fewer, or give it more CPUs.".into()
                } else {
                    lines.push((first.cgroup.clone(), Measure::Cpu));
                    let other = scene.called(&first.cgroup);
                    format!(
                        "Give it a higher CPU request than {other}, limit that one's CPU, or keep the two apart."
                    )
                };
                (
                    format!("The CPU was held by {}.", self.listed(&culprits, "its own threads")),
                    advice,
                )
            }
        };
        Ok(Explanation { culprits, evidence, advice, lines, ..Explanation::default() })
    }

    /// The busiest may have run on another CPU, so they are no culprits.
    fn unprobed(&self) -> Result<String, StoreError> {
        let used = self
            .sums(|_| true)?
            .into_iter()
            .map(|(path, it)| (path, it.values.or_zero(Column::CpuTime)));
        let busiest = self.ranked(shares::own(used));
        let unknown = "The probe was not running, so who held its CPU is not known.";
        Ok(match busiest.is_empty() {
            true => unknown.into(),
            false => format!(
                "{unknown} The node's CPU time went to {}.",
                self.listed(&busiest, "itself")
            ),
        })
    }

    fn brake(&self) -> Result<Explanation, StoreError> {
        let found = self.most_in_lineage(|it| it.values.or_zero(Column::HighEvents))?;
        let Some((owner, sum)) = found else { return Ok(Explanation::default()) };
        let brake = sum.values.get(Column::Brake).map(Bytes);
        let (evidence, advice) = match brake {
            Some(brake) => (
                format!(
                    "That was cgwarden's own brake on {}, at {brake} or below.",
                    self.scene.called(&owner)
                ),
                "The brake holds while more memory is found. `cgwarden events` says why that took so long. \
                 Give it a higher first limit or ceiling, or make room on the node.",
            ),
            None => (
                format!(
                    "That was {}, which cgwarden had not set.",
                    self.whose(&owner, "memory.high")
                ),
                "Raise that bound, which systemd calls MemoryHigh, or have it use less.",
            ),
        };
        Ok(Explanation {
            evidence,
            advice: advice.into(),
            culprits: self.only(&owner),
            lines: vec![(owner.clone(), Measure::Memory)],
            figures: Figures { limiting_cgroup: Some(owner), brake, ..Figures::default() },
        })
    }

    fn thrashing(&self) -> Result<Explanation, StoreError> {
        let bound = self.most_in_lineage(|it| {
            it.values.or_zero(Column::MaxEvents) + it.values.or_zero(Column::HighEvents)
        })?;
        let scope = bound.as_ref().map_or_else(CgroupPath::root, |(owner, _)| owner.clone());
        let all = self.sums(|it| it.is_within(&scope) || it == self.cgroup)?;
        let own = |column| {
            all.get(self.cgroup)
                .and_then(|it| it.values.get(column))
                .filter(|it| *it > 0)
                .map(Bytes)
        };
        let (refaulted, swapped) = (own(Column::Refaulted), own(Column::Swap));
        let signs = [
            refaulted.map(|it| format!("read back {it} of cache that had been dropped")),
            swapped.map(|it| format!("had {it} in swap")),
        ];
        let signs = signs.into_iter().flatten().reduce(|one, other| format!("{one} and {other}"));
        let signs = signs.unwrap_or_else(|| "had to reclaim memory".into());
        let at_max = bound.as_ref().filter(|(_, it)| it.values.or_zero(Column::MaxEvents) > 0);
        let limit = at_max.and_then(|(_, it)| it.values.get(Column::MemoryLimit)).map(Bytes);
        let place = match (&bound, limit) {
            (None, _) => "as the node was short of memory".into(),
            (Some((owner, _)), Some(limit)) => {
                format!("at {}, {limit}", self.whose(owner, "memory limit"))
            }
            (Some((owner, _)), None) => format!("at {}", self.whose(owner, "memory.high")),
        };
        let mut evidence = format!("It {signs}, {place}.");
        let (mut culprits, mut advice) = (
            self.only(&scope),
            "It needs more memory than that. Raise it, or let cgwarden autoscale it.".into(),
        );
        if bound.is_none() || !scope.is_within(self.cgroup) {
            let used = all.iter().filter(|(path, _)| !path.is_root());
            culprits = self.ranked(shares::own(
                used.map(|(path, it)| (path.clone(), it.values.or_zero(Column::MemoryMean))),
            ));
            evidence += &format!(" The memory was held by {}.", self.listed(&culprits, "itself"));
            advice =
                "Give it a memory request, which protects that much, or limit the others.".into();
        }
        let limiting_cgroup = bound.map(|(owner, _)| owner);
        let figures =
            Figures { limiting_cgroup, memory_limit: limit, refaulted, ..Figures::default() };
        Ok(Explanation {
            figures,
            culprits,
            evidence,
            advice,
            lines: vec![(scope, Measure::Memory)],
        })
    }

    fn io(&self) -> Result<Explanation, StoreError> {
        let all = self.sums(|it| !it.is_root())?;
        let moved = |it: &Point| {
            [Column::IoRead, Column::IoWritten].map(|column| it.values.or_zero(column))
        };
        let culprits = self.ranked(shares::own(
            all.iter().map(|(path, it)| (path.clone(), moved(it).iter().sum())),
        ));
        let Some(first) = culprits.first() else {
            let evidence =
                "No cgroup's disk traffic was counted, so whose it was is not known.".into();
            let advice = "Enable the io controller, which systemd calls IOAccounting.".into();
            return Ok(Explanation { evidence, advice, ..Explanation::default() });
        };
        let [read, written] = all.get(&first.cgroup).map(moved).unwrap_or_default().map(Bytes);
        let is_itself = first.cgroup == *self.cgroup;
        if !is_itself
            && (read + written).0 < MIN_TRAFFIC * (self.period.length() / SECOND).unsigned_abs()
        {
            let evidence = "No cgroup had enough disk traffic to explain that.".into();
            return Ok(Explanation {
                evidence,
                advice: OUTSIDE_ADVICE.into(),
                ..Explanation::default()
            });
        }
        let who = if is_itself { "It".into() } else { self.scene.called(&first.cgroup) };
        let advice = match is_itself {
            true => "It waits for its own reads and writes, so it needs a faster disk or less I/O."
                .into(),
            false => format!(
                "Limit the I/O of {who} with io.max or io.weight, or put the two on different disks."
            ),
        };
        Ok(Explanation {
            evidence: format!(
                "The node's disk traffic came from {}. {who} wrote {written} and read {read}.",
                self.listed(&culprits, "itself")
            ),
            lines: vec![(first.cgroup.clone(), Measure::Io)],
            culprits,
            advice,
            ..Explanation::default()
        })
    }
}

/// For text that begins with a word of ours, and not with a name.
fn capital(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
