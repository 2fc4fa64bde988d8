//! Every cgroup's points over some time, as they are stored.
//!
//! Numbers are varints, and ids have eight bytes, the lowest first. There are three lists, each after its length:
//!
//! 1. The frames: the time since the last one ended, and twice its length, plus 1 for a turn.
//! 2. The series: an id, and a count of bytes. Those hold a change for each frame that differs from the one
//!    before: how many frames further that is, a bit for each column that differs, and each difference. A
//!    value counts as 1 more than its amount in the column's precision, and as 0 if it is unknown.
//! 3. The blame: a frame, the ids of the waiter and of the holder, and microseconds.
//!
//! So an idle cgroup takes some forty bytes, however many frames there are.

use std::borrow::Borrow;
use std::ops::Range;

use bytes::{Buf, Bytes};
use cgwarden_common::model::Nanos;
use integer_encoding::{VarInt, VarIntWriter};
use rustc_hash::FxHashMap;

use super::column::{Column, Merge, Pace};
use super::point::Values;
use super::{Period, Point, SeriesId};

/// How many of those who held a CPU are kept, for each cgroup that waited.
const MAX_HOLDERS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub frames: Vec<Frame>,
    pub entries: Vec<Entry>,
    pub blame: Vec<Blame>,
}

/// The span of one point of each series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    pub period: Period,
    /// The columns that go by turns have here all that they have counted since the last.
    pub is_turn: bool,
}

/// One series.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: SeriesId,
    changes: Bytes,
}

/// In the turn that ends with a frame, one cgroup has waited so long for a CPU that another held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blame {
    pub frame: usize,
    pub waiter: SeriesId,
    pub holder: SeriesId,
    pub time: Nanos,
}

/// An [`Entry`] that is being written.
#[derive(Default)]
pub struct EntryWriter {
    changes: Vec<u8>,
    frame: usize,
    last: Values,
}

fn code(column: Column, values: &Values) -> u64 {
    values.get(column).map_or(0, |amount| (amount / column.spec().precision).saturating_add(1))
}

fn put(bytes: &mut Vec<u8>, number: impl VarInt) {
    // Writing to a vector cannot fail.
    _ = bytes.write_varint(number);
}

fn take<T: VarInt>(bytes: &mut impl Buf) -> Option<T> {
    let (number, length) = T::decode_var(bytes.chunk())?;
    bytes.advance(length);
    Some(number)
}

impl EntryWriter {
    /// The values hold from this frame until others are pushed.
    pub fn push(&mut self, frame: usize, values: &Values) {
        let differs = |it: &&Column| self.last.get(**it) != values.get(**it);
        let changed = Column::ALL.iter().filter(differs);
        let mask: u64 = changed.clone().map(|it| it.bit()).sum();
        // A damaged block can have a series twice, which goes back in time.
        if mask == 0 || frame < self.frame {
            return;
        }
        put(&mut self.changes, frame - self.frame);
        put(&mut self.changes, mask);
        for &column in changed {
            let step = code(column, values).wrapping_sub(code(column, &self.last));
            put(&mut self.changes, step.cast_signed());
        }
        (self.frame, self.last) = (frame, *values);
    }

    pub fn entry(&self, id: SeriesId) -> Option<Entry> {
        (!self.changes.is_empty()).then(|| Entry { id, changes: self.changes.clone().into() })
    }
}

impl Entry {
    /// The values of each stretch of a block's `count` frames in which the cgroup was there.
    pub fn runs(&self, count: usize) -> impl Iterator<Item = (Range<usize>, Values)> {
        let (mut bytes, mut values) = (&self.changes[..], Values::default());
        let mut next: Option<usize> = take(&mut bytes);
        let runs = std::iter::from_fn(move || {
            let (start, mut mask): (usize, u64) =
                (next.filter(|it| *it < count)?, take(&mut bytes)?);
            while mask != 0 {
                let step: i64 = take(&mut bytes)?;
                // A later release may have more columns.
                if let Some(&column) = Column::ALL.get(mask.trailing_zeros() as usize) {
                    let amount = code(column, &values).wrapping_add_signed(step).checked_sub(1);
                    values.set(column, amount.map(|it| it.saturating_mul(column.spec().precision)));
                }
                mask &= mask - 1;
            }
            next = take(&mut bytes).map(|further| start.saturating_add(further));
            Some((start..next.map_or(count, |it| it.min(count)), values))
        });
        runs.filter(|(frames, values)| !frames.is_empty() && !values.is_empty())
    }
}

