//! What `run` and `resize` share: the flags that give a size, and waiting for room.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use cgwarden_common::model::{Amount, CgroupPath, Limits, Resources, Size};
use tokio::time::sleep;

use super::output;
use crate::api::Client;
use crate::control::{Decision, Outcome, SizeRequest};
use crate::policy::queue::{Class, QueueName};

/// How long a request may take before the user is told why it waits.
const QUIET_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "size")]
pub struct Sizing {
    /// A size from the configuration, which the other flags override
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Requests and limits together, as in cpu=500m,memory=2Gi,pids=100
    #[arg(long, value_name = "AMOUNTS")]
    set: Vec<Limits>,
    /// Requests only: the charge, the CPU weight and the memory protection
    #[arg(long, value_name = "AMOUNTS")]
    request: Vec<Resources>,
    /// Limits only. `max` lifts one
    #[arg(long, value_name = "AMOUNTS")]
    limit: Vec<Limits>,
    /// The queue that it is charged to and waits in
    #[arg(long, value_name = "NAME")]
    queue: Option<QueueName>,
    /// Whether its requests are promised to it
    #[arg(long, ignore_case = true)]
    class: Option<Class>,
    /// Within a queue, a smaller number is served first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true, value_name = "N")]
    priority: i32,
}

impl Sizing {
    /// `--request` and `--limit` override `--set`, and a later flag overrides an earlier one.
    pub fn request(&self) -> SizeRequest {
        let one_sided = Size { requests: merged(&self.request), limits: merged(&self.limit) };
        let size = Size::exactly(merged(&self.set)).with(&one_sided);
        SizeRequest {
            profile: self.profile.clone(),
            size,
            queue: self.queue.clone(),
            class: self.class,
            priority: self.priority,
        }
    }
}

fn merged<A: Amount>(vectors: &[Resources<A>]) -> Resources<A> {
    vectors.iter().flat_map(Resources::iter).collect()
}

/// Awaits `request`, and says once why `cgroup` waits if it does for long.
pub async fn explaining_delay<T>(
    client: &Client,
    cgroup: &CgroupPath,
    request: impl Future<Output = T>,
) -> T {
    let mut request = pin!(request);
    tokio::select! {
        biased;
        answer = &mut request => answer,
        () = explain_delay(client, cgroup) => request.await,
    }
}

async fn explain_delay(client: &Client, cgroup: &CgroupPath) {
    while let Client::Daemon(_) = client {
        sleep(QUIET_TIME).await;
        let mut waiting =
            client.queues().await.into_iter().flatten().flat_map(|queue| queue.waiting);
        if let Some(waiting) = waiting.find(|waiting| waiting.cgroup == *cgroup) {
            output::remark(format_args!("cgwarden: {cgroup} is waiting: {}", waiting.reason));
            break;
        }
    }
}

/// Checks that what was asked for has been accepted or, in a dry run, would be.
pub fn require_accepted(decision: &Decision, dry_run: bool) -> Result<()> {
    match decision.outcome {
        Outcome::Refused => bail!("{decision}"),
        _ if decision.dry_run && !dry_run => bail!("the daemon runs with --dry-run. It {decision}"),
        _ => Ok(()),
    }
}
