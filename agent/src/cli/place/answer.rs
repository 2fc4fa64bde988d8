//! A plan with its names and reasons, which is also its JSON.

use std::time::Duration;

use cgwarden_common::model::{Nanos, Resources};
use serde::Serialize;

use crate::api::{FetchError, Reports};
use crate::config::placement::Placement;
use crate::config::weight_as_number;
use crate::policy::headroom::Headroom;
use crate::policy::placement::{Absence, Locality, Lot, Offer, Part, Plan, Standing, SubCluster};

#[derive(Serialize)]
pub struct Answer<'a> {
    pub requests: Resources,
    pub seed: u64,
    pub placed: u64,
    /// How many of the placed ones do not fit yet.
    pub overflow: u64,
    pub unplaced: u64,
    /// What bears on the plan as a whole.
    pub reasons: Vec<String>,
    pub sub_clusters: Vec<SubClusterAnswer<'a>>,
}

#[derive(Serialize)]
pub struct SubClusterAnswer<'a> {
    pub name: &'a str,
    #[serde(flatten)]
    pub lot: Lot,
    pub weight: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fits: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<u64>,
    pub reason: String,
    /// Only those that get any.
    pub nodes: Vec<NodeAnswer<'a>>,
    pub left_out: Vec<LeftOut<'a>>,
}

#[derive(Serialize)]
pub struct NodeAnswer<'a> {
    pub node: &'a str,
    #[serde(flatten)]
    pub lot: Lot,
    pub fits: u64,
    pub pending: u64,
}

#[derive(Serialize)]
pub struct LeftOut<'a> {
    pub node: &'a str,
    pub reason: String,
}

impl<'a> Answer<'a> {
    pub fn new(
        plan: &Plan,
        config: &'a Placement,
        reports: &'a [Result<Reports, FetchError>],
        offers: &[SubCluster],
        requests: Resources,
        seed: u64,
    ) -> Self {
        let sub_cluster = |(index, part): (usize, &Part)| {
            let (named, reports) = (&config.sub_clusters[index], &reports[index]);
            let (mut nodes, mut left_out) = (Vec::new(), Vec::new());
            let members = reports.iter().flat_map(|it| &it.nodes).zip(&offers[index].nodes);
            for (at, ((node, report), offer)) in members.enumerate() {
                if let Some((&lot, &Offer { fits, pending, .. })) =
                    part.nodes.get(&at).zip(offer.as_ref())
                {
                    nodes.push(NodeAnswer { node, lot, fits, pending });
                }
                let reason = match report {
                    Ok(report) => {
                        offer.as_ref().and_then(|it| absence(it, report, plan.max_age, &requests))
                    }
                    Err(error) => Some(error.to_string()),
                };
                left_out.extend(reason.map(|reason| LeftOut { node, reason }));
            }
            let known = Some(part.standing).filter(|it| it.nodes > 0);
            SubClusterAnswer {
                name: &named.name,
                lot: part.total(),
                weight: weight_as_number(named.weight),
                fits: known.map(|it| it.fits),
                pending: known.map(|it| it.pending),
                reason: reports.as_ref().map_or_else(ToString::to_string, |_| reason(part)),
                nodes,
                left_out,
            }
        };
        let sub_clusters = plan.parts.iter().enumerate().map(sub_cluster).collect();
        let Lot { count: placed, overflow } = plan.parts.iter().map(Part::total).sum();
        let reasons = reasons(plan, config.settings.pending_threshold);
        Self { requests, seed, placed, overflow, unplaced: plan.unplaced, reasons, sub_clusters }
    }
}

fn absence(
    offer: &Offer,
    report: &Headroom,
    max_age: Option<Duration>,
    ask: &Resources,
) -> Option<String> {
    Some(match offer.absence(max_age)? {
        Absence::Stale => format!("its report is stale: {} old", Nanos::from(offer.age)),
        Absence::Paused => "it has no active core: control is paused".to_owned(),
        Absence::TooSmall => {
            let lacks = |one: &(_, u64)| report.holds(&[one.clone()].into_iter().collect()) == 0;
            format!("it could never hold {}", ask.iter().filter(lacks).collect::<Resources>())
        }
    })
}

fn reason(part: &Part) -> String {
    let (Standing { fits, worth, .. }, lot) = (part.standing, part.total());
    let load = format!("{:.2} pending for each core", part.standing.load());
    let Some(share) = part.share else {
        return match part.standing {
            Standing { weight: 0.0, .. } => "its weight is 0".to_owned(),
            Standing { nodes: 0, .. } => "no node can take any".to_owned(),
            _ if lot.count > 0 => format!("it has the preferred node, and {load}"),
            _ => format!("it has {load}"),
        };
    };
    let basis =
        if worth.is_some() { "weight and headroom" } else { "weight, with its use unknown" };
    let room = match fits {
        0 => "it is full".to_owned(),
        _ if lot.count >= fits => "all that fit".to_owned(),
        _ => format!("{:.0}% by {basis}", 100.0 * share),
    };
    if lot.overflow > 0 { format!("{room}; overflow by its size and its {load}") } else { room }
}

fn reasons(plan: &Plan, threshold: f64) -> Vec<String> {
    let threshold = format!("the threshold of {threshold} pending requests for each core");
    let locality = plan.locality.map(|locality| match locality {
        Locality::Kept => {
            format!("the preferred node is kept: its sub-cluster is within {threshold}")
        }
        Locality::KeptInPart => format!("the preferred node gets as many as pass {threshold}"),
        Locality::NowhereBetter => {
            "the preferred node is kept: no sub-cluster is less loaded".into()
        }
        Locality::Overloaded => format!("the preferred node's sub-cluster is over {threshold}"),
        Locality::Recovering => {
            format!("the preferred node's sub-cluster was over {threshold}, and is not yet at half")
        }
        Locality::Unavailable => "the preferred node can take none".into(),
    });
    let any_open = plan.parts.iter().any(|part| part.standing.is_open());
    let stale =
        (any_open && plan.max_age.is_none()).then_some("every report is stale, so all are used");
    let unplaced = (plan.unplaced > 0).then_some(match any_open {
        true => "the unplaced ones do not fit now. --overflow places them all the same",
        false => "no sub-cluster can take any",
    });
    locality.into_iter().chain(stale.into_iter().chain(unplaced).map(str::to_owned)).collect()
}
