//! Random mixes of managed and unmanaged load, on a node of 1 GiB whose kernel kills.

use cgwarden_common::model::{CgroupPath, Nanos, Resource};
use proptest::collection::vec;
use proptest::prelude::*;

use super::kernel::Kernel;
use super::{MIB, World, path};

const NODE: u64 = 1_024;
const RESERVE: u64 = 64;
const OWN_LIMIT: u64 = 32;
const TICK: Nanos = Nanos(20_000_000);
const TICKS_PER_SECOND: u64 = 50;

/// What a workload takes in a tick at full speed, and above its brake.
const FAST: u64 = 4 * MIB;
const SLOW: u64 = 8 << 10;

/// A process that takes memory, holds it for a while, and ends. All in ticks and MiB.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub start: u64,
    pub peak: u64,
    pub holds: u64,
    /// Without one it is not managed.
    pub ceiling: Option<u64>,
    pub is_opportunistic: bool,
    /// It grows through an owner.
    pub is_unit: bool,
}

impl Job {
    pub fn scaled(start: u64, peak: u64, ceiling: u64) -> Self {
        Self {
            start,
            peak,
            holds: 50,
            ceiling: Some(ceiling),
            is_opportunistic: false,
            is_unit: false,
        }
    }

    pub fn opportunistic(start: u64, peak: u64, ceiling: u64) -> Self {
        Self { is_opportunistic: true, ..Self::scaled(start, peak, ceiling) }
    }

