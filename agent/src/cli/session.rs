//! How a command reaches an agent: the daemon where one runs, else one of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use cgwarden_common::model::CgroupPath;
use tokio::sync::watch;
use tokio::time::sleep;

use super::flags::{Globals, Measuring};
use crate::api::{Client, ClientError};
use crate::control::Role;
use crate::kernel::cgroupfs::{Hierarchies, Scope};
use crate::owner::engine::EngineDirectory;
use crate::runtime::{About, Agent, AgentError, ControlHandle, Observer, Rights, Setup};
use crate::store::Lock;

/// How long a command waits for a daemon that is starting, and how often it looks.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const START_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// An agent to ask, and the hierarchies that it looks at.
pub struct Session {
    pub client: Client,
    pub hierarchies: Hierarchies,
    /// Absent with a daemon of an earlier release.
    pub rights: Option<Rights>,
    /// Present if the agent is within this process.
    control: Option<ControlHandle>,
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(control) = &self.control {
            control.finish_writes();
            control.close_store();
        }
    }
}

impl Session {
    /// For a command that only reads `cgroups`. It uses the daemon if that measures as asked.
    pub async fn observing(
        globals: &Globals,
        measuring: &Measuring,
        cgroups: &[CgroupPath],
    ) -> Result<Self> {
        Ok(Self::watching(globals, measuring, cgroups).await?.0)
    }

    /// Like [`Self::observing`], with the accounting itself if it runs in this process.
    pub async fn watching(
        globals: &Globals,
        measuring: &Measuring,
        cgroups: &[CgroupPath],
    ) -> Result<(Self, Option<Observer>)> {
        let daemon = match Client::daemon(&globals.socket).await {
            // Reading needs no daemon, and the calculator will say if it lacks a privilege.
            Err(ClientError::Denied(_)) => None,
            daemon => daemon?,
        };
        if let Some(client) = daemon {
            let about = client.about().await?;
            let scope = Scope {
                subtree: globals.subtree.clone().or(about.scope.subtree.clone()),
                ..about.scope
            };
            let covers = |cgroup: &CgroupPath| {
                about.scope.subtree.as_ref().is_none_or(|top| cgroup.is_within(top))
            };
            if measuring.calculator.is_none_or(|kind| kind == about.calculator)
                && globals.hierarchy.is_none_or(|version| Some(version) == about.scope.hierarchy)
                && cgroups.iter().chain(&globals.subtree).all(covers)
            {
                let hierarchies = discover(&scope, cgroups)?;
                return Ok((
                    Self { client, hierarchies, rights: about.caller, control: None },
                    None,
                ));
            }
        }
        Self::own(globals, discover(&globals.scope(), cgroups)?, Some(measuring))
    }

    /// For a command that changes cgroups, and perhaps measures them. Where a daemon runs, only it
    /// may: it holds the ledger and the pause.
    pub async fn controlling(globals: &Globals, measuring: Option<&Measuring>) -> Result<Self> {
        if let Some(client) = await_daemon(globals).await? {
            let About { scope, calculator, caller, .. } = client.about().await?;
            let conflicts = [
                (
                    "--calculator",
                    measuring
                        .and_then(|asked| asked.calculator)
                        .is_some_and(|kind| kind != calculator),
                ),
                (
                    "--hierarchy",
                    globals.hierarchy.is_some() && globals.hierarchy != scope.hierarchy,
                ),
                ("--subtree", globals.subtree.is_some() && globals.subtree != scope.subtree),
            ];
            if let Some((flag, _)) = conflicts.into_iter().find(|(_, conflicts)| *conflicts) {
                bail!(
                    "the daemon controls this node, and runs with another {flag}. Leave that out"
                );
            }
            return Ok(Self {
                client,
                hierarchies: Hierarchies::discover(&scope)?,
                rights: caller,
                control: None,
            });
        }
        AgentError::unless_root()?;
        Ok(Self::own(globals, Hierarchies::discover(&globals.scope())?, measuring)?.0)
    }

    /// An agent within this process.
    fn own(
        globals: &Globals,
        hierarchies: Hierarchies,
        measuring: Option<&Measuring>,
    ) -> Result<(Self, Option<Observer>)> {
        let config = Arc::new(globals.load_config()?);
        let configs = watch::channel(Arc::clone(&config)).1;
        let engines = EngineDirectory::new(&configs);
        let control = ControlHandle::start(Setup {
            hierarchies: hierarchies.clone(),
            state_dir: globals.state_dir.clone(),
            role: Role::Command,
            config: configs,
            engines: engines.clone(),
            cluster: None,
            tape: <_>::default(),
        })?;
        let rights = Some(Rights { is_root: true, prefix: None });
        let Some(measuring) = measuring else {
            let client = Client::of_control(control.clone());
            return Ok((Self { client, hierarchies, rights, control: Some(control) }, None));
        };
        let accounting = measuring.applied_to(config.accounting.clone());
        let observer = Observer::start(&hierarchies, &accounting, engines)?;
        let about = About::new(accounting.calculator, globals.scope(), Role::Command);
        let agent = Agent::new(about, observer, control.clone());
        tokio::spawn(agent.control.follow(agent.observer.clone()));
        let observer = agent.observer.clone();
        let client = Client::in_process(agent);
        Ok((Self { client, hierarchies, rights, control: Some(control) }, Some(observer)))
    }

    /// Whether the caller may use the daemon only as a member of its group.
    pub fn is_member(&self) -> bool {
        self.rights.as_ref().is_some_and(|it| !it.is_root)
    }

    /// `cgroups`, or the top of the scope when none is named.
    pub fn roots(&self, cgroups: &[CgroupPath]) -> Vec<CgroupPath> {
        if cgroups.is_empty() { vec![self.hierarchies.subtree().clone()] } else { cgroups.to_vec() }
    }
}

/// The daemon, if there is one. One that is starting has the state folder before it has its socket.
async fn await_daemon(globals: &Globals) -> Result<Option<Client>, ClientError> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        let daemon = Client::daemon(&globals.socket).await?;
        if daemon.is_some()
            || !Lock::is_daemon_starting(&globals.state_dir)
            || Instant::now() > deadline
        {
            return Ok(daemon);
        }
        sleep(START_POLL_INTERVAL).await;
    }
}

/// The hierarchies in `scope`, in which each of `cgroups` must exist.
fn discover(scope: &Scope, cgroups: &[CgroupPath]) -> Result<Hierarchies> {
    let hierarchies = Hierarchies::discover(scope)?;
    for cgroup in cgroups {
        hierarchies.require(cgroup)?;
        if !cgroup.is_within(hierarchies.subtree()) {
            bail!("{cgroup} is outside the --subtree {}", hierarchies.subtree());
        }
    }
    Ok(hierarchies)
}
