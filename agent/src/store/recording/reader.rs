//! Reads the recording, from the store and from what a daemon has yet to store. One block is in memory at
//! a time, however long the period.

use std::cell::RefCell;
use std::sync::Arc;

use cgwarden_common::model::{OomKill, Sample};
use rusqlite::named_params;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::recording::{
    Blame, Block, Entry, Item, Millis, Period, Point, SECOND, Series, SeriesId, Tier, Unstored,
    time,
};
use crate::store::{Json, Store, StoreError, Unreadable};

/// How many blocks stand for a long period, at [`Detail::Outline`].
const OUTLINE_BLOCKS: usize = 72;

/// Each takes a few kilobytes of the daemon's memory while it answers.
const MAX_SERIES: usize = 30_000;

const BOOTS: &str = "(SELECT value ->> 0 AS boot, value ->> 1 AS epoch FROM json_each(:boots))";

pub struct Recording<'a> {
    store: Option<&'a Store>,
    /// Each boot with its epoch. A store of an earlier release has none until a daemon has opened it.
    boots: Vec<(i64, Millis)>,
    unstored: Unstored,
    /// All but the kills', the earliest first.
    blocks: Vec<Listed>,
    /// The ends of the minutes whose passes are kept.
    detailed: FxHashSet<Millis>,
    unreadable: RefCell<Vec<Unreadable>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The passes, where those are kept.
    Finest,
    Minutes,
    /// Some of the minutes, evenly spread.
    Outline,
}

#[derive(Clone)]
struct Listed {
    tier: Tier,
    period: Period,
    has_gaps: bool,
    epoch: Millis,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Row(i64),
    Memory(Arc<Item>),
}

pub struct Kill {
    pub at: Millis,
    pub kill: OomKill,
    curves: Option<Listed>,
}

impl Kill {
    /// One that only a record tells of.
    pub fn without_curves(kill: OomKill) -> Self {
        Self { at: kill.at.as_millisecond(), kill, curves: None }
    }

    fn new(kill: OomKill, listed: Listed) -> Self {
        let at = listed.period.to;
        Self { at, kill: OomKill { at: time(at), ..kill }, curves: Some(listed) }
    }
}

/// The part of a block that a reader has asked for.
pub struct Part<'a> {
    block: Block,
    period: Period,
    hidden: Option<&'a FxHashSet<Millis>>,
}

impl Part<'_> {
    fn shows(&self, period: Period) -> bool {
        period.overlaps(self.period) && self.hidden.is_none_or(|it| !it.contains(&period.to))
    }

    pub fn entries(&self) -> &[Entry] {
        &self.block.entries
    }

    pub fn frames(&self) -> usize {
        self.block.frames.len()
    }

    pub fn turns(&self, entry: &Entry) -> impl Iterator<Item = (usize, Point)> {
        let turns = self.block.turns(entry).into_iter();
        // A cgroup's last turn may end before that of the others.
        turns.filter(|(frame, it)| self.shows(it.period.join(self.block.frames[*frame].period)))
    }

    pub fn points(&self, entry: &Entry) -> impl Iterator<Item = Point> {
        self.block.points(entry).into_iter().filter(|it| self.shows(it.period))
    }

    pub fn blame(&self) -> impl Iterator<Item = &Blame> {
        self.block.blame.iter().filter(|it| self.shows(self.block.frames[it.frame].period))
    }
}

/// The daemon knows best when the present boot was. An earlier one whose clock was ahead is moved before it.
fn boots(store: &Store, unstored: &Unstored) -> Result<Vec<(i64, Millis)>, StoreError> {
    let sql = "SELECT id, boot_id, epoch_ms,
                    ifnull((SELECT max(to_ms) FROM blocks WHERE tier IN (1, 2) AND boot = boots.id), 0)
               FROM boots ORDER BY id";
    let all: Vec<(i64, String, Millis, Millis)> = store.query(sql, [], |row| row.try_into())?;
    let (latest, began) = match all.last() {
        Some((_, boot_id, epoch, _)) if unstored.boot_id.is_empty() => (boot_id, *epoch),
        _ => (&unstored.boot_id, unstored.epoch),
    };
    let dated = |(id, boot_id, epoch, end): &(i64, String, Millis, Millis)| {
        (*id, if boot_id == latest { began } else { began.saturating_sub(*end).min(*epoch) })
    };
    Ok(all.iter().map(dated).collect())
}

