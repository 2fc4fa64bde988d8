//! A made-up node that is recorded second by second, into a real store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cgwarden_common::model::{
    Bytes, CgroupPath, Health, Nanos, Notice, OomKill, PassPeaks, Readings, Record, Sample,
    Snapshot,
};
use serde_json::json;
use tempfile::TempDir;

use super::{Input, Millis, SECOND, Settings, Tape, Turn, Wait, time};
use crate::answers::{AnswerError, Question};
use crate::identity;
use crate::store::{Archive, Recording, Store};

pub const MIB: u64 = 1 << 20;

/// When it boots, by a clock that is right.
pub const EPOCH: Millis = 1_800_000_000 * SECOND;

/// What a cgroup does each second. Times are in milliseconds, and amounts in mebibytes.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub cpu: u64,
    pub quota: Option<u64>,
    pub throttled: u64,
    pub cpu_wait: u64,
    /// Who holds the CPU meanwhile.
    pub behind: Option<&'static str>,
    pub memory: u64,
    /// Between two passes.
    pub peak: u64,
    pub limit: Option<u64>,
    pub memory_wait: u64,
    pub refaulted: u64,
    pub max_events: u64,
    pub high_events: u64,
    pub io_wait: u64,
    pub written: u64,
}

pub struct Node {
    pub dir: TempDir,
    pub store: Store,
    pub tape: Tape,
    pub size: Bytes,
    /// Seconds since boot.
    pub uptime: u64,
    pub epoch: Millis,
    pub is_disk_full: bool,
    pub notices: Vec<Notice>,
    /// Each with its load, and its readings as of now and of the last turn.
    cgroups: BTreeMap<CgroupPath, (Load, Sample, Readings)>,
    news: Vec<Notice>,
    waits: Vec<Wait>,
    boot_id: String,
    has_written: bool,
    last_id: u64,
}

pub fn path(text: &str) -> CgroupPath {
    text.parse().unwrap()
}

fn tape(boot_id: &str) -> Tape {
    Tape::new(boot_id, Duration::from_secs(1), 4, Settings::default().lasting_pressure)
}

fn at_birth() -> Readings {
    let readings = json!({
        "cpu_usage_ns": 0, "cpu_source": "ebpf", "cpu_limit_millicores": "max", "cpu_periods": 0,
        "cpu_throttled_periods": 0, "cpu_throttled_ns": 0, "throttling_source": "ebpf",
        "memory_bytes": 0, "oom_kills": 0, "memory_source": "ebpf", "memory_anon_bytes": 0,
        "memory_file_bytes": 0, "memory_shmem_bytes": 0, "memory_reclaimable_bytes": 0,
        "memory_refaulted_bytes": 0, "memory_split_source": "cgroupfs", "cpu_pressure_some_ns": 0,
        "memory_pressure_some_ns": 0, "memory_pressure_full_ns": 0, "io_pressure_some_ns": 0,
        "pressure_source": "cgroupfs", "memory_max_events": 0, "memory_high_events": 0,
        "memory_events_source": "cgroupfs", "io_read_bytes": 0, "io_written_bytes": 0,
        "io_source": "cgroupfs", "memory_need_bytes": 0, "memory_hot_cache_bytes": 0,
        "memory_need_peak_bytes": 0, "memory_need_peak_error_bytes": 0, "memory_split_age_ns": 0,
        "memory_need_source": "cgroupfs",
    });
    serde_json::from_value(readings).unwrap()
}

