//! Moves the limits of the containers that ask for it.
//!
//! It has a thread of its own, which an alarm from the kernel programs wakes at once. Each snapshot
//! brings the rest: throttling, slack, and memory again in case there are no alarms.

mod growth;
mod memory;
mod pace;
mod watched;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use cgwarden_common::maps::Key;
use cgwarden_common::model::{CgroupPath, Notice, OomKill, Snapshot};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use self::growth::Hunger;
use self::watched::Watched;
use super::{Manager, Node, Role};
use crate::kernel::bpf::Alarms;
use crate::kernel::wakeup::Wakeup;
use crate::runtime::guardian::Guardian;
use crate::runtime::{Notices, Observer};
use crate::store::{Event, EventKind};

/// A container to look after, and who waits to hear that it is.
type Call = (CgroupPath, oneshot::Sender<()>);

/// A handle to the autoscaler, whose thread starts when it is first needed.
#[derive(Clone)]
pub struct Autoscaler {
    calls: mpsc::UnboundedSender<Call>,
    unstarted: Arc<Mutex<Option<Worker>>>,
}

impl Autoscaler {
    pub fn new(manager: Manager, observer: Observer, guardian: Guardian) -> Self {
        let (calls, inbox) = mpsc::unbounded_channel();
        let tools = Tools { alarms: observer.take_alarms(), guardian, hunger: Hunger::default() };
        let worker = Worker {
            manager,
            observer,
            inbox,
            tools,
            own: None,
            watched: BTreeMap::new(),
            by_key: FxHashMap::default(),
        };
        Self { calls, unstarted: Arc::new(Mutex::new(Some(worker))) }
    }

    pub fn start(&self) -> io::Result<()> {
        let Some(worker) = self.unstarted.lock().take() else {
            return Ok(());
        };
        let (wakeup, runtime) =
            Wakeup::with_runtime(worker.tools.alarms.as_ref().map(Alarms::wakeup))?;
        let work = move || {
            // A rescue must not queue behind the very workload that needs it. This takes a privilege.
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -20);
            runtime.block_on(worker.run(wakeup));
        };
        std::thread::Builder::new().name("autoscaler".into()).spawn(work).map(drop)
    }

    /// Returns once a container that has just been launched is watched, so its command may start.
    pub async fn look_after(&self, cgroup: CgroupPath) -> io::Result<()> {
        self.start()?;
        let (done, is_done) = oneshot::channel();
        let _ = self.calls.send((cgroup, done));
        is_done.await.map_err(|_| io::Error::other("the autoscaler has stopped"))
    }
}

/// What the work on any one container needs.
struct Tools {
    alarms: Option<Alarms>,
    guardian: Guardian,
    hunger: Hunger,
}

struct Worker {
    manager: Manager,
    observer: Observer,
    inbox: mpsc::UnboundedReceiver<Call>,
    tools: Tools,
    /// Without a daemon, the one container that this process has launched.
    own: Option<CgroupPath>,
    watched: BTreeMap<CgroupPath, Watched>,
    by_key: FxHashMap<Key, CgroupPath>,
}

enum Cause {
    Alarm,
    Launch(Call),
    Change,
    Snapshot(Arc<Snapshot>),
}

