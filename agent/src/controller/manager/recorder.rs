//! Keeping what the accounting sees as events.

use std::sync::Arc;

use cgwarden_common::model::{Notice, OomKill, Printable};
use serde_json::json;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::spawn_blocking;

use super::{ManageError, Manager, Session};
use crate::store::{Event, EventKind, Store};

/// A connection of its own, so that events never wait behind a resize.
#[derive(Debug)]
pub struct Recorder(Store);

impl Manager {
    /// Settles what a crash left, and opens the store for the daemon's events.
    pub async fn recorder(&self) -> Result<Recorder, ManageError> {
        let node = Arc::clone(&self.0);
        let open = move || {
            let session = Session::open(&node, false)?;
            session.prune()?;
            Ok(Recorder(session.into_store()))
        };
        spawn_blocking(open).await?
    }
}

impl Recorder {
    /// Stores the notices that are events, until there are no more.
    pub async fn run(self, mut notices: Receiver<Arc<[Notice]>>) {
        let Self(mut store) = self;
        loop {
            let events: Vec<_> = match notices.recv().await {
                Ok(batch) => batch.iter().filter_map(event).collect(),
                Err(RecvError::Lagged(lost)) => vec![Event {
                    kind: EventKind::Degraded,
                    cgroup: None,
                    reason: format!("the events of {lost} passes came too fast to be recorded"),
                    readings: json!({ "lost_passes": lost }),
                }],
                Err(RecvError::Closed) => return,
            };
            if events.is_empty() {
                continue;
            }
            let write = move || {
                let all = || events.into_iter().try_for_each(|event| store.record(event));
                store.atomically(all).unwrap_or_else(|error| tracing::error!("{error}"));
                store
            };
            let Ok(returned) = spawn_blocking(write).await else { return };
            store = returned;
        }
    }
}

fn event(notice: &Notice) -> Option<Event> {
    match notice.clone() {
        Notice::OomKill(kill) => Some(Event {
            kind: EventKind::OomKill,
            reason: describe(&kill),
            readings: json!(kill),
            cgroup: Some(kill.cgroup),
        }),
        Notice::Degraded { cgroup, reason } => {
            Some(Event { kind: EventKind::Degraded, cgroup, reason, readings: json!({}) })
        }
        _ => None,
    }
}

fn describe(kill: &OomKill) -> String {
    let victim = format!("{} (pid {})", Printable::from(&*kill.command), kill.pid);
    match (&kill.limiting_cgroup, kill.limit) {
        (Some(cgroup), Some(limit)) => {
            format!("the OOM killer killed {victim}, as {cgroup} reached its limit of {limit}")
        }
        _ => format!("the OOM killer killed {victim}"),
    }
}