impl<'a> Recording<'a> {
    /// `unstored` must be older than this reading of the store, or a block could be in neither.
    pub fn new(
        store: Option<&'a Store>,
        has_tables: bool,
        unstored: Unstored,
    ) -> Result<Self, StoreError> {
        let (blocks, detailed, unreadable) = <_>::default();
        let boots =
            store.filter(|_| has_tables).map_or(Ok(Vec::new()), |it| boots(it, &unstored))?;
        let mut this = Self { store, boots, unstored, blocks, detailed, unreadable };
        let mut blocks = this.listed("tier != 3", Period::ALL)?;
        // The open block has grown and been stored, or a minute has been joined into its hour.
        let stored = Vec::from_iter(blocks.iter().map(|it| (it.tier == Tier::Passes, it.period)));
        let is_stored = |new: &Listed| {
            stored.iter().any(|it| it.0 == (new.tier == Tier::Passes) && it.1.overlaps(new.period))
        };
        blocks.extend(this.in_memory().filter(|it| it.tier != Tier::Kill && !is_stored(it)));
        blocks.sort_by_key(|it| it.period.from);
        this.detailed =
            blocks.iter().filter(|it| it.tier == Tier::Passes).map(|it| it.period.to).collect();
        Ok(Self { blocks, ..this })
    }

    fn query<T>(
        &self,
        sql: &str,
        period: Period,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        let values =
            named_params! { ":boots": Json(&self.boots), ":from": period.from, ":to": period.to };
        let store = self.store.filter(|_| !self.boots.is_empty());
        store.map_or(Ok(Vec::new()), |store| store.query(sql, values, read))
    }

    fn listed(&self, condition: &str, period: Period) -> Result<Vec<Listed>, StoreError> {
        let sql = format!(
            "SELECT id, tier, from_ms, to_ms, recorded_ms, epoch
             FROM blocks INDEXED BY blocks_by_tier JOIN {BOOTS} USING (boot)
             WHERE {condition} AND to_ms + epoch >= :from AND from_ms + epoch <= :to"
        );
        self.query(&sql, period, |row| {
            let (id, tier, from, to, recorded, epoch): (_, i64, _, _, Millis, _) =
                row.try_into()?;
            let tiers = [Tier::Passes, Tier::Minute, Tier::Hour];
            let tier = tiers.into_iter().find(|it| *it as i64 == tier).unwrap_or(Tier::Kill);
            let period = Period { from, to }.shifted(epoch);
            Ok(Listed {
                tier,
                period,
                has_gaps: recorded < period.length(),
                epoch,
                place: Place::Row(id),
            })
        })
    }

    fn in_memory(&self) -> impl Iterator<Item = Listed> {
        let epoch = self.unstored.epoch;
        self.unstored.items.iter().filter_map(move |(_, item)| {
            let period = item.period()?.shifted(epoch);
            let place = Place::Memory(item.clone());
            Some(Listed { tier: item.tier, period, has_gaps: false, epoch, place })
        })
    }

    fn load(&self, listed: &Listed) -> Result<Block, StoreError> {
        let mut block = match (&listed.place, self.store) {
            (Place::Memory(item), _) => item.block.clone(),
            (&Place::Row(row), store) => {
                let block = store.map(|it| it.block(row)).transpose()?.flatten();
                block.unwrap_or_else(|| self.skip("blocks", row, "it is damaged"))
            }
        };
        block.frames.iter_mut().for_each(|it| it.period = it.period.shifted(listed.epoch));
        Ok(block)
    }

    fn skip<T: Default>(&self, table: &str, row: i64, reason: impl ToString) -> T {
        let mut known = self.unreadable.borrow_mut();
        if !known.iter().any(|it| it.row == row && it.table == table) {
            known.push(Unreadable { table: table.into(), row, reason: reason.to_string() });
        }
        T::default()
    }

