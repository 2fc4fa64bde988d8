//! Records each pass in memory. It waits for nothing, so the accounting's own thread feeds it.

mod kills;
mod turns;
mod workloads;

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use cgwarden_common::model::{
    Bytes, CgroupPath, Identity, Nanos, Notice, Readings, Resources, Sample, Snapshot,
};
use rustc_hash::FxHashMap;

pub use self::workloads::Demand;
use self::workloads::Minutes;
use super::block::Frame;
use super::growth::Spans;
use super::lasting::Lasting;
use super::track::{Place, Track};
use super::{
    Blame, Block, Item, MINUTE, Millis, Period, SECOND, SeriesId, Tier, Turn, Unstored, length,
    name_of,
};
use crate::policy::queue::QueueName;
use crate::words;

/// A block ends with the first turn after this long, which by default makes a minute.
const BLOCK: Millis = 55 * SECOND;

/// For a calculator that has no turns of its own.
const TURN: Millis = 10 * SECOND;

/// A pass that is later than three intervals and this much leaves a gap.
const LATE: Millis = 10 * SECOND;

/// One that ends sooner has its record, counts in its ancestors, and gets no series.
const MIN_LIFE: Millis = 5 * SECOND;

/// How much a kill keeps of the passes before it.
const BEFORE_KILL: Millis = 2 * MINUTE;

/// A whole pass.
pub struct Input<'a> {
    pub snapshot: &'a Snapshot,
    /// What the snapshot's clock leaves out of the time since boot.
    pub suspended: Nanos,
    pub turn: Option<Turn>,
    /// The memory and pressure of the whole machine, which the root cgroup lacks. A turn brings them.
    pub node: Option<Readings>,
}

pub struct Tape {
    interval: Millis,
    cpus: u64,
    pub lasting_pressure: Duration,
    /// In the order of the last snapshot.
    #[expect(clippy::vec_box, reason = "they are large, and move as cgroups come and go")]
    tracks: Vec<Box<Track>>,
    /// Those that have gone since the block began.
    leaving: FxHashMap<SeriesId, Box<Track>>,
    /// The records that have come since the last frame.
    ended: FxHashMap<SeriesId, Sample>,
    /// Brakes on cgroups that no pass has seen yet.
    early_brakes: FxHashMap<CgroupPath, Bytes>,
    node: Readings,
    /// The open block.
    frames: Vec<Frame>,
    blame: Vec<Blame>,
    /// When the last frame ended, and the last turn.
    frame_end: Option<Millis>,
    turn_end: Millis,
    has_turns: bool,
    /// The last closed blocks, for a kill.
    recent: VecDeque<Block>,
    /// When the curves of each cgroup's last kill ended.
    curves: FxHashMap<CgroupPath, Millis>,
    spans: Spans,
    lasting: Lasting,
    minutes: Minutes,
    pub unstored: Unstored,
}

impl Tape {
    pub fn new(boot_id: &str, interval: Duration, cpus: u64, lasting_pressure: Duration) -> Self {
        Self {
            interval: interval.as_millis() as Millis,
            cpus,
            lasting_pressure,
            tracks: Vec::new(),
            leaving: FxHashMap::default(),
            ended: FxHashMap::default(),
            early_brakes: FxHashMap::default(),
            node: Readings::default(),
            frames: Vec::new(),
            blame: Vec::new(),
            frame_end: None,
            turn_end: 0,
            has_turns: false,
            recent: VecDeque::new(),
            curves: FxHashMap::default(),
            spans: Spans::new(0),
            lasting: Lasting::default(),
            minutes: Minutes::default(),
            unstored: Unstored { boot_id: boot_id.to_owned(), ..Unstored::default() },
        }
    }

    /// Takes a whole pass. It adds to `notices` the pressure that has lasted, and to each kill who had grown.
    pub fn absorb(&mut self, input: Input<'_>, notices: &mut Vec<Notice>) {
        let Input { snapshot, suspended, turn, node } = input;
        let now = ((snapshot.monotonic + suspended).0 / 1_000_000).cast_signed();
        let epoch = snapshot.taken_at.as_millisecond() - now;
        // The two clocks are not read at the same instant.
        if (epoch - self.unstored.epoch).abs() > 20 {
            self.unstored.epoch = epoch;
        }
        self.node = node.unwrap_or(self.node);
        self.has_turns |= turn.is_some();
        if self.frame_end.is_some_and(|it| now - it > 3 * self.interval + LATE) {
            self.close();
            self.frame_end = None;
        }
        self.follow(snapshot, now);
        self.note_records(notices);
        let kills = self.add_growth(notices, now);
        match self.frame_end {
            None => self.begin(snapshot, now),
            Some(from) => {
                let turn = turn.or_else(|| {
                    (!self.has_turns && now - self.turn_end >= TURN).then(Turn::default)
                });
                // News can bring passes on fifty times a second.
                if turn.is_some() || !kills.is_empty() || now - from >= self.interval / 2 {
                    self.add_frame(snapshot, Period { from, to: now.max(from + 1) }, turn, notices);
                }
            }
        }
        kills.into_iter().for_each(|kill| self.keep_kill(kill, now));
    }

