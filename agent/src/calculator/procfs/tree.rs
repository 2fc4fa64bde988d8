//! Follows the processes under one pid, wherever their cgroups are.

use cgwarden_common::model::{Nanos, Readings};
use rustc_hash::FxHashSet;

use super::gains::Gains;
use super::{Sum, totals};
use crate::kernel::processes::{Process, ProcessId};

/// A member stays one when it is orphaned. An orphan that was never seen with its parent is known
/// by its session or process group, if a member started that.
pub struct ProcessTree {
    members: FxHashSet<ProcessId>,
    /// The pids of members, and of past members whose session or group lives on. The kernel does
    /// not reuse those.
    leaders: FxHashSet<i32>,
    gains: Gains,
    cpu_time: Nanos,
}

impl ProcessTree {
    pub fn under(root: &Process) -> Self {
        Self {
            members: [root.id].into_iter().collect(),
            leaders: FxHashSet::default(),
            gains: Gains::default(),
            cpu_time: Nanos(0),
        }
    }

    /// Takes in a scan of all processes. Returns the members and their readings.
    pub fn refresh(&mut self, scan: impl IntoIterator<Item = Process>) -> (Vec<Process>, Readings) {
        let scan: Vec<_> = scan.into_iter().collect();
        let alive: FxHashSet<_> = scan.iter().flat_map(|p| [p.session, p.group]).collect();
        let (mut members, mut others): (Vec<_>, Vec<_>) =
            scan.into_iter().partition(|p| self.members.contains(&p.id));
        // A pid that now belongs to a stranger was free in between.
        let reused: FxHashSet<_> = others.iter().map(|other| other.id.pid).collect();
        self.leaders.retain(|leader| alive.contains(leader) && !reused.contains(leader));

        self.leaders.extend(members.iter().map(|member| member.id.pid));
        loop {
            let belongs = |p: &mut Process| {
                [p.parent, p.session, p.group].iter().any(|pid| self.leaders.contains(pid))
            };
            let found: Vec<_> = others.extract_if(.., belongs).collect();
            if found.is_empty() {
                break;
            }
            self.leaders.extend(found.iter().map(|member| member.id.pid));
            members.extend(found);
        }
        self.members = members.iter().map(|member| member.id).collect();
        self.cpu_time += self.gains.update(&members, |_| false).into_values().sum();
        let readings =
            Sum { totals: totals(&members, false), gain: Nanos(0) }.readings(self.cpu_time);
        (members, readings)
    }
}

#[cfg(test)]
mod tests {
    use super::super::process;
    use super::*;

    fn pids(tree: &mut ProcessTree, scan: &[Process]) -> Vec<i32> {
        let mut pids: Vec<_> =
            tree.refresh(scan.to_vec()).0.iter().map(|member| member.id.pid).collect();
        pids.sort_unstable();
        pids
    }

    #[test]
    fn descendants_stay_members_when_they_are_orphaned() {
        let root = process(100, 1, 0, 0);
        let mut tree = ProcessTree::under(&root);
        let scan = [process(300, 200, 0, 0), process(200, 100, 0, 0), root, process(400, 1, 0, 0)];
        assert_eq!(pids(&mut tree, &scan), [100, 200, 300]);
        assert_eq!(pids(&mut tree, &[process(300, 1, 0, 0), process(400, 1, 0, 0)]), [300]);
    }

    #[test]
    fn an_orphan_that_was_never_seen_is_known_by_its_session() {
        let root = process(100, 1, 0, 0);
        let mut tree = ProcessTree::under(&root);
        assert_eq!(pids(&mut tree, &[root]), [100]);
        assert_eq!(pids(&mut tree, &[Process { session: 100, ..process(300, 1, 0, 0) }]), [300]);
    }

    #[test]
    fn a_stranger_with_the_root_s_pid_is_no_member() {
        let mut root = Process { session: 100, ..process(100, 1, 0, 0) };
        let mut tree = ProcessTree::under(&root);
        assert_eq!(pids(&mut tree, std::slice::from_ref(&root)), [100]);
        root.id.start_ticks += 1;
        assert!(pids(&mut tree, &[root, process(200, 100, 0, 0)]).is_empty());
    }
}
