//! What has happened and is not stored yet.

use cgwarden_common::model::Notice;
use serde_json::json;

use crate::event::{Event, EventKind};
use crate::runtime::Notices;

/// How many notices may wait for a store that cannot be written.
const MAX_WAITING: usize = 20_000;

#[derive(Default)]
pub struct Backlog {
    pub waiting: Vec<Notice>,
    /// The passes whose notices found no room.
    pub lost_passes: u64,
}

impl Backlog {
    pub fn collect(&mut self, notices: &mut Notices) {
        for batch in notices.drain() {
            if self.waiting.len() >= MAX_WAITING {
                self.lost_passes += 1;
            } else {
                batch.iter().filter_map(event).for_each(|event| event.log());
                self.waiting.extend_from_slice(&batch);
            }
        }
        self.lost_passes += std::mem::take(&mut notices.lost_passes);
    }

    /// The event that reports dropped passes.
    pub fn loss(&self) -> Option<Event> {
        let lost = Some(self.lost_passes).filter(|&lost| lost > 0)?;
        let reason = format!("the records and events of {lost} passes could not be stored");
        Some(Event::degraded(reason, json!({ "lost_passes": lost })))
    }
}

pub fn event(notice: &Notice) -> Option<Event> {
    match notice {
        Notice::OomKill(kill) => Some(Event::of_kill(kill)),
        Notice::Degraded { cgroup, reason } => {
            let (cgroup, reason) = (cgroup.clone(), reason.clone());
            Some(Event { kind: EventKind::Degraded, cgroup, reason, readings: json!({}) })
        }
        Notice::Pressure { cgroup, cause, stalled, over, reason } => Some(Event {
            kind: EventKind::Pressure,
            cgroup: Some(cgroup.clone()),
            reason: reason.clone(),
            readings: json!({ "cause": cause, "stalled_ns": stalled, "over_ns": over }),
        }),
        Notice::Ended(_) => None,
    }
}
