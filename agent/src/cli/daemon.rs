//! `cgwarden daemon`.

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::Status;
use super::session::{Globals, Measuring};
use crate::api::{self, Socket};
use crate::controller::manager::Manager;
use crate::controller::{About, Controller, Observer, ObserverError};
use crate::kernel::cgroupfs::Hierarchies;
use crate::store::Retention;

/// Account this node for good, and apply the configuration's rules
#[derive(clap::Args)]
pub struct Args {
    /// Log and record every decision, and change no cgroup
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    measuring: Measuring,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    // The cgroupfs calculator holds files open, and the daemon starts no command that could inherit this.
    let open_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: open_files, maximum: open_files })?;

    let config = globals.load_config()?;
    let hierarchies = Hierarchies::discover(&globals.scope())?;
    let accounting = args.measuring.applied_to(config.accounting);
    let manager = Manager::new(hierarchies.clone(), globals.state_dir.clone(), args.dry_run);
    let recorder = manager.recorder(Retention::default()).await?;
    let observer = Observer::resume(&hierarchies, &accounting, recorder.births())?;
    let (notices, snapshots) = (observer.notices(), observer.snapshots());
    let about = About::new(accounting.calculator, globals.scope());
    let controller = Controller { about, observer, manager: manager.clone() };

    let socket = Socket::bind(&globals.socket)?;
    let recording = recorder.start(controller.observer.clone(), notices)?;
    tracing::info!(calculator = %accounting.calculator, socket = %globals.socket.display(), "started");
    tokio::select! {
        served = axum::serve(socket, api::router(controller)) => served?,
        () = manager.enforce(config.rules, snapshots) => bail!(ObserverError::Stopped),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    recording.finish().await;
    tracing::info!("stopped");
    Ok(Status::Yes)
}
