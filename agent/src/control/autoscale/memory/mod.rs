//! Watching an autoscaled container's memory: its threshold, its brake and its slack.

mod rescue;

use cgwarden_common::model::{Bytes, CgroupPath, Nanos, Resource, Sample};

use super::lending::Returning;
use super::pod_cgroup::{Repair, WORTH_COUNTING};
use crate::control::brakes::Holder;
use crate::control::{CgroupKey, Controller, Effect, Terms, Threshold, Timer};
use crate::policy::autoscale::{Brake, MEMORY_MARGIN, RescueMode, Slack, Trend, close_margin};
use crate::policy::need::{HotCache, cache_in_doubt};
use crate::policy::shrink::Footprint;

/// How long a container is held back for room that does not come. Then the kernel has its way.
const MAX_STALL: Nanos = Nanos(4_000_000_000);

/// How long it is held back at most, with the time that an owner takes to open or close it.
pub const MAX_STALL_WITH_OWNER: Nanos = Nanos(20_000_000_000);

/// How often memory is read while no alarm can be counted on: a workload that is held back hardly
/// runs, and a daemon that starts has no accounting yet.
const POLL_INTERVAL: Nanos = Nanos(100_000_000);

pub struct ScaledMemory {
    pub mode: RescueMode,
    pub limit: Bytes,
    pub grew_at: Option<Nanos>,
    pub limit_since: Nanos,
    /// While it needs more to live, and has not got it.
    pub short: Option<Short>,
    /// When it last wanted more, and what it could not do without then.
    pub last_want: Option<(Nanos, Bytes)>,
    /// How much more it lacks for its hot cache.
    pub cache_lacks: Bytes,
    pub returning: Option<Returning>,
    /// Whether it is the first to be killed if the node runs out. An earlier daemon may have made it so.
    pub is_first_victim: Option<bool>,
    pub victim_set_at: Nanos,
    hot: HotCache,
    above_brake_since: Option<Nanos>,
    /// Whether it has been reported to swap under this limit.
    swaps: bool,
    /// Whether a reading came while it could not be acted on.
    is_reading_due: bool,
    /// It was found open, and may have grown past its size. A brake would then starve it.
    pub may_be_ahead: bool,
    /// The threshold that the kernel programs have.
    watched: Option<Threshold>,
    pub slack: Slack,
    pub is_slow: bool,
    /// With a slow owner and no brake, it has to grow well ahead of need.
    pub trend: Option<Trend>,
    /// The lower limit that a slow owner may write at any moment.
    landing: Option<Bytes>,
    /// What counts against its limit without being its own, because its pod's limit is no higher.
    pub outside: Bytes,
    pub repair: Repair,
}

pub struct Short {
    pub since: Nanos,
    /// Its brake holds until then.
    pub until: Nanos,
    /// Or until then, while its owner has yet to answer.
    latest: Nanos,
    /// The least step that would serve it.
    pub lacks: Bytes,
    /// The capped cgroup that has no room for it, or the root. Absent if that is not the trouble.
    pub within: Option<CgroupPath>,
    alarm_at: Option<Nanos>,
}

impl ScaledMemory {
    fn new(now: Nanos, mode: RescueMode, limit: Bytes, slack: Slack, is_slow: bool) -> Self {
        Self {
            mode,
            limit,
            grew_at: None,
            limit_since: now,
            short: None,
            last_want: None,
            cache_lacks: Bytes(0),
            returning: None,
            is_first_victim: None,
            victim_set_at: now,
            hot: HotCache::default(),
            above_brake_since: None,
            swaps: false,
            is_reading_due: false,
            may_be_ahead: false,
            watched: None,
            slack,
            is_slow,
            trend: None,
            landing: None,
            outside: Bytes(0),
            repair: Repair::default(),
        }
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Nanos> {
        self.short
            .iter()
            .flat_map(|it| [it.until, it.latest])
            .chain(self.returning.map(|it| it.until))
    }

    /// What undoes the autoscaler's hold on it, besides lifting its brake.
    pub fn end(self, key: &CgroupKey) -> impl Iterator<Item = Effect> + use<> {
        let restore = self.is_first_victim.filter(|it| *it);
        let restore = restore.map(|_| Effect::SetFirstVictim(key.clone(), false));
        restore.into_iter().chain([Effect::Watch(key.clone(), None)])
    }

    /// What it has last asked for in vain.
    pub fn lacks(&self) -> Bytes {
        self.cache_lacks + self.short.as_ref().map_or(Bytes(0), |it| it.lacks)
    }

    /// What it lacks, for as long as its brake holds it for that.
    pub fn stall(&self, now: Nanos) -> Option<&Short> {
        self.short.as_ref().filter(|it| now < it.until && it.lacks > Bytes(0))
    }

    /// The limit that its threshold and its brake are set for.
    fn armed_limit(&self) -> Bytes {
        self.returning.map(|it| it.limit).or(self.landing).unwrap_or(self.limit)
    }

    fn threshold(&self) -> Bytes {
        self.mode.below(self.armed_limit()).threshold
    }

    /// Its own usage at which a `level` below its limit is reached.
    fn own_part(&self, level: Bytes) -> Bytes {
        level.saturating_sub(self.outside).max(Bytes(level.0 / 8))
    }
}

impl Controller {
    pub(in crate::control) fn rescue_mode(&self, cgroup: &CgroupPath) -> RescueMode {
        let brake = self.brake_of(cgroup).filter(|_| !self.brakes.has_failed(cgroup));
        brake.map_or(RescueMode::HeadStart, RescueMode::Brake)
    }

