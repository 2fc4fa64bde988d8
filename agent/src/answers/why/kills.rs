//! Why a process was killed for memory, and who had taken that.

use std::collections::BTreeMap;

use cgwarden_common::model::{Bytes, CgroupPath, MemoryAtKill, OomKill, Printable};

use super::chart::{self, Measure};
use super::shape::{self, Rise, Shape};
use super::{Culprit, Figures, Finding, OUTSIDE_ADVICE, listed};
use crate::answers::scene::Scene;
use crate::recording::{
    Cause, Column, DAY, MINUTE, Millis, Period, Point, SECOND, SeriesId, length,
};
use crate::store::{Detail, Kill, StoreError, StoredEvent};

/// A kill and what tells of it are no further apart than this.
const NEAR: Millis = 5 * SECOND;

/// Kills that follow each other as closely as this are one, as when a whole cgroup is killed.
const TOGETHER: Millis = SECOND;

const EARLY_ADVICE: &str = "It lived on lent memory, which something else then took. Give it a first limit that it can live within, or a node with more free memory.";

/// The last time that something was killed in one container.
pub struct Death {
    cgroup: CgroupPath,
    at: Millis,
    evidence: Evidence,
    count: usize,
    /// What the autoscaler had to say.
    unrescued: Option<String>,
}

enum Evidence {
    Described(Box<Kill>),
    /// Only the kernel's count has risen.
    Counted,
    /// The daemon itself has enforced a limit.
    Enforced(String),
    /// It has killed a borrower, as the node was about to run out.
    Early(String),
}

/// The latest first.
pub fn find(scene: &Scene, counted: &[(CgroupPath, Period)]) -> Result<Vec<Death>, StoreError> {
    // A cgroup's series may end just before its kill is dated.
    let period = scene.period.widened(SECOND);
    let mut kills = scene.recording.kills(period)?;
    let of_record = scene.record.iter().flat_map(|it| &it.oom_victims);
    let news = Vec::from_iter(
        of_record.filter(|new| !kills.iter().any(|it| it.kill.pid == new.pid)).cloned(),
    );
    kills.extend(news.into_iter().map(Kill::without_curves));
    kills.retain(|it| scene.covers(&it.kill.cgroup));
    let mut all = Vec::from_iter(
        kills.into_iter().map(|it| (it.kill.cgroup.clone(), it.at, Evidence::Described(it.into()))),
    );

    // The count covers descendants, so the deepest come first.
    let mut counted = counted.to_vec();
    counted.sort_by_key(|(cgroup, _)| std::cmp::Reverse(cgroup.depth()));
    for (cgroup, period) in counted {
        if !all
            .iter()
            .any(|(known, at, _)| period.widened(NEAR).contains(*at) && known.is_within(&cgroup))
        {
            all.push((cgroup, period.to, Evidence::Counted));
        }
    }
    let mut events = scene.recording.store().map_or(Ok(Vec::new()), |it| it.events_of_ends())?;
    events.retain(|it| period.widened(NEAR).contains(it.at.as_millisecond()));
    for StoredEvent { kind, cgroup, at, reason, readings, .. } in &events {
        let evidence = match &**kind {
            "killed" if readings.get("process_count").is_some() => Evidence::Enforced,
            "killed" if readings.get("available_bytes").is_some() => Evidence::Early,
            // A `kill` by a person has neither reading.
            _ => continue,
        };
        let cgroup = cgroup.clone().filter(|it| scene.covers(it));
        all.extend(cgroup.map(|it| (it, at.as_millisecond(), evidence(reason.clone()))));
    }

    all.sort_by_key(|(_, at, _)| *at);
    let mut by_name = BTreeMap::<_, Death>::new();
    for (cgroup, at, evidence) in all {
        let name = scene.name(&cgroup);
        let is_about = |it: &&StoredEvent| {
            let is_near = (it.at.as_millisecond() - at).abs() <= NEAR;
            it.kind == "unrescued"
                && is_near
                && it.cgroup.as_ref().is_some_and(|it| cgroup.is_within(it))
        };
        let earlier = by_name.get(&name);
        if earlier.is_none_or(|it| at - it.at > TOGETHER) {
            let count = earlier.map_or(1, |it| it.count + 1);
            let unrescued = events.iter().find(is_about).map(|it| it.reason.clone());
            by_name.insert(name, Death { cgroup, at, evidence, count, unrescued });
        }
    }
    let mut deaths = Vec::from_iter(by_name.into_values());
    deaths.sort_by_key(|it| std::cmp::Reverse(it.at));
    Ok(deaths)
}

