//! Follows the configuration file. A bad one is reported, and the last good one stays in force.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Observer;
use crate::calculator::Accounting;
use crate::config::{Config, DEFAULT_PATH};

/// Looking is one system call. Unlike inotify it also sees a link being swapped, which is how
/// Kubernetes updates a ConfigMap, and a file that does not exist yet.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A file that is being written may be valid, and lack half its rules. So it must rest this long.
const REST: Duration = Duration::from_millis(500);

/// Enough of a file's metadata to tell that it has changed.
type Stamp = Option<(u64, u64, SystemTime)>;

fn stamp(path: &Path) -> Stamp {
    let metadata = path.metadata().ok()?;
    Some((
        std::os::unix::fs::MetadataExt::ino(&metadata),
        metadata.len(),
        metadata.modified().ok()?,
    ))
}

pub struct Reloader {
    path: PathBuf,
    is_optional: bool,
    loaded: Stamp,
}

impl Reloader {
    /// To be made before the file is first read, so that no change is missed.
    pub fn new(named: Option<&Path>) -> Self {
        let path = named.unwrap_or(Path::new(DEFAULT_PATH)).to_owned();
        Self { loaded: stamp(&path), is_optional: named.is_none(), path }
    }

    pub async fn run(
        mut self,
        mut hangups: Signal,
        configs: watch::Sender<Arc<Config>>,
        is_refused: Arc<AtomicBool>,
        observer: Observer,
    ) {
        let (mut last_seen, first) = (self.loaded, configs.borrow().clone());
        loop {
            let pause = if last_seen == self.loaded { POLL_INTERVAL } else { REST };
            let is_asked = timeout(pause, hangups.recv()).await.is_ok();
            let seen = stamp(&self.path);
            let is_at_rest = std::mem::replace(&mut last_seen, seen) == seen;
            if !(is_asked || is_at_rest && seen != self.loaded) {
                continue;
            }
            if std::mem::replace(&mut self.loaded, seen).or(seen).is_none() && self.is_optional {
                tracing::info!("there is no {} to reload", self.path.display());
                continue;
            }
            let loaded = Config::load(Some(&self.path));
            is_refused.store(loaded.is_err(), Ordering::Relaxed);
            match loaded {
                Ok(config) => {
                    tracing::info!("reloaded the configuration {}", self.path.display());
                    config.log_doubts();
                    let hook_budget = config.accounting.hook_budget;
                    observer.set_hook_budget(hook_budget);
                    if config.accounting != (Accounting { hook_budget, ..first.accounting.clone() })
                        || config.metrics.listen != first.metrics.listen
                        || (config.recording.size.0 == 0) != (first.recording.size.0 == 0)
                    {
                        tracing::warn!(
                            "its changes to [accounting], `listen` and whether to record wait for a restart"
                        );
                    }
                    configs.send_replace(Arc::new(config));
                }
                Err(error) => tracing::error!("keeping the old configuration: {error}"),
            }
        }
    }
}
