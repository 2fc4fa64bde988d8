//! The accounting's thread: when it makes a pass, and over what.

use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Notice, Snapshot};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use crate::calculator::{Calculator, CalculatorError, CgroupTracker, Pass, PassSettings};
use crate::kernel::bpf::Alarms;
use crate::kernel::host::{self, Moment};
use crate::kernel::wakeup::Wakeup;
use crate::owner::engine::EngineDirectory;
use crate::policy::engine::EngineContainers;
use crate::policy::pod::Pods;
use crate::recording::Turn;
use crate::runtime::SharedTape;

/// News brings the next pass forward, but a storm of it gets no more than about 5% of a core.
const MIN_GAP: Duration = Duration::from_millis(20);
const GAP_PER_DRAIN_TIME: u32 = 20;

pub type Reply = oneshot::Sender<Result<Arc<Snapshot>, Arc<CalculatorError>>>;

pub enum Request {
    /// See [`Calculator::pass_for`].
    Fresh(Vec<CgroupPath>),
    /// See [`Calculator::final_pass`].
    Final(CgroupPath),
}

pub struct Measured {
    pub snapshot: Snapshot,
    pub notices: Vec<Notice>,
    pub turn: Option<Turn>,
    is_whole: bool,
}

pub fn measure(
    tracker: &mut CgroupTracker,
    pass: impl FnOnce() -> Result<Pass, CalculatorError>,
) -> Result<Measured, CalculatorError> {
    let began = host::monotonic();
    let mut pass = pass()?;
    let (is_whole, turn) = (pass.only.is_none(), pass.turn.take());
    let at = pass.counted_at.unwrap_or_else(Moment::now);
    let (mut snapshot, notices) = tracker.absorb(pass, at);
    snapshot.health.drain_time = host::monotonic().saturating_sub(began);
    Ok(Measured { snapshot, notices, turn, is_whole })
}

/// Has an engine asked, if a container of its has no name.
pub fn want_names(engines: &EngineDirectory, snapshot: &Snapshot, notices: &[Notice]) {
    let ended = notices
        .iter()
        .filter_map(|it| if let Notice::Ended(it) = it { Some(&it.last) } else { None });
    let identities = snapshot.cgroups.iter().chain(ended).filter_map(|it| it.identity.as_deref());
    identities
        .filter(|it| it.awaits_engine())
        .filter_map(|it| it.runtime)
        .for_each(|it| engines.want(it));
}

pub struct Worker {
    pub calculator: Box<dyn Calculator>,
    pub tracker: CgroupTracker,
    pub wakeup: Wakeup,
    pub pods: watch::Receiver<Arc<Pods>>,
    pub engines: EngineDirectory,
    pub containers: watch::Receiver<Arc<EngineContainers>>,
    /// A rule may be waiting for them.
    pub has_new_names: bool,
    pub tape: SharedTape,
    pub publisher: watch::Sender<Arc<Snapshot>>,
    pub notices: broadcast::Sender<Arc<[Notice]>>,
    pub alarms: Arc<Mutex<Option<Alarms>>>,
    pub settings: Arc<Mutex<PassSettings>>,
    pub needs_hook: watch::Receiver<bool>,
    /// Those of the first pass, which nobody could subscribe to in time.
    pub unsent: Vec<Notice>,
    /// When the last whole pass ended, or a regular one failed.
    pub last_pass: Instant,
}

impl Worker {
    pub async fn run(mut self, mut inbox: mpsc::Receiver<(Request, Reply)>, interval: Duration) {
        loop {
            let drain_time = Duration::from(self.publisher.borrow().health.drain_time);
            let soon = (drain_time * GAP_PER_DRAIN_TIME).max(MIN_GAP).min(interval);
            let gap =
                if self.has_new_names || self.calculator.has_news() { soon } else { interval };
            tokio::select! {
                first = inbox.recv() => {
                    let Some(first) = first else { return };
                    let others = std::iter::from_fn(|| inbox.try_recv().ok());
                    self.answer([first].into_iter().chain(others).collect());
                }
                () = sleep_until(self.last_pass + gap) => {
                    if let Err(error) = self.pass(|calculator| calculator.pass()) {
                        tracing::error!("a pass failed, so the last snapshot stands: {error}");
                        self.last_pass = Instant::now();
                    }
                }
                () = self.wakeup.fired() => {}
                Ok(()) = self.needs_hook.changed() => self.configure(),
                Ok(()) = self.containers.changed() => {
                    self.tracker.learn_of_engines(self.containers.borrow_and_update().clone());
                    self.has_new_names = true;
                }
            }
        }
    }

