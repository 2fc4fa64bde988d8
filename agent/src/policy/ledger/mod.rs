//! The node's ledger: what each container holds, who waits for more, and who is granted it next.
//!
//! A request names an absolute target, and is *pending* until there is room. It may be *reserved*
//! meanwhile. Once *granted*, its container holds the greater of its old and its new size, until the
//! grant has been applied or has failed. So a decrease frees nothing before the kernel has it, and
//! fairness never takes back what it gave.

mod entry;
mod report;
mod schedule;
mod shares;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;

use cgwarden_common::model::{CgroupPath, Resource, Resources};

pub use self::entry::Ask;
use self::entry::{Entry, Request};
pub use self::report::{QueueReport, Wait};
use self::tree::{QueueState, Tree};
use super::queue::{QueueName, Queues};
use super::vector::Vector;

/// Why a request could never be granted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Infeasible {
    #[error(
        "it requests {resource}={}, and the node has {}. Request less, or raise node.capacity",
        resource.spell(*asked), resource.spell(*most)
    )]
    Capacity { resource: Resource, asked: u64, most: u64 },
    #[error(
        "it requests {resource}={}, and the queue {queue} may have {}. Request less, or use another queue",
        resource.spell(*asked), resource.spell(*most)
    )]
    QueueMax { queue: QueueName, resource: Resource, asked: u64, most: u64 },
    #[error("moving it would take the queue {queue} over its maximum of {resource}")]
    QueueFull { queue: QueueName, resource: Resource },
    #[error("the node's total would overflow")]
    Overflow,
}

#[derive(Clone, Debug)]
pub struct Ledger {
    tree: Tree,
    entries: BTreeMap<CgroupPath, Entry>,
    /// What each pod holds besides its running containers, by UID.
    pods: BTreeMap<String, Entry>,
    /// Whose request room is being set aside for.
    reserved: Option<CgroupPath>,
    arrivals: u64,
}

impl Ledger {
    /// Only the types in `capacity` are counted.
    pub fn new(capacity: Resources, queues: &Queues) -> Self {
        Self {
            tree: Tree::new(capacity, queues),
            entries: BTreeMap::new(),
            pods: BTreeMap::new(),
            reserved: None,
            arrivals: 0,
        }
    }

    pub fn capacity(&self) -> &Resources {
        &self.tree.capacity
    }

    /// Everyone keeps what they hold and their place in line, in `default` if their queue has gone.
    /// Returns the requests that can now never be granted, which are dropped.
    pub fn reconfigure(
        &mut self,
        capacity: Resources,
        queues: &Queues,
    ) -> Vec<(CgroupPath, Infeasible)> {
        self.tree = Tree::new(capacity, queues);
        self.reserved = None;
        for entry in self.pods.values() {
            self.tree.add(&CgroupPath::root(), entry);
        }
        let mut dropped = Vec::new();
        for (container, mut entry) in std::mem::take(&mut self.entries) {
            if let Some(Err(why)) =
                entry.request.as_ref().map(|request| self.check(&entry, &request.ask.target))
            {
                entry.request = None;
                dropped.push((container.clone(), why));
            }
            self.tree.add(&container, &entry);
            self.entries.insert(container, entry);
        }
        dropped
    }

    /// Takes note of what a container already has, whether or not there is room for it.
    pub fn adopt(
        &mut self,
        container: &CgroupPath,
        queue: &QueueName,
        held: &Resources,
    ) -> Result<(), Infeasible> {
        let held = self.counted(held);
        if self.entries.get(container).is_some_and(|it| it.queue == *queue && it.confirmed == held)
        {
            return Ok(());
        }
        self.tree.total().checked_add(&held).ok_or(Infeasible::Overflow)?;
        self.entries.entry(container.clone()).or_insert_with(|| Entry::new(queue.clone()));
        self.amend(container, |entry| (entry.queue, entry.confirmed) = (queue.clone(), held));
        Ok(())
    }

    /// Puts a request in line, in place of any that the container has pending.
    pub fn ask(
        &mut self,
        container: &CgroupPath,
        queue: &QueueName,
        ask: Ask,
    ) -> Result<(), Infeasible> {
        let ask = Ask { target: self.counted(&ask.target), ..ask };
        self.checked_entry(container, queue, &ask.target)?;
        self.cancel(container);
        self.entries.entry(container.clone()).or_insert_with(|| Entry::new(queue.clone()));
        self.arrivals += 1;
        let request = Request { ask, arrival: self.arrivals, overtaken: 0 };
        self.amend(container, |entry| {
            (entry.queue, entry.request) = (queue.clone(), Some(request))
        });
        Ok(())
    }

    /// Why a request would wait if it were made now, if it would.
    pub fn preview(
        &self,
        container: &CgroupPath,
        queue: &QueueName,
        ask: Ask,
    ) -> Result<Option<Wait>, Infeasible> {
        let ask = Ask { target: self.counted(&ask.target), ..ask };
        let mut entry = self.checked_entry(container, queue, &ask.target)?;
        entry.request = Some(Request { ask, arrival: 0, overtaken: 0 });
        Ok(self.obstacle_to(container, &entry, &self.free()))
    }

