//! From a question to the cgroups and the period that it is about.

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Printable, Record};
use rustc_hash::FxHashMap;

use super::{AnswerError, Kept, Question};
use crate::policy::names::{closest, one_workload};
use crate::recording::{HOUR, MINUTE, Millis, Period, Series, SeriesId, name_of};
use crate::store::{HistoryQuery, Recording};
use crate::words;

/// How far to each side of a moment is looked.
const AROUND: Millis = 5 * MINUTE;

pub struct Scene<'a> {
    pub recording: &'a Recording<'a>,
    pub period: Period,
    /// The cgroups that were asked about. Their descendants count too.
    pub roots: Vec<CgroupPath>,
    /// All that were on the node in the period.
    pub series: FxHashMap<SeriesId, Series>,
    /// The latest at each path.
    by_path: BTreeMap<CgroupPath, SeriesId>,
    /// For a cgroup that has no series, being too short-lived or older than the recording.
    pub record: Option<Record>,
}

impl<'a> Scene<'a> {
    /// Unless it says otherwise, a question is about the last hour in which its cgroups were there.
    pub fn new(recording: &'a Recording<'a>, question: &Question) -> Result<Self, AnswerError> {
        let kept = Kept::of(recording);
        let asked = asked_period(question, kept)?;
        let likely = asked.or(kept.range.map(|it| Period::before(it.to, HOUR))).unwrap_or_default();
        let mut series = recording.series(likely, None)?;
        let (mut roots, mut period, mut record) = (find(question, &series)?, likely, None);
        if roots.is_empty() {
            let hint = question.name.as_deref().and_then(|it| it.rsplit('/').next());
            let hint = hint.or_else(|| question.cgroups.first()?.name()?.to_str());
            // JSON would have escaped any other.
            let hint =
                hint.filter(|it| !it.contains(['\\', '"']) && !it.contains(char::is_control));
            series = recording.series(Period::ALL, hint.filter(|_| question.cgroups.len() < 2))?;
            roots = find(question, &series)?;
        }
        let own = series.iter().filter(|it| roots.contains(&it.sample.cgroup));
        let end = |it: &Series| it.to.or(kept.range.map(|it| it.to)).unwrap_or(it.from);
        let mut life = own.map(|it| Period { from: it.from, to: end(it) }).reduce(Period::join);
        if life.is_none() && !roots.iter().any(CgroupPath::is_root) {
            record = last_record(recording, question)?;
            roots.extend(record.iter().map(|it| it.last.cgroup.clone()));
            life = record.as_ref().map(|it| {
                let to = it.ended_at.as_millisecond() + 1;
                Period { from: it.last.started_at.map_or(to - HOUR, |it| it.as_millisecond()), to }
            });
        }
        match (life.or(kept.range.filter(|_| !roots.is_empty())), asked) {
            (None, _) if question.name.is_none() && question.cgroups.is_empty() => {
                return Err(AnswerError::Empty);
            }
            (None, _) => return Err(AnswerError::Unknown { name: called(question), kept }),
            (Some(life), None) => {
                period = Period { from: life.from.max(life.to - HOUR), to: life.to }
            }
            (Some(life), Some(asked)) if !life.overlaps(asked) => {
                let when = format!(
                    "of {} then, but {}",
                    Printable::from(&*called(question)),
                    words::period(life)
                );
                return Err(AnswerError::OutOfRange(when, kept));
            }
            (Some(life), Some(asked)) => period.to = asked.to.min(life.to),
        }
        if period.from < likely.from || !series.iter().any(|it| it.sample.cgroup.is_root()) {
            series = recording.series(period, None)?;
        }
        let by_path = series.iter().map(|it| (it.sample.cgroup.clone(), it.id)).collect();
        let series = series.into_iter().map(|it| (it.id, it)).collect();
        Ok(Self { recording, period, roots, series, by_path, record })
    }

    pub fn path(&self, id: SeriesId) -> Option<&CgroupPath> {
        self.series.get(&id).map(|it| &it.sample.cgroup)
    }

