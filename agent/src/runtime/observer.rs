//! Runs a calculator on a thread of its own, and publishes what it finds.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{Notice, Snapshot};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::Notices;
use crate::calculator::{self, Accounting, Births, Calculator, CalculatorError, CgroupTracker};
use crate::identity;
use crate::kernel::bpf::Alarms;
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::host::{self, Moment};
use crate::kernel::wakeup::Wakeup;
use crate::policy::pod::Pods;

/// News brings the next pass forward, but a storm of it gets no more than about 5% of a core.
const MIN_GAP: Duration = Duration::from_millis(20);
const GAP_PER_DRAIN_TIME: u32 = 20;

/// How many passes' notices a subscriber may fall behind by.
const BACKLOG: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ObserverError {
    #[error(transparent)]
    Calculator(#[from] CalculatorError),
    /// One pass answers all who were waiting for it.
    #[error(transparent)]
    Pass(#[from] Arc<CalculatorError>),
    #[error("cannot read the boot id: {0}")]
    BootId(#[from] procfs::ProcError),
    #[error("cannot start the accounting thread: {0}")]
    Start(#[from] io::Error),
    #[error("the accounting has stopped")]
    Stopped,
}

type Reply = oneshot::Sender<Result<Arc<Snapshot>, Arc<CalculatorError>>>;

/// A handle to the accounting, which ends when the last one is dropped.
#[derive(Clone)]
pub struct Observer {
    requests: mpsc::Sender<Reply>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    notices: broadcast::Sender<Arc<[Notice]>>,
    alarms: Arc<Mutex<Option<Alarms>>>,
    interval: Duration,
}

impl Observer {
    /// Makes the first pass before it returns.
    pub fn start(
        hierarchies: &Hierarchies,
        accounting: &Accounting,
    ) -> Result<Self, ObserverError> {
        Self::resume(hierarchies, accounting, Births::default(), watch::channel(Arc::default()).1)
    }

    /// Starts with what an earlier agent knew, and names the cgroups of `pods`.
    pub fn resume(
        hierarchies: &Hierarchies,
        accounting: &Accounting,
        births: Births,
        mut pods: watch::Receiver<Arc<Pods>>,
    ) -> Result<Self, ObserverError> {
        let mut calculator = calculator::open(hierarchies, accounting)?;
        let mut tracker = CgroupTracker::new(host::boot_id()?, accounting.peak_window)
            .knowing(identity::of, births);
        let (interval, alarms) =
            (accounting.interval, Arc::new(Mutex::new(calculator.take_alarms())));
        let (first, early_notices) = measure(calculator.as_mut(), &mut tracker)?;
        let (requests, inbox) = mpsc::channel(64);
        let (publisher, snapshots) = watch::channel(first);
        let notices = broadcast::Sender::new(BACKLOG);

        let (wakeup, runtime) = Wakeup::with_runtime(calculator.wakeup())?;
        pods.mark_changed();
        let worker = Worker {
            calculator,
            tracker,
            pods,
            publisher,
            notices: notices.clone(),
            unsent: early_notices,
        };
        std::thread::Builder::new()
            .name("observer".into())
            .spawn(move || runtime.block_on(worker.run(inbox, wakeup, interval)))?;
        Ok(Self { requests, snapshots, notices, alarms, interval })
    }

    /// A snapshot that was begun after this call.
    pub async fn fresh(&self) -> Result<Arc<Snapshot>, ObserverError> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(reply).await.map_err(|_| ObserverError::Stopped)?;
        Ok(answer.await.map_err(|_| ObserverError::Stopped)??)
    }

    /// The calculator's thresholds on memory, if it has any. Only the first caller gets them.
    pub fn take_alarms(&self) -> Option<Alarms> {
        self.alarms.lock().take()
    }

    pub fn latest(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// By how much the next pass is overdue.
    pub fn lateness(&self) -> Duration {
        host::monotonic().saturating_sub(self.latest().monotonic + self.interval.into()).into()
    }

    /// Changes after each pass. Under eBPF one follows soon after a cgroup is made or removed.
    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.clone()
    }

    /// What happens from now on, one batch for each pass. It is sent before the pass's snapshot.
    pub fn notices(&self) -> Notices {
        Notices::new(self.notices.subscribe())
    }
}

fn measure(
    calculator: &mut dyn Calculator,
    tracker: &mut CgroupTracker,
) -> Result<(Arc<Snapshot>, Vec<Notice>), CalculatorError> {
    let began = host::monotonic();
    let pass = calculator.pass()?;
    let at = pass.counted_at.unwrap_or_else(Moment::now);
    let (mut snapshot, notices) = tracker.absorb(pass, at);
    snapshot.health.drain_time = host::monotonic().saturating_sub(began);
    Ok((Arc::new(snapshot), notices))
}

struct Worker {
    calculator: Box<dyn Calculator>,
    tracker: CgroupTracker,
    pods: watch::Receiver<Arc<Pods>>,
    publisher: watch::Sender<Arc<Snapshot>>,
    notices: broadcast::Sender<Arc<[Notice]>>,
    /// Those of the first pass, which nobody could subscribe to in time.
    unsent: Vec<Notice>,
}

impl Worker {
    async fn run(mut self, mut inbox: mpsc::Receiver<Reply>, wakeup: Wakeup, interval: Duration) {
        let mut last_pass = Instant::now();
        loop {
            let drain_time = Duration::from(self.publisher.borrow().health.drain_time);
            let soon = (drain_time * GAP_PER_DRAIN_TIME).max(MIN_GAP).min(interval);
            let gap = if self.calculator.has_news() { soon } else { interval };
            tokio::select! {
                request = inbox.recv() => {
                    let Some(reply) = request else { return };
                    let others = Vec::from_iter(std::iter::from_fn(|| inbox.try_recv().ok()));
                    self.calculator.be_thorough();
                    let outcome = self.pass().map_err(Arc::new);
                    // An asker may have given up.
                    others.into_iter().chain([reply]).for_each(|it| drop(it.send(outcome.clone())));
                }
                () = sleep_until(last_pass + gap) => {
                    if let Err(error) = self.pass() {
                        tracing::error!("a pass failed, so the last snapshot stands: {error}");
                    }
                }
                () = wakeup.fired() => continue,
            }
            last_pass = Instant::now();
        }
    }

    fn pass(&mut self) -> Result<Arc<Snapshot>, CalculatorError> {
        if self.pods.has_changed().unwrap_or(false) {
            self.tracker.learn_of(self.pods.borrow_and_update().clone());
        }
        let (snapshot, notices) = measure(self.calculator.as_mut(), &mut self.tracker)?;
        let notices: Arc<[Notice]> = self.unsent.drain(..).chain(notices).collect();
        if !notices.is_empty() {
            // This fails only when nobody listens.
            let _ = self.notices.send(notices);
        }
        self.publisher.send_replace(snapshot.clone());
        Ok(snapshot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calculator::Pass;

    struct CountedAt(Moment);

    impl Calculator for CountedAt {
        fn pass(&mut self) -> Result<Pass, CalculatorError> {
            Ok(Pass { counted_at: Some(self.0), ..Pass::default() })
        }
    }

    /// Otherwise the time that the files take would bend the rates around each slow turn.
    #[test]
    fn a_snapshot_is_dated_by_its_counters_and_not_by_the_end_of_its_pass() {
        let (at, mut tracker) = (Moment::now(), CgroupTracker::new("boot".into(), Duration::ZERO));

        let (snapshot, _) = measure(&mut CountedAt(at), &mut tracker).unwrap();

        assert_eq!(snapshot.monotonic, at.monotonic);
    }
}
