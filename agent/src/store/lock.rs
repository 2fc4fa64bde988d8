//! Who may do what with a state folder. A crash releases every lock.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use super::StoreError;

/// Held while the database is being opened, and so perhaps migrated.
pub(super) const OPENING: &str = "open.lock";
const CONTROL: &str = "control.lock";
const DAEMON: &str = "daemon.lock";
const STARTING: &str = "starting.lock";

const RETRY_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub struct Lock {
    _held: File,
}

impl Lock {
    pub(super) fn opening(dir: &Path) -> Result<Self, StoreError> {
        Self::wait_for(dir, OPENING)
    }

    /// Runs `end`, which gives a job its grace. A full disk only loses it the protection of that.
    pub fn while_ending<T>(dir: &Path, cgroup_id: u64, end: impl FnOnce() -> T) -> T {
        let name = ending(cgroup_id);
        let _held = open(dir, &name).ok().filter(|file| file.lock_shared().is_ok());
        let outcome = end();
        _ = std::fs::remove_file(dir.join(name));
        outcome
    }

    /// Waits until a job's grace is over, so that its `run` does not cut that short by clearing up.
    pub fn await_ending(dir: &Path, cgroup_id: u64) {
        _ = File::open(dir.join(ending(cgroup_id))).and_then(|file| file.lock());
    }

    fn wait_for(dir: &Path, name: &str) -> Result<Self, StoreError> {
        let file = open(dir, name)?;
        file.lock().map_err(|cause| folder(dir, cause))?;
        Ok(Self { _held: file })
    }

    /// The mark of the folder's one daemon.
    pub fn daemon(dir: &Path) -> Result<Self, StoreError> {
        // A command that looks for the mark holds it for an instant.
        for _ in 0..10 {
            if let Some(lock) = Self::attempt(dir, DAEMON, File::try_lock)? {
                return Ok(lock);
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
        Err(StoreError::SecondDaemon(dir.to_owned()))
    }

    /// The mark of a daemon that does not listen yet.
    pub fn starting(dir: &Path) -> Result<Self, StoreError> {
        Self::wait_for(dir, STARTING)
    }

    /// This creates nothing.
    pub fn is_daemon_starting(dir: &Path) -> bool {
        File::open(dir.join(STARTING))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Waits for the right to change cgroups. A daemon keeps it, so a command gives up on one.
    pub fn control(dir: &Path, is_daemon: bool) -> Result<Self, StoreError> {
        loop {
            if let Some(lock) = Self::attempt(dir, CONTROL, File::try_lock)? {
                return Ok(lock);
            }
            if !is_daemon && Self::attempt(dir, DAEMON, File::try_lock_shared)?.is_none() {
                return Err(StoreError::DaemonInControl(dir.to_owned()));
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
    }

    fn attempt(
        dir: &Path,
        name: &str,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<Self>, StoreError> {
        let file = open(dir, name)?;
        match lock(&file) {
            Ok(()) => Ok(Some(Self { _held: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(folder(dir, cause)),
        }
    }
}

/// The name of the lock that is held during a job's grace.
fn ending(cgroup_id: u64) -> String {
    format!("ending-{cgroup_id}.lock")
}

/// Makes the folder if need be.
fn open(dir: &Path, name: &str) -> Result<File, StoreError> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.and_then(|()| File::create(dir.join(name))).map_err(|cause| folder(dir, cause))
}

fn folder(dir: &Path, cause: io::Error) -> StoreError {
    StoreError::Folder { dir: dir.to_owned(), cause }
}
