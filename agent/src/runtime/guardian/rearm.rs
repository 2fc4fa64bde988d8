//! Setting a brake again the moment that an owner has wiped it.
//!
//! systemd rewrites `memory.high` with any property of a unit and after a reload, and Docker and Podman
//! go through it. A burst crosses the gap in less time than the control loop would take to hear of that.

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use cgwarden_common::model::CgroupPath;
use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};
use rustix::io::Errno;

/// The writes to some cgroups' files.
pub struct Wipes {
    inotify: OwnedFd,
    watched: Mutex<BTreeMap<i32, CgroupPath>>,
}

impl Wipes {
    pub fn new() -> io::Result<Self> {
        Ok(Self { inotify: inotify::init(CreateFlags::CLOEXEC)?, watched: Mutex::default() })
    }

    pub fn watch(&self, cgroup: &CgroupPath, file: &Path) -> io::Result<()> {
        let watch = inotify::add_watch(&self.inotify, file, WatchFlags::MODIFY)?;
        self.watched.lock().insert(watch, cgroup.clone());
        Ok(())
    }

    pub fn forget(&self, cgroup: &CgroupPath) {
        // Removing a watch wakes the follower, which must not find the lock taken.
        let gone = Vec::from_iter(self.watched.lock().extract_if(.., |_, it| it == cgroup));
        for (watch, _) in gone {
            _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    /// Calls `written` for each write, for good.
    pub fn follow(&self, mut written: impl FnMut(&CgroupPath)) {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = Reader::new(&self.inotify, &mut buffer);
        loop {
            let cgroup = match events.next() {
                Ok(event) => self.watched.lock().get(&event.wd()).cloned(),
                Err(Errno::INTR) => None,
                Err(error) => {
                    return tracing::error!("wiped brakes wait for the next heartbeat: {error}");
                }
            };
            if let Some(cgroup) = cgroup {
                written(&cgroup);
            }
        }
    }
}
