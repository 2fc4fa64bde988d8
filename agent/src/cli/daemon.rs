//! `cgwarden daemon`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use super::Status;
use super::session::{Globals, Measuring};
use crate::api::{self, Socket};
use crate::calculator;
use crate::config::Config;
use crate::controller::manager::Manager;
use crate::controller::{About, Controller, Observer, ObserverError, Pace};
use crate::kernel::cgroupfs::Hierarchies;

/// Account this node for good, and apply the configuration's rules
#[derive(clap::Args)]
pub struct Args {
    /// The configuration [default: /etc/cgwarden/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Log and record every decision, and change no cgroup
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    measuring: Measuring,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let config = Config::load(args.config.as_deref())?;
    let hierarchies = Hierarchies::discover(&globals.scope())?;
    let options = calculator::Options {
        kind: args.measuring.calculator.unwrap_or_default(),
        ..Default::default()
    };
    let observer = Observer::start(calculator::open(&hierarchies, &options)?, Pace::default())?;
    let (notices, snapshots) = (observer.notices(), observer.snapshots());
    let manager = Manager::new(hierarchies, globals.state_dir.clone(), args.dry_run);
    let recorder = manager.recorder().await?;
    let about = About::new(options.kind, globals.scope());
    let controller = Controller { about, observer, manager: manager.clone() };

    let socket = Socket::bind(&globals.socket)?;
    tracing::info!(calculator = %options.kind, socket = %globals.socket.display(), "started");
    tokio::select! {
        served = axum::serve(socket, api::router(controller)) => served?,
        () = manager.enforce(config.rules, snapshots) => bail!(ObserverError::Stopped),
        () = recorder.run(notices) => bail!(ObserverError::Stopped),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopped");
    Ok(Status::Yes)
}