    /// The brake that a container can have. An owner's terms must be known first.
    fn brake_of(&self, cgroup: &CgroupPath) -> Option<Brake> {
        let capabilities = Some(self.capabilities(cgroup)).filter(|it| it.brake)?;
        let terms = self.state_of(cgroup).and_then(|it| it.terms);
        let terms = terms.or(capabilities.instant_raise.then(Terms::default))?;
        let awaits_owner = !capabilities.instant_raise;
        Some(Brake { awaits_owner, longest_delay: terms.longest_delay(), ..self.host.brake() })
    }

    /// A time for which to hold a container back, cut to what its watchdog or its probes allow.
    pub(super) fn cap_stall(&self, cgroup: &CgroupPath, time: Nanos) -> Nanos {
        self.state_of(cgroup).and_then(|it| it.terms).unwrap_or_default().cap_stall(time)
    }

    /// The cache that a cgroup is known to keep reading.
    pub(in crate::control) fn hot_cache(&self, cgroup: &CgroupPath) -> Bytes {
        let published =
            self.snapshot.as_ref().and_then(|it| Some(it.get(cgroup)?.readings.need?.hot));
        let own = self.autoscaler.memory(cgroup).map(|it| it.hot.amount(self.now));
        published.max(own).unwrap_or_default()
    }

    pub(super) fn sync_memory(&mut self, cgroup: &CgroupPath) {
        let now = self.now;
        let capabilities = self.capabilities(cgroup);
        let mode = self.rescue_mode(cgroup);
        let brake = self.brake_of(cgroup);
        // Its first brake replaces that of its start, which has allowed for this.
        let outside = self.outside(cgroup).filter(|it| it.0 >= WORTH_COUNTING).unwrap_or_default();
        self.sync_take_back(cgroup);
        let (Some(scaled), Some(container)) =
            (self.autoscaler.scaled.get_mut(cgroup), self.containers.get(cgroup))
        else {
            return;
        };
        let Some(limit) = scaled.limit(container, &Resource::Memory).map(Bytes) else {
            if let Some(old) = scaled.memory.take() {
                self.effects.extend(old.end(&scaled.key));
            }
            return self.brakes.want(cgroup, Holder::Autoscaler, None);
        };
        let is_open = container.spec().opening.is_some();
        let memory = scaled.memory.get_or_insert_with(|| {
            let slack = Slack::new(now, scaled.scaling.window);
            let new = ScaledMemory::new(now, mode, limit, slack, capabilities.is_slow);
            let is_reading_due = is_open || new.is_slow;
            ScaledMemory { may_be_ahead: is_open, is_reading_due, outside, ..new }
        });
        memory.mode = mode;
        memory.slack.grows_instantly = matches!(mode, RescueMode::Brake(it) if !it.awaits_owner);
        let has_trend = memory.is_slow && mode == RescueMode::HeadStart;
        memory.trend = has_trend.then(|| memory.trend.unwrap_or_default());
        let writing = container.operation().filter(|_| memory.is_slow && container.is_writing());
        let target =
            writing.and_then(|it| it.target.spec.size.limits.get(&Resource::Memory)?.amount());
        memory.landing = target.map(Bytes).filter(|it| *it < limit);
        if limit != memory.limit {
            memory.grew_at = (limit > memory.limit).then_some(now);
            (memory.limit, memory.limit_since, memory.swaps) = (limit, now, false);
            (memory.short, memory.returning, memory.above_brake_since) = (None, None, None);
            memory.cache_lacks = Bytes(0);
            memory.is_reading_due |= memory.may_be_ahead;
        }

        // At its ceiling there is nothing to buy time for, and a brake would only delay the kill.
        let can_grow = !scaled.scaling.is_ceiling(memory.armed_limit());
        let threshold = can_grow.then(|| Threshold {
            usage: memory.own_part(memory.threshold()),
            quiet_until: Nanos(0),
            needs_hook: mode == RescueMode::HeadStart && !is_open,
        });
        if std::mem::replace(&mut memory.watched, threshold) != threshold {
            self.effects.push(Effect::Watch(scaled.key.clone(), threshold));
        }
        let awaits_owner = is_open
            || !capabilities.instant_raise && container.operation().is_some()
            || capabilities.keeps_size && !self.pods.are_known();
        let holds = |it: &Short| now < it.until || awaits_owner && now < it.latest;
        let is_ahead = memory.may_be_ahead && !scaled.denials.contains_key(&Resource::Memory);
        let is_braked = can_grow && !is_ahead && memory.short.as_ref().is_none_or(holds);
        let high =
            brake.filter(|_| is_braked).map(|it| memory.own_part(it.high(memory.armed_limit())));
        self.brakes.want(cgroup, Holder::Autoscaler, high);
        if !container.is_writing()
            && container.operation().is_none_or(|it| !it.is_rescue)
            && std::mem::take(&mut memory.is_reading_due)
        {
            self.effects.push(Effect::ReadMemory(scaled.key.clone()));
        }
    }

