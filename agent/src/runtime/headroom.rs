//! Follows the use of the node as a whole, and reports its headroom.
//!
//! The node is the machine, with all that runs on it, unless the agent looks only at a subtree.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{Bytes, Millicores, Resource, Snapshot};
use parking_lot::Mutex;

use super::{AgentError, ControlHandle, Observer};
use crate::control::{Controller, Role};
use crate::kernel::cgroupfs::{Hierarchies, Version};
use crate::kernel::host;
use crate::kernel::load::{self, MemoryUse};
use crate::policy::headroom::{Headroom, MEASURED, Reading, Recent};
use crate::policy::vector::Vector;

/// For how long a command measures when no daemon has.
const COMMAND_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct HeadroomTracker {
    control: ControlHandle,
    observer: Observer,
    recent: Arc<Mutex<Recent>>,
}

impl HeadroomTracker {
    pub fn new(control: ControlHandle, observer: Observer) -> Self {
        let recent = Recent::new(control.setup().config.borrow().accounting.peak_window);
        Self { control, observer, recent: Arc::new(Mutex::new(recent)) }
    }

    /// Takes note of each pass, for as long as there are any.
    pub async fn follow(self) {
        let mut snapshots = self.observer.snapshots();
        snapshots.mark_changed();
        while snapshots.changed().await.is_ok() {
            if let Ok(allocation) = self.allocation().await {
                self.observe(&self.observer.latest(), &allocation);
            }
        }
    }

    pub async fn report(&self) -> Result<Headroom, AgentError> {
        let allocation = self.allocation().await?;
        if self.control.setup().role == Role::Command {
            self.observe(&*self.observer.fresh().await?, &allocation);
            tokio::time::sleep(COMMAND_INTERVAL).await;
            self.observe(&*self.observer.fresh().await?, &allocation);
        }
        let capacity = MEASURED.map(|of| allocation.capacity.amount(&of));
        let whole = match self.hierarchies().subtree().is_root() {
            true => [host::cpu_capacity().0, host::memory_capacity().0],
            false => capacity,
        };
        let snapshot = self.observer.latest();
        let now = host::monotonic();
        let recent = self.recent.lock();
        let (cpu, memory) = allocated(&allocation);
        let peaks =
            [recent.peak_cpu(cpu).map(|it| it.0), recent.peak_memory(memory).map(|it| it.0)];
        let unused = |of: usize| {
            Some((MEASURED[of].clone(), whole[of].saturating_sub(peaks[of]?).min(capacity[of])))
        };
        let margin = |memory: MemoryUse| Bytes(whole[1]).saturating_sub(memory.working_set);
        Ok(Headroom {
            age: now.saturating_sub(recent.last_at().unwrap_or(snapshot.monotonic)),
            unused: (0..MEASURED.len()).filter_map(unused).collect(),
            eviction_margin: self.memory_use(&snapshot).map(margin),
            cpu_pressure: self.pressure(&Resource::Cpu),
            memory_pressure: self.pressure(&Resource::Memory),
            pending_history: recent.pending_history(now).into(),
            free_pods: self.control.setup().pods().borrow().free_slots(),
            ..allocation
        })
    }

    /// The headroom by requests alone. Anyone may ask a daemon, so that opens no store for it.
    async fn allocation(&self) -> Result<Headroom, AgentError> {
        match self.control.setup().role {
            Role::Command => self.control.query(Controller::allocation).await,
            _ => self.control.peek(Controller::allocation).await.ok_or(AgentError::NoLedger),
        }
    }

    fn observe(&self, snapshot: &Snapshot, allocation: &Headroom) {
        let top = snapshot.get(self.hierarchies().subtree());
        let (allocated_cpu, allocated_memory) = allocated(allocation);
        let reading = Reading {
            at: snapshot.monotonic,
            cpu_time: top.and_then(|top| top.readings.cpu).map(|cpu| cpu.usage),
            memory: self.memory_use(snapshot).map(|memory| memory.held),
            allocated_cpu,
            allocated_memory,
            pending: allocation.pending,
        };
        self.recent.lock().observe(reading);
    }

    fn memory_use(&self, snapshot: &Snapshot) -> Option<MemoryUse> {
        let top = self.hierarchies().subtree();
        if top.is_root() {
            return load::memory_use();
        }
        let memory = snapshot.get(top)?.readings.memory?;
        let working_set = memory.working_set.unwrap_or(memory.usage);
        Some(MemoryUse { held: working_set, working_set })
    }

    fn pressure(&self, resource: &Resource) -> Option<f64> {
        let top = self.hierarchies().subtree();
        load::pressure(&if top.is_root() {
            PathBuf::from(format!("/proc/pressure/{resource}"))
        } else {
            let unified = self.hierarchies().all().iter().find(|it| it.version == Version::V2)?;
            unified.dir(top).path().join(format!("{resource}.pressure"))
        })
    }

    fn hierarchies(&self) -> &Hierarchies {
        &self.control.setup().hierarchies
    }
}

fn allocated(Headroom { capacity, unallocated, .. }: &Headroom) -> (Millicores, Bytes) {
    let [cpu, memory] =
        MEASURED.map(|of| capacity.amount(&of).saturating_sub(unallocated.amount(&of)));
    (Millicores(cpu), Bytes(memory))
}
