//! What a process has resident, by kind, and its share of the pages that others map too.
//!
//! `/proc/PID/status` holds counters and is cheap. `smaps_rollup` walks the page tables under the
//! process's mmap lock, which can stall it, so a [`Surveyor`] rations those walks.

use std::time::Instant;
use std::{fs, thread};

use cgwarden_common::model::Bytes;

/// The page tables of the largest process that is walked unasked. They map about 1 GiB.
const MAX_TABLES_PER_WALK: Bytes = Bytes(2 << 20);

/// The page tables that one survey walks unasked. They map about 32 GiB.
const MAX_TABLES_PER_SURVEY: Bytes = Bytes(64 << 20);

/// Mapped memory, by what backs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resident {
    pub anon: Bytes,
    pub file: Bytes,
    pub tmpfs: Bytes,
}

impl Resident {
    pub fn total(self) -> Bytes {
        self.anon + self.file + self.tmpfs
    }
}

/// The memory of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub rss: Bytes,
    pub anon: Bytes,
    /// With each page divided among all who map it, if the process was walked. Else it is whole.
    pub share: Resident,
    pub is_walked: bool,
    pub page_tables: Bytes,
}

impl Footprint {
    fn from_status(status: &str) -> Option<Self> {
        let share = resident(status, ["RssAnon", "RssFile", "RssShmem"])?;
        let page_tables = field(status, "VmPTE")?;
        Some(Self { rss: share.total(), anon: share.anon, share, is_walked: false, page_tables })
    }

    fn with_rollup(self, rollup: &str) -> Option<Self> {
        Some(Self {
            rss: field(rollup, "Rss")?,
            anon: field(rollup, "Anonymous")?,
            share: resident(rollup, ["Pss_Anon", "Pss_File", "Pss_Shmem"])?,
            is_walked: true,
            ..self
        })
    }
}

/// Reads footprints, and walks a process only while that is cheap.
#[derive(Debug)]
pub struct Surveyor {
    walks_all: bool,
    walked_tables: Bytes,
}

impl Surveyor {
    /// With `walks_all`, no process is too large to be walked.
    pub fn new(walks_all: bool) -> Self {
        Self { walks_all, walked_tables: Bytes(0) }
    }

    /// Absent for a process that has gone, or whose first thread has let go of its memory.
    pub fn footprint(&mut self, pid: i32) -> Option<Footprint> {
        let counted = Footprint::from_status(&read(pid, "status")?)?;
        if !self.affords(counted.page_tables) {
            return Some(counted);
        }
        let began = Instant::now();
        let rollup = read(pid, "smaps_rollup");
        // Walking takes at most half of the time.
        thread::sleep(began.elapsed());
        Some(rollup.and_then(|rollup| counted.with_rollup(&rollup)).unwrap_or(counted))
    }

    fn affords(&mut self, tables: Bytes) -> bool {
        let total = self.walked_tables + tables;
        let is_cheap = tables <= MAX_TABLES_PER_WALK && total <= MAX_TABLES_PER_SURVEY;
        if is_cheap {
            self.walked_tables = total;
        }
        is_cheap || self.walks_all
    }
}

fn read(pid: i32, file: &str) -> Option<String> {
    // A process's name need not be UTF-8.
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

fn resident(text: &str, names: [&str; 3]) -> Option<Resident> {
    let [anon, file, tmpfs] = names.map(|name| field(text, name));
    Some(Resident { anon: anon?, file: file?, tmpfs: tmpfs? })
}

pub(super) fn field(text: &str, name: &str) -> Option<Bytes> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    let kib: u64 = value.strip_suffix("kB")?.trim().parse().ok()?;
    Some(Bytes(kib.saturating_mul(1024)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_process_has_a_footprint() {
        let own = Surveyor::new(true).footprint(std::process::id().cast_signed()).unwrap();
        assert!(own.is_walked && own.share.anon > Bytes(0) && own.share.total() <= own.rss);
    }

    #[test]
    fn walks_are_bounded_singly_and_together_unless_asked_for() {
        let (mut surveyor, large) = (Surveyor::new(false), Bytes(3 << 20));
        assert!(!surveyor.affords(large));
        assert_eq!((0..100).filter(|_| surveyor.affords(Bytes(1 << 20))).count(), 64);
        assert!(Surveyor::new(true).affords(large));
    }
}