    pub fn covers(&self, cgroup: &CgroupPath) -> bool {
        self.roots.iter().any(|root| cgroup.is_within(root))
    }

    pub fn name(&self, cgroup: &CgroupPath) -> String {
        name_of(cgroup, |path| {
            let recorded = self.by_path.get(path).map(|id| &self.series[id].sample);
            let of_record = self.record.as_ref().map(|it| &it.last).filter(|it| it.cgroup == *path);
            recorded.or(of_record)?.identity.as_deref()
        })
    }

    pub fn has_series(&self, cgroup: &CgroupPath) -> bool {
        self.by_path.contains_key(cgroup)
    }

    /// The latest of the cgroups that were asked about.
    pub fn subject(&self) -> CgroupPath {
        let began = |it: &&CgroupPath| self.by_path.get(it).map(|id| self.series[id].from);
        self.roots.iter().max_by_key(began).cloned().unwrap_or_else(CgroupPath::root)
    }
}

/// What the question's own times give, cut to what there is.
fn asked_period(question: &Question, kept: Kept) -> Result<Option<Period>, AnswerError> {
    let [since, until, at] =
        [question.since, question.until, question.at].map(|it| it.map(|it| it.as_millisecond()));
    let (asked, when) = match (since, until, at) {
        (None, None, None) => return Ok(None),
        (None, None, Some(at)) => {
            (Period { from: at, to: at }, format!("at {}", words::moment(at)))
        }
        (_, _, Some(_)) => {
            return Err(AnswerError::Invalid("give a moment or a period, and not both"));
        }
        (Some(from), Some(to), _) if from >= to => {
            return Err(AnswerError::Invalid("the period must begin before it ends"));
        }
        (Some(from), None, _) => {
            (Period { from, ..Period::ALL }, format!("since {}", words::moment(from)))
        }
        (_, Some(to), _) => {
            let period = Period { from: since.unwrap_or(to - HOUR), to };
            (period, words::period(period))
        }
    };
    let range = kept.range.ok_or(AnswerError::Empty)?;
    // The latest pass is always a little before now.
    if asked.to < range.from || asked.from > range.to + at.map_or(0, |_| MINUTE) {
        return Err(AnswerError::OutOfRange(when, kept));
    }
    let asked = asked.widened(at.map_or(0, |_| AROUND));
    Ok(Some(Period { from: asked.from.max(range.from), to: asked.to.min(range.to) }))
}

/// The cgroups among `series` that the question names.
fn find(question: &Question, series: &[Series]) -> Result<Vec<CgroupPath>, AnswerError> {
    let mut roots = match &question.name {
        Some(name) => {
            let named = series
                .iter()
                .filter_map(|it| Some((it.sample.cgroup.clone(), it.sample.identity.clone()?)));
            one_workload(name, closest(name.trim(), named))?
        }
        // The daemon may have been confined to a subtree.
        None if question.cgroups.is_empty() => {
            vec![
                series
                    .iter()
                    .map(|it| &it.sample.cgroup)
                    .min()
                    .cloned()
                    .unwrap_or_else(CgroupPath::root),
            ]
        }
        None => Vec::new(),
    };
    let is_there =
        |path: &&CgroupPath| path.is_root() || series.iter().any(|it| it.sample.cgroup == **path);
    roots.extend(question.cgroups.iter().filter(is_there).cloned());
    Ok(roots)
}

fn last_record(recording: &Recording, question: &Question) -> Result<Option<Record>, AnswerError> {
    let Some(store) = recording.store().filter(|_| !question.cgroups.is_empty()) else {
        return Ok(None);
    };
    let query =
        HistoryQuery { cgroups: question.cgroups.clone(), limit: Some(100), ..<_>::default() };
    Ok(store
        .history(&query)?
        .records
        .into_iter()
        .find(|it| question.cgroups.contains(&it.last.cgroup)))
}

fn called(question: &Question) -> String {
    let path = || question.cgroups.first().map(|it| it.as_path().to_string_lossy().into_owned());
    question.name.clone().or_else(path).unwrap_or_else(|| "the node".into())
}
