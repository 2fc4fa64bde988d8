//! `cgwarden daemon`.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::Status;
use super::session::{Globals, Measuring};
use crate::api::{self, Socket};
use crate::calculator;
use crate::controller::{About, Controller, Observer, Pace};
use crate::kernel::cgroupfs::Hierarchies;

/// Account this node for good, and apply the configuration's rules
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    measuring: Measuring,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let hierarchies = Hierarchies::discover(&globals.scope())?;
    let options = calculator::Options {
        kind: args.measuring.calculator.unwrap_or_default(),
        ..Default::default()
    };
    let observer = Observer::start(calculator::open(&hierarchies, &options)?, Pace::default())?;
    let controller = Controller { about: About::new(options.kind, globals.scope()), observer };

    let socket = Socket::bind(&globals.socket)?;
    tracing::info!(calculator = %options.kind, socket = %globals.socket.display(), "started");
    tokio::select! {
        served = axum::serve(socket, api::router(controller)) => served?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopped");
    Ok(Status::Yes)
}