pub fn explain(scene: &Scene, death: &Death) -> Result<Finding, StoreError> {
    let &Death { ref cgroup, at, count, .. } = death;
    let described = if let Evidence::Described(it) = &death.evidence { Some(&**it) } else { None };
    let kill = described.map(|it| &it.kill);
    let is_early = matches!(death.evidence, Evidence::Early(_));
    let culprits = if is_early { Vec::new() } else { culprits(scene, cgroup, kill) };
    let suspect = culprits.first().map_or(cgroup, |it| &it.cgroup).clone();

    let mut curves = Vec::new();
    if let Some(part) = described.map(|it| scene.recording.curves(it)).transpose()? {
        for entry in part.entries() {
            curves.extend(part.points(entry).map(|point| (entry.id, point)));
        }
    }
    let course = course(scene, &suspect, at, &curves, kill)?;
    let is_itself = suspect.is_within(cgroup);
    let who = if is_itself { "it".into() } else { scene.culprit(&suspect) };

    let mut sentences = vec![opening(scene, death)];
    if !is_itself {
        let grown = listed(&culprits, Culprit::in_a_sentence);
        sentences.push(match kill.and_then(|it| it.growth.as_ref()?.since) {
            Some(_) => format!("The growth had come from {grown}."),
            None => format!("Nothing was seen to grow much, and the memory was held by {grown}."),
        });
    }
    sentences.extend(course.map(|(rise, level)| describe(&who, rise, level)));
    sentences.extend(kill.and_then(|it| trigger(scene, it)));
    sentences.extend(kill.filter(|it| it.limit.is_some()).and_then(|it| it.memory).map(split));
    let unrescued = death.unrescued.as_deref().map(Printable::from);
    sentences.extend(unrescued.map(|why| format!("The autoscaler reported: {why}.")));
    sentences.extend((count > 1).then(|| format!("That was the latest of {count} kills.")));

    let rise = course.map(|(rise, _)| rise);
    let period = rise
        .filter(|it| it.shape != Shape::Flat)
        .map_or(Period { from: at, to: at }, |it| it.period);
    let shown =
        Period { from: (period.from - period.length() / 4).min(at - 2 * MINUTE), to: at + SECOND };
    let limiting = kill.and_then(|it| it.limiting_cgroup.clone());
    let mut lines = vec![&suspect];
    lines.extend(
        [Some(cgroup), limiting.as_ref()].into_iter().flatten().filter(|it| **it != suspect),
    );
    lines.dedup();
    let lines = Vec::from_iter(lines.into_iter().map(|it| (it, Measure::Memory)));
    Ok(Finding {
        cause: Cause::OomKill,
        cgroup: cgroup.clone(),
        name: scene.name(cgroup),
        period,
        occurrences: count,
        summary: sentences.join(" "),
        advice: if suspect.is_root() {
            OUTSIDE_ADVICE.into()
        } else if is_early {
            EARLY_ADVICE.into()
        } else {
            advice(&who, is_itself, rise.map(|it| it.shape), kill)
        },
        charts: chart::draw(scene, shown, &lines, Some(&curves))?,
        figures: Figures {
            memory_limit: kill.and_then(|it| it.limit),
            limiting_cgroup: limiting,
            shape: rise.map(|it| it.shape),
            kill: kill.cloned(),
            ..Figures::default()
        },
        culprits,
    })
}

/// Those who had grown. A cgroup that has only met its own limit needs no such proof.
fn culprits(scene: &Scene, victim: &CgroupPath, kill: Option<&OomKill>) -> Vec<Culprit> {
    let growth = kill.and_then(|it| it.growth.as_ref()).filter(|it| !it.cgroups.is_empty());
    let Some(growth) = growth else {
        let is_own = kill.is_none_or(|it| it.limiting_cgroup.as_ref() == Some(victim));
        return scene.culprits(Vec::from_iter(is_own.then(|| (victim.clone(), 1))));
    };
    let whole = growth.total.0.max(1) as f64;
    let each = growth.cgroups.iter().map(|it| {
        // Its name may have come later.
        let name =
            if scene.has_series(&it.cgroup) { scene.name(&it.cgroup) } else { it.name.clone() };
        Culprit { cgroup: it.cgroup.clone(), name, share: it.grown.0 as f64 / whole }
    });
    each.filter(|it| it.share >= 0.01).collect()
}

