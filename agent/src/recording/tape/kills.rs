//! What the tape keeps of an OOM kill: who had grown, and the last passes of those who had a part in it.

use cgwarden_common::model::{Bytes, CgroupPath, Grower, Growth, Notice, OomKill};

use super::{BEFORE_KILL, Tape};
use crate::recording::growth::Floors;
use crate::recording::track::Track;
use crate::recording::{Block, Item, Millis, Period, SECOND, Tier, time};

const MAX_GROWERS: usize = 5;

/// Kills in one cgroup that follow each other as closely as this share their curves.
const BURST: Millis = 10 * SECOND;

/// One that is older came from the kernel's journal, and the tape knows nothing of its time.
const FRESH: Millis = 30 * SECOND;

impl Tape {
    /// Completes the kills among `notices`, and returns them.
    pub(super) fn add_growth(&mut self, notices: &mut [Notice], now: Millis) -> Vec<OomKill> {
        let mut kills: Vec<OomKill> = Vec::new();
        for notice in notices {
            let Notice::OomKill(kill) = notice else { continue };
            if self.frame_end.is_some() && now - self.time_of(kill) < FRESH {
                let twin = kills.last().filter(|it| it.limiting_cgroup == kill.limiting_cgroup);
                kill.growth = twin.and_then(|it| it.growth.clone()).or_else(|| self.growth(kill));
            }
            for path in parties(kill) {
                let tracks = self.tracks.iter_mut().chain(self.leaving.values_mut());
                for track in tracks.filter(|it| it.series.sample.cgroup == *path) {
                    track.is_known = true;
                    self.unstored.note(&track.series);
                }
            }
            kills.push(OomKill::clone(kill));
        }
        kills
    }

    fn time_of(&self, kill: &OomKill) -> Millis {
        kill.at.as_millisecond() - self.unstored.epoch
    }

    fn growth(&self, kill: &OomKill) -> Option<Growth> {
        let scope = kill.limiting_cgroup.clone().unwrap_or_else(CgroupPath::root);
        let limit = kill.limit.or(self.node.memory.and_then(|it| it.limit?.amount()))?;
        // What the kernel saw at that instant is better than any sample.
        let full = kill.limiting_cgroup.as_ref().unwrap_or(&kill.cgroup);
        let exact = kill.memory.map(|it| it.usage.saturating_sub(it.cache).0);
        let mut cgroups = Vec::new();
        let is_present = |it: &&Track| it.series.to.is_none_or(|to| to >= self.time_of(kill));
        for track in self.all_tracks().filter(is_present) {
            let path = &track.series.sample.cgroup;
            if path.is_within(&scope) && !path.is_root() && track.level() > 0 {
                cgroups.push((
                    path,
                    &track.floors,
                    exact.filter(|_| path == full).unwrap_or(track.level()),
                ));
            }
        }
        // What no cgroup accounts for is the root's own. A node is full before its reserves are used.
        let root = self
            .tracks
            .first()
            .filter(|it| it.series.sample.cgroup.is_root() && kill.limit.is_none());
        cgroups.extend(root.map(|it| (&scope, &it.floors, limit.0 - limit.0 / 8)));
        // It may have come and gone between two passes.
        let nothing = Floors::new(0);
        if !cgroups.iter().any(|(path, ..)| *path == full) {
            cgroups.extend(exact.map(|level| (full, &nothing, level)));
        }
        let (since, grown) = self.spans.growth(&cgroups, limit);
        let grower = |(path, grown): &(CgroupPath, u64)| Grower {
            cgroup: path.clone(),
            name: self.name(path),
            grown: Bytes(*grown),
        };
        Some(Growth {
            since: since.map(|it| time(it + self.unstored.epoch)),
            total: grown.iter().map(|(_, it)| Bytes(*it)).sum(),
            cgroups: grown.iter().take(MAX_GROWERS).map(grower).collect(),
        })
    }

    pub(super) fn keep_kill(&mut self, kill: OomKill, now: Millis) {
        let at = self.time_of(&kill);
        let mut block = Block::default();
        if self.curves.get(&kill.cgroup).is_none_or(|last| now - last >= BURST) {
            self.curves.insert(kill.cgroup.clone(), now);
            let is_party = |path| parties(&kill).any(|it| it == path);
            let tracks = self.all_tracks().filter(|it| is_party(&it.series.sample.cgroup));
            let (ids, open) = (Vec::from_iter(tracks.map(|it| it.series.id)), self.open_block());
            let before = Period { from: at - BEFORE_KILL, to: now.min(at + FRESH) };
            block = Block::join(
                self.recent.iter().chain([&open]),
                |id| ids.contains(&id),
                |it| it.overlaps(before),
            );
        }
        self.unstored.push(Item { tier: Tier::Kill, block, kill: Some((at, kill)) });
    }
}

fn parties(kill: &OomKill) -> impl Iterator<Item = &CgroupPath> {
    let growers = kill.growth.iter().flat_map(|it| &it.cgroups).map(|it| &it.cgroup);
    [&kill.cgroup].into_iter().chain(&kill.limiting_cgroup).chain(growers)
}
