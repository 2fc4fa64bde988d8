//! The way in to the control loop, for the API and the daemon's own tasks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use cgwarden_common::model::Notice;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::control_loop::{ControlLoop, machine};
use super::executor::Caller;
use super::health::Health;
use super::mailbox::{self, Mailer, Message};
use super::store_writer::StoreWriter;
use super::watcher::limits_of;
use super::{AgentError, Observer, Setup};
use crate::control::{
    CallerId, CgroupKey, ContainerRef, Controller, Decision, Input, Launch, Resize, Role,
};
use crate::policy::workload::Workload;
use crate::store::Archive;

const WRITE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How often a store that cannot be opened is tried again.
const REOPEN_INTERVAL: Duration = Duration::from_secs(5);

/// How long a question that can do without its answer waits for a loop that has hung.
const PEEK_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a daemon that stops waits for what is under way. The journal covers the rest.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ControlHandle {
    setup: Arc<Setup>,
    mailer: Mailer,
    pub(super) writer: StoreWriter,
    health: Arc<Health>,
}

impl ControlHandle {
    /// Starts the loop, which touches nothing until it is asked to do something.
    pub fn start(setup: Setup) -> io::Result<Self> {
        let (setup, health) = (Arc::new(setup), Arc::new(Health::default()));
        let (mailer, mailbox) = mailbox::open()?;
        let writer = StoreWriter::start(Arc::clone(&setup), Arc::clone(&health))?;
        ControlLoop::start(
            Arc::clone(&setup),
            writer.clone(),
            (mailer.clone(), mailbox),
            Arc::clone(&health),
        )?;
        Ok(Self { setup, mailer, writer, health })
    }

    pub fn setup(&self) -> &Arc<Setup> {
        &self.setup
    }

    pub fn archive(&self) -> Archive {
        Archive(self.setup.state_dir.clone())
    }

    /// For the end of the process. This blocks.
    pub fn close_store(&self) {
        self.writer.close();
    }

    /// For the end of a command, which may have been answered before a late write has ended or been
    /// rolled back. This blocks.
    pub fn finish_writes(&self) {
        let is_writing = || {
            let (reply, answer) = mpsc::channel();
            self.mailer.send(Message::Run(Box::new(move |it| {
                _ = reply.send(it.controller.is_writing());
            })));
            answer.recv_timeout(STOP_TIMEOUT).unwrap_or(false)
        };
        while is_writing() {
            thread::sleep(WRITE_POLL_INTERVAL);
        }
    }

    pub fn failure(&self) -> Option<String> {
        self.health.failure()
    }

    pub fn problems(&self) -> Vec<String> {
        self.health.problems()
    }

    /// Waits until a thread that control depends on has died, and says which.
    pub async fn death(&self) -> String {
        self.health.death().await
    }

    pub(super) fn send(&self, input: Input) {
        self.mailer.input(input);
    }

