//! `cgwarden release`.

use anyhow::{Result, ensure};

use super::flags::Globals;
use super::names::{self, Called, Unknown};
use super::session::Session;
use super::{Status, output, resize};
use crate::control::{Action, ContainerRef, Resize};

/// Stop managing a container, and forget what its workload has needed
///
/// It keeps the limits that it has, and a rule that selects it leaves it alone until its next start.
/// Exits with 0 when it is released, 1 when that is refused, and 2 when it could not be tried.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden release redis-server.service
  cgwarden release web --restore")]
pub struct Args {
    /// A unit, a container's name or id, a name given to `run`, or a cgroup's path
    name: Called,
    /// Also put back the size that it had before cgwarden first changed that
    #[arg(long)]
    restore: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(Args { name, restore, dry_run }: Args, globals: &Globals) -> Result<Status> {
    let session = Session::controlling(globals, None).await?;
    let cgroup = match (names::exactly_one(globals, &name).await, &name) {
        (Err(unknown), Called::Name(name)) if unknown.is::<Unknown>() => {
            let Some(workload) = session.client.forget(name, dry_run || restore).await? else {
                return Err(unknown);
            };
            ensure!(
                !restore,
                "{workload} does not run, so it has no size to put back. Start it first"
            );
            match globals.json {
                true => output::json_lines([
                    serde_json::json!({ "workload": workload, "dry_run": dry_run }),
                ])?,
                false if dry_run => output::line(format_args!("would forget {workload}"))?,
                false => output::line(format_args!("forgot {workload}"))?,
            }
            return Ok(Status::Yes);
        }
        (found, _) => found?,
    };
    let request = Resize {
        container: ContainerRef::Path(cgroup),
        action: if restore { Action::Restore } else { Action::Release },
        size: <_>::default(),
        if_version: None,
        wait: false,
        persist: false,
        dry_run,
    };
    resize::ask(&session, &request, globals).await
}
