//! The removals and OOM kills that the kernel keeps until the agent has stored them.

use aya::maps::{HashMap, MapData, MapError, PerCpuArray, PerCpuValues};
use cgwarden_common::maps::{Account, Ending, Key, Victim, has, loss};
use cgwarden_common::model::Nanos;

use super::{Row, batch};

/// aya takes a foreign struct only as bytes.
pub struct Journal {
    pub(super) accounts: HashMap<MapData, u64, [u8; size_of::<Account>()]>,
    pub(super) endings: HashMap<MapData, u64, [u8; size_of::<Ending>()]>,
    pub(super) kills: HashMap<MapData, u64, [u8; size_of::<Victim>()]>,
    pub(super) losses: PerCpuArray<MapData, [u64; 1]>,
}

impl Journal {
    /// The names of its maps.
    pub(super) const MAPS: [&str; 4] = ["ACCOUNTS", "ENDINGS", "KILLS", "LOSSES"];

    pub(super) fn open(
        mut map: impl FnMut(&'static str) -> Result<aya::maps::Map, MapError>,
    ) -> Result<Self, MapError> {
        let [accounts, endings, kills, losses] = Self::MAPS.map(&mut map);
        Ok(Self {
            accounts: accounts?.try_into()?,
            endings: endings?.try_into()?,
            kills: kills?.try_into()?,
            losses: losses?.try_into()?,
        })
    }

    pub fn account(&self, key: Key) -> Option<Account> {
        read(&self.accounts.get(&bytemuck::cast(key), 0).ok()?)
    }

    /// When each cgroup was made, where that was seen.
    pub fn births(&self) -> impl Iterator<Item = (Key, Nanos)> {
        let birth = |(key, bytes): (u64, [u8; _])| {
            let born_ns = read::<Account>(&bytes)?.born_ns;
            (born_ns != 0).then_some((Key::from_bits(key), Nanos(born_ns)))
        };
        self.accounts.iter().flatten().filter_map(birth)
    }

    fn ending(&self, key: Key) -> Option<Ending> {
        read(&self.endings.get(&bytemuck::cast(key), 0).ok()?)
    }

    /// A cgroup's last reading, and the time of its removal.
    pub fn removal(&self, key: Key) -> Option<(Row, Nanos)> {
        self.ending(key).map(|it| (it.last.into(), Nanos(it.at_ns)))
    }

    pub fn removed(&self) -> impl Iterator<Item = Key> {
        self.endings.keys().flatten().map(Key::from_bits)
    }

    pub fn forget_removal(&mut self, key: Key) {
        _ = self.endings.remove(&bytemuck::cast(key));
    }

    pub fn kills(&self) -> impl Iterator<Item = (Nanos, Victim)> {
        self.kills.iter().flatten().filter_map(|(at, bytes)| Some((Nanos(at), read(&bytes)?)))
    }

    pub fn forget_kills_until(&mut self, until: Nanos) {
        for at in Vec::from_iter(self.kills.keys().flatten().filter(|at| *at <= until.0)) {
            _ = self.kills.remove(&at);
        }
    }

    /// Copies what `earlier` keeps, and returns for how much there was no room. Where both have seen a
    /// removal, only the earlier has seen the birth.
    pub fn take_over(&mut self, earlier: &Self) -> u64 {
        let mut lost = 0;
        for (key, mut ending) in earlier.removed().filter_map(|it| Some((it, earlier.ending(it)?)))
        {
            let own_total = self.ending(key).map_or(0, |it| it.last.reading.total_ns);
            ending.last.reading.total_ns = ending.last.reading.total_ns.max(own_total);
            // Nobody has counted its arrivals.
            ending.last.reading.flags &= !has::ACCOUNT;
            let (key, bytes) =
                (bytemuck::cast::<_, u64>(key), bytemuck::cast::<_, [u8; _]>(ending));
            lost += u64::from(self.endings.insert(key, bytes, 0).is_err());
        }
        for (at, bytes) in earlier.kills.iter().flatten() {
            lost += u64::from(self.kills.insert(at, bytes, 0).is_err());
        }
        lost
    }

    pub(super) fn loss(&self, kind: u32) -> Result<u64, MapError> {
        self.losses.get(&kind, 0).map(|per_cpu| batch::sum(&per_cpu)[0])
    }

    /// How many have found no room since this was last asked.
    pub fn take_unkept(&mut self) -> u64 {
        let Ok(per_cpu) = self.losses.get(&loss::UNKEPT, 0) else { return 0 };
        let [count] = batch::sum(&per_cpu);
        if count > 0
            && let Ok(zeroes) = PerCpuValues::try_from(vec![[0]; per_cpu.len()])
        {
            _ = self.losses.set(loss::UNKEPT, zeroes, 0);
        }
        count
    }
}

fn read<T: bytemuck::Pod>(bytes: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes).ok()
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use cgwarden_common::maps::{PINNED_FORMAT, Reading};

    use super::*;

    #[test]
    fn what_one_release_leaves_pinned_for_the_next_keeps_its_format() {
        let sizes = [size_of::<Account>(), size_of::<Ending>(), size_of::<Victim>()];
        let offsets = [offset_of!(Account, born_ns), offset_of!(Reading, total_ns)];
        assert_eq!((PINNED_FORMAT, sizes, offsets, loss::UNKEPT), (2, [64, 408, 128], [8, 48], 3));
    }
}
