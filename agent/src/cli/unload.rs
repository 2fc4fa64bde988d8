//! `cgwarden unload`.

use anyhow::{Context, Result};
use cgwarden_common::model::Printable;
use serde_json::json;

use super::flags::Globals;
use super::{Status, output};
use crate::kernel::bpf::Pins;
use crate::runtime::AgentError;

/// Remove the kernel programs that a daemon leaves loaded for the next
///
/// What they have seen since it stopped is lost. A daemon that runs goes on, and leaves nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden unload
  cgwarden unload --dry-run")]
pub struct Args {
    /// Say what would be removed
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args, globals: &Globals) -> Result<Status> {
    AgentError::unless_root()?;
    let all = Pins::all().context("cannot list the pinned programs")?;
    for pins in &all {
        let path = pins.path().to_string_lossy();
        if !args.dry_run {
            pins.remove().with_context(|| format!("cannot remove {}", Printable::from(&*path)))?;
        }
        if globals.json {
            output::json_lines([json!({ "path": path, "removed": !args.dry_run })])?;
        } else {
            let verb = if args.dry_run { "would remove" } else { "removed" };
            output::line(format_args!("{verb} {}", Printable::from(&*path)))?;
        }
    }
    if all.is_empty() && !globals.json {
        output::line("nothing is left loaded")?;
    }
    Ok(Status::Yes)
}
