//! Runs a calculator on a thread of its own, and publishes what it finds.

mod final_record;
mod worker;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Nanos, Notice, Snapshot};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio::time::Instant;

use self::worker::{Reply, Request, Worker, measure, want_names};
use super::{Notices, SharedTape};
use crate::calculator::{
    self, Accounting, Births, Budget, CalculatorError, CgroupTracker, PassSettings,
};
use crate::identity;
use crate::kernel::bpf::{Alarms, Pins};
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::host;
use crate::kernel::wakeup::Wakeup;
use crate::owner::engine::EngineDirectory;
use crate::policy::pod::Pods;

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

/// A handle to the accounting, which ends when the last one is dropped.
#[derive(Clone)]
pub struct Observer {
    requests: mpsc::Sender<(Request, Reply)>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    notices: broadcast::Sender<Arc<[Notice]>>,
    alarms: Arc<Mutex<Option<Alarms>>>,
    settings: Arc<Mutex<PassSettings>>,
    needs_hook: watch::Sender<bool>,
    interval: Duration,
    boot_id: Arc<str>,
}

impl Observer {
    /// Makes the first pass before it returns.
    pub fn start(
        hierarchies: &Hierarchies,
        accounting: &Accounting,
        engines: EngineDirectory,
    ) -> Result<Self, ObserverError> {
        Self::resume(
            hierarchies,
            accounting,
            (Births::default(), None),
            watch::channel(Arc::default()).1,
            engines,
            SharedTape::default(),
        )
    }

    /// Starts with what an earlier agent knew and has left, and names the cgroups of `pods` and of `engines`.
    pub fn resume(
        hierarchies: &Hierarchies,
        accounting: &Accounting,
        (births, pins): (Births, Option<Pins>),
        mut pods: watch::Receiver<Arc<Pods>>,
        engines: EngineDirectory,
        tape: SharedTape,
    ) -> Result<Self, ObserverError> {
        let mut calculator = calculator::open(hierarchies, accounting, pins)?;
        let boot_id = host::boot_id()?;
        let mut tracker = CgroupTracker::new(boot_id.clone(), accounting.peak_window)
            .knowing(identity::of, births);
        let mut first = measure(&mut tracker, || calculator.pass())?;
        tape.absorb(&first.snapshot, first.turn.take(), &mut first.notices);
        want_names(&engines, &first.snapshot, &[]);
        let interval = accounting.interval;
        let alarms = Arc::new(Mutex::new(calculator.take_alarms()));
        let settings = PassSettings {
            hook_budget: accounting.hook_budget,
            stored_until: Nanos(0),
            wants_probe: false,
            needs_hook: false,
        };
        let settings = Arc::new(Mutex::new(settings));
        let (requests, inbox) = mpsc::channel(64);
        let (publisher, snapshots) = watch::channel(Arc::new(first.snapshot));
        let notices = broadcast::Sender::new(BACKLOG);
        let needs_hook = watch::Sender::new(false);

        let (wakeup, runtime) = Wakeup::with_runtime(calculator.wakeup())?;
        pods.mark_changed();
        let worker = Worker {
            calculator,
            tracker,
            pods,
            containers: engines.known(),
            has_new_names: false,
            engines,
            tape,
            publisher,
            notices: notices.clone(),
            wakeup,
            alarms: Arc::clone(&alarms),
            settings: Arc::clone(&settings),
            needs_hook: needs_hook.subscribe(),
            unsent: first.notices,
            last_pass: Instant::now(),
        };
        std::thread::Builder::new()
            .name("observer".into())
            .spawn(move || runtime.block_on(worker.run(inbox, interval)))?;
        Ok(Self {
            requests,
            snapshots,
            notices,
            alarms,
            settings,
            needs_hook,
            interval,
            boot_id: boot_id.into(),
        })
    }

    /// A snapshot that was begun after this call.
    pub async fn fresh(&self) -> Result<Arc<Snapshot>, ObserverError> {
        self.fresh_within(&[CgroupPath::root()]).await
    }

    /// Like [`Self::fresh`], for these cgroups and their descendants. It may lack all others.
    pub async fn fresh_within(&self, roots: &[CgroupPath]) -> Result<Arc<Snapshot>, ObserverError> {
        self.ask(Request::Fresh(roots.to_vec())).await
    }

    async fn ask(&self, request: Request) -> Result<Arc<Snapshot>, ObserverError> {
        let (reply, answer) = oneshot::channel();
        self.requests.send((request, reply)).await.map_err(|_| ObserverError::Stopped)?;
        Ok(answer.await.map_err(|_| ObserverError::Stopped)??)
    }

    /// The calculator's thresholds on memory, once for each load of its programs. New ones are
    /// here before that load's first snapshot, and watch nothing yet. Earlier ones raise no more
    /// alarms, nor do any while a snapshot has a `fallback`.
    pub fn take_alarms(&self) -> Option<Alarms> {
        self.alarms.lock().take()
    }

    /// Where to say whether a threshold needs the hook.
    pub fn needs_hook(&self) -> watch::Sender<bool> {
        self.needs_hook.clone()
    }

    pub fn set_hook_budget(&self, budget: Budget) {
        self.settings.lock().hook_budget = budget;
    }

    /// Lets the kernel forget what the passes up to this one have reported.
    pub fn note_stored(&self, snapshot: &Snapshot) {
        self.settings.lock().stored_until = snapshot.monotonic;
    }

    pub fn latest(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// By how much the next pass is overdue.
    pub fn lateness(&self) -> Duration {
        host::monotonic().saturating_sub(self.latest().monotonic + self.interval.into()).into()
    }

    /// Changes after each whole pass. Under eBPF one follows soon after a cgroup is made or removed,
    /// unless by `run`.
    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.clone()
    }

    /// What happens from now on, one batch for each pass. It is sent before the pass's snapshot.
    pub fn notices(&self) -> Notices {
        Notices::new(self.notices.subscribe())
    }
}
