//! `cgwarden resize`.

use anyhow::{Result, ensure};

use super::session::{Globals, Session};
use super::sizing::{Sizing, require_granted};
use super::{Status, output};
use crate::controller::manager::{Resize, Target};

/// Change the size of a running container
///
/// The new size is applied wholly or not at all, and a shrink that could kill is refused. Exits with
/// 0 when it is applied, 1 when it is refused, and 2 when it could not be tried.
#[derive(clap::Args)]
pub struct Args {
    /// A name given to `run`, or a cgroup's path
    container: Target,
    #[command(flatten)]
    sizing: Sizing,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let request =
        Resize { container: args.container, size: args.sizing.size(), dry_run: args.dry_run };
    ensure!(!request.size.is_empty(), "no size is given. Add one, as in --set cpu=1,memory=2Gi");
    let decision = Session::controlling(globals, None).await?.client.resize(&request).await?;

    let granted = require_granted(&decision, args.dry_run);
    match &granted {
        _ if globals.json => output::even_if_unread(output::json_lines([&decision]))?,
        Ok(()) => output::line(&decision)?,
        Err(refusal) => output::remark(format_args!("cgwarden: {refusal}")),
    }
    Ok(if granted.is_ok() { Status::Yes } else { Status::No })
}
