//! What has yet to reach the store: one bounded, ordered queue.
//!
//! One batch is in flight at a time. One that fails goes back to the front, under whatever has
//! changed since, so the store only ever moves from one state of the controller to a later one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cgwarden_common::model::{CgroupPath, Nanos};
use serde_json::json;

use super::{Batch, Learnt, Row};
use crate::event::Event;
use crate::policy::workload::Workload;
use crate::policy::{Backoff, Retry};

/// How many events wait for a store that is full or frozen. Later ones are only logged and counted.
pub const MAX_EVENTS: usize = 4096;

/// A backlog of events must not keep a pause or a size from a disk that has little room.
const EVENTS_PER_BATCH: usize = 256;

const AFTER_FAILURE: Backoff = Backoff::millis(250, 2_000);

/// The number of a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Default)]
pub struct Outbox {
    /// What the store will hold once everything is written.
    latest: BTreeMap<CgroupPath, Row>,
    rows: BTreeMap<CgroupPath, Row>,
    workloads: BTreeMap<Workload, Option<Learnt>>,
    paused: Option<bool>,
    events: VecDeque<(Nanos, Event)>,
    dropped_events: u64,

    in_flight: Option<Batch>,
    /// The containers that wait for the batch in flight, and for the next.
    waiters: [BTreeSet<CgroupPath>; 2],
    last_sent: Ticket,
    /// Whether someone waits for the next batch, which is then sent whatever the backoff says.
    is_awaited: bool,
    retry: Retry,
}

impl Outbox {
    /// Takes note of what the store holds. Rows that were still to be written are dropped.
    pub fn reset(&mut self, rows: BTreeMap<CgroupPath, Row>) {
        self.latest = rows;
        self.rows.clear();
    }

    pub fn put(&mut self, cgroup: &CgroupPath, row: Row) {
        if self.latest.get(cgroup).unwrap_or(&Row::default()) == &row {
            return;
        }
        if row == Row::default() {
            self.latest.remove(cgroup);
        } else {
            self.latest.insert(cgroup.clone(), row.clone());
        }
        self.rows.insert(cgroup.clone(), row);
    }

    pub fn put_workload(&mut self, workload: Workload, learnt: Option<Learnt>) {
        self.workloads.insert(workload, learnt);
    }

    pub fn put_paused(&mut self, paused: bool) {
        self.paused = Some(paused);
    }

    pub fn forget_pause(&mut self) {
        self.paused = None;
    }

    /// Whether a pause or its end is still to be written.
    pub fn has_pause(&self) -> bool {
        self.paused.is_some() || self.in_flight.as_ref().is_some_and(|it| it.paused.is_some())
    }

    pub fn push_event(&mut self, at: Nanos, event: Event) {
        if self.events.len() < MAX_EVENTS {
            self.events.push_back((at, event));
        } else {
            self.dropped_events += 1;
        }
    }

    /// The event that reports dropped events, once there is room for it.
    pub fn take_loss(&mut self) -> Option<Event> {
        if self.dropped_events == 0 || self.events.len() > MAX_EVENTS / 2 {
            return None;
        }
        let lost = std::mem::take(&mut self.dropped_events);
        let reason = format!("{lost} events could not be stored, and are only in the log");
        Some(Event::degraded(reason, json!({ "lost_events": lost })))
    }

    /// The batch that will hold all that this step changes.
    pub fn ticket(&mut self) -> Ticket {
        self.is_awaited = true;
        Ticket(self.last_sent.0 + 1)
    }

    /// Has a container told when the next batch has ended.
    pub fn awaited_by(&mut self, cgroup: &CgroupPath) {
        self.waiters[1].insert(cgroup.clone());
    }

    fn has_changes(&self) -> bool {
        !self.rows.is_empty()
            || !self.workloads.is_empty()
            || self.paused.is_some()
            || !self.events.is_empty()
    }

    pub fn next_batch(&mut self, now: Nanos) -> Option<Batch> {
        let is_due = self.is_awaited || self.has_changes() && self.retry.is_due(now);
        if !is_due || self.in_flight.is_some() {
            return None;
        }
        let batch = Batch {
            rows: std::mem::take(&mut self.rows).into_iter().collect(),
            workloads: std::mem::take(&mut self.workloads).into_iter().collect(),
            paused: self.paused.take(),
            events: self.events.drain(..self.events.len().min(EVENTS_PER_BATCH)).collect(),
        };
        self.last_sent.0 += 1;
        self.waiters.swap(0, 1);
        self.is_awaited = false;
        self.in_flight = Some(batch.clone());
        Some(batch)
    }

    /// Ends the batch in flight, and returns its number and the containers that waited for it.
    pub fn finish(&mut self, now: Nanos, is_stored: bool) -> (Ticket, BTreeSet<CgroupPath>) {
        let ended = (self.last_sent, std::mem::take(&mut self.waiters[0]));
        let batch = self.in_flight.take().unwrap_or_default();
        if is_stored {
            self.retry = Retry::default();
            return ended;
        }
        self.retry.fail(now, AFTER_FAILURE);
        for (cgroup, row) in batch.rows {
            self.rows.entry(cgroup).or_insert(row);
        }
        for (workload, learnt) in batch.workloads {
            self.workloads.entry(workload).or_insert(learnt);
        }
        self.paused = self.paused.or(batch.paused);
        for event in batch.events.into_iter().rev() {
            self.events.push_front(event);
        }
        self.dropped_events += self.events.len().saturating_sub(MAX_EVENTS) as u64;
        self.events.truncate(MAX_EVENTS);
        ended
    }

    pub fn retry_at(&self) -> Option<Nanos> {
        (self.in_flight.is_none() && self.has_changes()).then_some(self.retry.at)
    }

    /// Whether all is stored that can be.
    pub fn is_at_rest(&self) -> bool {
        self.in_flight.is_none() && (!self.has_changes() || self.retry.has_failed())
    }
}