    /// Takes a pass over a part of the tree, whose peaks and records no other will have.
    pub fn absorb_part(&mut self, snapshot: &Snapshot, notices: &[Notice]) {
        for sample in &snapshot.cgroups {
            if let Some(track) = self.track_mut(&sample.cgroup).filter(|it| it.is_of(sample)) {
                track.note(sample);
                track.out_of_turn = Some(sample.readings.into());
            }
        }
        self.note_records(notices);
    }

    /// Notes a `memory.high` that cgwarden has set or lifted.
    pub fn set_brake(&mut self, cgroup: CgroupPath, high: Option<Bytes>) {
        match (self.track_mut(&cgroup), high) {
            (Some(track), _) => track.set_brake(high),
            (None, Some(high)) => _ = self.early_brakes.insert(cgroup, high),
            (None, None) => _ = self.early_brakes.remove(&cgroup),
        }
    }

    /// Takes each managed container's queue and requests.
    pub fn set_charges(&mut self, charges: &BTreeMap<CgroupPath, (QueueName, Resources)>) {
        self.tracks.iter_mut().for_each(|it| it.set_charge(charges.get(&it.series.sample.cgroup)));
    }

    /// Ends the open block.
    pub fn close(&mut self) {
        let block = self.open_block();
        let Some(period) = block.period() else { return };
        let minute = block.rolled_up();
        self.close_minute(&minute);
        for track in self.tracks.iter_mut().chain(self.leaving.values_mut()) {
            if std::mem::take(&mut track.has_news) {
                self.unstored.note(&track.series);
            }
            track.begin_block();
        }
        self.unstored.shed_ended();
        // The record of one that has just gone is yet to come.
        self.leaving.retain(|_, it| it.series.to > Some(period.to - MIN_LIFE));
        (self.frames, self.blame) = <_>::default();
        self.early_brakes.clear();
        let floors = self.tracks.iter_mut().map(|it| (&mut it.floors, it.last.held().unwrap_or(0)));
        self.spans.advance(period.to, floors);

        self.unstored.push(Item { tier: Tier::Passes, block: block.clone(), kill: None });
        self.unstored.push(Item { tier: Tier::Minute, block: minute, kill: None });
        self.recent.push_back(block);
        self.recent.retain(|it| it.period().is_some_and(|it| it.to > period.to - BEFORE_KILL));
        self.curves.retain(|_, at| *at > period.to - BEFORE_KILL);
    }

    /// All that the store lacks, with the open block as if it had been closed.
    pub fn unstored_so_far(&self) -> Unstored {
        let (mut unstored, block) = (self.unstored.clone(), self.open_block());
        self.all_tracks().filter(|it| it.has_news).for_each(|it| unstored.note(&it.series));
        if !block.frames.is_empty() {
            let minute = Item { tier: Tier::Minute, block: block.rolled_up(), kill: None };
            let items = [Item { tier: Tier::Passes, block, kill: None }, minute];
            unstored.items.extend(items.map(|it| (0, it.into())));
        }
        unstored
    }

    fn open_block(&self) -> Block {
        let entries = self.all_tracks().filter_map(|it| it.writer.entry(it.series.id));
        Block { frames: self.frames.clone(), entries: entries.collect(), blame: self.blame.clone() }
    }

    fn all_tracks(&self) -> impl Iterator<Item = &Track> {
        self.tracks.iter().chain(self.leaving.values()).map(|it| &**it)
    }

    fn position(&self, path: &CgroupPath) -> Option<usize> {
        self.tracks.binary_search_by(|it| it.series.sample.cgroup.cmp(path)).ok()
    }

    fn track_mut(&mut self, path: &CgroupPath) -> Option<&mut Track> {
        self.position(path).map(|index| &mut *self.tracks[index])
    }

    /// The track of a cgroup that lives, or has just gone.
    fn track(&self, path: &CgroupPath) -> Option<&Track> {
        let gone = || {
            self.leaving
                .values()
                .filter(|it| it.series.sample.cgroup == *path)
                .max_by_key(|it| it.series.to)
        };
        self.position(path).map(|index| &self.tracks[index]).or_else(gone).map(|it| &**it)
    }

    fn name(&self, path: &CgroupPath) -> String {
        name_of(path, |it| -> Option<&Identity> {
            self.track(it)?.series.sample.identity.as_deref()
        })
    }

