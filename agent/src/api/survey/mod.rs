//! Asks the agents of other nodes for their headroom, all at once and by one deadline.

mod fetch;

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

pub use self::fetch::{Fetcher, Silence};
use crate::config::placement::{Members, SubCluster};
use crate::fleet::{Backlog, Fleet};
use crate::policy::headroom::Headroom;

/// What has been heard from one sub-cluster.
#[derive(Debug, Default)]
pub struct Heard {
    /// The requests that wait at its scheduler.
    pub backlog: Backlog,
    pub nodes: Vec<(String, Result<Headroom, Silence>)>,
}

/// An answer for each of `sub_clusters`. It is an error if not even the nodes are known.
pub async fn survey(
    sub_clusters: &[SubCluster],
    patience: Duration,
) -> Vec<Result<Heard, Silence>> {
    let survey =
        Survey { fetcher: Fetcher::default(), patience, deadline: Instant::now() + patience };
    join_all(sub_clusters.iter().map(|it| survey.ask(&it.members))).await
}

struct Survey {
    fetcher: Fetcher,
    patience: Duration,
    deadline: Instant,
}

impl Survey {
    async fn ask(&self, members: &Members) -> Result<Heard, Silence> {
        match members {
            Members::Agents(agents) => {
                let answers = agents.iter().map(async |url| {
                    (url.to_string(), self.in_time(self.fetcher.direct(&url.host, url.port)).await)
                });
                Ok(Heard { backlog: Backlog::default(), nodes: join_all(answers).await })
            }
            Members::Kubernetes { context, namespace } => {
                let listed = self.in_time(async {
                    let fleet = Fleet::of_context(context, namespace).await?;
                    let (agents, backlog) = tokio::try_join!(fleet.agents(), fleet.unscheduled())?;
                    Ok((fleet, agents, backlog))
                });
                let (fleet, agents, backlog) = listed.await?;
                let answers = agents.iter().map(async |agent| {
                    (agent.node.clone(), self.in_time(fetch::by_proxy(&fleet, agent)).await)
                });
                Ok(Heard { backlog, nodes: join_all(answers).await })
            }
        }
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Silence>>,
    ) -> Result<T, Silence> {
        timeout_at(self.deadline, work).await.unwrap_or(Err(Silence::Late(self.patience)))
    }
}
