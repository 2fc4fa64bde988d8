//! The folder outside the checkout that holds downloads and tools. Several processes may share it.

use std::env;
use std::fs::{self, File, TryLockError};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

use crate::announce;

/// The cache's folder, which is made if need be.
pub fn dir() -> Result<PathBuf> {
    let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let dir = setting("CGWARDEN_CACHE")
        .or_else(|| Some(setting("XDG_CACHE_HOME")?.join("cgwarden")))
        .or_else(|| Some(env::home_dir()?.join(".cache/cgwarden")))
        .context("there is no home folder; set CGWARDEN_CACHE to a folder for downloads")?;
    fs::create_dir_all(&dir).with_context(|| {
        format!("cannot make {}; set CGWARDEN_CACHE to another folder", dir.display())
    })?;
    Ok(path::absolute(dir)?)
}

/// Keeps everyone else away from `name` until the file is dropped.
pub fn lock(name: &str) -> Result<File> {
    let path = dir()?.join(format!(".{name}.lock"));
    let file = File::create(&path).with_context(|| format!("cannot make {}", path.display()))?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        announce(format!("Waiting for another process to finish with {name}"));
    }
    file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

/// The folder `name`. If it is missing, `create` makes it at a path of its own first, so an entry
/// is either whole or absent.
pub fn entry(name: &str, create: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let entry = dir()?.join(name);
    let _lock = lock(name)?;
    if !entry.exists() {
        let staging = tempfile::Builder::new().prefix(".partial-").tempdir_in(dir()?)?;
        let staged = staging.path().join(name);
        create(&staged)?;
        fs::rename(staged, &entry)?;
    }
    Ok(entry)
}