fn advance(readings: &mut Readings, load: &Load) -> Option<()> {
    use cgwarden_common::model::Limit::{At, Unlimited};
    let millis = |count: u64| Nanos(count * 1_000_000);
    let cpu = readings.cpu.as_mut()?;
    (cpu.usage, cpu.rate) = (cpu.usage + millis(load.cpu), millis(load.cpu).per(millis(1_000)));
    let bandwidth = readings.bandwidth.as_mut()?;
    bandwidth.limit = load.quota.and_then(|it| millis(it).per(millis(1_000))).map_or(Unlimited, At);
    bandwidth.periods += load.quota.map_or(0, |_| 10);
    bandwidth.throttled_periods += if load.throttled > 0 { 10 } else { 0 };
    bandwidth.throttled += millis(load.throttled);
    let (memory, usage) = (readings.memory.as_mut()?, Bytes(load.memory * MIB));
    (memory.usage, memory.working_set) = (usage, Some(usage));
    memory.limit = Some(load.limit.map_or(Unlimited, |it| At(Bytes(it * MIB))));
    let need = readings.need.as_mut()?;
    memory.peak = memory.peak.max(Some(usage));
    (need.now, need.peak) = (usage, need.peak.max(usage));
    *readings.memory_split.as_mut()?.refaulted.as_mut()? += Bytes(load.refaulted * MIB);
    let pressure = readings.pressure.as_mut()?;
    pressure.cpu_some += millis(load.cpu_wait);
    pressure.memory_some += millis(load.memory_wait);
    *pressure.io_some.as_mut()? += millis(load.io_wait);
    let events = readings.memory_events.as_mut()?;
    events.max += load.max_events;
    *events.high.as_mut()? += load.high_events;
    readings.io.as_mut()?.written += Bytes(load.written * MIB);
    Some(())
}

