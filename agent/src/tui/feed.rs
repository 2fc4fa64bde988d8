//! Asks the agent for what is on the screen, no faster than it can afford.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::num::NonZeroU32;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Notice, Record, Snapshot};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::app::View;
use crate::answers::Question;
use crate::answers::replay::Replay;
use crate::api::{Client, ClientError};
use crate::policy::ledger::QueueReport;
use crate::recording::{self, MINUTE, Millis};
use crate::runtime::ContainerReport;
use crate::runtime::Observer;
use crate::store::{EventQuery, HistoryQuery, StoredEvent};

/// How many of the latest records are shown, and how many of a cgroup's events.
pub const RECORDS: usize = 1000;
const EVENTS: usize = 50;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// How long not to repeat a question that took this long.
fn rest(took: Duration) -> Duration {
    took.saturating_mul(20).min(Duration::from_secs(10))
}

pub struct Feed {
    pub client: Client,
    pub origin: Origin,
    /// The accounting, if it is this process's own and not the daemon's.
    pub observer: Option<Observer>,
    pub roots: Vec<CgroupPath>,
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Daemon,
    Standalone,
    /// Only a state folder, which has no present.
    Archive,
}

/// What the screen shows apart from the cgroups, which are always followed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    pub view: View,
    /// The cgroup in the detail pane.
    pub focus: Option<CgroupPath>,
    /// The moment, unless that is the present.
    pub at: Option<Millis>,
}

pub enum Update {
    /// Only a thorough pass is sure to have read the pressure files.
    Snapshot {
        snapshot: Snapshot,
        thorough: bool,
    },
    /// The moment that was asked for, and the node then.
    Past(Millis, Replay),
    /// What has led up to the present.
    Trends(Replay),
    Queues(Vec<QueueReport>),
    Records(Vec<Record>),
    Story(Story),
    /// What went wrong with the snapshots. The next one clears it.
    Outage(String),
    /// What went wrong with the rest of an [`Interest`], if anything did.
    Trouble(Option<String>),
}

/// What the agent knows of a cgroup beyond its readings.
pub struct Story {
    pub cgroup: CgroupPath,
    pub managed: Option<ContainerReport>,
    /// Its latest events and its descendants', the newest first.
    pub events: VecDeque<StoredEvent>,
}

impl Feed {
    pub(super) async fn run(
        &self,
        wanted: watch::Receiver<Interest>,
        send: impl Fn(Update),
    ) -> Infallible {
        tokio::join!(
            self.moments(wanted.clone(), &send),
            self.interests(wanted, &send),
            self.endings(&send)
        )
        .0
    }

    /// Follows the present, or fetches each moment of the past that is wanted.
    async fn moments(
        &self,
        mut wanted: watch::Receiver<Interest>,
        send: impl Fn(Update),
    ) -> Infallible {
        loop {
            let at = wanted.borrow_and_update().at;
            // A key that is held down must not cancel each answer before it has come.
            if let Some(at) = at {
                send(match self.replay_near(at).await {
                    Ok(replay) => Update::Past(at, replay),
                    Err(error) => Update::Outage(error.to_string()),
                });
            }
            let present = async {
                if at.is_some() {
                    return std::future::pending().await;
                }
                tokio::join!(self.snapshots(&send), self.trends(&send)).0
            };
            let moved = async {
                if wanted.wait_for(|it| it.at != at).await.is_err() {
                    std::future::pending().await
                }
            };
            tokio::select! {
                never = present => return never,
                () = moved => {}
            }
        }
    }

    /// A step back may overshoot the start of the recording.
    async fn replay_near(&self, at: Millis) -> Result<Replay, ClientError> {
        let range = self.client.kept().await?.range;
        let at = range.map(|it| recording::time(at.clamp(it.from, it.to)));
        self.client.replay(&Question { cgroups: self.roots.clone(), at, ..<_>::default() }).await
    }

    /// The charts do without, if nothing is recorded.
    async fn trends(&self, send: impl Fn(Update)) {
        let step_ms = u32::try_from(self.interval.as_millis()).ok().and_then(NonZeroU32::new);
        let question = Question { cgroups: self.roots.clone(), step_ms, ..Question::default() };
        if self.origin == Origin::Daemon
            && let Ok(replay) = self.client.replay(&question).await
            && Timestamp::now().as_millisecond() - replay.at < MINUTE
        {
            send(Update::Trends(replay));
        }
    }

