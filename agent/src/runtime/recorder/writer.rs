//! Writes a pass to the store, in one transaction. What cannot be written waits for a later one.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cgwarden_common::model::{CgroupPath, Identity, Nanos, Notice, Record, Sample, Snapshot};
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use super::backlog::{Backlog, event};
use crate::kernel::host;
use crate::policy::engine::EngineContainers;
use crate::policy::pod::Pods;
use crate::policy::{Backoff, Retry};
use crate::runtime::Notices;
use crate::store::{Store, StoreError};

/// How often the readings of the living are brought up to date.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

/// A transaction writes a dozen pages however little it holds. So while cgroups keep coming and going there
/// is one in each of these, after a burst of some that do not wait.
pub const WRITE_INTERVAL: Duration = Duration::from_secs(4);
const WRITE_BURST: u32 = 30;
const MAX_HELD_BACK: usize = 256;

const MAX_UNNAMED: usize = 256;

pub const AFTER_FAILURE: Backoff = Backoff::seconds(1, 16);

pub struct RecordWriter {
    noted: FxHashMap<(CgroupPath, u64), Noted>,
    last_round: Instant,
    pods: watch::Receiver<Arc<Pods>>,
    /// The pods as they were when the records were last named.
    named_from: Arc<Pods>,
    containers: watch::Receiver<Arc<EngineContainers>>,
    /// The latest records of containers that ended before their engine had named them.
    unnamed: VecDeque<Record>,
    pub backlog: Backlog,
    /// Until when the writes so far would have taken, at one in each interval.
    paced_until: Instant,
    pub is_holding_back: bool,
    retry: Retry,
}

/// What a cgroup's checkpoint says, as far as that decides when to renew it.
struct Noted {
    cpu: Option<Nanos>,
    oom_kills: Option<u64>,
    identity: Option<Arc<Identity>>,
    /// A pass can find a cgroup before its birth has been reported.
    has_start: bool,
    /// Whether the cgroup has been seen since the last round of checkpoints.
    seen: bool,
}

impl Noted {
    fn of(sample: &Sample) -> Self {
        let cpu = sample.readings.cpu.map(|cpu| cpu.usage);
        let oom_kills = sample.readings.memory.and_then(|it| it.oom_kills);
        let has_start = sample.started_at.is_some();
        Self { cpu, oom_kills, identity: sample.identity.clone(), has_start, seen: true }
    }
}

fn key(sample: &Sample) -> (CgroupPath, u64) {
    (sample.cgroup.clone(), sample.cgroup_id)
}

