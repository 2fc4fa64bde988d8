//! Asking for a container, and keeping its place in the queue while the daemon restarts.

use std::path::Path;
use std::time::{Duration, Instant};

use cgwarden_common::model::CgroupPath;
use tokio::time::sleep;

use crate::api::{Client, ClientError};
use crate::cli::output;
use crate::cli::sizing::explaining_delay;
use crate::control::{Decision, Launch};

/// How long a daemon that has gone may take to come back, and how often that is checked.
const RESTART_TIMEOUT: Duration = Duration::from_secs(60);
const RESTART_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub async fn launch(
    client: &Client,
    cgroup: &CgroupPath,
    mut request: Launch,
) -> Result<Decision, ClientError> {
    loop {
        let answer = explaining_delay(client, cgroup, client.launch(&request)).await;
        let (Client::Daemon(socket), Err(ClientError::Transport(_))) = (client, &answer) else {
            return answer;
        };
        output::remark(format_args!("cgwarden: the daemon has gone; {cgroup} waits for the next"));
        if !comes_back(socket).await {
            return answer;
        }
        request.resume = true;
    }
}

async fn comes_back(socket: &Path) -> bool {
    let deadline = Instant::now() + RESTART_TIMEOUT;
    while Instant::now() < deadline {
        sleep(RESTART_POLL_INTERVAL).await;
        if let Ok(Some(daemon)) = Client::daemon(socket).await
            && daemon.about().await.is_ok()
        {
            return true;
        }
    }
    false
}