    pub fn unmanaged(start: u64, peak: u64) -> Self {
        Self { start, peak, holds: 1_000, ceiling: None, is_opportunistic: false, is_unit: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Finished,
    /// At a limit of its own. `room` is the least that the node has had free for it in the last second:
    /// beyond the reserve, and beyond what the others hold or have been promised.
    KilledAtLimit {
        limit: u64,
        room: u64,
    },
    /// By the agent, as the node was about to run out.
    KilledEarly,
    KilledByNode,
}

struct Running {
    job: Job,
    cgroup: CgroupPath,
    reached_peak_at: Option<u64>,
    /// The room in each tick so far.
    rooms: Vec<u64>,
    fate: Option<Fate>,
}

/// Runs the jobs to their ends.
pub fn run(jobs: &[Job]) -> (Vec<Fate>, World) {
    let rule = |(index, job): (usize, &Job)| {
        let class = if job.is_opportunistic { "opportunistic" } else { "guaranteed" };
        Some(format!(
            "[[rule]]\nmatch = '/**/job{index}'\nclass = '{class}'\nlimits.memory = '{OWN_LIMIT}Mi'\n\
             autoscale.max.memory = '{}Mi'\n",
            job.ceiling?
        ))
    };
    let rules = String::from_iter(jobs.iter().enumerate().filter_map(rule));
    let mut world = World::daemon(&format!(
        "node = {{ capacity.memory = '{NODE}Mi', reserve = '{RESERVE}Mi' }}\n{rules}"
    ));
    world.kernel.taken = Kernel::MEMORY - NODE * MIB;
    let mut all = Vec::from_iter(jobs.iter().enumerate().map(|(index, &job)| {
        let cgroup = path(&format!("{}/job{index}", if job.is_unit { "/unit" } else { "" }));
        world.kernel.create(&cgroup);
        Running { job, cgroup, reached_peak_at: None, rooms: Vec::new(), fate: None }
    }));
    world.wait(1);

    for tick in 0.. {
        if all.iter().all(|it| it.fate.is_some()) {
            break;
        }
        assert!(tick < 120 * TICKS_PER_SECOND, "a job is held back for good");
        for index in 0..all.len() {
            if all[index].fate.is_none() && all[index].job.start <= tick {
                advance(&mut world, &mut all[index], tick);
                relieve_node(&mut world, &mut all);
            }
        }
        world.raise_alarms();
        world.drain();
        world.advance(TICK, World::drain);
        for it in all.iter_mut().filter(|it| it.fate.is_none() && it.job.start <= tick) {
            let is_killed = it.job.peak > 0 && world.kernel.cgroups[&it.cgroup].need == 0;
            it.fate = is_killed.then_some(Fate::KilledEarly);
        }
        if tick % TICKS_PER_SECOND == 0 {
            world.pass();
            world.drain();
        }
    }
    (all.iter().filter_map(|it| it.fate).collect(), world)
}

fn advance(world: &mut World, running: &mut Running, tick: u64) {
    let others = world.kernel.cgroups.iter().filter(|(other, _)| **other != running.cgroup);
    let held = others.map(|(_, it)| match it.limit(&Resource::Memory).amount() {
        // One that is at work may have a step in hand.
        Some(limit) if it.need > 0 => limit.min(it.need * 3 / 2 + 8 * MIB).max(OWN_LIMIT * MIB),
        Some(_) => OWN_LIMIT * MIB,
        None => it.need,
    });
    let room = ((NODE - RESERVE) * MIB).saturating_sub(held.sum());
    running.rooms.push(room / MIB);

    let cgroup = world.kernel.cgroups.get_mut(&running.cgroup).unwrap();
    let free_to = cgroup.brake.map_or(u64::MAX, |it| it.0.max(cgroup.need + SLOW));
    cgroup.need = (cgroup.need + FAST).min(free_to).min(running.job.peak * MIB);
    if cgroup.need == running.job.peak * MIB {
        let since = *running.reached_peak_at.get_or_insert(tick);
        running.fate = (tick >= since + running.job.holds).then_some(Fate::Finished);
    }
    if let Some(limit) = cgroup.limit(&Resource::Memory).amount().filter(|it| cgroup.need > *it) {
        let room = running.rooms.iter().rev().take(TICKS_PER_SECOND as usize).min();
        running.fate = Some(Fate::KilledAtLimit { limit: limit / MIB, room: *room.unwrap() });
    }
    if running.fate.is_some() {
        cgroup.need = 0;
    }
}

/// The kernel's OOM killer.
fn relieve_node(world: &mut World, all: &mut [Running]) {
    if world.kernel.usage_within(&CgroupPath::root()).0 > NODE * MIB {
        let cgroups = &mut world.kernel.cgroups;
        let living = all.iter_mut().filter(|it| cgroups[&it.cgroup].need > 0);
        let score =
            |it: &&mut Running| (cgroups[&it.cgroup].is_first_victim, cgroups[&it.cgroup].need);
        let victim = living.max_by_key(score).unwrap();
        victim.fate = Some(Fate::KilledByNode);
        cgroups.get_mut(&victim.cgroup).unwrap().need = 0;
    }
}

fn scaled_job() -> impl Strategy<Value = Job> {
    (200..500_u64, 10..700_u64, 0..200_u64, 64..900_u64, any::<[bool; 2]>()).prop_map(
        |(start, peak, holds, ceiling, [is_opportunistic, is_unit])| Job {
            is_unit,
            holds,
            is_opportunistic,
            ..Job::scaled(start, peak, ceiling)
        },
    )
}

proptest! {
    #![proptest_config(crate::policy::seeded(if super::is_full() { 20_000 } else { 500 }))]

    #[test]
    fn growth_never_makes_the_node_run_out_and_nobody_dies_beside_room(
        unmanaged in 0..600_u64,
        scaled in vec(scaled_job(), 1..8),
    ) {
        let jobs = [&[Job::unmanaged(0, unmanaged)][..], &scaled].concat();
        let (fates, _) = run(&jobs);
        for (job, fate) in jobs.iter().zip(&fates) {
            prop_assert!(![Fate::KilledByNode, Fate::KilledEarly].contains(fate), "{fates:?}");
            if let Fate::KilledAtLimit { limit, room } = *fate {
                let is_stopped = Some(limit) == job.ceiling || room < limit + limit / 4;
                prop_assert!(limit >= OWN_LIMIT && is_stopped, "{job:?} in {fates:?}");
            }
        }
    }

    /// It would fit beside the limits that the others were given.
    #[test]
    fn a_bystander_lives_whenever_it_grows(
        start in 0..700_u64,
        peak in 0..700_u64,
        scaled in vec(scaled_job(), 1..8),
    ) {
        let (fates, _) = run(&[&[Job::unmanaged(start, peak)][..], &scaled].concat());
        prop_assert_eq!(fates[0], Fate::Finished);
    }
}
