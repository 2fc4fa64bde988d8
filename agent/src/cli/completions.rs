//! `cgwarden completions`.

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Status, output};

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden completions bash > /etc/bash_completion.d/cgwarden
  cgwarden completions zsh > /usr/local/share/zsh/site-functions/_cgwarden
  cgwarden completions fish > ~/.config/fish/completions/cgwarden.fish")]
pub struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args) -> Result<Status> {
    // The generator would offer hidden commands, and panic on a closed pipe.
    let all = Cli::command();
    let mut offered = Command::new("cgwarden")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut offered, "cgwarden", &mut script);
    output::line(String::from_utf8(script)?.trim_end())?;
    Ok(Status::Yes)
}
