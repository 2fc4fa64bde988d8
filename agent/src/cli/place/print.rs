//! A plan as a table: a row for each sub-cluster, and under it for each node that matters.

use std::io;

use cgwarden_common::model::Printable;

use super::answer::{Answer, SubClusterAnswer};
use crate::cli::output::Column::{Number, Text};
use crate::cli::output::{self, cell};
use crate::policy::placement::Lot;

pub fn table(answer: &Answer) -> io::Result<()> {
    let columns = [
        Text("WHERE"),
        Number("COUNT"),
        Number("OVERFLOW"),
        Number("FITS"),
        Number("PENDING"),
        Text("WHY"),
    ];
    output::table_without_blanks(columns, answer.sub_clusters.iter().flat_map(rows).collect())?;

    let Answer { requests, seed, placed, overflow, unplaced, reasons, .. } = answer;
    let all = placed + unplaced;
    let early =
        if *overflow > 0 { format!(", of which {overflow} do not fit yet") } else { String::new() };
    output::line(format_args!("\nPlaced {placed} of {all} with {requests}{early} (seed {seed})."))?;
    reasons.iter().try_for_each(|reason| output::line(format_args!("Note: {reason}.")))
}

fn rows(it: &SubClusterAnswer) -> Vec<[String; 6]> {
    let row = |name: String, lot: Lot, fits: Option<u64>, pending: Option<u64>, reason: &str| {
        let overflow = cell(Some(lot.overflow).filter(|it| *it > 0));
        let reason = Printable::from(reason).to_string();
        [name, lot.count.to_string(), overflow, cell(fits), cell(pending), reason]
    };
    let indented = |node| format!("  {}", Printable::from(node));
    let nodes = (it.nodes.iter())
        .map(|it| row(indented(it.node), it.lot, Some(it.fits), Some(it.pending), ""));
    let left_out = (it.left_out.iter())
        .map(|it| row(indented(it.node), Lot::default(), None, None, &it.reason));
    let own = row(it.name.to_owned(), it.lot, it.fits, it.pending, &it.reason);
    [own].into_iter().chain(nodes).chain(left_out).collect()
}
