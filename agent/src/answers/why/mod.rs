//! What slowed a container or killed it, and who.

mod chart;
mod kills;
pub mod page;
mod shape;
mod stalls;
mod survey;
#[cfg(test)]
mod tests;

use cgwarden_common::model::{Bytes, CgroupPath, Millicores, Nanos, OomKill, Printable};
use serde::{Deserialize, Serialize};

pub use self::chart::Chart;
use self::chart::Measure;
use self::shape::Shape;
use super::scene::Scene;
use super::{AnswerError, Kept, Question};
use crate::recording::{Cause, Column, Period, Point};
use crate::store::{Detail, Recording, Unreadable};
use crate::words;

const MAX_FINDINGS: usize = 10;
const MAX_CULPRITS: usize = 5;

/// What is put down to the root is all that no other cgroup accounts for.
const REST_OF_NODE: &str = "the rest of the node";
const OUTSIDE_ADVICE: &str =
    "Look for it among the kernel's own work and the processes outside the recorded cgroups.";

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub cgroup: CgroupPath,
    pub name: String,
    #[serde(flatten)]
    pub period: Period,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// How many lesser ones are left out.
    pub more_findings: usize,
    /// What it used, and what could not be seen.
    pub notes: Vec<String>,
    pub gaps: Vec<Period>,
    pub charts: Vec<Chart>,
    pub kept: Kept,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<Unreadable>,
}

/// The worst time that one cause has struck one cgroup.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub cause: Cause,
    pub cgroup: CgroupPath,
    pub name: String,
    #[serde(flatten)]
    pub period: Period,
    /// How often it did so in the whole period.
    pub occurrences: usize,
    #[serde(flatten)]
    pub figures: Figures,
    /// The greatest first.
    pub culprits: Vec<Culprit>,
    /// Sentences that go on from "At that time, ".
    pub summary: String,
    pub advice: String,
    pub charts: Vec<Chart>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    #[serde(rename = "stalled_ns", skip_serializing_if = "Option::is_none")]
    pub stalled: Option<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_share: Option<f64>,
    /// In all the occurrences.
    #[serde(rename = "total_stalled_ns", skip_serializing_if = "Option::is_none")]
    pub total_stalled: Option<Nanos>,
    /// Whose quota, limit or brake it was. Absent if it was the node that ran short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limiting_cgroup: Option<CgroupPath>,
    #[serde(rename = "cpu_limit_millicores", skip_serializing_if = "Option::is_none")]
    pub cpu_limit: Option<Millicores>,
    #[serde(rename = "memory_limit_bytes", skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<Bytes>,
    #[serde(rename = "memory_brake_bytes", skip_serializing_if = "Option::is_none")]
    pub brake: Option<Bytes>,
    #[serde(rename = "memory_refaulted_bytes", skip_serializing_if = "Option::is_none")]
    pub refaulted: Option<Bytes>,
    /// How the first culprit's memory went before a kill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kill: Option<OomKill>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Culprit {
    pub cgroup: CgroupPath,
    pub name: String,
    pub share: f64,
}

pub fn report(recording: &Recording, question: &Question) -> Result<Report, AnswerError> {
    let scene = Scene::new(recording, question)?;
    let survey = survey::of(&scene)?;
    let deaths = kills::find(&scene, &survey.kills)?;
    let count = deaths.len() + survey.troubles.len();
    let deaths = deaths.iter().map(|it| kills::explain(&scene, it));
    let stalls = survey.troubles.iter().map(|it| stalls::explain(&scene, it));
    let findings: Vec<_> = deaths.chain(stalls).take(MAX_FINDINGS).collect::<Result<_, _>>()?;

    let (cgroup, period) = (scene.subject(), scene.period);
    let is_own = |id| scene.path(id).is_some_and(|it| *it == cgroup);
    let (mut whole, mut unmeasured) = (None, Nanos(0));
    for part in recording.parts(period, Detail::Finest) {
        let part = part?;
        for (_, point) in
            part.entries().iter().filter(|it| is_own(it.id)).flat_map(|it| part.turns(it))
        {
            point.merge_into(&mut whole);
            unmeasured +=
                if point.values.get(Column::CpuWait).is_none() { point.recorded } else { Nanos(0) };
        }
    }
    if findings.is_empty() && whole.is_none() && scene.record.is_none() {
        return Err(AnswerError::OutOfRange(words::period(period), Kept::of(recording)));
    }
    let lines = [(&cgroup, Measure::Cpu), (&cgroup, Measure::Memory)];
    Ok(Report {
        name: scene.name(&cgroup),
        period,
        more_findings: count - findings.len(),
        findings,
        notes: notes(&scene, whole, unmeasured),
        gaps: recording.gaps(period)?,
        charts: chart::draw(&scene, period, &lines, None)?,
        kept: Kept::of(recording),
        unreadable: recording.unreadable(),
        cgroup,
    })
}

