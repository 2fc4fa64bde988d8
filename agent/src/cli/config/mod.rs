//! `cgwarden config`.

mod check;
mod effective;
mod import;

use anyhow::Result;

use super::Status;
use super::flags::Globals;

/// Check a configuration, or make one from YARN's files
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden config check new.toml
  cgwarden config import /etc/hadoop/conf")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Check(check::Args),
    Import(import::Args),
}

pub fn run(args: Args, globals: &Globals) -> Result<Status> {
    match args.action {
        Action::Check(args) => check::run(&args, globals),
        Action::Import(args) => import::run(&args, globals),
    }
}
