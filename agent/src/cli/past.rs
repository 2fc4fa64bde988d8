//! What `history` and `events` share: where they read, and how they show a time.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::flags::Globals;
use crate::api::{Client, ClientError};
use crate::store::{self, Archive};

/// Asks the daemon, or else the state folder. A folder that the user names is always read itself.
pub async fn ask<T>(
    globals: &Globals,
    question: impl AsyncFn(Client) -> Result<T, ClientError>,
) -> Result<T> {
    let dir = &globals.state_dir;
    if dir != Path::new(store::DEFAULT_DIR) {
        dir.metadata()
            .with_context(|| format!("cannot read the state folder {}", dir.display()))?;
    } else if let Ok(Some(daemon)) = Client::daemon(&globals.socket).await {
        match question(daemon).await {
            // It has just stopped.
            Err(ClientError::Transport(_)) => {}
            answer => return Ok(answer?),
        }
    }
    Ok(question(Client::of_archive(Archive(dir.clone()))).await?)
}

pub fn local_time(at: Timestamp) -> String {
    TimeZone::system().to_datetime(at).strftime("%F %T").to_string()
}
