//! When the controller wants to look at something again.

use std::collections::{BTreeMap, BTreeSet};

use cgwarden_common::model::{CgroupPath, Nanos};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The deadlines of a container's requests and of its brake.
    Container(CgroupPath),
    MemoryPoll,
    Memory(CgroupPath),
    Room,
    Node,
    Survey,
    Scan,
    Parent(CgroupPath),
    Victim(CgroupPath),
    /// What the end of every step looks at: the store's retry, and the replies that wait.
    Sync,
}

/// Each timer is set for one time, the earliest that has been asked for. Whoever has a later
/// deadline sets it again when it has fired.
#[derive(Default)]
pub struct Timers {
    times: BTreeMap<Timer, Nanos>,
    in_order: BTreeSet<(Nanos, Timer)>,
    /// The time that the runtime was last given.
    announced: Option<Nanos>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, at: Nanos) {
        if self.times.get(&timer).is_none_or(|&set| at < set) {
            self.cancel(&timer);
            self.times.insert(timer.clone(), at);
            self.in_order.insert((at, timer));
        }
    }

    pub fn cancel(&mut self, timer: &Timer) {
        if let Some((timer, at)) = self.times.remove_entry(timer) {
            self.in_order.remove(&(at, timer));
        }
    }

    pub fn pop_due(&mut self, now: Nanos) -> Option<Timer> {
        self.announced.take_if(|at| *at <= now);
        let (_, timer) = self.in_order.first().filter(|(at, _)| *at <= now)?.clone();
        self.cancel(&timer);
        Some(timer)
    }

    /// The earliest time, unless the runtime has it already.
    pub fn next_wake(&mut self) -> Option<Nanos> {
        let (earliest, _) = self.in_order.first()?;
        (self.announced.replace(*earliest) != Some(*earliest)).then_some(*earliest)
    }
}
