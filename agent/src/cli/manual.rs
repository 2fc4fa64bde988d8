//! `cgwarden manual`, for those who make packages.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::{Cli, Status};

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden manual /usr/local/share/man/man1")]
pub struct Args {
    /// The folder, which is made if need be
    dir: PathBuf,
}

pub fn run(Args { dir }: &Args) -> Result<Status> {
    fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), dir))
        .with_context(|| format!("cannot write the man pages to {}", dir.display()))?;
    Ok(Status::Yes)
}
