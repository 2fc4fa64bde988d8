//! The tables of the recording, and what is dropped from them.

#[cfg(test)]
mod bench;
mod reader;
#[cfg(test)]
mod tests;

use cgwarden_common::model::Bytes;
use rusqlite::params;

pub use self::reader::{Detail, Kill, Recording};
use super::{Json, Store, StoreError};
use crate::recording::{Block, DAY, HOUR, Item, Millis, Period, Tier, Unstored};

/// Times count from their boot's `epoch_ms`. A block's `bytes` has its share of the other rows too.
pub(super) const SCHEMA: &str = "
    CREATE TABLE boots (
        id       INTEGER PRIMARY KEY,
        boot_id  TEXT NOT NULL UNIQUE,
        epoch_ms INTEGER NOT NULL
    ) STRICT;
    CREATE TABLE series (
        boot    INTEGER NOT NULL,
        from_ms INTEGER NOT NULL,
        id      INTEGER NOT NULL,
        to_ms   INTEGER,
        sample  TEXT NOT NULL,
        queue   TEXT,
        PRIMARY KEY (boot, from_ms, id)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX series_by_end ON series (boot, to_ms);
    CREATE TABLE blocks (
        id          INTEGER PRIMARY KEY,
        tier        INTEGER NOT NULL,
        boot        INTEGER NOT NULL,
        from_ms     INTEGER NOT NULL,
        to_ms       INTEGER NOT NULL,
        recorded_ms INTEGER NOT NULL,
        bytes       INTEGER NOT NULL,
        kill        TEXT,
        data        BLOB NOT NULL
    ) STRICT;
    CREATE INDEX blocks_by_tier ON blocks (tier, id, boot, from_ms, to_ms, recorded_ms, bytes);
    CREATE INDEX events_of_ends ON events (sequence) WHERE kind IN ('killed', 'unrescued')";

/// The version of the schema that brought them.
pub(super) const SINCE_VERSION: u32 = 3;

/// How much recorded time is kept. The clock has no say, lest a wrong one delete it all.
const PASSES_KEPT: Millis = HOUR;
const MINUTES_KEPT: Millis = 14 * DAY;

const MINUTES_IN_A_BLOCK: usize = 60;

/// What a row takes beyond its data, with its index and the unused end of its page.
const BLOCK_OVERHEAD: usize = 1_024;
const SERIES_OVERHEAD: usize = 128;

/// A row of `blocks`, without its data.
#[derive(Clone, Copy)]
struct Row {
    id: i64,
    boot: i64,
    period: Period,
    recorded: Millis,
    bytes: i64,
}

impl Store {
    /// Adds to the recording, which is then cut to `size`. With `is_first`, it ends the series that an
    /// earlier daemon has left open. Call it within [`Self::atomically`].
    pub fn add_recording(
        &self,
        new: &Unstored,
        size: Bytes,
        is_first: bool,
    ) -> Result<(), StoreError> {
        if is_first {
            self.execute(
                "UPDATE series SET to_ms = max(from_ms, ifnull(
                    (SELECT max(to_ms) FROM blocks WHERE tier IN (1, 2) AND boot = series.boot), 0))
                 WHERE to_ms ISNULL",
                [],
            )?;
        }
        self.execute(
            "INSERT INTO boots VALUES (NULL, ?, ?)
             ON CONFLICT DO UPDATE SET epoch_ms = excluded.epoch_ms WHERE epoch_ms != excluded.epoch_ms",
            params![new.boot_id, new.epoch],
        )?;
        let boots =
            self.query("SELECT id FROM boots WHERE boot_id = ?", [&new.boot_id], |row| row.get(0))?;
        let (boot, mut names): (i64, _) = (boots.first().copied().unwrap_or_default(), 0);
        for (_, series) in new.series.values() {
            let sample = serde_json::json!(series.sample).to_string();
            names += sample.len() + SERIES_OVERHEAD;
            self.execute(
                "INSERT OR REPLACE INTO series VALUES (?, ?, ?, ?, ?, ?)",
                params![boot, series.from, series.id.0, series.to, sample, series.queue],
            )?;
        }
        for (_, item) in &new.items {
            let charged = if item.tier == Tier::Passes { 0 } else { std::mem::take(&mut names) };
            self.add_block(None, boot, item, charged)?;
        }
        self.join_minutes(boot)?;
        self.cut_recording(size)
    }

    fn add_block(
        &self,
        id: Option<i64>,
        boot: i64,
        item: &Item,
        more_bytes: usize,
    ) -> Result<(), StoreError> {
        let Item { tier, block, kill } = item;
        let Period { from, to } = item.period().unwrap_or_default();
        let recorded: Millis = block.frames.iter().map(|it| it.period.length()).sum();
        let (data, kill) = (block.encode(), kill.as_ref().map(|(_, it)| Json(it)));
        let bytes = data.len() + more_bytes + BLOCK_OVERHEAD * (1 + usize::from(kill.is_some()));
        self.execute(
            "INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![id, *tier as i64, boot, from, to, recorded, bytes as i64, kill, data],
        )
    }

    /// The earliest first.
    fn rows(&self, tier: Tier) -> Result<Vec<Row>, StoreError> {
        let sql = "SELECT id, boot, from_ms, to_ms, recorded_ms, bytes FROM blocks WHERE tier = ? ORDER BY id";
        self.query(sql, [tier as i64], |row| {
            let (id, boot, from, to, recorded, bytes) = row.try_into()?;
            Ok(Row { id, boot, period: Period { from, to }, recorded, bytes })
        })
    }

    /// None if it is damaged.
    fn block(&self, id: i64) -> Result<Option<Block>, StoreError> {
        let data = self
            .query("SELECT data FROM blocks WHERE id = ?", [id], |row| row.get::<_, Vec<u8>>(0))?;
        Ok(data.into_iter().next().and_then(|it| Block::decode(it.into())))
    }

    fn drop_block(&self, row: &Row) -> Result<(), StoreError> {
        self.execute("DELETE FROM blocks WHERE id = ?", [row.id])
    }

    /// In an hour's block, the minutes of an idle cgroup take no more than one does.
    fn join_minutes(&self, present_boot: i64) -> Result<(), StoreError> {
        let minutes = self.rows(Tier::Minute)?;
        for rows in minutes
            .chunk_by(|one, next| one.boot == next.boot)
            .flat_map(|it| it.chunks(MINUTES_IN_A_BLOCK))
        {
            if rows.len() < MINUTES_IN_A_BLOCK && rows[0].boot == present_boot {
                continue;
            }
            let (mut failure, mut names) = (Ok(()), 0);
            let blocks = rows.iter().filter_map(|row| {
                let block = self.block(row.id).map_err(|error| failure = Err(error)).ok()??;
                names += (row.bytes as usize).saturating_sub(block.encode().len() + BLOCK_OVERHEAD);
                Some(block)
            });
            let block = Block::join(blocks, |_| true, |_| true);
            failure?;
            rows.iter().try_for_each(|it| self.drop_block(it))?;
            if !block.frames.is_empty() {
                let item = Item { tier: Tier::Hour, block, kill: None };
                self.add_block(Some(rows[0].id), rows[0].boot, &item, names)?;
            }
        }
        Ok(())
    }

    /// The passes may take half of `size`, and the kills an eighth. The minutes have the rest.
    fn cut_recording(&self, size: Bytes) -> Result<(), StoreError> {
        let size = i64::try_from(size.0).unwrap_or(i64::MAX);
        let mut room = size;
        let mut cut = |rows: Vec<Row>, most: i64, kept: Millis| {
            let (mut bytes, mut recorded, most) = (0, 0, most.min(room));
            let fits = |it: &&Row| {
                let fits = recorded < kept && bytes + it.bytes <= most;
                (bytes, recorded) =
                    if fits { (bytes + it.bytes, recorded + it.recorded) } else { (bytes, kept) };
                fits
            };
            let (old, _) = rows.split_at(rows.len() - rows.iter().rev().take_while(fits).count());
            room -= bytes;
            old.iter().try_for_each(|it| self.drop_block(it))?;
            Ok::<_, StoreError>(old.last().copied())
        };
        cut(self.rows(Tier::Passes)?, size / 2, PASSES_KEPT)?;
        cut(self.rows(Tier::Kill)?, size / 8, Millis::MAX)?;
        let minutes = [self.rows(Tier::Hour)?, self.rows(Tier::Minute)?].concat();
        let Some(last) = cut(minutes, size, MINUTES_KEPT)? else { return Ok(()) };
        let start = [last.boot, last.period.to];
        self.execute("DELETE FROM series WHERE boot < ?1 OR boot = ?1 AND to_ms <= ?2", start)?;
        self.execute("DELETE FROM blocks WHERE tier = 3 AND (boot, to_ms) < (?, ?)", start)
    }
}
