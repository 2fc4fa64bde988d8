//! The recording in memory, as the daemon's threads share it.

use std::sync::Arc;

use cgwarden_common::model::{
    Bytes, CgroupPath, Limit, Memory, Notice, Readings, Snapshot, Source,
};
use parking_lot::Mutex;

use crate::kernel::meminfo::Meminfo;
use crate::kernel::{host, pressure};
use crate::recording::{Input, Tape, Turn};

/// A handle, which is empty in an agent that does not record. Nobody holds it over any I/O.
#[derive(Clone, Default)]
pub struct SharedTape(Option<Arc<Shared>>);

struct Shared {
    tape: Mutex<Tape>,
    /// Those that were set or lifted since the last pass. They are apart, so that no rescue waits for the tape.
    brakes: Mutex<Vec<(CgroupPath, Option<Bytes>)>>,
}

impl std::fmt::Debug for SharedTape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SharedTape").field(&self.is_on()).finish()
    }
}

impl SharedTape {
    pub fn new(tape: Tape) -> Self {
        Self(Some(Arc::new(Shared { tape: Mutex::new(tape), brakes: Mutex::default() })))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Tape) -> T) -> Option<T> {
        self.0.as_ref().map(|it| work(&mut it.tape.lock()))
    }

    pub(super) fn note_brake(&self, cgroup: &CgroupPath, high: Option<Bytes>) {
        if let Some(shared) = &self.0 {
            shared.brakes.lock().push((cgroup.clone(), high));
        }
    }

    /// Records a whole pass.
    pub(super) fn absorb(
        &self,
        snapshot: &Snapshot,
        turn: Option<Turn>,
        notices: &mut Vec<Notice>,
    ) {
        let Some(shared) = &self.0 else { return };
        let has_kill = || notices.iter().any(|it| matches!(it, Notice::OomKill(_)));
        let node = (turn.is_some() || has_kill()).then(node);
        let brakes = std::mem::take(&mut *shared.brakes.lock());
        let mut tape = shared.tape.lock();
        brakes.into_iter().for_each(|(cgroup, high)| tape.set_brake(cgroup, high));
        tape.absorb(Input { snapshot, suspended: host::suspended(), turn, node }, notices);
    }
}

fn node() -> Readings {
    let mut readings = Readings::default();
    readings.pressure = pressure::of_node();
    readings.memory = Meminfo::read().map(|it| Memory {
        limit: Some(Limit::At(it.total)),
        ..Memory::new(it.total.saturating_sub(it.available), Source::Procfs)
    });
    readings
}
