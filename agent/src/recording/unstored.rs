//! What has been recorded and is not stored yet. It is read from here meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;

use cgwarden_common::model::OomKill;
use rustc_hash::FxHashMap;

use super::{Block, Millis, Period, Series, SeriesId};

/// How much may wait for a store that cannot be written.
const MAX_BYTES: usize = 4 << 20;
const MAX_ENDED: usize = 4_096;
const KILL_BYTES: usize = 1 << 10;

/// What a block holds. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tier {
    /// The passes of a minute.
    Passes = 0,
    /// That minute as one frame.
    Minute = 1,
    /// Sixty of those.
    Hour = 2,
    /// The last passes before an OOM kill, of those who had a part in it.
    Kill = 3,
}

#[derive(Debug)]
pub struct Item {
    pub tier: Tier,
    pub block: Block,
    /// With its time.
    pub kill: Option<(Millis, OomKill)>,
}

#[derive(Clone, Debug, Default)]
pub struct Unstored {
    pub boot_id: String,
    /// When the machine booted, by the clock as it is set now.
    pub epoch: Millis,
    /// Each with its number.
    pub items: VecDeque<(u64, Arc<Item>)>,
    pub series: FxHashMap<SeriesId, (u64, Series)>,
    /// The number of the latest.
    pub latest: u64,
    /// How many minutes, kills and ended cgroups have found no room.
    pub lost: u64,
}

impl Item {
    /// The moment of its kill, or else the time that its block covers.
    pub fn period(&self) -> Option<Period> {
        match self.kill {
            Some((at, _)) => Some(Period { from: at, to: at }),
            None => self.block.period(),
        }
    }

    fn bytes(&self) -> usize {
        self.block.bytes() + self.kill.as_ref().map_or(0, |_| KILL_BYTES)
    }
}

impl Unstored {
    pub(super) fn push(&mut self, item: Item) {
        self.latest += 1;
        self.items.push_back((self.latest, Arc::new(item)));
        let mut bytes: usize = self.items.iter().map(|(_, it)| it.bytes()).sum();
        // The latest two are the minute that has just ended, which a large node must get stored too.
        while bytes > MAX_BYTES && self.items.len() > 2 {
            let mut older = self.items.range(..self.items.len() - 2);
            let finest = older.position(|(_, it)| it.tier == Tier::Passes);
            self.lost += u64::from(finest.is_none());
            bytes -= self.items.remove(finest.unwrap_or(0)).map_or(0, |(_, it)| it.bytes());
        }
    }

    pub(super) fn note(&mut self, series: &Series) {
        self.latest += 1;
        self.series.insert(series.id, (self.latest, series.clone()));
    }

    /// Bounds the cgroups that have ended, of which the earliest go.
    pub(super) fn shed_ended(&mut self) {
        let ended = self.series.values().filter(|(_, it)| it.to.is_some());
        let mut numbers = Vec::from_iter(ended.map(|(number, _)| *number));
        numbers.sort_unstable();
        if let Some(&last_to_go) = numbers.iter().nth_back(MAX_ENDED) {
            self.series.retain(|_, (number, it)| it.to.is_none() || *number > last_to_go);
            self.lost += (numbers.len() - MAX_ENDED) as u64;
        }
    }

    /// Forgets all that a copy of it held, which has been stored.
    pub fn forget(&mut self, stored: &Self) {
        self.items.retain(|(number, _)| *number > stored.latest);
        self.series.retain(|_, (number, _)| *number > stored.latest);
        self.series.shrink_to_fit();
        self.lost -= stored.lost;
    }
}