impl Node {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), "boot").unwrap();
        store.set_synchronous(false).unwrap();
        let mut node = Self {
            store,
            dir,
            tape: tape("boot"),
            size: Settings::default().size,
            uptime: 100,
            epoch: EPOCH,
            is_disk_full: false,
            notices: Vec::new(),
            cgroups: BTreeMap::new(),
            news: Vec::new(),
            waits: Vec::new(),
            boot_id: "boot".into(),
            has_written: false,
            last_id: 0,
        };
        node.load("/");
        node.run(1);
        node
    }

    pub fn now(&self) -> Millis {
        self.epoch + self.uptime as Millis * SECOND
    }

    /// It makes the cgroup if need be.
    pub fn load(&mut self, cgroup: &str) -> &mut Load {
        let started_at = Some(time(self.now()));
        let new = || {
            self.last_id += 1;
            let (identity, readings) = (identity::of(&path(cgroup)).map(Arc::new), at_birth());
            let sample = Sample {
                identity,
                started_at,
                readings,
                ..Sample::new(path(cgroup), self.last_id)
            };
            (Load::default(), sample, readings)
        };
        &mut self.cgroups.entry(path(cgroup)).or_insert_with(new).0
    }

    /// It has a last moment of its load, of which only its record tells.
    pub fn remove(&mut self, cgroup: &str) {
        let (load, mut last, _) = self.cgroups.remove(&path(cgroup)).unwrap();
        advance(&mut last.readings, &load);
        (last.readings.pressure, last.readings.io) = (None, None);
        let (boot_id, ended_at) = (self.boot_id.clone(), time(self.now()));
        let record = Record {
            last,
            boot_id,
            ended_at,
            incomplete: false,
            oom_victims: Vec::new(),
            job: None,
        };
        self.store.keep(record.clone()).unwrap();
        self.news.push(Notice::Ended(record.into()));
    }

    /// At the limit of a cgroup, or else as the node runs out.
    pub fn kill(&mut self, victim: &str, limiting: Option<&str>) {
        let limit = limiting.map(|it| self.load(it).limit.unwrap() * MIB);
        let kill = json!({
            "at": time(self.now() + SECOND / 2), "cgroup": victim, "pid": self.uptime, "command": "app",
            "limiting_cgroup": limiting, "limit_bytes": limit,
        });
        self.news.push(Notice::OomKill(serde_json::from_value::<OomKill>(kill).unwrap().into()));
    }

    pub fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.advance();
            self.pass();
        }
    }

    fn advance(&mut self) {
        self.uptime += 1;
        for (waiter, (load, sample, _)) in &mut self.cgroups {
            advance(&mut sample.readings, load);
            let peak = Bytes(load.memory.max(std::mem::take(&mut load.peak)) * MIB);
            sample.pass_peaks = PassPeaks { memory: peak, need: peak };
            if let Some(holder) = load.behind.filter(|_| self.tape.wants_probe()) {
                let wait = |holder| Wait {
                    waiter: waiter.clone(),
                    holder,
                    time: Nanos(load.cpu_wait * 1_000_000),
                };
                self.waits.extend([wait(None), wait(Some(path(holder)))]);
            }
        }
    }

    fn pass(&mut self) {
        let is_turn = self.uptime % 10 == 1 || self.tape.unstored.epoch == 0;
        let seen = |(_, sample, at_turn): &mut (Load, Sample, Readings)| {
            if is_turn {
                *at_turn = sample.readings;
            }
            let mut readings = *at_turn;
            let Readings { cpu, bandwidth, memory, .. } = sample.readings;
            (readings.cpu, readings.bandwidth, readings.memory) = (cpu, bandwidth, memory);
            if sample.cgroup.is_root() {
                (readings.memory, readings.need) = (None, None);
            }
            Sample { readings, ..sample.clone() }
        };
        let (taken_at, monotonic) = (time(self.now()), Nanos(self.uptime * 1_000_000_000));
        let cgroups = self.cgroups.values_mut().map(seen).collect();
        let snapshot = Snapshot { taken_at, monotonic, cgroups, health: Health::default() };
        let turn = is_turn.then(|| Turn {
            waits: Some(std::mem::take(&mut self.waits)).filter(|it| !it.is_empty()),
        });
        let used: u64 = self.cgroups.values().map(|it| it.0.memory).sum();
        let memory = json!({ "memory_bytes": used * MIB, "memory_limit_bytes": 1024 * MIB, "memory_source": "procfs" });
        let node = is_turn.then(|| serde_json::from_value(memory).unwrap());
        self.tape
            .absorb(Input { snapshot: &snapshot, suspended: Nanos(0), turn, node }, &mut self.news);
        self.notices.extend(self.news.drain(..).filter(|it| !matches!(it, Notice::Ended(_))));
        self.store();
    }

    fn store(&mut self) {
        if !self.is_disk_full && !self.tape.unstored.items.is_empty() {
            let new = self.tape.unstored.clone();
            self.store
                .atomically(|| self.store.add_recording(&new, self.size, !self.has_written))
                .unwrap();
            self.tape.unstored.forget(&new);
            self.has_written = true;
        }
    }

    /// The daemon stops, and another starts so many seconds later.
    pub fn restart(&mut self, seconds: u64) {
        self.tape.close();
        self.store();
        (self.tape, self.has_written) = (tape(&self.boot_id), false);
        self.stall(seconds);
    }

    /// The cgroups go on, and no pass is made until then.
    pub fn stall(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.advance());
        self.cgroups.values_mut().for_each(|(_, sample, at_turn)| *at_turn = sample.readings);
        self.pass();
    }

    pub fn reboot(&mut self, seconds: u64) {
        self.tape.close();
        self.store();
        (self.epoch, self.uptime) = (self.now() + seconds as Millis * SECOND, 0);
        self.boot_id += "+";
        (self.tape, self.has_written) = (tape(&self.boot_id), false);
        self.cgroups.retain(|it, _| it.is_root());
        self.run(1);
    }

    pub fn read<T>(&self, read: impl FnOnce(&Recording) -> T) -> T {
        Archive(self.dir.path().into()).recording(self.tape.unstored_so_far(), read).unwrap()
    }

    /// About a name or a path.
    pub fn ask<T>(
        &self,
        answer: fn(&Recording, &Question) -> Result<T, AnswerError>,
        about: &str,
        mut question: Question,
    ) -> Result<T, AnswerError> {
        match about.parse() {
            Ok(cgroup) => question.cgroups.push(cgroup),
            Err(_) => question.name = Some(about.into()),
        }
        self.read(|recording| answer(recording, &question))
    }
}
