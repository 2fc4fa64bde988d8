//! What the tape does at a turn: it takes the probe's waits, and looks for pressure that lasts.

use cgwarden_common::model::{CgroupPath, Notice, Printable};

use super::{MIN_LIFE, Tape};
use crate::recording::lasting::Ongoing;
use crate::recording::track::{Place, Track};
use crate::recording::{
    Blame, Block, Cause, Column, Millis, Period, Point, SeriesId, Stall, Wait, is_notable, length,
    stalls,
};
use crate::words::percent;

/// Who held the CPU is kept only for a cgroup that has waited for this part of a turn.
const MIN_WAIT: f64 = 0.01;

impl Tape {
    /// Whether some cgroup waits for a CPU. The node's own pressure counts only where no other is known.
    pub fn wants_probe(&self) -> bool {
        let has_pressure = |it: &Track| it.last.get(Column::CpuWait).is_some();
        let is_all_there_is = || !self.tracks.iter().skip(1).any(|it| has_pressure(it));
        self.lasting.contended().any(|it| !it.is_root() || is_all_there_is())
    }

    /// The cgroups whose pressure has lasted, and is not over.
    pub fn lasting_pressure(&self) -> Vec<(CgroupPath, Cause)> {
        self.lasting.lasting().cloned().collect()
    }

    /// The series of a cgroup or, if it was too short-lived to get one, of the nearest above it.
    fn series_for(&self, path: &CgroupPath) -> Option<SeriesId> {
        let now = self.frame_end.unwrap_or_default();
        let has_series =
            |it: &&Track| it.is_known || it.series.from + MIN_LIFE <= it.series.to.unwrap_or(now);
        path.ancestors().find_map(|it| Some(self.track(&it).filter(has_series)?.series.id))
    }

    pub(super) fn add_waits(&mut self, waits: Vec<Wait>, place: Place) {
        let mut harmed = Vec::new();
        for Wait { waiter, time, .. } in waits.iter().filter(|it| it.holder.is_none()) {
            for path in waiter.ancestors() {
                let track = match self.position(&path) {
                    Some(index) => Some(&mut self.tracks[index]),
                    None => {
                        let gone = self.track(&path).map(|it| it.series.id);
                        gone.and_then(|id| self.leaving.get_mut(&id))
                    }
                };
                if let Some(track) = track {
                    track.waited += *time;
                }
            }
            if time.0 as f64 >= MIN_WAIT * place.turn.0 as f64 {
                harmed.push(waiter);
            }
        }
        harmed.sort_unstable();
        let pairs =
            waits.iter().filter(|it| harmed.binary_search(&&it.waiter).is_ok()).filter_map(|it| {
                let holder = it.holder.as_ref()?;
                Some((self.series_for(&it.waiter)?, self.series_for(holder)?, it.time))
            });
        let blame = Blame::greatest(place.index, pairs);
        self.blame.extend(blame);
    }

    /// Returns a notice for each stall that has lasted until the end of this turn.
    pub(super) fn judge(&mut self, turn: Period) -> Vec<Notice> {
        let block = Block { frames: self.frames.clone(), ..Block::default() };
        let last_turn = |track: &Track| -> Option<(CgroupPath, Point)> {
            let last = &track.last;
            // It may have been throttled in any frame of the turn.
            if !is_notable(last)
                && (last.get(Column::CpuLimit).is_none() || last.get(Column::CpuWait) == Some(0))
            {
                return None;
            }
            let (_, point) = block.turns(&track.writer.entry(track.series.id)?).pop()?;
            Some((track.series.sample.cgroup.clone(), point))
        };
        let points = Vec::from_iter(self.tracks.iter().filter_map(|it| last_turn(it)));
        let stalls = stalls(&Vec::from_iter(points.iter().map(|(path, point)| (path, point))));
        let long = self.lasting_pressure.as_millis() as Millis;
        let news = self.lasting.absorb(turn, &stalls, long);
        let notice = |(stall, ongoing): (Stall<'_>, Ongoing)| {
            let over = length(ongoing.period.length());
            let share = percent(ongoing.stalled.0 as f64 / over.0.max(1) as f64);
            let holder =
                self.main_holder(stall.cgroup).filter(|_| stall.cause == Cause::CpuContention);
            let holder = holder.map(|it| format!(", mostly behind {}", Printable::from(&*it)));
            let (verb, holder) = (stall.cause.verb(), holder.unwrap_or_default());
            let reason = format!(
                "for {over} it {verb}, and lost {share} of the time{holder}. `cgwarden why` says more"
            );
            let (cgroup, cause) = (stall.cgroup.clone(), stall.cause.to_string());
            Notice::Pressure { cgroup, cause, stalled: ongoing.stalled, over, reason }
        };
        news.into_iter().map(notice).collect()
    }

    /// Who has held the CPU most while `cgroup` waited, in the latest turn that the probe has seen.
    fn main_holder(&self, cgroup: &CgroupPath) -> Option<String> {
        let waiter = self.track(cgroup)?.series.id;
        let latest = |all: &[Blame]| {
            all.iter()
                .filter(|it| it.waiter == waiter)
                .max_by_key(|it| (it.frame, it.time))
                .copied()
        };
        let holder = latest(&self.blame).or_else(|| latest(&self.recent.back()?.blame))?.holder;
        let path = &self.all_tracks().find(|it| it.series.id == holder)?.series.sample.cgroup;
        Some(if holder == waiter { "its own threads".into() } else { self.name(path) })
    }
}