    pub(in crate::control) fn read_memory(&mut self, cgroup: &CgroupPath) {
        let scaled = self.autoscaler.scaled.get(cgroup).filter(|it| it.memory.is_some());
        self.effects.extend(scaled.map(|it| Effect::ReadMemory(it.key.clone())));
    }

    /// Bridges the seconds between a daemon's start and its first snapshot.
    pub(in crate::control) fn poll_memory(&mut self) {
        if self.snapshot.is_none() && self.is_daemon() {
            let scaled = self.autoscaler.scaled.values().filter(|it| it.memory.is_some());
            self.effects.extend(scaled.map(|it| Effect::ReadMemory(it.key.clone())));
            self.timers.set(Timer::MemoryPoll, self.now + POLL_INTERVAL);
        }
    }

    pub(super) fn review_memory(&mut self, sample: &Sample) -> Option<()> {
        let hot = self.hot_cache(&sample.cgroup);
        let scaled = self.autoscaler.scaled.get_mut(&sample.cgroup)?;
        let readings = sample.readings.memory?;
        let memory = scaled.memory.as_mut()?;
        let is_due = readings.usage + memory.outside >= memory.threshold()
            || memory.short.is_some()
            || memory.trend.is_some();
        if is_due {
            self.effects.push(Effect::ReadMemory(scaled.key.clone()));
        }
        let split = sample.readings.memory_split;
        let inactive =
            readings.usage.saturating_sub(readings.working_set.unwrap_or(readings.usage));
        let at_peak = Footprint {
            usage: readings.window_peak.unwrap_or(readings.usage),
            cache: split.and_then(|it| it.reclaimable).unwrap_or(inactive),
            swapped: split.and_then(|it| it.swap).unwrap_or_default(),
        };
        let in_doubt = split.and_then(|it| cache_in_doubt(it.refaulted, it.mapped, it.reclaimable));
        let spared = hot.max(in_doubt.unwrap_or_default());
        let need = at_peak.need(spared) + memory.outside;
        memory.slack.observe(self.now, need.0);
        let covering = |margin| Some(memory.mode.limit_above(Bytes(memory.slack.cover(margin)?)));
        let roomy = covering(MEMORY_MARGIN)?;
        let needed =
            if memory.slack.grows_instantly { covering(close_margin(need))? } else { roomy };
        let unnoticed = memory.mode.limit_above(at_peak.usage + memory.outside);
        // Only the split tells which cache is in doubt. A new cgroup has none, nor has eBPF alone.
        let needed = if split.is_some() { needed } else { needed.max(unnoticed) };
        self.note_need(&sample.cgroup, roomy);
        if !is_due {
            self.choose_victim(&sample.cgroup, Footprint { usage: readings.usage, ..at_peak });
        }
        self.give_back(&sample.cgroup, &Resource::Memory, (needed.0, unnoticed.0))
    }
}
