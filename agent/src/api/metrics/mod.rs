//! `/metrics`, in Prometheus's text format.
//!
//! A scrape measures nothing: it reads the last snapshot. The text runs to megabytes, so it is never
//! whole in memory, but is written on another thread as fast as the client reads.

mod agent;
mod cadvisor;
mod cgroups;
mod headroom;
mod labelled;
mod queues;
mod sheet;
#[cfg(test)]
mod tests;
mod workloads;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use bytes::Bytes;
use cgwarden_common::model::{CgroupPath, Snapshot};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use self::labelled::ExportedCgroups;
use self::sheet::Sheet;
use super::HeadroomReport;
use crate::calculator::Kind;
use crate::config::Metrics;
use crate::control::{Controller, Overview};
use crate::policy::workload::Workload;
use crate::recording::{Cause, Demand};
use crate::runtime::{Agent, OomCount};

/// Each chunk costs two context switches and a write.
const CHUNK_BYTES: usize = 60 << 10;

/// All that one scrape shows.
#[derive(Debug)]
struct Scrape {
    settings: Metrics,
    calculator: Kind,
    is_dry_run: bool,
    is_config_refused: bool,
    snapshot: Arc<Snapshot>,
    ooms: Vec<OomCount>,
    lasting_pressure: Vec<(CgroupPath, Cause)>,
    demands: BTreeMap<Workload, Demand>,
    /// Absent while the agent has no control of the node.
    control: Option<Overview>,
    headroom: Option<HeadroomReport>,
}

pub async fn scrape(State(agent): State<Agent>) -> impl IntoResponse {
    let headroom = agent.headroom.report().await.ok();
    let control = agent.control.peek(Controller::overview).await;
    let scrape = Scrape {
        settings: agent.control.setup().config.borrow().metrics,
        calculator: agent.about.calculator,
        is_dry_run: agent.about.dry_run,
        is_config_refused: agent.is_config_refused.load(Ordering::Relaxed),
        snapshot: agent.observer.latest(),
        ooms: agent.ooms.counts(),
        lasting_pressure: agent
            .control
            .setup()
            .tape
            .with(|it| it.lasting_pressure())
            .unwrap_or_default(),
        demands: agent.control.setup().tape.with(|it| it.demands()).unwrap_or_default(),
        control,
        headroom: headroom
            .map(|it| HeadroomReport::new(it, &agent.control.setup().config.borrow().catalog)),
    };
    let (sender, mut chunks) = mpsc::channel(2);
    // It fails only when the client has gone.
    spawn_blocking(|| {
        let mut text = Chunks { sender, next: String::new() };
        scrape.write(&mut text).and_then(|()| text.send())
    });
    let body = Body::from_stream(futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx)));
    ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], body)
}

impl Scrape {
    fn write(self, text: &mut impl fmt::Write) -> fmt::Result {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        prometheus_text::encode(text, &registry)
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let sheet = &mut Sheet(encoder);
        let exported = ExportedCgroups::of(&self.snapshot, &self.ooms, self.settings.max_cgroups);
        agent::write(sheet, self, exported.living.len())?;
        queues::write(sheet, self.control.as_ref().map_or(&[], |it| &it.queues))?;
        self.headroom.iter().try_for_each(|report| headroom::write(sheet, report))?;
        cgroups::write(sheet, &exported, &self.ooms)?;
        cgroups::write_pressure(sheet, &exported, &self.lasting_pressure)?;
        workloads::write(sheet, &self.demands, &self.snapshot, self.settings.max_cgroups)?;
        if self.settings.cadvisor { cadvisor::write(sheet, &exported) } else { Ok(()) }
    }
}

/// Passes text on in chunks.
struct Chunks {
    sender: mpsc::Sender<Result<Bytes, Infallible>>,
    next: String,
}

impl Chunks {
    fn send(&mut self) -> fmt::Result {
        let chunk = Bytes::copy_from_slice(self.next.as_bytes());
        self.next.clear();
        self.sender.blocking_send(Ok(chunk)).map_err(|_| fmt::Error)
    }
}

impl fmt::Write for Chunks {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.next.push_str(text);
        if self.next.len() < CHUNK_BYTES { Ok(()) } else { self.send() }
    }
}
