//! `cgwarden config check`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::effective::Effective;
use crate::cli::flags::Globals;
use crate::cli::{Status, output};
use crate::config::{Config, ConfigError, DEFAULT_PATH, Mistake};

/// Report every mistake in a configuration
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden config check
  cgwarden config check new.toml --show")]
pub struct Args {
    /// The file [default: that of --config]
    file: Option<PathBuf>,
    /// Also print the resource types, profiles, queues and rules as they take effect
    #[arg(long)]
    show: bool,
}

#[derive(Serialize)]
struct Verdict<'a> {
    file: String,
    valid: bool,
    mistakes: &'a [Mistake],
    warnings: Vec<String>,
    #[serde(flatten)]
    effective: Option<Effective<'a>>,
}

pub fn run(args: &Args, globals: &Globals) -> Result<Status> {
    let path = args.file.as_deref().or(globals.config.as_deref());
    let path = path.unwrap_or(Path::new(DEFAULT_PATH));
    let (config, mistakes) = match Config::load(Some(path)) {
        Ok(config) => (Some(config), Vec::new()),
        Err(ConfigError::Invalid { mistakes, .. }) => (None, mistakes),
        Err(error) => return Err(error.into()),
    };
    let effective = config.as_ref().map(Effective::of);
    let warnings = config.as_ref().map(Config::doubts).unwrap_or_default();
    let printed = if globals.json {
        output::json_lines([Verdict {
            file: path.display().to_string(),
            valid: config.is_some(),
            mistakes: &mistakes,
            warnings,
            effective: effective.filter(|_| args.show),
        }])
    } else {
        mistakes.iter().for_each(|mistake| output::remark(mistake.in_file(path)));
        warnings.iter().for_each(output::warn);
        effective.map_or(Ok(()), |effective| approve(path, &effective, args.show))
    };
    output::even_if_unread(printed)?;
    Ok(if config.is_some() { Status::Yes } else { Status::No })
}

fn approve(path: &Path, effective: &Effective, show: bool) -> io::Result<()> {
    output::line(format_args!("{} is good: {}", path.display(), effective.summary()))?;
    if show { effective.print() } else { Ok(()) }
}
