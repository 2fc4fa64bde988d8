//! Where the commands read the past.

use std::path::Path;

use anyhow::{Context, Result};

use super::flags::Globals;
use super::output;
use crate::api::{Client, ClientError};
use crate::store::{self, Archive};

/// Asks the daemon, or else the state folder. A folder that the user names is always read itself.
pub struct Reader<'a> {
    globals: &'a Globals,
    /// A follower waits out a silent daemon only once.
    is_daemon_silent: bool,
}

impl<'a> Reader<'a> {
    pub fn new(globals: &'a Globals) -> Self {
        Self { globals, is_daemon_silent: false }
    }

    pub async fn ask<T>(
        &mut self,
        question: impl AsyncFn(Client) -> Result<T, ClientError>,
    ) -> Result<T> {
        let dir = &self.globals.state_dir;
        if dir != Path::new(store::DEFAULT_DIR) {
            dir.metadata()
                .with_context(|| format!("cannot read the state folder {}", dir.display()))?;
        } else if !self.is_daemon_silent
            && let Ok(Some(daemon)) = Client::daemon(&self.globals.socket).await
        {
            match question(daemon).await {
                // It has just stopped.
                Err(ClientError::Transport(_)) => {}
                Err(silent @ ClientError::Silent(_)) => {
                    output::warn(format_args!("reading {}, as {silent}", dir.display()));
                    self.is_daemon_silent = true;
                }
                answer => return Ok(answer?),
            }
        }
        Ok(question(Client::of_archive(Archive(dir.clone()))).await?)
    }
}

/// Asks one question of a new [`Reader`].
pub async fn ask<T>(
    globals: &Globals,
    question: impl AsyncFn(Client) -> Result<T, ClientError>,
) -> Result<T> {
    Reader::new(globals).ask(question).await
}
