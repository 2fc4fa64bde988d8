//! Tells the controller of each container of a pod as soon as it has its memory limit.
//!
//! A runtime makes the cgroup and writes that limit well before the workload's first instruction.
//! inotify sees both, under any calculator.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::{fs, io, thread};

use cgwarden_common::model::{Bytes, CgroupPath, Role};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;

use super::executor::{URGENT, set_priority};
use crate::identity;
use crate::kernel::cgroupfs::Hierarchy;

const LIMIT_FILE: &str = "memory.max";

/// Calls `started` for each, for as long as the process lives. `memory` is of cgroup v2.
pub fn follow(
    memory: Hierarchy,
    started: impl Fn(CgroupPath, Bytes) + Send + 'static,
) -> io::Result<()> {
    let inotify = inotify::init(CreateFlags::CLOEXEC)?;
    let work = move || {
        set_priority(URGENT);
        let mut tree = Tree { memory, inotify: &inotify, watched: BTreeMap::new(), started };
        tracing::error!(
            "containers get their brakes only once they are reported: {}",
            tree.follow()
        );
    };
    thread::Builder::new().name("starts".into()).spawn(work).map(drop)
}

struct Tree<'a, F> {
    memory: Hierarchy,
    inotify: &'a OwnedFd,
    /// The cgroups in which pods and containers are made, and the containers that have no limit yet.
    watched: BTreeMap<i32, CgroupPath>,
    started: F,
}

impl<F: Fn(CgroupPath, Bytes)> Tree<'_, F> {
    fn follow(&mut self) -> Errno {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = Reader::new(self.inotify, &mut buffer);
        self.enter(CgroupPath::root(), false);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::INTR) => continue,
                Err(error) => return error,
            };
            let name = event.file_name().map(|it| OsStr::from_bytes(it.to_bytes()));
            match (self.watched.get(&event.wd()).cloned(), name) {
                _ if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    self.enter(CgroupPath::root(), false)
                }
                (Some(parent), Some(name)) if event.events().contains(ReadFlags::CREATE) => {
                    self.enter(parent.child(name), true)
                }
                // The kernel does not end the watch on a cgroup that has gone.
                (Some(parent), Some(name)) if event.events().contains(ReadFlags::DELETE) => {
                    self.forget(&parent.child(name))
                }
                (Some(container), Some(name)) if name == LIMIT_FILE => self.look_at(container),
                _ => {}
            }
        }
    }

    /// What is in a cgroup that `is_new` has been made before it could be watched.
    fn enter(&mut self, cgroup: CgroupPath, is_new: bool) {
        let is_container =
            identity::of(&cgroup).is_some_and(|it| it.role == Role::Container && it.pod.is_some());
        let leads_to_pods = cgroup.is_root() || cgroup.as_path().to_string_lossy().contains("kube");
        let flags = match is_container {
            true if is_new => WatchFlags::MODIFY,
            false if leads_to_pods => WatchFlags::CREATE | WatchFlags::DELETE,
            _ => return,
        };
        let dir = self.memory.dir(&cgroup);
        match inotify::add_watch(self.inotify, dir.path(), flags) {
            Ok(watch) => drop(self.watched.insert(watch, cgroup.clone())),
            Err(Errno::NOENT) => return,
            Err(error) => {
                tracing::warn!("no container that starts in {cgroup} is braked at once: {error}")
            }
        }
        if is_container {
            return self.look_at(cgroup);
        }
        let entries = fs::read_dir(dir.path()).into_iter().flatten().flatten();
        for child in entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
            self.enter(cgroup.child(child.file_name()), is_new);
        }
    }

    fn look_at(&mut self, container: CgroupPath) {
        if let Ok(limit) = self.memory.dir(&container).parse(LIMIT_FILE) {
            self.forget(&container);
            (self.started)(container, Bytes(limit));
        }
    }

    fn forget(&mut self, top: &CgroupPath) {
        for (watch, _) in self.watched.extract_if(.., |_, it| it.is_within(top)) {
            _ = inotify::remove_watch(self.inotify, watch);
        }
    }
}