    /// Asks the controller something, once it has the stored state.
    pub async fn query<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Controller) -> T + Send + 'static,
    ) -> Result<T, AgentError> {
        let (reply, answer) = oneshot::channel();
        self.mailer.send(Message::WithState(Box::new(move |it, state| {
            _ = reply.send(state.map(|()| question(&it.controller)));
        })));
        self.answer(answer).await
    }

    /// Like [`Self::query`], but opens no store, so anyone may ask. Absent unless the controller
    /// has the stored state and answers.
    pub async fn peek<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Controller) -> T + Send + 'static,
    ) -> Option<T> {
        if self.health.busy_for() > PEEK_TIMEOUT {
            return None;
        }
        let (reply, answer) = oneshot::channel();
        self.mailer.send(Message::Run(Box::new(move |it| {
            _ = reply.send(it.has_state().then(|| question(&it.controller)));
        })));
        timeout(PEEK_TIMEOUT, answer).await.ok()?.ok()?
    }

    async fn answer<T>(
        &self,
        answer: oneshot::Receiver<Result<T, AgentError>>,
    ) -> Result<T, AgentError> {
        tokio::select! {
            Ok(answer) = answer => answer,
            _ = self.death() => Err(AgentError::Stopped),
        }
    }

    /// Hands the controller the request that `prepare` makes on the loop's thread.
    async fn request(
        &self,
        prepare: impl FnOnce(&mut ControlLoop, CallerId) -> Result<Input, AgentError> + Send + 'static,
    ) -> Result<Decision, AgentError> {
        let (id, (reply, answer)) = (next_caller(), oneshot::channel());
        self.mailer.send(Message::WithState(Box::new(move |it, state| {
            match state.and_then(|()| prepare(it, id)) {
                // A launch whose caller left while the state was loading must not stay in line.
                Ok(Input::Launch(..)) if reply.is_closed() => {}
                Ok(input) => it.ask(id, Caller::Decision(reply), input),
                Err(error) => _ = reply.send(Err(error)),
            }
        })));
        let mut connection = HangUp(Some((self.mailer.clone(), id)));
        let answer = self.answer(answer).await;
        connection.0 = None;
        answer
    }

    pub async fn launch(&self, launch: Launch) -> Result<Decision, AgentError> {
        // A command has just cleared what was abandoned, as it took control.
        if self.setup.role == Role::Daemon && !launch.dry_run {
            let cgroup = launch.name.cgroup(self.setup.hierarchies.subtree());
            let earlier = move |it: &Controller| {
                let state = it.state_of(&cgroup)?;
                Some((CgroupKey { id: state.cgroup_id?, path: cgroup }, state.launcher))
            };
            if let Some((cgroup, launcher)) = self.query(earlier).await? {
                self.clear_if_abandoned(cgroup, launcher.filter(|_| !launch.resume)).await?;
            }
        }
        self.request(|_, caller| Ok(Input::Launch(caller, launch))).await
    }

    pub async fn resize(&self, resize: Resize) -> Result<Decision, AgentError> {
        self.request(|it, caller| {
            let cgroup = resolve(it, &resize.container)?;
            let found = limits_of(&it.setup.hierarchies, &cgroup.path);
            Ok(Input::Resize(caller, cgroup, found, resize))
        })
        .await
    }

    /// Forgets the workload of this name, if one is remembered.
    pub async fn forget(
        &self,
        name: String,
        dry_run: bool,
    ) -> Result<Option<Workload>, AgentError> {
        let (reply, answer) = oneshot::channel();
        self.mailer.send(Message::WithState(Box::new(move |it, state| {
            let found =
                Vec::from_iter(it.controller.workloads().filter(|it| it.is_called(&name)).cloned());
            _ = reply.send(state.and_then(|()| match &found[..] {
                [] => Ok(None),
                [workload] => {
                    if !dry_run {
                        it.step(Input::Forget(workload.clone()));
                    }
                    Ok(Some(workload.clone()))
                }
                _ => Err(AgentError::AmbiguousWorkload(
                    Vec::from_iter(found.iter().map(ToString::to_string)).join(", "),
                )),
            }));
        })));
        self.answer(answer).await
    }

    /// Stops or restarts all control. Once a pause has been answered, no change is under way.
    pub async fn set_paused(&self, paused: bool) -> Result<(), AgentError> {
        let (id, (reply, answer)) = (next_caller(), oneshot::channel());
        let ask = move |it: &mut ControlLoop, state| match state {
            Ok(()) => it.ask(id, Caller::Pause(reply), Input::Pause(id, paused)),
            Err(error) => _ = reply.send(Err(error)),
        };
        // A daemon's emergency stop holds whatever state the store is in.
        self.mailer.send(
            match paused && self.setup.role != Role::Command && AgentError::unless_root().is_ok() {
                true => Message::Run(Box::new(move |it| ask(it, Ok(())))),
                false => Message::WithState(Box::new(ask)),
            },
        );
        self.answer(answer).await
    }

    /// Reads the stored state, and settles whatever a crash left.
    pub async fn take_control(&self) -> Result<(), AgentError> {
        self.query(|_| ()).await
    }

    /// Tries that again until it works.
    pub async fn retry_control(self) {
        while self.take_control().await.is_err_and(|it| !matches!(it, AgentError::NotRoot)) {
            sleep(REOPEN_INTERVAL).await;
        }
    }

    /// Tells the controller of each snapshot, kill, pod and configuration, until the accounting stops.
    pub fn follow(&self, observer: Observer) -> impl Future<Output = ()> + use<> {
        let (mut snapshots, mut notices) = (observer.snapshots(), observer.notices());
        let (mut configs, mut pods) = (self.setup.config.clone(), self.setup.pods());
        snapshots.mark_changed();
        pods.mark_changed();
        let control = self.clone();
        async move {
            let mut last_machine = machine();
            loop {
                // Huge pages and hotplug change what the machine has.
                let machine = machine();
                if std::mem::replace(&mut last_machine, machine.clone()) != machine {
                    configs.mark_changed();
                }
                let input = tokio::select! {
                    biased;
                    Ok(()) = configs.changed() => Input::Config(configs.borrow_and_update().clone(), machine),
                    changed = snapshots.changed() => match changed {
                        Ok(()) => Input::Snapshot(snapshots.borrow_and_update().clone()),
                        Err(_) => return,
                    },
                    Ok(()) = pods.changed() => Input::Pods(pods.borrow_and_update().clone()),
                };
                for notice in notices
                    .drain()
                    .flat_map(|batch| Vec::from_iter(batch.iter().filter_map(kill_in)))
                {
                    control.send(notice);
                }
                let programs = observer.take_alarms().map(|it| (it, observer.needs_hook()));
                let (done, is_done) = oneshot::channel::<()>();
                control.mailer.send(Message::Run(Box::new(move |it| {
                    let source = &mut it.executor.watcher.alarms;
                    if let Some((alarms, needs_hook)) = programs {
                        source.set_programs(alarms, needs_hook);
                    } else if let Input::Snapshot(snapshot) = &input {
                        source.set_failing(snapshot.health.fallback.is_some());
                    }
                    it.follow(input);
                    drop(done);
                })));
                // A loop that is slow gets the latest of each, and no backlog.
                _ = is_done.await;
            }
        }
    }

    /// Waits a little for what is under way, and has the brakes kept for the daemon that follows.
    pub async fn stop(&self) {
        let (flushed, is_flushed) = oneshot::channel();
        self.mailer.send(Message::Run(Box::new(|it| {
            it.is_stopping = true;
            it.executor.guardian.hand_over();
            it.flushes.push(flushed);
        })));
        _ = timeout(STOP_TIMEOUT, is_flushed).await;
    }
}

