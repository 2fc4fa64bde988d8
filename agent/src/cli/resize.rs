//! `cgwarden resize`.

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::flags::Globals;
use super::labels::Labels;
use super::names::{self, Called};
use super::session::Session;
use super::sizing::{Sizing, explaining_delay, require_accepted};
use super::{Status, output};
use crate::api::Client;
use crate::control::{Action, ContainerRef, Outcome, PodName, Resize, SizeRequest};

/// Change the size of a running container
///
/// The new size is applied wholly or not at all, and a shrink that could kill is refused. Exits with
/// 0 when it is applied, 1 when it is refused, 2 when it could not be tried, and 3 when it waits for
/// room.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden resize build --set cpu=2,memory=4Gi --wait
  cgwarden resize build --set memory=+512Mi
  cgwarden resize nginx.service --profile large --persist
  cgwarden resize shop/web-0/app --set memory=1Gi
  cgwarden resize build --class opportunistic
  cgwarden resize build --undo")]
pub struct Args {
    /// A unit, a container's name or id, a name given to `run`, namespace/pod/container, or a cgroup's path
    #[arg(value_name = "NAME")]
    container: Called,
    #[command(flatten)]
    sizing: Sizing,
    /// Go back to the size before the last change
    #[arg(long, conflicts_with = "size")]
    undo: bool,
    /// Withdraw the resize that waits for room
    #[arg(long, conflicts_with_all = ["size", "undo", "wait", "if_version"])]
    cancel: bool,
    /// Refuse unless the container's size is still that of this version
    #[arg(long, value_name = "N")]
    if_version: Option<u64>,
    /// If there is no room, wait until there is
    #[arg(long)]
    wait: bool,
    /// Keep the size of a unit through a reboot
    #[arg(long, conflicts_with = "cancel")]
    persist: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let Args { container, sizing, undo, cancel, if_version, wait, persist, dry_run } = args;
    let size = sizing.request();
    let action = match (undo, cancel) {
        (true, _) => Action::Undo,
        (_, true) => Action::Cancel,
        _ => Action::Change,
    };
    let is_empty = size == SizeRequest { priority: size.priority, ..SizeRequest::default() };
    ensure!(
        action != Action::Change || !is_empty,
        "no size is given. Add one, as in --set cpu=1,memory=2Gi"
    );

    let session = Session::controlling(globals, None).await?;
    let container = match container_of_pod(&container) {
        Some(pod) => ContainerRef::Pod(pod),
        None => ContainerRef::Path(names::exactly_one(globals, &container).await?),
    };
    ask(&session, &Resize { container, action, size, if_version, wait, persist, dry_run }, globals)
        .await
}

/// The controller knows of a pod's containers before any snapshot names them.
fn container_of_pod(called: &Called) -> Option<PodName> {
    let Called::Name(name) = called else { return None };
    name.clone().try_into().ok()
}

/// Sends a request, and tells its outcome.
pub async fn ask(session: &Session, request: &Resize, globals: &Globals) -> Result<Status> {
    let (Session { client, hierarchies, .. }, dry_run) = (session, request.dry_run);
    // Without a daemon this process makes the writes, so it sees them through before it stops.
    if let Client::InProcess(_) = client {
        for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
            // The handler stays when its stream is dropped.
            drop(signal(kind)?);
        }
    }
    let decision = match request.container.cgroup(hierarchies.subtree()) {
        Some(cgroup) => explaining_delay(client, &cgroup, client.resize(request)).await?,
        None => client.resize(request).await?,
    };

    if let Some(warning) = &decision.warning {
        output::warn(warning);
    }
    let accepted = require_accepted(&decision, dry_run);
    let labels = Labels::living(globals, [&decision.cgroup].into_iter()).await;
    let named = |text: &dyn ToString| labels.in_text(&text.to_string(), &decision.cgroup);
    match &accepted {
        _ if globals.json => output::even_if_unread(output::json_lines([&decision]))?,
        Ok(()) => output::even_if_unread(output::line(named(&decision)))?,
        Err(refusal) => output::remark(format_args!("cgwarden: {}", named(refusal))),
    }
    Ok(match decision.outcome {
        _ if accepted.is_err() => Status::No,
        Outcome::Pending => Status::Pending,
        Outcome::Cancelled if request.action != Action::Cancel => Status::No,
        _ => Status::Yes,
    })
}
