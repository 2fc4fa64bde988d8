//! Asks the agents of other nodes for their headroom, all at once and by one deadline.

mod fetch;

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

pub use self::fetch::{FetchError, Fetcher};
use crate::config::placement::{Members, SubCluster};
use crate::fleet::{Backlog, Fleet};
use crate::policy::headroom::Headroom;

/// The reports of one sub-cluster.
#[derive(Debug, Default)]
pub struct Reports {
    /// The requests that wait at its scheduler.
    pub backlog: Backlog,
    pub nodes: Vec<(String, Result<Headroom, FetchError>)>,
}

/// An answer for each of `sub_clusters`. It is an error if not even the nodes are known.
pub async fn survey(
    sub_clusters: &[SubCluster],
    timeout: Duration,
) -> Vec<Result<Reports, FetchError>> {
    let survey =
        Survey { fetcher: Fetcher::default(), timeout, deadline: Instant::now() + timeout };
    join_all(sub_clusters.iter().map(|it| survey.ask(&it.members))).await
}

struct Survey {
    fetcher: Fetcher,
    timeout: Duration,
    deadline: Instant,
}

impl Survey {
    async fn ask(&self, members: &Members) -> Result<Reports, FetchError> {
        match members {
            Members::Agents(agents) => {
                let answers = agents.iter().map(async |url| {
                    (
                        url.to_string(),
                        self.by_deadline(self.fetcher.direct(&url.host, url.port)).await,
                    )
                });
                Ok(Reports { backlog: Backlog::default(), nodes: join_all(answers).await })
            }
            Members::Kubernetes { context, namespace } => {
                let listed = self.by_deadline(async {
                    let fleet = Fleet::of_context(context, namespace).await?;
                    let (agents, backlog) = tokio::try_join!(fleet.agents(), fleet.unscheduled())?;
                    Ok((fleet, agents, backlog))
                });
                let (fleet, agents, backlog) = listed.await?;
                let answers = agents.iter().map(async |agent| {
                    (agent.node.clone(), self.by_deadline(fetch::by_proxy(&fleet, agent)).await)
                });
                Ok(Reports { backlog, nodes: join_all(answers).await })
            }
        }
    }

    async fn by_deadline<T>(
        &self,
        work: impl Future<Output = Result<T, FetchError>>,
    ) -> Result<T, FetchError> {
        timeout_at(self.deadline, work).await.unwrap_or(Err(FetchError::Timeout(self.timeout)))
    }
}