fn kill_in(notice: &Notice) -> Option<Input> {
    if let Notice::OomKill(kill) = notice { Some(Input::OomKill(*kill.clone())) } else { None }
}

fn next_caller() -> CallerId {
    static CALLERS: AtomicU64 = AtomicU64::new(0);
    CallerId(CALLERS.fetch_add(1, Ordering::Relaxed))
}

/// Tells the controller if a caller stops waiting.
struct HangUp(Option<(Mailer, CallerId)>);

impl Drop for HangUp {
    fn drop(&mut self) {
        if let Some((mailer, caller)) = self.0.take() {
            mailer.send(Message::Run(Box::new(move |it| it.hang_up(caller))));
        }
    }
}

/// The cgroup that a request names. A container that had its path before is forgotten.
fn resolve(it: &mut ControlLoop, container: &ContainerRef) -> Result<CgroupKey, AgentError> {
    let setup = Arc::clone(&it.setup);
    let all = &setup.hierarchies;
    let path = match container {
        ContainerRef::Path(cgroup) => cgroup.clone(),
        ContainerRef::Name(name) => Some(name.cgroup(all.subtree()))
            .filter(|cgroup| all.contains(cgroup))
            .ok_or_else(|| AgentError::UnknownName(name.clone()))?,
        ContainerRef::Pod(name) => {
            it.controller.find_pod(name).ok_or_else(|| AgentError::UnknownPod(name.clone()))?
        }
    };
    let id = all.require(&path)?;
    let known = it.controller.state_of(&path).and_then(|state| state.cgroup_id);
    if let Some(old) = known.filter(|old| !all.holds(&path, *old)) {
        it.step(Input::Gone(CgroupKey { path: path.clone(), id: old }));
    }
    Ok(CgroupKey { path, id })
}