fn notes(scene: &Scene, whole: Option<Point>, unmeasured: Nanos) -> Vec<String> {
    let Some(whole) = whole else {
        let note = "It has no series, so its record was all there was to go by: that shows only kills and throttling.";
        return scene.record.iter().map(|_| note.to_owned()).collect();
    };
    let get = |column| whole.values.get(column);
    let of = |limit: Option<String>| {
        limit.map(|it| format!(", under a limit of {it}")).unwrap_or_default()
    };
    let cpu = whole.cpu().map(|mean| {
        let (peak, limit) =
            (mean.max(Millicores(whole.values.or_zero(Column::CpuPeak))), get(Column::CpuLimit));
        format!(
            "Its CPU use was {mean} on average and {peak} at most{}.",
            of(limit.map(|it| Millicores(it).to_string()))
        )
    });
    let memory = get(Column::Memory).map(|peak| {
        let limit = get(Column::MemoryLimit).map(|it| Bytes(it).to_string());
        format!("Its memory peaked at {}{}.", Bytes(peak), of(limit))
    });
    let blind = (unmeasured.0 >= whole.recorded.0 / 10).then(|| {
        format!("For {unmeasured} of that time no pressure was recorded, so a wait may have gone unseen.")
    });
    [cpu, memory, blind].into_iter().flatten().collect()
}

impl Report {
    /// What stands for the findings when there are none.
    pub fn all_was_well(&self) -> String {
        let within = if self.cgroup.is_root() { "anything on " } else { "" };
        format!("All was well: nothing killed or held up {within}{}.", Printable::from(&*self.name))
    }

    /// What a reader should know of the recording itself.
    pub fn caveats(&self) -> Vec<String> {
        let mut all = Vec::from_iter(
            self.gaps
                .iter()
                .take(3)
                .map(|it| format!("Nothing was recorded {}.", words::period(*it))),
        );
        all.extend(
            (self.gaps.len() > 3).then(|| format!("There are {} more gaps.", self.gaps.len() - 3)),
        );
        all
    }
}

impl Finding {
    /// What happened, with its time in front.
    pub fn story(&self) -> String {
        match self.cause {
            Cause::OomKill => format!("At {}, {}", words::moment(self.period.to), self.summary),
            _ => format!(
                "From {}, {}",
                words::period(self.period).trim_start_matches("from "),
                self.summary
            ),
        }
    }
}

impl Culprit {
    fn in_a_sentence(&self) -> String {
        if self.cgroup.is_root() {
            REST_OF_NODE.into()
        } else {
            Printable::from(&*self.name).to_string()
        }
    }
}

impl Scene<'_> {
    /// A name as it goes into a sentence.
    fn called(&self, cgroup: &CgroupPath) -> String {
        Printable::from(&*self.name(cgroup)).to_string()
    }

    /// The same for one that is blamed.
    fn culprit(&self, cgroup: &CgroupPath) -> String {
        if cgroup.is_root() { REST_OF_NODE.into() } else { self.called(cgroup) }
    }

    /// From `amounts`, which have the greatest first.
    fn culprits(&self, amounts: Vec<(CgroupPath, u64)>) -> Vec<Culprit> {
        let whole: f64 = amounts.iter().map(|(_, it)| *it as f64).sum();
        let each = |(cgroup, amount): (_, u64)| Culprit {
            name: self.name(&cgroup),
            cgroup,
            share: amount as f64 / whole,
        };
        amounts.into_iter().map(each).filter(|it| it.share >= 0.01).take(MAX_CULPRITS).collect()
    }
}

/// As in "a (70%) and b (20%)", for those that matter.
fn listed(culprits: &[Culprit], name: impl Fn(&Culprit) -> String) -> String {
    let main =
        culprits.iter().enumerate().filter(|(place, it)| *place == 0 || it.share >= 0.1).take(3);
    let mut parts =
        Vec::from_iter(main.map(|(_, it)| format!("{} ({})", name(it), words::percent(it.share))));
    let last = parts.pop().unwrap_or_default();
    if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) }
}
