//! A list of processes in the order of their tree.

use std::collections::BTreeMap;

use cgwarden_common::model::{Bytes, Nanos};
use rustc_hash::FxHashSet;
use serde::Serialize;

use crate::kernel::processes::Process;

#[derive(Clone, Debug, Serialize)]
pub struct DumpRow {
    pub pid: i32,
    pub parent_pid: i32,
    pub group_id: i32,
    pub session_id: i32,
    /// How many of its ancestors are in the list.
    pub depth: usize,
    pub name: String,
    pub command_line: String,
    pub cpu_user_ns: Nanos,
    pub cpu_system_ns: Nanos,
    pub rss_bytes: Bytes,
    pub virtual_bytes: Bytes,
}

/// Each process comes before its children.
pub fn dump<'a>(processes: impl IntoIterator<Item = &'a Process, IntoIter: Clone>) -> Vec<DumpRow> {
    let processes = processes.into_iter();
    let listed: FxHashSet<_> = processes.clone().map(|process| process.id.pid).collect();
    let mut children: BTreeMap<Option<i32>, Vec<&Process>> = BTreeMap::new();
    for process in processes {
        children
            .entry(Some(process.parent).filter(|parent| listed.contains(parent)))
            .or_default()
            .push(process);
    }
    let mut take_children = |parent, depth| {
        let mut found = children.remove(&parent).unwrap_or_default();
        found.sort_unstable_by_key(|child| std::cmp::Reverse(child.id));
        found.into_iter().map(move |child| (child, depth))
    };

    let mut rows = Vec::new();
    let mut waiting: Vec<_> = take_children(None, 0).collect();
    while let Some((process, depth)) = waiting.pop() {
        waiting.extend(take_children(Some(process.id.pid), depth + 1));
        rows.push(DumpRow {
            pid: process.id.pid,
            parent_pid: process.parent,
            group_id: process.group,
            session_id: process.session,
            depth,
            name: process.name.clone(),
            command_line: process.command_line(),
            cpu_user_ns: process.user_time,
            cpu_system_ns: process.system_time,
            rss_bytes: process.rss,
            virtual_bytes: process.virtual_size,
        });
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::super::process;
    use super::*;

    #[test]
    fn children_follow_their_parents() {
        let processes = [(30, 10), (20, 1), (40, 30), (10, 1), (50, 10)]
            .map(|(pid, parent)| process(pid, parent, 0, 0));
        let rows: Vec<_> = dump(&processes).iter().map(|row| (row.pid, row.depth)).collect();
        assert_eq!(rows, [(10, 0), (30, 1), (40, 2), (50, 1), (20, 0)]);
    }
}