/// How the memory of `suspect` went until the kill, and what it came to.
fn course(
    scene: &Scene,
    suspect: &CgroupPath,
    at: Millis,
    curves: &[(SeriesId, Point)],
    kill: Option<&OomKill>,
) -> Result<Option<(Rise, u64)>, StoreError> {
    let at_the_time =
        scene.series.values().filter(|it| it.sample.cgroup == *suspect && it.from <= at);
    let id = at_the_time.max_by_key(|it| it.from).map(|it| it.id);
    let curve = Vec::from_iter(curves.iter().filter(|it| Some(it.0) == id).map(|it| it.1));
    // Each finer part takes over from the coarser.
    let fine = Period::before(at + NEAR, 10 * MINUTE);
    let (mut points, mut finer) = (Vec::new(), Vec::new());
    let recording = scene.recording;
    recording.points(
        Period::before(at, 14 * DAY),
        Detail::Outline,
        |it| Some(it) == id,
        |_, it| points.push(brief(&it)),
    )?;
    recording.points(fine, Detail::Finest, |it| Some(it) == id, |_, it| finer.push(brief(&it)))?;
    for finer in [finer, curve.iter().map(brief).collect()] {
        points.retain(|it| finer.first().is_none_or(|first| it.0.to <= first.0.from));
        points.extend(finer);
    }
    let held =
        Vec::from_iter(points.iter().filter_map(|(period, held, _)| Some((period.to, (*held)?))));
    let is_full = |it: &&OomKill| it.limiting_cgroup.as_ref().unwrap_or(&it.cgroup) == suspect;
    let exact =
        kill.filter(is_full).and_then(|it| it.memory).map(|it| it.usage.saturating_sub(it.cache).0);
    let last = points.iter().filter(|it| it.0.overlaps(Period::before(at + SECOND, NEAR)));
    let level = exact.or(last.map(|it| it.2.max(it.1.unwrap_or(0))).max());
    // Without a series, only a short life says anything.
    let began =
        scene.record.as_ref().and_then(|it| it.last.started_at).map(|it| it.as_millisecond());
    let is_known = !held.is_empty() || began.is_none_or(|it| at - it <= 2 * NEAR);
    Ok(level.filter(|_| is_known).map(|level| (shape::classify(&held, at, level), level)))
}

/// Its time, what it held, and its peak without the cache.
fn brief(point: &Point) -> (Period, Option<u64>, u64) {
    let peak = point.values.or_zero(Column::Memory).saturating_sub(point.values.cache());
    (point.period, point.values.held(), peak)
}

fn opening(scene: &Scene, death: &Death) -> String {
    let name = scene.called(&death.cgroup);
    let kill = match &death.evidence {
        Evidence::Described(it) => &it.kill,
        Evidence::Counted => return format!("the OOM killer killed a process in {name}."),
        Evidence::Enforced(reason) | Evidence::Early(reason) => {
            return format!("cgwarden {}.", Printable::from(&**reason));
        }
    };
    let reason = match (&kill.limiting_cgroup, kill.limit) {
        (_, None) => "as the whole node ran out of memory".into(),
        (Some(own), Some(limit)) if *own == death.cgroup => {
            format!("which had reached its own limit of {limit}")
        }
        (Some(above), Some(limit)) => {
            format!("as {} above it reached its limit of {limit}", scene.called(above))
        }
        (None, Some(limit)) => format!("as a cgroup above it reached its limit of {limit}"),
    };
    format!(
        "the OOM killer killed {} (pid {}) in {name}, {reason}.",
        Printable::from(&*kill.command),
        kill.pid
    )
}

fn describe(who: &str, Rise { shape, period, base }: Rise, level: u64) -> String {
    let (base, level, time) =
        (Bytes(base), Bytes(level), length(period.length().max(SECOND) / SECOND * SECOND));
    match shape {
        Shape::Leak => {
            format!("It looks like a leak: {who} grew steadily from {base} to {level} in {time}.")
        }
        Shape::Spike if base == Bytes(0) => {
            format!("It was a spike: {who} took {level} within {time} of its start.")
        }
        Shape::Spike => format!("It was a spike: {who} went from {base} to {level} within {time}."),
        Shape::Flat => {
            format!("It was neither a leak nor a spike: {who} had long held about {base}.")
        }
    }
}

fn trigger(scene: &Scene, kill: &OomKill) -> Option<String> {
    let trigger = kill.trigger.as_ref().filter(|it| it.pid != kill.pid)?;
    let place =
        trigger.cgroup.as_ref().map(|it| format!(" in {}", scene.called(it))).unwrap_or_default();
    Some(format!(
        "The page was asked for by {} (pid {}){place}.",
        Printable::from(&*trigger.command),
        trigger.pid
    ))
}

fn split(MemoryAtKill { usage, anon, cache, locked, kernel }: MemoryAtKill) -> String {
    let parts = [
        (anon, "heaps, stacks and tmpfs"),
        (kernel, "the kernel's objects"),
        (cache, "cache"),
        (locked, "locked pages"),
    ];
    let parts = parts
        .iter()
        .filter(|(amount, _)| amount.0 >= usage.0 / 20)
        .map(|(amount, what)| format!("{amount} of {what}"));
    format!("The limit was filled by {}.", Vec::from_iter(parts).join("; "))
}

fn advice(who: &str, is_itself: bool, shape: Option<Shape>, kill: Option<&OomKill>) -> String {
    let is_node = kill.is_some_and(|it| it.limit.is_none());
    match shape {
        Some(Shape::Leak) if is_itself && !is_node => {
            "Find the leak. A higher limit would only put the next kill off.".into()
        }
        Some(Shape::Leak) => format!(
            "Find the leak, and give {who} a memory limit of its own, so that it harms no other."
        ),
        _ if !is_itself => format!("Give {who} a memory limit of its own, or make room for both."),
        _ if is_node => {
            "It needs a node with more free memory, or a limit that it can live within.".into()
        }
        _ => "Raise the limit, or let cgwarden autoscale it, which also catches a spike. `cgwarden recommend` gives a size.".into(),
    }
}