impl Block {
    pub fn period(&self) -> Option<Period> {
        Some(self.frames.first()?.period.join(self.frames.last()?.period))
    }

    /// A point for each turn, with the frame that ends it.
    pub fn turns(&self, entry: &Entry) -> Vec<(usize, Point)> {
        let mut turns: Vec<(usize, Point)> = Vec::new();
        for (mut frames, values) in entry.runs(self.frames.len()) {
            while !frames.is_empty() {
                let ahead = self.frames[frames.start..].iter().position(|it| it.is_turn);
                let turn = ahead.map_or(self.frames.len() - 1, |it| frames.start + it);
                let end = frames.end.min(turn + 1);
                let period = self.frames[frames.start].period.join(self.frames[end - 1].period);
                let point = Point::of(period, end - frames.start, values);
                match turns.last_mut() {
                    Some((open, sum)) if *open == turn => {
                        sum.merge(&point);
                        // Only the end of a turn says whether these are known.
                        slow_columns().for_each(|it| sum.values.set(it, values.get(it)));
                    }
                    _ => turns.push((turn, point)),
                }
                frames.start = end;
            }
        }
        if let Some((turn, point)) = turns.last_mut()
            && !self.frames[*turn].is_turn
        {
            forget_if_unread(std::slice::from_mut(point));
        }
        turns
    }

    /// A point for each frame. What was counted over a turn is spread evenly over it.
    pub fn points(&self, entry: &Entry) -> Vec<Point> {
        let (mut points, mut turn_start) = (Vec::with_capacity(self.frames.len()), 0);
        for (frames, values) in entry.runs(self.frames.len()) {
            for frame in &self.frames[frames] {
                points.push(Point::of(frame.period, 1, values));
                if frame.is_turn {
                    spread(&mut points[turn_start..]);
                    turn_start = points.len();
                }
            }
        }
        spread(&mut points[turn_start..]);
        forget_if_unread(&mut points[turn_start..]);
        points
    }

    /// The same as one frame.
    pub fn rolled_up(&self) -> Self {
        let Some(period) = self.period() else { return Self::default() };
        let roll_up = |entry: &Entry| {
            let (mut sum, mut writer) = (None, EntryWriter::default());
            self.turns(entry).iter().for_each(|(_, point)| point.merge_into(&mut sum));
            writer.push(0, &sum?.values);
            writer.entry(entry.id)
        };
        Self {
            frames: vec![Frame { period, is_turn: true }],
            entries: self.entries.iter().filter_map(roll_up).collect(),
            blame: Blame::greatest(0, self.blame.iter().map(|it| (it.waiter, it.holder, it.time))),
        }
    }

    /// Some series and frames of `blocks`, which follow each other.
    pub fn join(
        blocks: impl IntoIterator<Item = impl Borrow<Self>>,
        has_series: impl Fn(SeriesId) -> bool,
        has_frame: impl Fn(Period) -> bool,
    ) -> Self {
        let mut all = Self::default();
        // Each with the frame after its last.
        let mut writers = FxHashMap::<_, (EntryWriter, usize)>::default();
        for block in blocks {
            let (block, mut places) = (block.borrow(), Vec::new());
            for frame in &block.frames {
                places.push(has_frame(frame.period).then_some(all.frames.len()));
                all.frames.extend(has_frame(frame.period).then_some(*frame));
            }
            for entry in block.entries.iter().filter(|it| has_series(it.id)) {
                let (writer, end) = writers.entry(entry.id).or_default();
                for (frames, values) in entry.runs(block.frames.len()) {
                    let mut kept = places[frames].iter().flatten();
                    let Some(&first) = kept.next() else { continue };
                    if first > *end {
                        writer.push(*end, &Values::default());
                    }
                    writer.push(first, &values);
                    *end = kept.next_back().unwrap_or(&first) + 1;
                }
            }
            let moved = |it: &Blame| Some(Blame { frame: (*places.get(it.frame)?)?, ..*it });
            all.blame
                .extend(block.blame.iter().filter(|it| has_series(it.waiter)).filter_map(moved));
        }
        for (id, (mut writer, end)) in writers {
            if end < all.frames.len() {
                writer.push(end, &Values::default());
            }
            all.entries.extend(writer.entry(id));
        }
        all
    }

    /// About as many as [`Self::encode`] gives.
    pub fn bytes(&self) -> usize {
        let entries: usize = self.entries.iter().map(|it| 10 + it.changes.len()).sum();
        3 * self.frames.len() + entries + 20 * self.blame.len()
    }

