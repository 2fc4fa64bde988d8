//! `cgwarden headroom`.

use std::io;

use anyhow::Result;
use cgwarden_common::model::{Printable, Resource, Resources};

use super::flags::{Globals, Measuring};
use super::output::Column::{Number, Text};
use super::output::{self, cell};
use super::session::Session;
use super::{Status, values};
use crate::api::{HeadroomQuery, HeadroomReport};
use crate::words;

/// Show how much more this node can take, and how many of each profile
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden headroom
  cgwarden headroom --profile small
  cgwarden headroom --set cpu=2,memory=4Gi --json")]
pub struct Args {
    #[command(flatten)]
    each: Each,
    #[command(flatten)]
    measuring: Measuring,
}

/// The size of the containers to count or to place.
#[derive(clap::Args)]
pub struct Each {
    /// The size of each container, from the configuration
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// What each requests, over the profile, as in cpu=500m,memory=2Gi
    #[arg(long, value_name = "AMOUNTS", value_parser = values::amounts::<u64>)]
    set: Vec<Resources>,
}

impl Each {
    pub fn overrides(&self) -> Resources {
        self.set.iter().flat_map(Resources::iter).collect()
    }
}

pub async fn run(Args { each, measuring }: Args, globals: &Globals) -> Result<Status> {
    let set = (!each.set.is_empty()).then(|| each.overrides().to_string());
    let query = HeadroomQuery { set, profile: each.profile };
    let session = Session::controlling(globals, Some(&measuring)).await?;
    let client = &session.client;
    let report = client.headroom(&query).await?;
    output::even_if_unread(if globals.json {
        output::json_lines([&report])
    } else {
        print(&report)
    })?;
    let is_asked = query.profile.is_some() || query.set.is_some();
    Ok(if is_asked && report.fits.values().all(|&it| it == 0) { Status::No } else { Status::Yes })
}

fn print(HeadroomReport { headroom: node, fits }: &HeadroomReport) -> io::Result<()> {
    let columns = [
        Text("RESOURCE"),
        Number("CAPACITY"),
        Number("UNALLOCATED"),
        Number("UNUSED"),
        Number("WANTED"),
        Number("PRESSURE"),
        Number("TO EVICTION"),
    ];
    let rows = node.capacity.iter().map(|(of, _)| {
        let (pressure, margin) = match of {
            Resource::Cpu => (node.cpu_pressure, None),
            Resource::Memory => (node.memory_pressure, node.eviction_margin),
            _ => (None, None),
        };
        let [capacity, unallocated, unused, wanted] =
            [&node.capacity, &node.unallocated, &node.unused, &node.wanted]
                .map(|amounts| cell(amounts.get(&of).map(|amount| words::amount(&of, amount))));
        let pressure = cell(pressure.map(|ratio| format!("{:.1}%", 100.0 * ratio)));
        [of.to_string(), capacity, unallocated, unused, wanted, pressure, cell(margin)]
    });
    output::table_without_blanks(columns, rows.collect())?;

    let paused = if node.is_active() { "" } else { " (control is paused)" };
    let pods = node.free_pods.map(|it| format!(" Free pod slots: {it}.")).unwrap_or_default();
    output::line(format_args!(
        "\nActive cores: {}{paused}.{pods} Pending requests: {}. Measured {} ago.\n",
        node.active_cores, node.pending, node.age
    ))?;
    let rows = fits.iter().map(|(size, it)| [Printable::from(&**size).to_string(), it.to_string()]);
    output::table([Text("SIZE"), Number("STILL FIT")], rows)
}