    /// Changes what a container's pending request asks for. It keeps its place in line.
    pub fn revise(&mut self, container: &CgroupPath, ask: Ask) -> Result<(), Infeasible> {
        let ask = Ask { target: self.counted(&ask.target), ..ask };
        self.entries.get(container).map_or(Ok(()), |entry| self.check(entry, &ask.target))?;
        self.amend(container, |entry| {
            entry.request = entry.request.take().map(|request| Request { ask, ..request });
        });
        Ok(())
    }

    /// Replaces a container's grants with those that are still being applied, by version. A new one
    /// must have passed [`Self::preview`].
    pub fn set_grants(&mut self, container: &CgroupPath, grants: &[(u64, Resources)]) {
        let grants = grants.iter().map(|(version, it)| (*version, self.counted(it))).collect();
        if self.entries.get(container).is_some_and(|entry| entry.grants != grants) {
            self.amend(container, |entry| entry.grants = grants);
        }
    }

    /// Charges a pod for what it holds besides its running containers.
    pub fn set_pod_remainder(&mut self, uid: &str, charge: Option<(&QueueName, &Resources)>) {
        // The tree needs a path only for those who wait.
        let unused = CgroupPath::root();
        if let Some(old) = self.pods.remove(uid) {
            self.tree.subtract(&unused, &old);
        }
        let Some((queue, held)) = charge else { return };
        let entry = Entry { confirmed: self.counted(held), ..Entry::new(queue.clone()) };
        if self.tree.total().checked_add(&entry.confirmed).is_some() {
            self.tree.add(&unused, &entry);
            self.pods.insert(uid.to_owned(), entry);
        }
    }

    /// What a container holds, its grants included.
    pub fn held(&self, container: &CgroupPath) -> Resources {
        self.entries.get(container).map(Entry::held).unwrap_or_default()
    }

    /// Withdraws a container's pending request, and any reservation for it.
    pub fn cancel(&mut self, container: &CgroupPath) {
        self.reserved.take_if(|reserved| reserved == container);
        self.amend(container, |entry| entry.request = None);
    }

    /// The container has ended, or is no longer managed.
    pub fn remove(&mut self, container: &CgroupPath) {
        self.cancel(container);
        if let Some(entry) = self.entries.remove(container) {
            self.tree.subtract(container, &entry);
        }
    }

    /// What is held in all.
    pub fn total(&self) -> &Resources {
        self.tree.total()
    }

    /// What nobody holds. Some of it may be reserved.
    pub fn free(&self) -> Resources {
        self.tree.capacity.excess_over(self.total())
    }

    fn counted(&self, amounts: &Resources) -> Resources {
        amounts
            .iter()
            .filter(|(of, amount)| *amount > 0 && self.tree.capacity.get(of).is_some())
            .collect()
    }

    /// A container's entry as it would be in `queue`, if it could ever have `target` there.
    fn checked_entry(
        &self,
        container: &CgroupPath,
        queue: &QueueName,
        target: &Resources,
    ) -> Result<Entry, Infeasible> {
        let mut entry =
            self.entries.get(container).cloned().unwrap_or_else(|| Entry::new(queue.clone()));
        self.check_move(&entry, queue)?;
        entry.queue = queue.clone();
        self.check(&entry, target)?;
        Ok(entry)
    }

    /// What a container holds already it may keep, even if the bounds have since been lowered.
    fn check(&self, entry: &Entry, target: &Resources) -> Result<(), Infeasible> {
        for (resource, _) in target.excess_over(&entry.held()).iter() {
            let asked = target.amount(&resource);
            let most = self.tree.capacity.amount(&resource);
            if asked > most {
                return Err(Infeasible::Capacity { resource, asked, most });
            }
            for node in self.tree.path(&entry.queue) {
                if let Some(most) = node.queue.max.get(&resource).filter(|&most| asked > most) {
                    return Err(Infeasible::QueueMax {
                        queue: node.name.clone(),
                        resource,
                        asked,
                        most,
                    });
                }
            }
        }
        Ok(())
    }

    /// What a container holds moves with it at once, so it must fit the queues that it enters.
    fn check_move(&self, entry: &Entry, queue: &QueueName) -> Result<(), Infeasible> {
        let is_new = |node: &&QueueState| !self.tree.is_within(&entry.queue, node);
        for node in self.tree.path(queue).filter(is_new) {
            let (max, room) = (&node.queue.max, node.queue.max.excess_over(&node.held));
            let over = entry.held().excess_over(&room).iter().find(|(of, _)| max.get(of).is_some());
            if let Some((resource, _)) = over {
                return Err(Infeasible::QueueFull { queue: node.name.clone(), resource });
            }
        }
        Ok(())
    }

    /// Every change to an entry goes through here, which keeps the queues' totals and order right.
    fn amend(&mut self, container: &CgroupPath, change: impl FnOnce(&mut Entry)) {
        if let Some(entry) = self.entries.get_mut(container) {
            self.tree.subtract(container, entry);
            change(entry);
            self.tree.add(container, entry);
        }
    }
}