    /// One pass answers all who want fresh readings. An asker may have given up.
    fn answer(&mut self, requests: Vec<(Request, Reply)>) {
        let (mut roots, mut replies) = (Vec::new(), Vec::new());
        for (request, reply) in requests {
            match request {
                Request::Fresh(more) => {
                    roots.extend(more);
                    replies.push(reply);
                }
                Request::Final(cgroup) => {
                    let outcome = self.pass(|calculator| calculator.final_pass(&cgroup));
                    let _ = reply.send(outcome.map_err(Arc::new));
                }
            }
        }
        if !replies.is_empty() {
            roots.sort_unstable();
            roots.dedup_by(|later, earlier| later.is_within(earlier));
            let outcome = self.pass(|calculator| calculator.pass_for(&roots)).map_err(Arc::new);
            for reply in replies {
                let _ = reply.send(outcome.clone());
            }
        }
    }

    /// Only a whole pass is published. The notices of any are sent.
    fn pass(
        &mut self,
        make: impl FnOnce(&mut dyn Calculator) -> Result<Pass, CalculatorError>,
    ) -> Result<Arc<Snapshot>, CalculatorError> {
        if self.pods.has_changed().unwrap_or(false) {
            self.tracker.learn_of(self.pods.borrow_and_update().clone());
        }
        self.configure();
        let Measured { mut snapshot, mut notices, turn, is_whole } =
            measure(&mut self.tracker, || make(self.calculator.as_mut()))?;
        self.follow_reload();
        if is_whole {
            self.tape.absorb(&snapshot, turn, &mut notices);
        } else {
            self.tape.with(|it| it.absorb_part(&snapshot, &notices));
        }
        want_names(&self.engines, &snapshot, &notices);
        let earlier = self.unsent.extract_if(.., |_| self.notices.receiver_count() > 0);
        let notices: Arc<[Notice]> = earlier.chain(notices).collect();
        if !notices.is_empty() {
            // This fails only when nobody listens.
            let _ = self.notices.send(notices);
        }
        if !is_whole {
            let mut health = self.publisher.borrow().health.clone();
            health.drain_time = snapshot.health.drain_time;
            health.fallback = snapshot.health.fallback.take();
            return Ok(Arc::new(Snapshot { health, ..snapshot }));
        }
        let snapshot = Arc::new(snapshot);
        self.publisher.send_replace(snapshot.clone());
        self.has_new_names = false;
        self.last_pass = Instant::now();
        Ok(snapshot)
    }

    fn configure(&mut self) {
        let wants_probe = self.tape.with(|it| it.wants_probe()).unwrap_or(false);
        let needs_hook = *self.needs_hook.borrow();
        let settings = PassSettings { wants_probe, needs_hook, ..*self.settings.lock() };
        self.calculator.configure(settings, &|key| self.tracker.has(key));
    }

    /// Programs that have been loaded again have new rings.
    fn follow_reload(&mut self) {
        let Some(alarms) = self.calculator.take_alarms() else { return };
        *self.alarms.lock() = Some(alarms);
        match Wakeup::new(self.calculator.wakeup()) {
            Ok(wakeup) => self.wakeup = wakeup,
            Err(error) => tracing::warn!("new cgroups wait for the next regular pass: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise the time that the files take would bend the rates around each slow turn.
    #[test]
    fn a_snapshot_is_dated_by_its_counters_and_not_by_the_end_of_its_pass() {
        let (at, mut tracker) = (Moment::now(), CgroupTracker::new("boot".into(), Duration::ZERO));

        let measured =
            measure(&mut tracker, || Ok(Pass { counted_at: Some(at), ..Pass::default() }));

        assert_eq!(measured.unwrap().snapshot.monotonic, at.monotonic);
    }
}
