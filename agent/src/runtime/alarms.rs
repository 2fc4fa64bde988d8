//! Where alarms come from: the kernel programs, or `memory.events` until those have loaded and while they
//! fail. With neither, each snapshot still brings a look.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use cgwarden_common::maps::Key;
use cgwarden_common::model::Nanos;
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use crate::control::Threshold;
use crate::kernel::bpf::Alarms;
use crate::kernel::cgroupfs::MemoryEvents;
use crate::kernel::host;

#[derive(Default)]
pub struct AlarmSource {
    programs: Option<Alarms>,
    needs_hook: watch::Sender<bool>,
    are_programs_failing: bool,
    events: Option<MemoryEvents<Key>>,
    watches: FxHashMap<Key, Watch>,
    /// Those that have had an event, and get their alarms once they need not keep quiet.
    pending: Vec<Key>,
    has_warned: bool,
}

struct Watch {
    threshold: Threshold,
    /// On v2, the folder with its `memory.events`.
    dir: Option<PathBuf>,
}

impl AlarmSource {
    /// Takes the alarms of programs that have just been loaded.
    pub fn set_programs(&mut self, mut alarms: Alarms, needs_hook: watch::Sender<bool>) {
        for (key, Watch { threshold, .. }) in &self.watches {
            alarms.watch(*key, threshold.usage, threshold.quiet_until);
        }
        (self.programs, self.needs_hook) = (Some(alarms), needs_hook);
        self.publish_need();
        self.set_failing(false);
    }

    fn publish_need(&self) {
        let is_needed = self.watches.values().any(|it| it.threshold.needs_hook);
        self.needs_hook.send_if_modified(|it| std::mem::replace(it, is_needed) != is_needed);
    }

    pub fn set_failing(&mut self, is_failing: bool) {
        self.are_programs_failing = is_failing;
        if !self.needs_events() {
            self.events = None;
        } else if self.events.is_none() {
            for key in Vec::from_iter(self.watches.keys().copied()) {
                self.follow(key);
            }
        }
    }

    fn needs_events(&self) -> bool {
        self.programs.is_none() || self.are_programs_failing
    }

    fn follow(&mut self, key: Key) {
        let Some(dir) = self.watches.get(&key).and_then(|it| it.dir.as_ref()) else { return };
        let mut add = || -> io::Result<()> {
            let events = self.events.take().map_or_else(MemoryEvents::new, Ok)?;
            self.events.insert(events).watch(key, dir)
        };
        if let Err(error) = add()
            && error.kind() != io::ErrorKind::NotFound
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                "without eBPF, rescues wait for a pass, as memory.events cannot be watched: {error}. \
                 Raise the limits in /proc/sys/fs/inotify"
            );
        }
    }

    /// `dir` is asked for when the cgroup is first watched.
    pub fn watch(&mut self, key: Key, threshold: Threshold, dir: impl FnOnce() -> Option<PathBuf>) {
        if let Some(programs) = &mut self.programs {
            programs.watch(key, threshold.usage, threshold.quiet_until);
        }
        if let Some(watch) = self.watches.get_mut(&key) {
            watch.threshold = threshold;
        } else {
            self.watches.insert(key, Watch { threshold, dir: dir() });
            if self.needs_events() {
                self.follow(key);
            }
        }
        self.publish_need();
    }

    pub fn forget(&mut self, key: Key) {
        self.watches.remove(&key);
        self.publish_need();
        self.pending.retain(|it| *it != key);
        if let Some(programs) = &mut self.programs {
            programs.forget(key);
        }
        if let Some(events) = &mut self.events {
            events.forget(key);
        }
    }

    /// Becomes readable when there is an alarm.
    pub fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.events
            .as_ref()
            .map(MemoryEvents::wakeup)
            .or(self.programs.as_ref().map(Alarms::wakeup))
    }

    /// When one is due that nothing will announce.
    pub fn next_due(&self) -> Option<Nanos> {
        self.pending.iter().map(|key| self.quiet_until(*key)).min()
    }

    fn quiet_until(&self, key: Key) -> Nanos {
        self.watches.get(&key).map_or(Nanos(0), |it| it.threshold.quiet_until)
    }

    /// The next alarm, and when it was raised.
    pub fn take(&mut self) -> Option<(Key, Nanos)> {
        for key in self.events.iter_mut().flat_map(MemoryEvents::changed) {
            if !self.pending.contains(&key) {
                self.pending.push(key);
            }
        }
        let now = host::monotonic();
        match self.pending.iter().position(|key| self.quiet_until(*key) <= now) {
            Some(index) => Some((self.pending.remove(index), now)),
            None => self.programs.as_mut()?.take().map(|it| (it.key, Nanos(it.at_ns))),
        }
    }
}
