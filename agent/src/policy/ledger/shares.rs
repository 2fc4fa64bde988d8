//! Each queue's fair share of the node.

use cgwarden_common::model::{CgroupPath, Resource, Resources};

use super::Ledger;
use super::tree::QueueState;
use crate::policy::fairness::{Claim, fair_shares};
use crate::policy::vector::Vector;

impl Ledger {
    /// How much of `resource` a container's queue holds, in percent of its fair share.
    pub fn share_used(&self, container: &CgroupPath, resource: &Resource) -> u64 {
        let Some(index) = self.entries.get(container).map(|it| self.tree.index(&it.queue)) else {
            return 0;
        };
        let share = self.fair_shares(|_, _| true)[index].amount(resource);
        self.tree.nodes[index].held.amount(resource) / (share / 100).max(1)
    }

    /// Each queue divides its own share among its active children, type by type. One that is not
    /// hungry for a type claims no more than it holds.
    pub(super) fn fair_shares(
        &self,
        is_hungry: impl Fn(&QueueState, &Resource) -> bool,
    ) -> Vec<Resources> {
        let nodes = &self.tree.nodes;
        let mut active_children = vec![Vec::new(); nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            if let Some(parent) =
                node.parent.filter(|_| !node.held.is_empty() || !node.waiting.is_empty())
            {
                active_children[parent].push(index);
            }
        }
        let mut shares = vec![Vec::new(); nodes.len()];
        shares[0] = self.tree.capacity.iter().collect();
        for (parent, children) in active_children.iter().enumerate() {
            for (of, total) in shares[parent].clone() {
                let claims = children.iter().map(|&child| &nodes[child]).map(|node| Claim {
                    weight: node.queue.weight,
                    min: node.queue.min.amount(&of),
                    max: if is_hungry(node, &of) {
                        node.queue.max.get(&of)
                    } else {
                        Some(node.held.amount(&of))
                    },
                });
                for (&child, share) in
                    children.iter().zip(fair_shares(total, &claims.collect::<Vec<_>>()))
                {
                    shares[child].push((of.clone(), share));
                }
            }
        }
        shares.into_iter().map(Resources::from_iter).collect()
    }
}