    /// The rows that have been skipped so far.
    pub fn unreadable(&self) -> Vec<Unreadable> {
        self.unreadable.borrow().clone()
    }

    pub fn store(&self) -> Option<&'a Store> {
        self.store
    }

    pub fn range(&self) -> Option<Period> {
        self.blocks.iter().map(|it| it.period).reduce(Period::join)
    }

    /// The part of that for which every pass is kept.
    pub fn range_of_passes(&self) -> Option<Period> {
        self.blocks
            .iter()
            .filter(|it| it.tier == Tier::Passes)
            .map(|it| it.period)
            .reduce(Period::join)
    }

    /// The earliest first.
    pub fn parts(
        &self,
        period: Period,
        detail: Detail,
    ) -> impl Iterator<Item = Result<Part<'_>, StoreError>> {
        let is_wanted = |it: &&Listed| match (detail, it.tier) {
            _ if !it.period.overlaps(period) => false,
            (Detail::Finest, Tier::Minute) => !self.detailed.contains(&it.period.to),
            (Detail::Finest, _) => true,
            (_, tier) => tier != Tier::Passes,
        };
        let mut wanted = Vec::from_iter(self.blocks.iter().filter(is_wanted));
        if detail == Detail::Outline {
            let hours = wanted.iter().filter(|it| it.tier == Tier::Hour).count();
            let mut is_next = (0..hours.div_ceil(OUTLINE_BLOCKS).max(1)).cycle().map(|it| it == 0);
            wanted.retain(|it| it.tier != Tier::Hour || is_next.next() == Some(true));
        }
        wanted.into_iter().map(move |listed| {
            let hidden =
                (detail == Detail::Finest && listed.tier != Tier::Passes).then_some(&self.detailed);
            Ok(Part { block: self.load(listed)?, period, hidden })
        })
    }

    /// Gives `each` the points of the series that are `wanted`, in the order of time for each.
    pub fn points(
        &self,
        period: Period,
        detail: Detail,
        wanted: impl Fn(SeriesId) -> bool,
        mut each: impl FnMut(SeriesId, Point),
    ) -> Result<(), StoreError> {
        for part in self.parts(period, detail) {
            let part = part?;
            for entry in part.entries().iter().filter(|it| wanted(it.id)) {
                part.points(entry).for_each(|point| each(entry.id, point));
            }
        }
        Ok(())
    }

    /// Each series that is `wanted` as one point, over the turns or minutes that touch `period`.
    pub fn sums(
        &self,
        period: Period,
        detail: Detail,
        wanted: impl Fn(SeriesId) -> bool,
    ) -> Result<FxHashMap<SeriesId, Point>, StoreError> {
        let mut sums = FxHashMap::<_, Point>::default();
        for part in self.parts(period, detail) {
            let part = part?;
            for entry in part.entries().iter().filter(|it| wanted(it.id)) {
                for (_, point) in part.turns(entry) {
                    sums.entry(entry.id).and_modify(|sum| sum.merge(&point)).or_insert(point);
                }
            }
        }
        Ok(sums)
    }

    /// Where nothing was recorded, within both `period` and the range.
    pub fn gaps(&self, period: Period) -> Result<Vec<Period>, StoreError> {
        let mut recorded = Vec::new();
        for listed in &self.blocks {
            match listed.has_gaps && listed.period.overlaps(period) {
                true => recorded.extend(self.load(listed)?.frames.iter().map(|it| it.period)),
                false => recorded.push(listed.period),
            }
        }
        recorded.sort_unstable();
        let (mut gaps, mut end) = (Vec::new(), None);
        for next in recorded {
            gaps.extend(
                end.map(|from| Period { from, to: next.from })
                    .filter(|it| it.length() > 0 && it.overlaps(period)),
            );
            end = end.max(Some(next.to));
        }
        Ok(gaps)
    }

    /// The cgroups that were there at some time in `period`, the earliest first. With a `text`, it may
    /// leave out those whose names lack that.
    pub fn series(&self, period: Period, text: Option<&str>) -> Result<Vec<Series>, StoreError> {
        let select = |condition: &str| {
            format!(
                "SELECT id, from_ms + epoch, to_ms + epoch, sample, queue FROM {BOOTS} CROSS JOIN series USING (boot)
                 WHERE {condition} AND from_ms + epoch <= :to"
            )
        };
        let sql =
            format!("{} UNION ALL {}", select("to_ms >= :from - epoch"), select("to_ms ISNULL"));
        let (text, mut count) = (text.map(str::to_lowercase), 0);
        let rows = self.query(&sql, period, |row| {
            let (id, sample) = (row.get(0)?, row.get_ref(3)?.as_str()?);
            if text.as_ref().is_some_and(|it| !sample.to_lowercase().contains(it)) {
                return Ok(None);
            }
            count += 1;
            if count > MAX_SERIES {
                return Ok(None);
            }
            let sample = serde_json::from_str::<Sample>(sample).map(Some);
            let Some(sample) = sample.unwrap_or_else(|error| self.skip("series", id, error)) else {
                return Ok(None);
            };
            Ok(Some(Box::new(Series {
                id: SeriesId(id),
                sample,
                from: row.get(1)?,
                to: row.get(2)?,
                queue: row.get(4)?,
            })))
        })?;
        if count > MAX_SERIES {
            return Err(StoreError::TooMany(MAX_SERIES));
        }
        let epoch = self.unstored.epoch;
        let newer = self.unstored.series.values().map(|(_, it)| Series {
            from: it.from + epoch,
            to: it.to.map(|to| to + epoch),
            ..it.clone()
        });
        let newer =
            newer.filter(|it| it.from <= period.to && it.to.is_none_or(|to| to >= period.from));
        let mut all = Vec::from_iter(rows.into_iter().flatten().map(|it| *it).chain(newer));
        all.sort_by_key(|it| it.from);
        // Each daemon makes a row of its own. The last has the say.
        let mut merged = indexmap::IndexMap::<_, Series>::new();
        for series in all {
            let from = merged.get(&series.id).map_or(series.from, |it| it.from);
            merged.insert(series.id, Series { from, ..series });
        }
        Ok(merged.into_values().collect())
    }

    /// The earliest first.
    pub fn kills(&self, period: Period) -> Result<Vec<Kill>, StoreError> {
        let mut kills = Vec::new();
        let in_memory =
            self.in_memory().filter(|it| it.tier == Tier::Kill && period.contains(it.period.to));
        for listed in self.listed("tier = 3", period)?.into_iter().chain(in_memory) {
            let kill = match (&listed.place, self.store) {
                (Place::Memory(item), _) => item.kill.clone().map(|(_, kill)| kill),
                (_, None) => None,
                (&Place::Row(id), Some(store)) => {
                    let read =
                        |row: &rusqlite::Row<'_>| Ok(row.get::<_, Json<_>>(0).map(|it| Some(it.0)));
                    let found =
                        store.query("SELECT kill FROM blocks WHERE id = ?", [id], read)?.pop();
                    found.and_then(|it| it.unwrap_or_else(|error| self.skip("blocks", id, error)))
                }
            };
            kills.extend(kill.map(|kill| Kill::new(kill, listed)));
        }
        // The kernel's journal may tell the next daemon of one again, which then has no curves.
        let mut seen = FxHashMap::default();
        kills.retain(|it| {
            seen.insert(it.kill.pid, it.at).is_none_or(|at| (it.at - at).abs() > SECOND)
        });
        kills.sort_by_key(|it| it.at);
        Ok(kills)
    }

    /// The passes before a kill, of those who had a part in it. It has none if it closely followed another.
    pub fn curves(&self, kill: &Kill) -> Result<Part<'_>, StoreError> {
        let block = kill.curves.as_ref().map(|it| self.load(it)).transpose()?.unwrap_or_default();
        Ok(Part { block, period: Period::ALL, hidden: None })
    }
}
