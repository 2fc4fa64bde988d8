//! The jobs of the simulation. Together they request 90% of the CPU and of the memory.
//!
//! Half of the work is local: it goes straight to a sub-cluster, whatever the router thinks.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::cluster::{NODE, NODES, Queueing, Shape};

pub const SECONDS: u32 = 1_800;
pub const WARM_UP: u32 = 600;

const LOCAL_LOAD: f64 = 0.45;
const ROUTED_LOAD: f64 = 0.45;

/// Heavy on CPU, shaped like a node, and heavy on memory.
pub const SHAPES: [Shape; 3] = [[2, 4], [2, 8], [1, 8]];

/// This mix is shaped like a node too.
const MIX: [usize; 4] = [0, 1, 1, 2];

const MEAN_RUNTIME: f64 = 120.0;
const MEAN_COUNT: f64 = 100.0;

/// How far each sub-cluster's local load lies from the mean for good, and how far it swings.
const BIAS: [f64; 10] = [0.2, -0.2, 0.1, -0.1, 0.0, 0.2, -0.2, 0.1, -0.1, 0.0];
const SWING: f64 = 0.25;
const PERIOD: f64 = 1_200.0;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub queueing: Queueing,
    pub is_skewed: bool,
    pub has_mixed_shapes: bool,
    /// The part of the routed jobs that prefer a node.
    pub preferring: f64,
}

pub struct Job {
    /// An index into [`SHAPES`].
    pub shape: usize,
    /// One for each container.
    pub runtimes: Vec<u32>,
    /// The sub-cluster that it is local to, or has its preferred node in.
    pub home: Option<usize>,
    pub is_local: bool,
}

impl Scenario {
    /// The part of a sub-cluster that local work leaves, on average over time.
    pub fn spare(&self, sub_cluster: usize) -> f64 {
        1.0 - LOCAL_LOAD - if self.is_skewed { BIAS[sub_cluster] } else { 0.0 }
    }

    pub fn jobs(&self, now: u32, rng: &mut Rng) -> Vec<Job> {
        let mut jobs = Vec::new();
        for (index, nodes) in NODES.into_iter().enumerate() {
            let phase = TAU * (f64::from(now) / PERIOD + index as f64 * 0.3);
            let swing = if self.is_skewed { SWING * phase.sin() } else { 0.0 };
            for _ in 0..self.arrivals(nodes, 1.0 - self.spare(index) + swing, rng) {
                jobs.push(self.job(Some(index), true, rng));
            }
            for _ in 0..self.arrivals(nodes, ROUTED_LOAD, rng) {
                jobs.push(self.job((rng.f64() < self.preferring).then_some(index), false, rng));
            }
        }
        jobs
    }

    /// A Poisson number of jobs for one second, which keeps `load` of `nodes` requested.
    fn arrivals(&self, nodes: usize, load: f64, rng: &mut Rng) -> usize {
        let mean_cores = if self.has_mixed_shapes { 1.75 } else { 2.0 };
        let cores = load * nodes as f64 * f64::from(NODE[0]);
        let mut left = cores / (mean_cores * MEAN_RUNTIME * MEAN_COUNT);
        let is_within = |_: &usize| {
            left -= exponential(rng);
            left > 0.0
        };
        (0..).take_while(is_within).count()
    }

    fn job(&self, home: Option<usize>, is_local: bool, rng: &mut Rng) -> Job {
        let shape = if self.has_mixed_shapes { MIX[rng.usize(..MIX.len())] } else { 1 };
        let count = (MEAN_COUNT * exponential(rng)).ceil() as usize;
        let runtimes =
            (0..count).map(|_| (MEAN_RUNTIME * exponential(rng)).ceil() as u32).collect();
        Job { shape, runtimes, home, is_local }
    }
}

fn exponential(rng: &mut Rng) -> f64 {
    -(1.0 - rng.f64()).ln()
}
