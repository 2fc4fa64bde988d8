//! Turns the stored events about pods into Kubernetes Events.
//!
//! It follows the store from a stored bookmark, so neither a restart nor an absent API server loses one.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use cgwarden_common::model::{Identity, Role};
use jiff::Timestamp;

use super::{AgentError, ControlHandle};
use crate::event::EventKind;
use crate::identity;
use crate::owner::kubernetes::{Cluster, PodEvent};
use crate::policy::Backoff;
use crate::store::{EventQuery, Store, StoredEvent};

const BOOKMARK: &str = "kubernetes";

const INTERVAL: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Backoff = Backoff::seconds(1, 30);

/// For how long an Event is offered to an API server that answers, but is busy or failing.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);

/// How long an event waits for the name of a container that lived only briefly.
const NAME_TIMEOUT: Duration = Duration::from_secs(10);

/// A watch that has failed tries again within this time, and has then caught up or failed again.
const WATCH_RECOVERY_TIMEOUT: Duration = Duration::from_secs(70);

/// How many Events of one reason a pod gets in a minute, so that no pod crowds out the others.
const EVENTS_A_MINUTE: u32 = 10;

/// The API server itself keeps Events no longer than this.
const STALE_AFTER: Duration = Duration::from_hours(1);

/// The kinds that are announced: each with its reason, and whether it is a warning.
const ANNOUNCED: [(EventKind, &str, bool); 10] = [
    (EventKind::Adopted, "Adopted", false),
    (EventKind::Released, "Released", false),
    (EventKind::Resized, "Resized", false),
    (EventKind::Queued, "ResizeQueued", false),
    (EventKind::Cancelled, "ResizeCancelled", false),
    (EventKind::Refused, "ResizeRefused", true),
    (EventKind::Failed, "ResizeFailed", true),
    (EventKind::Recovered, "ResizeInterrupted", true),
    (EventKind::OomKill, "OOMKilled", true),
    (EventKind::Unrescued, "NotRescued", true),
];

/// Starts a thread that announces for as long as the process lives.
pub fn start(control: ControlHandle, cluster: Cluster) -> std::io::Result<()> {
    let mut publisher = EventPublisher { control, cluster, minute: 0, told: HashMap::new() };
    let work = move || {
        // The recorder reports a store that cannot be used.
        while publisher.follow().is_err() {
            sleep(RETRY_TIMEOUT);
        }
    };
    std::thread::Builder::new().name("events".into()).spawn(work).map(drop)
}

struct EventPublisher {
    control: ControlHandle,
    cluster: Cluster,
    /// The minute of the last event, and how often each pod has been told each reason in it.
    minute: i64,
    told: HashMap<(String, &'static str), u32>,
}

impl EventPublisher {
    fn follow(&mut self) -> Result<(), AgentError> {
        let store = self.control.setup().open_store()?;
        let kinds = ANNOUNCED.iter().map(|&(kind, ..)| kind).collect();
        let mut query = EventQuery { kinds, after: store.bookmark(BOOKMARK)?, ..<_>::default() };
        loop {
            let page = store.events(&query)?;
            for event in &page.events {
                let (since, mut delay) = (Instant::now(), None);
                while !self.is_done_with(event, since.elapsed()) {
                    sleep(*delay.insert(AFTER_FAILURE.after(delay)));
                }
            }
            if let Some(last) = page.events.last() {
                self.set_bookmark(last.sequence)?;
            }
            query.after = page.next;
            if !page.more {
                sleep(INTERVAL);
            }
        }
    }

    fn set_bookmark(&self, sequence: u64) -> Result<(), AgentError> {
        let (reply, answer) = std::sync::mpsc::channel();
        self.control.writer.submit(move |store| {
            let set = |store: &Store| store.atomically(|| store.set_bookmark(BOOKMARK, sequence));
            _ = reply.send(store.get().and_then(|store| Ok(set(store)?)));
        });
        answer.recv().map_err(|_| AgentError::Stopped)?
    }

    /// Announces `event` if it is about a pod. Says `false` if that should be tried again.
    fn is_done_with(&mut self, event: &StoredEvent, waited: Duration) -> bool {
        // After the clock has been set back, it may seem to lie in the future.
        let age =
            waited.max(Timestamp::now().duration_since(event.at).try_into().unwrap_or(waited));
        let kind = ANNOUNCED.iter().find(|(kind, ..)| kind.to_string() == event.kind);
        let subject = event.cgroup.iter().flat_map(|it| it.ancestors()).find_map(|it| {
            identity::of(&it).filter(|identity| identity.pod.is_some() && age < STALE_AFTER)
        });
        let (Some(&(_, reason, is_warning)), Some(Identity { pod: Some(pod), container_id, .. })) =
            (kind, subject)
        else {
            return true;
        };
        let pods = self.cluster.latest();
        let uid = &pod.uid;
        let Some(pod) = pods.by_uid.get(uid) else {
            let is_current = pods.failed_at.is_none_or(|at| at.elapsed() > WATCH_RECOVERY_TIMEOUT);
            return pods.is_listed && is_current && age > NAME_TIMEOUT;
        };
        let container =
            container_id.map(|id| pod.containers.iter().find(|it| it.ids.contains(&id)));
        if container == Some(None) && age < NAME_TIMEOUT {
            return false;
        }
        let minute = event.at.as_second() / 60;
        if std::mem::replace(&mut self.minute, minute) != minute {
            self.told.clear();
        }
        let told = self.told.entry((pod.uid.clone(), reason)).or_default();
        if *told >= EVENTS_A_MINUTE {
            return true;
        }
        let container = container.flatten().map(|it| it.name.as_str());
        let note = &in_short(event, container);
        let event = PodEvent { pod, uid, container, at: event.at, reason, is_warning, note };
        let Some(answer) = self.cluster.block_on(self.cluster.announce(&event)) else {
            return false;
        };
        match answer {
            Err(error)
                if error.is_unanswered() || error.is_transient() && waited < RETRY_TIMEOUT =>
            {
                return false;
            }
            Err(error) => tracing::warn!("the API server refused an Event: {error}"),
            Ok(()) => *told += 1,
        }
        true
    }
}

/// The event's reason, with names in place of the paths of its container and its pod.
fn in_short(event: &StoredEvent, container: Option<&str>) -> String {
    let paths = event.cgroup.iter().flat_map(|it| it.ancestors());
    paths.fold(event.reason.clone(), |note, path| match identity::of(&path).map(|it| it.role) {
        Some(Role::Container) => {
            note.replace(&path.to_string(), container.unwrap_or("a container"))
        }
        Some(Role::Pod) => note.replace(&path.to_string(), "the pod"),
        _ => note,
    })
}
