//! `cgwarden place`.

mod answer;
mod print;

use anyhow::{Result, bail, ensure};
use cgwarden_common::model::{Printable, Resources};
use fastrand::Rng;

use self::answer::Answer;
use super::flags::Globals;
use super::headroom::Each;
use super::{Status, output, values};
use crate::api::{FetchError, Reports, survey};
use crate::config::Config;
use crate::config::placement::{AgentUrl, SubCluster};
use crate::kernel::host;
use crate::policy::headroom::ask_of;
use crate::policy::placement::{self, Offer, Preference, Request};
use crate::policy::{Bounds, Suggestion, misspelt_type};

/// Split new containers over the configured sub-clusters and their nodes, by headroom
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cgwarden place --count 100 --profile small
  cgwarden place --count 8 --set cpu=2,memory=4Gi --prefer node7 --json")]
pub struct Args {
    /// How many containers
    #[arg(long, value_name = "N", default_value_t = 1)]
    count: u32,
    #[command(flatten)]
    each: Each,
    /// Also place those that do not fit yet, where the least waits
    #[arg(long)]
    overflow: bool,
    /// Stay on this NODE or SUB-CLUSTER/NODE unless too much waits there. Implies --overflow
    #[arg(long, value_name = "NODE")]
    prefer: Option<String>,
    /// The same seed and reports give the same split [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How long the agents have to answer [default: the configuration's, else 3s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<std::time::Duration>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<Status> {
    let config = globals.load_config()?;
    let named = &config.placement.sub_clusters;
    ensure!(
        !named.is_empty(),
        "the configuration has no sub-cluster. Add a [sub_cluster.NAME] with `agents` or `context`"
    );
    let ask = requests(&args.each, &config)?;
    host::allow_many_files()?;
    let reports = survey(named, args.timeout.unwrap_or(config.placement.timeout)).await;

    let prefer = args.prefer.as_deref().map(|node| find(node, named, &reports)).transpose()?;
    let request = Request { count: args.count.into(), overflow: args.overflow, prefer };
    let offers: Vec<_> =
        named.iter().zip(&reports).map(|(it, reports)| offers(it, reports, &ask)).collect();
    // A small one survives JSON readers that hold every number as a float.
    let seed = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let settings = &config.placement.settings;
    let plan = placement::place(request, &offers, settings, &mut Rng::with_seed(seed));

    let answer = Answer::new(&plan, &config.placement, &reports, &offers, ask, seed);
    let printed = if globals.json { output::json_lines([&answer]) } else { print::table(&answer) };
    output::even_if_unread(printed)?;
    Ok(match answer {
        _ if offers.iter().all(|it| it.nodes.iter().all(Option::is_none)) => Status::Unable,
        Answer { unplaced: 1.., .. } => Status::No,
        Answer { overflow: 1.., .. } => Status::Pending,
        _ => Status::Yes,
    })
}

/// The nodes may have types that this machine's configuration does not declare.
fn requests(each: &Each, config: &Config) -> Result<Resources> {
    let (mut catalog, overrides) = (config.catalog.clone(), each.overrides());
    let is_new = |of: &_| config.catalog.bounds(of).is_err() && misspelt_type(of).is_none();
    for (resource, _) in overrides.iter().filter(|(of, _)| is_new(of)) {
        catalog.declare(resource, Bounds::default());
    }
    Ok(ask_of(&catalog, each.profile.as_deref(), &overrides, &config.node.capacity)?)
}

fn offers(
    named: &SubCluster,
    reports: &Result<Reports, FetchError>,
    ask: &Resources,
) -> placement::SubCluster {
    let nodes = reports.iter().flat_map(|it| &it.nodes);
    placement::SubCluster {
        weight: named.weight,
        backlog: reports.as_ref().map_or(0, |it| it.backlog.all),
        stuck: reports.as_ref().map_or(0, |it| it.backlog.stuck),
        nodes: nodes.map(|(_, report)| Some(Offer::new(report.as_ref().ok()?, ask))).collect(),
    }
}

fn find(
    typed: &str,
    named: &[SubCluster],
    reports: &[Result<Reports, FetchError>],
) -> Result<Preference> {
    let typed = typed.trim();
    let wanted = typed.parse::<AgentUrl>().map_or(typed.to_owned(), |url| url.to_string());
    let all = reports.iter().enumerate().flat_map(|(sub_cluster, reports)| {
        let nodes = reports.iter().flat_map(|it| it.nodes.iter().enumerate());
        nodes.map(move |(node, (name, _))| (sub_cluster, node, name))
    });
    let in_full = |sub_cluster: usize, name| format!("{}/{name}", named[sub_cluster].name);
    let mut found = all.clone().filter(|&(sub_cluster, _, name)| {
        *name == wanted || in_full(sub_cluster, name).eq_ignore_ascii_case(&wanted)
    });
    let shown = Printable::from(typed);
    match (found.next(), found.next()) {
        (Some((sub_cluster, node, _)), None) => Ok(Preference::Node { sub_cluster, node }),
        (Some((sub_cluster, _, name)), Some(_)) => {
            bail!("several nodes are named {shown}. Write it as in {}", in_full(sub_cluster, name))
        }
        _ if reports.iter().any(Result::is_err) => Ok(Preference::Unlisted),
        _ => bail!("there is no node `{shown}`. {}", Suggestion::new(&wanted, all.map(|it| it.2))),
    }
}
