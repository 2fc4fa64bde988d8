//! Rules and amounts that are valid, but will hardly do what was meant.

use std::collections::HashSet;

use cgwarden_common::model::{CgroupPath, Resource};

use super::Config;
use crate::policy::ledger::{Ask, Ledger};
use crate::policy::{Rule, Spec};

/// Stands for an amount that is measured on the node, and so not known here.
const AMPLE: u64 = i64::MAX.unsigned_abs();

impl Config {
    /// A warning for each.
    pub fn doubts(&self) -> Vec<String> {
        let measured = [(Resource::Cpu, AMPLE), (Resource::Memory, AMPLE)];
        let capacity = measured.into_iter().chain(self.node.capacity.iter()).collect();
        let (ledger, mut seen) = (Ledger::new(capacity, &self.queues), HashSet::new());
        let doubt = |Rule { selector, size, queue, class, .. }: &Rule| {
            let pattern = selector.to_string();
            let why = if !seen.insert(pattern.clone()) {
                "never applies, as an earlier rule has the same `match`".to_owned()
            } else if pattern.starts_with("/sys/fs/cgroup/") {
                "names the mount point, which is no part of a cgroup's path".to_owned()
            } else {
                let target =
                    Spec { size: size.clone(), class: *class, ..Spec::default() }.promised();
                let ask = Ask { version: 1, target, priority: <_>::default() };
                format!(
                    "can never have room: {}",
                    ledger.preview(&CgroupPath::root(), queue, ask).err()?
                )
            };
            Some(format!("the rule for {pattern} {why}"))
        };
        let slips = self.slips.iter().map(|it| format!("line {}: {}", it.line, it.message));
        slips.chain(self.rules.iter().filter_map(doubt)).collect()
    }

    pub fn log_doubts(&self) {
        self.doubts().iter().for_each(|doubt| tracing::warn!("in the configuration, {doubt}"));
    }
}