    /// A thorough pass reads every cgroup's files. Where that is slow, the agent's own passes fill in.
    async fn snapshots(&self, send: impl Fn(Update)) -> Infallible {
        let mut ticks = interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut rested = Instant::now();
        loop {
            ticks.tick().await;
            let thorough = Instant::now() >= rested;
            let ask = async || match thorough {
                true => self.client.measure(&self.roots).await,
                false => self.client.latest().await.map(|all| all.select(&self.roots)),
            };
            send(match timeout(REQUEST_TIMEOUT, ask()).await {
                Ok(Ok(snapshot)) => {
                    if thorough {
                        rested = Instant::now() + rest(snapshot.health.drain_time.into());
                    }
                    Update::Snapshot { snapshot, thorough }
                }
                Ok(Err(error)) => Update::Outage(error.to_string()),
                Err(_) => Update::Outage("the agent does not answer".into()),
            });
        }
    }

    async fn interests(&self, mut wanted: watch::Receiver<Interest>, send: impl Fn(Update)) {
        loop {
            let interest = wanted.borrow_and_update().clone();
            tokio::select! {
                Ok(()) = wanted.changed() => {}
                _ = self.follow(&interest, &send) => {}
            }
        }
    }

    async fn follow(&self, interest: &Interest, send: impl Fn(Update)) -> Infallible {
        let (mut events, mut after) = (VecDeque::new(), None);
        loop {
            let began = Instant::now();
            let mut ask = async || {
                if let Some(update) = self.list(interest.view).await? {
                    send(update);
                }
                if let Some(cgroup) = interest.focus.clone() {
                    self.catch_up(&cgroup, &mut events, &mut after).await?;
                    let managed = self.managed(&cgroup, interest.view).await;
                    send(Update::Story(Story { cgroup, managed, events: events.clone() }));
                }
                Ok::<_, ClientError>(())
            };
            send(Update::Trouble(ask().await.err().map(|error| error.to_string())));
            sleep(rest(began.elapsed()).max(self.interval)).await;
        }
    }

    /// Without a daemon the ledger is not asked for: loading it settles what a crash left, and
    /// `top` changes nothing.
    async fn list(&self, view: View) -> Result<Option<Update>, ClientError> {
        Ok(match (view, self.origin) {
            (View::Queues, Origin::Daemon) => Some(Update::Queues(self.client.queues().await?)),
            (View::Ended, _) => {
                let (cgroups, limit) = (self.roots.clone(), Some(RECORDS as u32));
                let query = HistoryQuery { cgroups, limit, ..HistoryQuery::default() };
                Some(Update::Records(self.client.records(&query).await?))
            }
            _ => None,
        })
    }

    /// A daemon that only observes refuses the question, and manages nothing.
    async fn managed(&self, cgroup: &CgroupPath, view: View) -> Option<ContainerReport> {
        if (view, self.origin) != (View::Cgroups, Origin::Daemon) {
            return None;
        }
        self.client.containers().await.ok()?.containers.into_iter().find(|it| it.cgroup == *cgroup)
    }

    async fn catch_up(
        &self,
        cgroup: &CgroupPath,
        events: &mut VecDeque<StoredEvent>,
        after: &mut Option<u64>,
    ) -> Result<(), ClientError> {
        // The root's events are all of them, those of the whole node too.
        let cgroups = Vec::from_iter((!cgroup.is_root()).then(|| cgroup.clone()));
        loop {
            let query = EventQuery { cgroups: cgroups.clone(), after: *after, ..<_>::default() };
            let page = self.client.events(&query).await?;
            page.events.into_iter().for_each(|event| events.push_front(event));
            events.truncate(EVENTS);
            *after = page.next;
            if !page.more {
                return Ok(());
            }
        }
    }

    /// Without a daemon nobody stores the records of the cgroups that end while `top` watches.
    async fn endings(&self, send: impl Fn(Update)) {
        let Some(mut notices) = self.observer.as_ref().map(Observer::notices) else { return };
        let is_ours = |it: &&Record| self.roots.iter().any(|root| it.last.cgroup.is_within(root));
        while let Some(batch) = notices.next().await {
            let records = batch.iter().filter_map(|notice| match notice {
                Notice::Ended(record) => Some(&**record),
                _ => None,
            });
            send(Update::Records(records.filter(is_ours).cloned().collect()));
        }
    }
}
