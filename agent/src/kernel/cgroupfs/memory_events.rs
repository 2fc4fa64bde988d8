//! The kernel's own word that a cgroup has met its `memory.high` or `memory.max`. It comes later than
//! an alarm from eBPF, but while the brake still holds.

use std::collections::VecDeque;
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
    changed: VecDeque<i32>,
}

impl<K: Copy + PartialEq> MemoryEvents<K> {
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, watched: FxHashMap::default(), changed: VecDeque::new() })
    }

    /// Becomes readable at an event, once all earlier ones have been taken.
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

    /// The next cgroup that has had an event.
    pub fn take(&mut self) -> Option<K> {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if !self.changed.contains(&event.wd()) {
                self.changed.push_back(event.wd());
            }
        }
        std::iter::from_fn(|| self.changed.pop_front())
            .find_map(|it| self.watched.get(&it).copied())
    }
}
