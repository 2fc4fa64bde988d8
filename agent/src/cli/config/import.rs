//! `cgwarden config import`.

use std::path::PathBuf;

use anyhow::Result;

use crate::cli::flags::Globals;
use crate::cli::{Status, output};
use crate::config::yarn;

/// Print a configuration made from YARN's files, and list what is not carried over
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden config import /etc/hadoop/conf > config.toml
  cgwarden config import resource-types.xml fair-scheduler.xml")]
pub struct Args {
    /// Hadoop's configuration folder, or any of yarn-site.xml, resource-types.xml,
    /// node-resources.xml, resource-profiles.json, capacity-scheduler.xml and fair-scheduler.xml
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(args: &Args, globals: &Globals) -> Result<Status> {
    let import = yarn::import(&args.paths)?;
    let printed = if globals.json {
        output::json_lines([&import])
    } else {
        import.notes.iter().chain(&import.mistakes).for_each(output::remark);
        import.toml.as_ref().map_or(Ok(()), |toml| output::line(toml.trim_end()))
    };
    output::even_if_unread(printed)?;
    Ok(if import.toml.is_some() { Status::Yes } else { Status::No })
}
