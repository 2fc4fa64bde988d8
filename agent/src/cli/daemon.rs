//! `cgwarden daemon`.

use std::sync::Arc;

use anyhow::{Result, bail};
use cgwarden_common::model::Bytes;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::Status;
use super::flags::{Globals, Measuring};
use crate::api::{self, Allowance, Socket};
use crate::calculator::Kind;
use crate::config::Listen;
use crate::control::Role;
use crate::kernel::bpf::Pins;
use crate::kernel::cgroupfs::Hierarchies;
use crate::kernel::{heap, host, residency};
use crate::owner::engine::EngineDirectory;
use crate::owner::kubernetes::Cluster;
use crate::recording::{Settings, Tape};
use crate::runtime::{
    About, Agent, ControlHandle, Observer, ObserverError, Recorder, Reloader, Setup, SharedTape,
    event_publisher, supervisor,
};
use crate::store::{Lock, StoreError};

/// Run the node agent: account every cgroup, and apply the configuration's rules
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden daemon
  cgwarden daemon --config new.toml --dry-run
  cgwarden daemon --log-format json")]
pub struct Args {
    /// Log and record every decision, and change no cgroup
    #[arg(long)]
    dry_run: bool,
    /// Serve metrics, health and headroom on this IP:PORT, or `off` [default: the configuration's, else
    /// 127.0.0.1:9747]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,
    /// The name of this Kubernetes node. With it, pods are named, charged and can be resized
    #[arg(long, env = "CGWARDEN_NODE", value_name = "NAME")]
    node: Option<String>,
    /// The DaemonSet that runs it. Once that has gone, it leaves no programs loaded as it stops
    #[arg(long, env = "CGWARDEN_DAEMONSET", value_name = "NAME")]
    daemonset: Option<String>,
    #[command(flatten)]
    measuring: Measuring,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangups = signal(SignalKind::hangup())?;
    heap::configure();

    // The cgroupfs calculator holds files open, and the daemon starts no command that could inherit this.
    host::allow_many_files()?;

    let reloader = Reloader::new(globals.config.as_deref());
    let config = globals.load_config()?;
    config.log_doubts();
    let hierarchies = Hierarchies::discover(&globals.scope())?;
    let mut accounting = args.measuring.applied_to(config.accounting.clone());
    let Settings { size, lasting_pressure } = config.recording;
    let tape = match size {
        Bytes(0) => SharedTape::default(),
        _ => SharedTape::new(Tape::new(
            &host::boot_id()?,
            accounting.interval,
            host::cpus(),
            lasting_pressure,
        )),
    };
    accounting.probe = tape.is_on() && accounting.calculator == Kind::Hybrid;
    // First, so that no command finds the folder taken and no daemon starting.
    let starting = Lock::starting(&globals.state_dir);
    let _only_daemon = match Lock::daemon(&globals.state_dir) {
        Err(second @ StoreError::SecondDaemon(_)) => bail!(second),
        // Any other trouble with the folder is reported below, and does not stop the accounting.
        lock => lock.ok(),
    };
    let port = api::listen(args.listen.or(config.metrics.listen)).await?;

    let warn = |aim, error| tracing::warn!("the daemon cannot {aim}: {error}");
    residency::avoid_oom_killer().unwrap_or_else(|error| warn("lower its OOM score", error));

    let (configs, config) = watch::channel(Arc::new(config));
    let role = if args.dry_run { Role::DryRunDaemon } else { Role::Daemon };
    let cluster = match args.node {
        Some(node) => Some(Cluster::join(node.trim().to_ascii_lowercase(), config.clone()).await?),
        None => None,
    };
    let state_dir = globals.state_dir.clone();
    let engines = EngineDirectory::new(&config);
    let setup = Setup {
        hierarchies: hierarchies.clone(),
        state_dir,
        role,
        config,
        cluster: cluster.clone(),
        engines: engines.clone(),
        tape: tape.clone(),
    };
    // Control starts before the accounting, which takes longer than a brake can hold a burst.
    let control = ControlHandle::start(setup)?;
    if let Err(error) = control.take_control().await {
        tracing::error!(
            "accounting goes on, but nothing is controlled until this is mended: {error}"
        );
        tokio::spawn(control.clone().retry_control());
    }
    let (births, pods) = (Recorder::births(&control).await, control.setup().pods());
    let mut pins = Pins::of(&globals.state_dir).ok().filter(|_| role == Role::Daemon);
    if !accounting.pin || ![Kind::Hybrid, Kind::Ebpf].contains(&accounting.calculator) {
        unpin(pins.take());
    }
    let earlier = (births, pins.clone());
    let observer =
        Observer::resume(&hierarchies, &accounting, earlier, pods.clone(), engines, tape)?;
    if let Some(why) = &observer.latest().health.unpinned {
        tracing::warn!("{why}");
    }
    let (notices, following) = (observer.notices(), tokio::spawn(control.follow(observer.clone())));
    heap::trim();
    residency::lock_pages().unwrap_or_else(|error| warn("lock its pages", error));
    let about = About::new(accounting.calculator, globals.scope(), role);
    let agent = Agent::new(about, observer, control.clone());
    tokio::spawn(agent.ooms.follow(&agent.observer, pods));
    tokio::spawn(agent.headroom.clone().follow());
    let recorder = Recorder::start(control.clone(), agent.observer.clone(), notices).await?;

    let socket = Socket::bind(&globals.socket)?;
    tokio::spawn(socket.follow(control.setup().config.clone()));
    drop(starting);
    tokio::spawn(control.clone().report_charges());
    tokio::spawn(supervisor::report(agent.clone()));
    tokio::spawn(heap::keep_trimmed());
    if role == Role::Daemon {
        tokio::spawn(control.clone().patrol());
        if let Some(cluster) = cluster.clone() {
            event_publisher::start(control.clone(), cluster)?;
        }
    }
    let is_refused = Arc::clone(&agent.is_config_refused);
    tokio::spawn(reloader.run(hangups, configs, is_refused, agent.observer.clone()));
    if let Some(port) = port {
        tracing::info!("serving metrics on http://{}/metrics", port.local_addr()?);
        tokio::spawn(api::serve(port, api::public(agent.clone()), Allowance::PUBLIC));
    }
    if args.dry_run {
        tracing::warn!("this is a dry run, so no cgroup will be changed");
    }
    tracing::info!(calculator = %accounting.calculator, socket = %globals.socket.display(), "started");
    let is_interrupted = tokio::select! {
        () = api::serve(socket, api::router(agent), Allowance::SOCKET) => false,
        _ = following => bail!(ObserverError::Stopped),
        death = control.death() => bail!(death),
        _ = terminate.recv() => false,
        _ = interrupt.recv() => true,
    };
    control.stop().await;
    recorder.finish().await;
    control.close_store();
    // No daemon follows one that was tried in a terminal, or whose chart has been uninstalled.
    let is_uninstalled = async || match cluster.zip(args.daemonset) {
        Some((cluster, name)) => cluster.lacks_daemonset(&name).await,
        None => false,
    };
    if is_interrupted || is_uninstalled().await {
        unpin(pins);
    }
    tracing::info!("stopped");
    Ok(Status::Yes)
}

fn unpin(pins: Option<Pins>) {
    if let Some(Err(error)) = pins.map(|it| it.remove()) {
        tracing::warn!("programs stay loaded until `cgwarden unload`: {error}");
    }
}
