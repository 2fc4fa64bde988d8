//! Having a container cleared away once its command has ended.

use std::time::Duration;

use anyhow::{Result, bail};
use cgwarden_common::model::CgroupPath;
use tokio::time::sleep;

use crate::api::{Client, ClientError};
use crate::cli::flags::{Globals, Measuring};
use crate::cli::session::Session;
use crate::kernel::signals::Relay;
use crate::runtime::Summary;

/// How long the daemon still has after a signal, which may have been meant for the command.
const SIGNAL_GRACE: Duration = Duration::from_secs(2);

const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A container, and the exit status for its record.
type Ended<'a> = (&'a CgroupPath, Option<u8>);

pub async fn finish(
    session: &Session,
    ended: Ended<'_>,
    globals: &Globals,
    measuring: &Measuring,
    relay: &Relay,
) -> Result<Summary> {
    match ask(&session.client, ended, relay).await {
        // The command has outlived the daemon.
        Err(error) if matches!(error.downcast_ref(), Some(ClientError::Transport(_))) => {
            ask(&Session::controlling(globals, Some(measuring)).await?.client, ended, relay).await
        }
        finished => finished,
    }
}

/// A signal ends the wait for a daemon. Without one nobody else would clear up, so that goes on.
async fn ask(client: &Client, (cgroup, status): Ended<'_>, relay: &Relay) -> Result<Summary> {
    let signalled = async {
        while !relay.holds_signal() {
            sleep(SIGNAL_POLL_INTERVAL).await;
        }
        sleep(SIGNAL_GRACE).await;
    };
    tokio::select! {
        biased;
        summary = client.finish(cgroup, status) => Ok(summary?),
        () = signalled, if matches!(client, Client::Daemon(_)) => {
            bail!("a signal came, and the daemon has not answered")
        }
    }
}
