//! `cgwarden extender`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::flags::Globals;
use super::{Status, values};
use crate::api::{self, Allowance, Extender};
use crate::config::placement::parse_namespace;
use crate::fleet::Fleet;
use crate::kernel::host;

/// A request holds a pod, which etcd keeps under 1.5 MiB, and the names of the nodes.
const ALLOWANCE: Allowance = Allowance { body_bytes: 4 << 20, ..Allowance::PUBLIC };

/// Score nodes by their headroom for kube-scheduler
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden extender --listen 0.0.0.0:9748 --namespace cgwarden")]
pub struct Args {
    /// Where kube-scheduler finds it, as IP:PORT
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9748")]
    listen: SocketAddr,
    /// Where the agents' pods are [default: its own, or that of the kubeconfig's context]
    #[arg(long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<String>,
    /// How often each agent is asked
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::interval)]
    interval: Duration,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let config = globals.load_config()?.placement;
    ensure!(
        args.interval < config.settings.max_age,
        "reports would go stale between rounds. Lower --interval, or raise placement.max_age"
    );
    host::allow_many_files()?;
    let fleet = Fleet::local(args.namespace.as_deref()).await?;
    let port = api::bind(args.listen).await;
    let port = port.with_context(|| format!("cannot listen on {}", args.listen))?;
    tracing::info!("serving scores on http://{}/prioritize", port.local_addr()?);

    let extender = Extender::new(&config);
    tokio::select! {
        () = api::serve(port, extender.router(), ALLOWANCE) => {}
        () = extender.watch(&fleet, args.interval) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    Ok(Status::Yes)
}