impl RecordWriter {
    pub fn new<'a>(
        pods: watch::Receiver<Arc<Pods>>,
        containers: watch::Receiver<Arc<EngineContainers>>,
        checkpointed: impl Iterator<Item = &'a Sample>,
    ) -> Self {
        Self {
            noted: checkpointed.map(|sample| (key(sample), Noted::of(sample))).collect(),
            last_round: Instant::now(),
            pods,
            named_from: Arc::default(),
            containers,
            unnamed: VecDeque::new(),
            backlog: Backlog::default(),
            paced_until: Instant::now(),
            is_holding_back: false,
            retry: Retry::default(),
        }
    }

    /// Stores the notices that have come, and the checkpoints that are due: all, if this is the last.
    pub fn write(&mut self, store: &Store, now: &Snapshot, notices: &mut Notices, is_last: bool) {
        self.backlog.collect(notices);
        if !is_last && !self.retry.is_due(host::monotonic()) {
            return;
        }
        self.name_late(store);
        let is_round = is_last || self.last_round.elapsed() >= CHECKPOINT_INTERVAL;
        let living = now.cgroups.iter().filter(|sample| !sample.cgroup.is_root());
        let due: Vec<_> = living.filter(|sample| self.is_due(sample, is_round)).collect();
        let pods = self.pods.borrow().clone();
        let to_name = self.pods_to_name(&pods);
        let has_news =
            !self.backlog.waiting.is_empty() || self.backlog.lost_passes > 0 || !to_name.is_empty();
        let is_due = is_round || !due.is_empty() || has_news;
        let has_event = self.backlog.waiting.iter().any(|it| !matches!(it, Notice::Ended(_)));
        let may_wait = !is_round && !has_event && self.backlog.waiting.len() < MAX_HELD_BACK;
        let began = Instant::now();
        let latest = began + WRITE_BURST * WRITE_INTERVAL;
        self.is_holding_back = is_due && may_wait && self.paced_until > latest;
        if !is_due || self.is_holding_back {
            return;
        }
        self.paced_until = self.paced_until.clamp(began, latest) + WRITE_INTERVAL;
        // In one transaction, a page that is freed and filled again is written once. Where that may fail,
        // expiry goes first and by itself, since it may free the room that the rest needs.
        let is_apart = is_last || self.retry.has_failed();
        let expire_apart = || if is_apart { store.atomically(|| store.expire()) } else { Ok(()) };
        let expired = store.set_synchronous(true).and_then(|()| expire_apart());
        let written = store.atomically(|| {
            if !is_apart {
                store.expire()?;
            }
            self.transact(store, now, &due, is_round)?;
            to_name.iter().try_for_each(|uid| store.name_records(uid, |it| pods.name(it)))
        });
        if written.is_ok() {
            self.named_from = pods;
            self.advance(&due, is_round);
        }
        if let Err(error) = written.and(expired) {
            if !self.retry.has_failed() || is_last {
                tracing::error!("records and events are not being stored: {error}");
            }
            self.retry.fail(host::monotonic(), AFTER_FAILURE);
        } else {
            self.retry = Retry::default();
        }
    }

    /// One that cannot be named now keeps its id for a name.
    fn name_late(&mut self, store: &Store) {
        let containers = self.containers.borrow().clone();
        self.unnamed.retain_mut(|record| {
            let Some(named) = record.last.identity.as_deref().and_then(|it| containers.name(it))
            else {
                return true;
            };
            record.last.identity = Some(Arc::new(named));
            store.rename(record).is_err()
        });
    }

    /// A record never waits for its name. It gets that when its pod next changes, if need be.
    fn pods_to_name(&self, pods: &Pods) -> BTreeSet<String> {
        let known = &self.named_from.by_uid;
        let changed = pods.by_uid.iter().filter_map(|(uid, pod)| {
            known.get(uid).is_none_or(|before| !Arc::ptr_eq(before, pod)).then_some(uid)
        });
        let ended = self.backlog.waiting.iter().filter_map(|notice| match notice {
            Notice::Ended(record) => Some(&record.last.identity.as_ref()?.pod.as_ref()?.uid),
            _ => None,
        });
        changed.chain(ended).cloned().collect()
    }

    /// A new cgroup, its start, its name and an OOM kill are noted at once, and mere work in the next round.
    fn is_due(&mut self, sample: &Sample, is_round: bool) -> bool {
        let Some(noted) = self.noted.get_mut(&key(sample)) else { return true };
        noted.seen = true;
        let now = Noted::of(sample);
        now.oom_kills != noted.oom_kills
            || now.identity != noted.identity
            || now.has_start && !noted.has_start
            || is_round && now.cpu != noted.cpu
    }

    fn transact(
        &self,
        store: &Store,
        now: &Snapshot,
        due: &[&Sample],
        is_round: bool,
    ) -> Result<(), StoreError> {
        // The notices may be newer than the snapshot, so they come second.
        due.iter().try_for_each(|sample| store.checkpoint(sample))?;
        for notice in &self.backlog.waiting {
            match notice {
                Notice::Ended(record) => store.keep(Record::clone(record))?,
                Notice::OomKill(kill) if store.has_kill(kill)? => {}
                _ => event(notice).map_or(Ok(()), |event| store.record_unlogged(event))?,
            }
        }
        self.backlog.loss().map_or(Ok(()), |event| store.record_unlogged(event))?;
        // These went without a record, as a cgroup does that is renamed.
        for ((cgroup, id), _) in self.noted.iter().filter(|(_, noted)| is_round && !noted.seen) {
            store.drop_checkpoint(cgroup, *id)?;
        }
        store.set_heartbeat(now.taken_at)
    }

    /// Takes note of what has been stored.
    fn advance(&mut self, due: &[&Sample], is_round: bool) {
        self.noted.extend(due.iter().map(|sample| (key(sample), Noted::of(sample))));
        for notice in std::mem::take(&mut self.backlog.waiting) {
            if let Notice::Ended(record) = notice {
                self.noted.remove(&key(&record.last));
                if record.last.identity.as_ref().is_some_and(|it| it.awaits_engine()) {
                    self.unnamed.truncate(MAX_UNNAMED - 1);
                    self.unnamed.push_front(*record);
                }
            }
        }
        if let Some(loss) = self.backlog.loss() {
            loss.log();
        }
        self.backlog.lost_passes = 0;
        if is_round {
            self.noted.retain(|_, noted| std::mem::take(&mut noted.seen));
            self.last_round = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_start_that_is_reported_late_is_checkpointed_at_once() {
        let early = Sample::new("/new".parse().unwrap(), 7);
        let late = Sample { started_at: Some(Timestamp::UNIX_EPOCH), ..early.clone() };
        let (pods, containers) = (watch::channel(<_>::default()), watch::channel(<_>::default()));
        let mut writer = RecordWriter::new(pods.1, containers.1, [&early].into_iter());

        assert!(!writer.is_due(&early, false));
        assert!(writer.is_due(&late, false));
    }
}