impl Worker {
    async fn run(mut self, wakeup: Wakeup) {
        let (mut snapshots, mut changes) =
            (self.observer.snapshots(), self.manager.changes.subscribe());
        changes.mark_changed();
        // With nothing to watch it follows neither these nor the snapshots, and so sleeps.
        let mut notices = Some(self.observer.notices());
        loop {
            let cause = tokio::select! {
                biased;
                () = wakeup.fired() => Cause::Alarm,
                call = self.inbox.recv() => match call { Some(call) => Cause::Launch(call), None => return },
                Ok(()) = changes.changed() => Cause::Change,
                Ok(()) = snapshots.changed(), if notices.is_some() => Cause::Snapshot(snapshots.borrow_and_update().clone()),
            };
            if let (Cause::Launch((cgroup, _)), Role::Command) = (&cause, self.manager.setup.role) {
                self.own = Some(cgroup.clone());
            }
            // The store is unusable, or a daemon has taken over from this command.
            let Ok(node) = self.manager.node().await else {
                self.let_go(|_, _| true);
                notices = Some(self.observer.notices());
                std::iter::from_fn(|| self.tools.alarms.as_mut()?.take()).for_each(drop);
                if let Cause::Launch((_, done)) = cause {
                    let _ = done.send(());
                }
                continue;
            };
            self.tools.guardian.note_busy(true);
            self.answer_alarms(&node);
            if !matches!(cause, Cause::Alarm) {
                let mut followed = notices.take().unwrap_or_else(|| self.observer.notices());
                self.explain_kills(&node, &mut followed);
                self.sync(&node);
                // A command hears of a `resume` only by looking.
                notices = Some(followed).filter(|_| !self.watched.is_empty() || self.own.is_some());
            }
            match cause {
                Cause::Launch((_, done)) => drop(done.send(())),
                Cause::Snapshot(snapshot) => self.review(&node, &snapshot),
                Cause::Alarm | Cause::Change => {}
            }
            self.tools.guardian.note_busy(false);
        }
    }

    fn answer_alarms(&mut self, node: &Arc<Node>) {
        while let Some(alarm) = self.tools.alarms.as_mut().and_then(Alarms::take) {
            if let Some(watched) =
                self.by_key.get(&alarm.key).and_then(|cgroup| self.watched.get_mut(cgroup))
            {
                watched.check_memory(node, &mut self.tools, Some(alarm));
            }
        }
    }

    fn review(&mut self, node: &Arc<Node>, snapshot: &Snapshot) {
        for cgroup in Vec::from_iter(self.watched.keys().cloned()) {
            if let Some((watched, sample)) =
                self.watched.get_mut(&cgroup).zip(snapshot.get(&cgroup))
            {
                watched.review(node, &mut self.tools, sample, snapshot);
            }
            self.answer_alarms(node);
        }
    }

    /// Brings what is watched into line with what is managed. While control is paused that is nothing.
    fn sync(&mut self, node: &Node) {
        let wanted: BTreeMap<_, _> = {
            let state = node.state();
            let is_ours = |cgroup: &CgroupPath| {
                self.manager.setup.role != Role::Command || self.own.as_ref() == Some(cgroup)
            };
            let managed =
                state.containers.iter().filter(|(cgroup, _)| !state.paused && is_ours(cgroup));
            let scaled = managed.filter(|(_, it)| it.stored.spec.conduct.autoscale.is_some());
            scaled.map(|(cgroup, it)| (cgroup.clone(), it.stored.clone())).collect()
        };
        self.let_go(|cgroup, watched| {
            wanted.get(cgroup).is_none_or(|container| !watched.is_of(container))
        });
        for (cgroup, container) in wanted {
            let watched = self
                .watched
                .entry(cgroup.clone())
                .or_insert_with(|| Watched::new(cgroup.clone(), &container));
            watched.follow(node, &mut self.tools, &container);
            self.by_key.extend(watched.key().map(|key| (key, cgroup)));
        }
    }

    fn let_go(&mut self, is_over: impl Fn(&CgroupPath, &Watched) -> bool) {
        for (_, watched) in self.watched.extract_if(.., |cgroup, watched| is_over(cgroup, watched))
        {
            watched.key().and_then(|key| self.by_key.remove(&key));
            watched.disarm(&mut self.tools);
        }
    }

    fn explain_kills(&self, node: &Arc<Node>, notices: &mut Notices) {
        for batch in notices.drain() {
            for notice in batch.iter() {
                if let Notice::OomKill(
                    kill @ OomKill { limiting_cgroup: Some(cgroup), limit: Some(limit), .. },
                ) = notice
                    && let Some(why) =
                        self.watched.get(cgroup).and_then(|watched| watched.why_killed(*limit))
                {
                    let reason =
                        format!("pid {} was not rescued at a limit of {limit}: {why}", kill.pid);
                    node.record_soon(Event {
                        kind: EventKind::Unrescued,
                        cgroup: Some(cgroup.clone()),
                        reason,
                        readings: json!(kill),
                    });
                }
            }
        }
    }
}