    fn note_records(&mut self, notices: &[Notice]) {
        for notice in notices {
            if let Notice::Ended(record) = notice {
                if words::lifetime(record).is_some_and(|it| it <= length(2 * MIN_LIFE)) {
                    self.minutes.add_record(record);
                }
                self.ended.insert(
                    SeriesId::of(&self.unstored.boot_id, &record.last),
                    record.last.clone(),
                );
            }
        }
    }

    /// Gives each cgroup of `snapshot` its track, in the same place.
    fn follow(&mut self, snapshot: &Snapshot, now: Millis) {
        let is_same = self.tracks.len() == snapshot.cgroups.len()
            && self.tracks.iter().zip(&snapshot.cgroups).all(|(track, it)| track.is_of(it));
        if !is_same {
            let mut earlier = std::mem::take(&mut self.tracks).into_iter().peekable();
            for sample in &snapshot.cgroups {
                let has_gone = |it: &Track| {
                    !it.is_of(sample)
                        && it.series.sample.cgroup.cmp(&sample.cgroup) != Ordering::Greater
                };
                while let Some(gone) = earlier.next_if(|it| has_gone(it)) {
                    self.leave(gone, now);
                }
                let track = earlier.next_if(|it| it.is_of(sample));
                let track = track.unwrap_or_else(|| self.arrive(sample, now));
                self.tracks.push(track);
            }
            earlier.for_each(|gone| self.leave(gone, now));
        }
        self.tracks.iter_mut().zip(&snapshot.cgroups).for_each(|(track, it)| track.note(it));
    }

    fn arrive(&mut self, sample: &Sample, now: Millis) -> Box<Track> {
        let id = SeriesId::of(&self.unstored.boot_id, sample);
        let from = self.frame_end.unwrap_or(now);
        // One that was only renamed or unlisted may have used more than it could have since the last frame.
        let most = length(now - from + SECOND).0.saturating_mul(self.cpus);
        let is_new =
            self.frame_end.is_some() && sample.readings.cpu.is_none_or(|it| it.usage.0 <= most);
        let back = self.leaving.remove(&id);
        let mut track =
            back.unwrap_or_else(|| Box::new(Track::new(id, &self.completed(sample), from, is_new)));
        (track.series.to, track.has_news) = (None, true);
        if let Some(high) = self.early_brakes.remove(&sample.cgroup) {
            track.set_brake(Some(high));
        }
        track
    }

    fn leave(&mut self, mut track: Box<Track>, now: Millis) {
        (track.series.to, track.has_news) = (Some(now), true);
        self.leaving.insert(track.series.id, track);
    }

    fn completed(&self, sample: &Sample) -> Sample {
        let mut sample = sample.clone();
        if sample.cgroup.is_root() {
            sample.readings.fill_from(&self.node);
        }
        sample
    }

    /// At the start or after a gap, a pass only says where the counters stand.
    fn begin(&mut self, snapshot: &Snapshot, now: Millis) {
        if self.turn_end == 0 {
            self.spans = Spans::new(now);
        }
        (self.frame_end, self.turn_end) = (Some(now), now);
        for (index, sample) in snapshot.cgroups.iter().enumerate() {
            let readings = self.completed(sample).readings;
            self.tracks[index].begin_at(&readings);
        }
    }

    fn add_frame(
        &mut self,
        snapshot: &Snapshot,
        period: Period,
        turn: Option<Turn>,
        notices: &mut Vec<Notice>,
    ) {
        let frame = Frame { period, is_turn: turn.is_some() };
        let waits = turn.and_then(|it| it.waits);
        let turn = Period { from: self.turn_end, to: period.to };
        let place = Place {
            index: self.frames.len(),
            frame,
            turn: length(turn.length()),
            is_probed: waits.is_some(),
        };
        self.frames.push(frame);
        self.frame_end = Some(period.to);
        self.leaving.retain(|_, it| it.is_known || it.series.to >= Some(it.series.from + MIN_LIFE));
        if let Some(waits) = waits {
            self.add_waits(waits, place);
        }

        let root =
            snapshot.cgroups.first().filter(|it| it.cgroup.is_root()).map(|it| self.completed(it));
        let samples = root.iter().chain(&snapshot.cgroups[root.iter().len()..]);
        self.tracks
            .iter_mut()
            .zip(samples)
            .for_each(|(track, it)| track.record(&it.readings, place));
        for (id, track) in &mut self.leaving {
            match self.ended.get(id) {
                Some(last) => track.record_last(last, place),
                None => track.skip(place),
            }
        }
        self.ended.clear();

        if frame.is_turn {
            self.turn_end = period.to;
            notices.extend(self.judge(turn));
            if self.frames[0].period.from + BLOCK <= period.to {
                self.close();
            }
        }
    }
}
