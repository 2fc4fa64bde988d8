//! What `run` and `resize` share: the flags that give a size, and waiting for room.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use cgwarden_common::model::{CgroupPath, Limit, Resources, Size};
use tokio::time::sleep;

use super::{output, values};
use crate::api::Client;
use crate::control::{Decision, Outcome, SizeRequest};
use crate::policy::queue::{Class, QueueName};
use crate::policy::relative::{self, Given, RelativeSize};

/// How long a request may take before the user is told why it waits.
const QUIET_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "size")]
pub struct Sizing {
    /// A size from the configuration, which the other flags override
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Requests and limits together, as in cpu=500m,memory=2Gi or memory=+100Mi or cpu=2x
    #[arg(long, value_name = "AMOUNTS", value_parser = values::amounts::<Given<Limit<u64>>>)]
    set: Vec<Resources<Given<Limit<u64>>>>,
    /// Requests only: the charge, the CPU weight and the memory protection
    #[arg(long, value_name = "AMOUNTS", value_parser = values::amounts::<Given<u64>>)]
    request: Vec<Resources<Given<u64>>>,
    /// Limits only. `max` lifts one
    #[arg(long, value_name = "AMOUNTS", value_parser = values::amounts::<Given<Limit<u64>>>)]
    limit: Vec<Resources<Given<Limit<u64>>>>,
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
        let set = || self.set.iter().flat_map(Resources::iter);
        let as_request = |(of, given)| match given {
            Given::Absolute(limit) => Some((of, Given::Absolute(Limit::amount(limit)?))),
            Given::Relative(step) => Some((of, Given::Relative(step))),
        };
        let last_set = Resources::from_iter(set());
        let requests = last_set.iter().filter_map(as_request);
        let requests =
            relative::split(requests.chain(self.request.iter().flat_map(Resources::iter)));
        let limits = relative::split(set().chain(self.limit.iter().flat_map(Resources::iter)));
        SizeRequest {
            profile: self.profile.clone(),
            size: Size { requests: requests.0, limits: limits.0 },
            relative: RelativeSize { requests: requests.1, limits: limits.1 },
            queue: self.queue.clone(),
            class: self.class,
            priority: self.priority,
        }
    }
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
