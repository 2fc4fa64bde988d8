//! The series of each queue.

use std::fmt;

use cgwarden_common::model::Resource;

use super::sheet::{Family, Sheet, in_base_units};
use crate::policy::ledger::QueueReport;

type Column = (Family, fn(&QueueReport, &Resource) -> Option<u64>);

const AMOUNTS: [Column; 4] = [
    (Family("cgwarden_queue_usage", "What its containers request."), |it, of| {
        it.usage.get(of).or(Some(0))
    }),
    (Family("cgwarden_queue_fair_share", "Its part of the node."), |it, of| {
        it.fair_share.get(of).or(Some(0))
    }),
    (Family("cgwarden_queue_min", "Its minimum, if it has one."), |it, of| it.min.get(of)),
    (Family("cgwarden_queue_max", "Its maximum, if it has one."), |it, of| it.max.get(of)),
];
const SHARE: Family =
    Family("cgwarden_queue_dominant_share_ratio", "Its largest part of any resource.");
const PENDING: Family =
    Family("cgwarden_queue_pending_requests", "Requests that wait in it and below it.");

pub fn write(sheet: &mut Sheet, queues: &[QueueReport]) -> fmt::Result {
    let capacity = queues.iter().filter(|it| it.queue.is_root()).flat_map(|root| root.max.iter());
    let types: Vec<_> = capacity.map(|(resource, _)| (resource.to_string(), resource)).collect();
    for (family, amount) in AMOUNTS {
        let series = queues.iter().flat_map(|queue| {
            types.iter().map(move |(name, resource)| {
                let labels = [("queue", queue.queue.as_str()), ("resource", name)];
                (labels, amount(queue, resource).map(|amount| in_base_units(resource, amount)))
            })
        });
        sheet.family(family, series)?;
    }
    let each = || queues.iter().map(|it| ([("queue", it.queue.as_str())], it));
    sheet.family(SHARE, each().map(|(labels, it)| (labels, it.dominant_share)))?;
    sheet.family(PENDING, each().map(|(labels, it)| (labels, it.pending)))
}
