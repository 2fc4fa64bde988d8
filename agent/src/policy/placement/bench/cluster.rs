//! The simulated nodes and their queues, a second at a time.

use std::collections::{BTreeMap, VecDeque};

use cgwarden_common::model::{Resource, Resources};

use super::workload::{Job, SHAPES};
use crate::policy::headroom::Headroom;
use crate::policy::placement::{Offer, SubCluster};
use crate::policy::queue::Weight;

/// Cores and GiB.
pub type Shape = [u32; 2];

pub const NODE: Shape = [16, 64];
pub const NODES: [usize; 10] = [1_000, 1_000, 600, 600, 500, 400, 300, 200, 200, 200];

/// Each report is renewed this often, so it is up to this old.
const REPORT_SECONDS: usize = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Queueing {
    /// Each sub-cluster's scheduler has one line, and knows at once which node has room.
    Central,
    /// A container waits on the node that it was sent to.
    OnNodes,
}

/// A sub-cluster, a node in it, and how many containers go there.
pub type Target = (usize, usize, u64);

/// What the routers know.
pub struct View {
    /// For each of [`SHAPES`], with weights by capacity.
    pub offers: [Vec<SubCluster>; 3],
    pub free_memory: Vec<Vec<u32>>,
}

struct Container {
    shape: Shape,
    runtime: u32,
    submitted: u32,
    is_counted: bool,
}

struct Site {
    free: Vec<Shape>,
    lines: Vec<VecDeque<Container>>,
    /// Where the central scheduler looks first.
    cursor: usize,
}

pub struct Cluster {
    queueing: Queueing,
    now: u32,
    sites: Vec<Site>,
    endings: BTreeMap<u32, Vec<(usize, usize, Shape)>>,
    waits: Vec<u32>,
    pub view: View,
}

fn vector([cores, gib]: Shape) -> Resources {
    let amounts =
        [(Resource::Cpu, u64::from(cores) * 1_000), (Resource::Memory, u64::from(gib) << 30)];
    amounts.into_iter().collect()
}

impl Cluster {
    pub fn new(queueing: Queueing) -> Self {
        let site = |nodes| {
            let lines = if queueing == Queueing::Central { 1 } else { nodes };
            let lines = (0..lines).map(|_| VecDeque::new()).collect();
            Site { free: vec![NODE; nodes], lines, cursor: 0 }
        };
        let unheard = |nodes| SubCluster {
            weight: Weight(nodes as u32),
            nodes: vec![None; nodes],
            ..SubCluster::default()
        };
        let view = View {
            offers: SHAPES.map(|_| NODES.map(unheard).into()),
            free_memory: NODES.map(|nodes| vec![0; nodes]).into(),
        };
        let sites = NODES.map(site).into();
        let mut cluster =
            Self { queueing, now: 0, sites, endings: BTreeMap::new(), waits: Vec::new(), view };
        (0..REPORT_SECONDS).for_each(|turn| cluster.report(turn));
        cluster
    }

    pub fn submit(&mut self, job: &Job, targets: &[Target], is_counted: bool) {
        assert_eq!(targets.iter().map(|it| it.2).sum::<u64>(), job.runtimes.len() as u64);
        let places =
            targets.iter().flat_map(|&(site, node, count)| (0..count).map(move |_| (site, node)));
        for ((site, node), &runtime) in places.zip(&job.runtimes) {
            let line = if self.queueing == Queueing::Central { 0 } else { node };
            let (shape, submitted) = (SHAPES[job.shape], self.now);
            self.sites[site].lines[line].push_back(Container {
                shape,
                runtime,
                submitted,
                is_counted,
            });
        }
    }

    pub fn tick(&mut self) {
        self.schedule();
        self.report(self.now as usize % REPORT_SECONDS);
        self.now += 1;
    }

    /// Runs until nothing waits, so that the longest waits count too.
    pub fn drain(mut self) -> Vec<u32> {
        while self.sites.iter().flat_map(|site| &site.lines).any(|line| !line.is_empty()) {
            self.schedule();
            self.now += 1;
        }
        self.waits
    }

    fn schedule(&mut self) {
        while let Some(due) = self.endings.first_entry().filter(|it| *it.key() <= self.now) {
            for (site, node, shape) in due.remove() {
                let free = &mut self.sites[site].free[node];
                *free = [0, 1].map(|of| free[of] + shape[of]);
            }
        }
        for (index, Site { free, lines, cursor }) in self.sites.iter_mut().enumerate() {
            for (own, line) in lines.iter_mut().enumerate() {
                while let Some(&Container { shape, runtime, submitted, is_counted }) = line.front()
                {
                    let has_room =
                        |&node: &usize| free[node][0] >= shape[0] && free[node][1] >= shape[1];
                    let found = match self.queueing {
                        Queueing::Central => (*cursor..free.len()).chain(0..*cursor).find(has_room),
                        Queueing::OnNodes => Some(own).filter(has_room),
                    };
                    let Some(node) = found else { break };
                    line.pop_front();
                    *cursor = node + 1;
                    free[node] = [0, 1].map(|of| free[node][of] - shape[of]);
                    self.endings.entry(self.now + runtime).or_default().push((index, node, shape));
                    self.waits.extend(is_counted.then_some(self.now - submitted));
                }
            }
        }
    }

    /// Renews the reports whose turn it is.
    fn report(&mut self, turn: usize) {
        let asks = SHAPES.map(vector);
        let mut report = Headroom::idle("cpu=16,memory=64Gi");
        for (index, site) in self.sites.iter().enumerate() {
            if self.queueing == Queueing::Central && turn == index * REPORT_SECONDS / NODES.len() {
                let backlog = site.lines[0].len() as u64;
                self.view.offers.iter_mut().for_each(|offers| offers[index].backlog = backlog);
            }
            for node in (turn..site.free.len()).step_by(REPORT_SECONDS) {
                report.unallocated = vector(site.free[node]);
                if self.queueing == Queueing::OnNodes {
                    let line = &site.lines[node];
                    report.pending = line.len() as u32;
                    report.wanted =
                        vector([0, 1].map(|of| line.iter().map(|it| it.shape[of]).sum()));
                }
                self.view.free_memory[index][node] = site.free[node][1];
                for (offers, ask) in self.view.offers.iter_mut().zip(&asks) {
                    offers[index].nodes[node] = Some(Offer::new(&report, ask));
                }
            }
        }
    }
}
