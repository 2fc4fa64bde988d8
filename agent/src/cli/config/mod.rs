//! `cgwarden config`.

mod check;
mod effective;

use anyhow::Result;

use super::Status;
use super::session::Globals;

/// Check a configuration, or make one from YARN's files
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Check(check::Args),
}

pub fn run(args: Args, globals: &Globals) -> Result<Status> {
    match args.action {
        Action::Check(args) => check::run(&args, globals),
    }
}
