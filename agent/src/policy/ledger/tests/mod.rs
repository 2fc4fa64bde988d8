mod bench;
mod properties;
mod resizing;
mod sharing;

use super::*;
use crate::policy::queue::Queue;

/// A ledger of CPU and memory whose containers and queues go by short names.
struct Node {
    ledger: Ledger,
    version: u64,
}

fn vector([cpu, memory]: [u64; 2]) -> Resources {
    Resources::from_iter([(Resource::Cpu, cpu), (Resource::Memory, memory)])
}

fn path(name: &str) -> CgroupPath {
    CgroupPath::root().child(name)
}

fn queues(declared: &[(&str, Queue)]) -> Queues {
    declared.iter().map(|(name, queue)| (name.parse().unwrap(), queue.clone())).collect()
}

/// How the controller ends a grant.
impl Ledger {
    fn confirm(&mut self, container: &CgroupPath, version: u64) {
        let Some(Entry { queue, mut grants, .. }) = self.entries.get(container).cloned() else {
            return;
        };
        if let Some(target) = grants.remove(&version) {
            self.adopt(container, &queue, &target).unwrap();
            self.set_grants(container, &Vec::from_iter(grants.split_off(&version)));
        }
    }

    fn revoke(&mut self, container: &CgroupPath, version: u64) {
        let mut grants =
            self.entries.get(container).map(|it| it.grants.clone()).unwrap_or_default();
        grants.remove(&version);
        self.set_grants(container, &Vec::from_iter(grants));
    }
}

impl Node {
    fn new(capacity: [u64; 2], declared: &[(&str, Queue)]) -> Self {
        Self { ledger: Ledger::new(vector(capacity), &queues(declared)), version: 0 }
    }

    fn adopt(&mut self, name: &str, queue: &str, held: [u64; 2]) {
        self.ledger.adopt(&path(name), &queue.parse().unwrap(), &vector(held)).unwrap();
    }

    /// Returns the request's version.
    fn ask(
        &mut self,
        name: &str,
        queue: &str,
        target: [u64; 2],
        priority: i32,
    ) -> Result<u64, Infeasible> {
        self.version += 1;
        let ask = Ask { version: self.version, target: vector(target), priority };
        self.ledger.ask(&path(name), &queue.parse().unwrap(), ask).map(|()| self.version)
    }

    /// Grants and confirms all that fits, and returns who got it.
    fn settle(&mut self) -> Vec<String> {
        let granted = self.ledger.schedule();
        granted.iter().for_each(|(container, version)| self.ledger.confirm(container, *version));
        granted.iter().map(|(container, _)| container.to_string()[1..].to_owned()).collect()
    }

    fn held(&self, name: &str) -> [u64; 2] {
        let held = self.ledger.entries[&path(name)].held();
        [Resource::Cpu, Resource::Memory].map(|of| held.amount(&of))
    }

    /// Lines up `count` tasks in `queue`, named after it.
    fn backlog(&mut self, queue: &str, task: [u64; 2], count: usize) {
        for index in 0..count {
            self.ask(&format!("{queue}{index}"), queue, task, 0).unwrap();
        }
    }
}
