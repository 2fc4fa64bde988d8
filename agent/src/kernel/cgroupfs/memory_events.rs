//! The kernel's own word that a cgroup has met its `memory.high` or `memory.max`. It comes later than
//! an alarm from eBPF, but while the brake still holds.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustc_hash::FxHashMap;
use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};

/// Follows the `memory.events` of some cgroups, each of which is known by a `K`.
pub struct MemoryEvents<K> {
    inotify: OwnedFd,
    watched: FxHashMap<i32, K>,
}

impl<K: Copy + PartialEq> MemoryEvents<K> {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, watched: FxHashMap::default() })
    }

    /// Becomes readable at an event.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    pub fn watch(&mut self, key: K, dir: &Path) -> io::Result<()> {
        let watch =
            inotify::add_watch(&self.inotify, dir.join("memory.events"), WatchFlags::MODIFY)?;
        self.watched.insert(watch, key);
        Ok(())
    }

    pub fn forget(&mut self, key: K) {
        for (watch, _) in self.watched.extract_if(|_, it| *it == key) {
            _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    /// Those that have had an event since this was last asked.
    pub fn changed(&mut self) -> Vec<K> {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let (mut events, mut changed) = (Reader::new(&self.inotify, &mut buffer), Vec::new());
        while let Ok(event) = events.next() {
            changed.extend(self.watched.get(&event.wd()));
        }
        changed
    }
}