    pub fn encode(&self) -> Vec<u8> {
        let (mut bytes, mut end) = (Vec::with_capacity(self.bytes() + 32), 0);
        put(&mut bytes, self.frames.len());
        for Frame { period, is_turn } in &self.frames {
            put(&mut bytes, period.from - end);
            put(&mut bytes, 2 * period.length().cast_unsigned() + u64::from(*is_turn));
            end = period.to;
        }
        put(&mut bytes, self.entries.len());
        for Entry { id, changes } in &self.entries {
            bytes.extend(id.0.to_le_bytes());
            put(&mut bytes, changes.len());
            bytes.extend_from_slice(changes);
        }
        put(&mut bytes, self.blame.len());
        for Blame { frame, waiter, holder, time } in &self.blame {
            put(&mut bytes, *frame);
            bytes.extend([waiter, holder].iter().flat_map(|id| id.0.to_le_bytes()));
            put(&mut bytes, time.0 / 1_000);
        }
        bytes
    }

    pub fn decode(mut bytes: Bytes) -> Option<Self> {
        let (bytes, mut block, mut end) = (&mut bytes, Self::default(), 0_i64);
        let id = |bytes: &mut Bytes| bytes.try_get_i64_le().ok().map(SeriesId);
        for _ in 0..take::<usize>(bytes)? {
            let (from, coded): (_, u64) = (end.checked_add(take(bytes)?)?, take(bytes)?);
            end = from.checked_add_unsigned(coded / 2).filter(|it| Period::ALL.contains(*it))?;
            let period = Some(Period { from, to: end }).filter(|_| from >= 0)?;
            block.frames.push(Frame { period, is_turn: coded % 2 == 1 });
        }
        for _ in 0..take::<usize>(bytes)? {
            let (id, length) = (id(bytes)?, take(bytes).filter(|it| *it <= bytes.len())?);
            block.entries.push(Entry { id, changes: bytes.split_to(length) });
        }
        for _ in 0..take::<usize>(bytes)? {
            let frame = take(bytes).filter(|it| *it < block.frames.len())?;
            let (waiter, holder) = (id(bytes)?, id(bytes)?);
            block.blame.push(Blame {
                frame,
                waiter,
                holder,
                time: Nanos::from_micros(take(bytes)?),
            });
        }
        Some(block)
    }
}

impl Blame {
    /// Sums each pair of a waiter and a holder, and keeps each waiter's greatest.
    pub fn greatest(
        frame: usize,
        all: impl Iterator<Item = (SeriesId, SeriesId, Nanos)>,
    ) -> Vec<Self> {
        let mut sums = FxHashMap::<_, Nanos>::default();
        all.for_each(|(waiter, holder, time)| *sums.entry((waiter, holder)).or_default() += time);
        let each = |((waiter, holder), time)| Self { frame, waiter, holder, time };
        let mut sums = Vec::from_iter(sums.into_iter().map(each));
        sums.sort_unstable_by_key(|it| (it.waiter, std::cmp::Reverse(it.time), it.holder));
        let by_waiter = sums.chunk_by(|one, next| one.waiter == next.waiter);
        by_waiter.flat_map(|it| it.iter().take(MAX_HOLDERS)).copied().collect()
    }
}

fn slow_columns() -> impl Iterator<Item = Column> {
    Column::specs().filter(|(_, it)| it.pace == Pace::Turn).map(|(column, _)| column)
}

/// For points that no turn has ended. Their zeroes only say that nothing has been read yet.
fn forget_if_unread(points: &mut [Point]) {
    if points.iter().all(|point| slow_columns().all(|it| point.values.or_zero(it) == 0)) {
        points
            .iter_mut()
            .for_each(|point| slow_columns().for_each(|it| point.values.set(it, None)));
    }
}

/// Divides what the last point of a turn has counted among them all.
fn spread(turn: &mut [Point]) {
    let [.., _, last] = *turn else { return };
    let whole = u128::from(turn.iter().map(|it| it.recorded).sum::<Nanos>().0.max(1));
    let mut elapsed = 0;
    for point in turn {
        let before = elapsed;
        elapsed += u128::from(point.recorded.0);
        for column in slow_columns() {
            let part = |all: u64| match column.spec().merge {
                Merge::Sum if all > 0 => {
                    (u128::from(all) * elapsed / whole - u128::from(all) * before / whole) as u64
                }
                _ => all,
            };
            point.values.set(column, last.values.get(column).map(part));
        }
    }
}

#[cfg(test)]
mod tests;
