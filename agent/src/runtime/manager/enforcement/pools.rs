//! `elastic`: watching each capped parent, and taking victims when it runs short.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cgwarden_common::model::{Bytes, CgroupPath, Resource};

use super::kill::{Fate, Killer, Verdict};
use super::ward::{Survey, Ward, cap, pinned};
use crate::kernel::host;
use crate::policy::enforcement::elastic::{Candidate, Marks};
use crate::policy::enforcement::{Excess, Mode};
use crate::runtime::guardian::Guardian;
use crate::store::EventKind;

/// The throttle buys seconds, so this is soon enough.
const INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

/// How often the parents are looked for again while the containers stay the same.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Pools {
    killer: Arc<Killer>,
    guardian: Guardian,
    cpus: u64,
    pools: BTreeMap<CgroupPath, Pool>,
}

/// A capped parent.
#[derive(Default)]
struct Pool {
    members: Vec<Ward>,
    /// Whether a throttle has been asked for, and if that failed.
    throttle: Option<Result<Bytes, ()>>,
    /// Whether it was short at the last look too. The kernel's counts of cache lag a little.
    was_short: bool,
}

impl Pools {
    pub fn new(killer: Arc<Killer>, guardian: Guardian) -> Self {
        Self { killer, guardian, cpus: host::cpus(), pools: BTreeMap::new() }
    }

    pub fn run(mut self) {
        let (mut known, mut surveyed_at) = (Vec::new(), Instant::now());
        loop {
            let mut wards = self.killer.node.wards();
            wards.retain(|ward| ward.mode() == Mode::Elastic);
            let is_due =
                wards != known || !wards.is_empty() && surveyed_at.elapsed() >= SURVEY_INTERVAL;
            if is_due {
                self.regroup(&wards);
                (known, surveyed_at) = (wards, Instant::now());
            }
            let mut pools = std::mem::take(&mut self.pools);
            for (parent, pool) in &mut pools {
                let high = self.tend(parent, pool);
                self.set_throttle(parent, pool, high, is_due);
            }
            pools.retain(|_, pool| !pool.members.is_empty());
            self.pools = pools;
            thread::sleep(if known.is_empty() { IDLE_INTERVAL } else { INTERVAL });
        }
    }

    fn regroup(&mut self, wards: &[Ward]) {
        let survey = Survey::new(self.killer.hierarchies());
        self.pools.values_mut().for_each(|pool| pool.members.clear());
        for ward in wards {
            if let Ok(parent) = survey.parent(ward) {
                self.pools.entry(parent).or_default().members.push(ward.clone());
            }
        }
    }

    /// Takes a victim if one is due. Returns the throttle that the parent is to have.
    fn tend(&self, parent: &CgroupPath, pool: &mut Pool) -> Option<Bytes> {
        let all = self.killer.hierarchies();
        let limit = cap(all, parent).filter(|_| !pool.members.is_empty())?;
        let marks = Marks::below(limit, self.cpus);

        // Fates are read first, so that a victim which counts as gone is gone from the usage too.
        let (mut dying, mut untouched, mut pretended) = (Vec::new(), Vec::new(), Bytes(0));
        for ward in &pool.members {
            match self.killer.fate(ward) {
                None => untouched.push(ward),
                Some(Fate::Dying | Fate::Hurried) => dying.push(ward),
                Some(Fate::Pretended) => pretended += pinned(all, &ward.cgroup).unwrap_or_default(),
                Some(Fate::Survived) => {}
            }
        }
        let usage = pinned(all, parent)?.saturating_sub(pretended);
        if usage >= marks.critical {
            dying.iter().for_each(|ward| self.killer.hurry(ward));
        }
        let is_short = usage >= marks.short && dying.is_empty();
        if !(std::mem::replace(&mut pool.was_short, is_short) && is_short) {
            return Some(marks.high);
        }

        // With nobody left to kill, a throttle would only stall what remains.
        let candidates = untouched.into_iter().filter_map(|it| Some((it, self.candidate(it)?)));
        let (victim, candidate) = candidates.max_by_key(|(_, candidate)| candidate.rank())?;
        pool.was_short = false;
        self.killer.condemn(victim, verdict(parent, limit, usage, &candidate));
        Some(marks.high)
    }

    fn candidate(&self, ward: &Ward) -> Option<Candidate> {
        let all = self.killer.hierarchies();
        let request = ward.spec.size.resolved().requests.get(&Resource::Memory);
        Some(Candidate {
            class: ward.spec.class,
            usage: pinned(all, &ward.cgroup).filter(|_| ward.is_populated(all))?,
            request: Bytes(request.unwrap_or(0)),
            cgroup_id: ward.id,
        })
    }

    /// With `again`, a throttle is renewed, as the parent's owner may have reset it.
    fn set_throttle(&self, parent: &CgroupPath, pool: &mut Pool, high: Option<Bytes>, again: bool) {
        match (high.filter(|_| !self.killer.is_dry_run()), pool.throttle) {
            (None, None) => {}
            (None, Some(_)) => {
                self.guardian.lift(parent);
                pool.throttle = None;
            }
            (Some(high), Some(last)) if !again && (last == Ok(high) || last.is_err()) => {}
            (Some(high), last) => {
                let outcome = self.guardian.throttle(parent, high);
                if let Err(error) = &outcome
                    && last != Some(Err(()))
                    && self.killer.hierarchies().contains(parent)
                {
                    let reason = format!("the OOM killer may act first in {parent}: {error}");
                    let readings = serde_json::json!({ "high_bytes": high });
                    self.killer.tell(EventKind::Failed, parent, reason, readings);
                }
                pool.throttle = Some(outcome.map(|()| high).map_err(drop));
            }
        }
    }
}

fn verdict(parent: &CgroupPath, limit: Bytes, usage: Bytes, victim: &Candidate) -> Verdict {
    Verdict {
        reason: format!(
            "{parent} holds {usage} of its {limit} apart from cache, and this is {}",
            victim.grounds()
        ),
        mode: Mode::Elastic,
        memory: Excess::Physical,
        limiting_cgroup: parent.clone(),
        limit_bytes: limit,
        usage_bytes: usage,
        own_usage_bytes: Some(victim.usage),
        own_request_bytes: Some(victim.request),
    }
}
