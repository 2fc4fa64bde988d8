//! The program that counts run-queue waits: attaching it, and reading what it has counted.

use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData, PerCpuArray};
use aya::programs::links::FdLink;
use cgwarden_common::maps::{HookWork, WaitKey};
use cgwarden_common::model::Nanos;
use rustc_hash::FxHashMap;

use super::error::Attempt;
use super::hook::read_work;
use super::{BpfError, Programs, load, take_map};

pub const PROBE: &str = "sched_switch";

pub struct Probe {
    session: Array<MapData, u64>,
    work: PerCpuArray<MapData, [u64; 2]>,
    counters: [HashMap<MapData, [u64; 2], u64>; 2],
    /// What they held when they were last read.
    read: FxHashMap<[u64; 2], u64>,
    link: Option<FdLink>,
}

impl Probe {
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self, BpfError> {
        Ok(Self {
            session: take_map(ebpf, "SESSION")?,
            work: take_map(ebpf, "PROBE_WORK")?,
            counters: [take_map(ebpf, "WAITS")?, take_map(ebpf, "BLAME")?],
            read: FxHashMap::default(),
            link: None,
        })
    }
}

impl Programs {
    pub fn is_probe_attached(&self) -> bool {
        self.probe.link.is_some()
    }

    pub fn set_probe(&mut self, is_attached: bool) -> Result<(), BpfError> {
        if !is_attached {
            self.probe.link = None;
        } else if self.probe.link.is_none() {
            let session = &mut self.probe.session;
            let next = session.get(&0, 0).and_then(|last| session.set(0, last + 1, 0));
            next.attempting("reset the probe")?;
            self.probe.link = Some(load::attach_typed(&mut self.ebpf, PROBE)?);
        }
        Ok(())
    }

    /// What it has done on each CPU.
    pub fn probe_work(&self) -> Result<Vec<HookWork>, BpfError> {
        read_work(&self.probe.work).attempting("read the probe's counters")
    }

    /// The waits since the last call. Only a counter that stands still is deleted, since one that
    /// is in use would lose what is added meanwhile.
    pub fn take_waits(&mut self) -> Vec<(WaitKey, Nanos)> {
        let (before, mut waits) = (std::mem::take(&mut self.probe.read), Vec::new());
        for counters in &mut self.probe.counters {
            for (key, total) in Vec::from_iter(counters.iter().flatten()) {
                let more = total.saturating_sub(before.get(&key).copied().unwrap_or(0));
                if more > 0 {
                    waits.push((bytemuck::cast(key), Nanos(more)));
                }
                if more > 0 || counters.remove(&key).is_err() {
                    self.probe.read.insert(key, total);
                }
            }
        }
        waits
    }
}
