//! Advice for people.

use std::io;

use cgwarden_common::model::{Limit, Resource, Size};

use super::snippet::{self, Format};
use crate::cli::output::Column::{Number, Text};
use crate::cli::output::{self, cell};
use crate::policy::advice::{Advice, Confidence, Risk};
use crate::words::amount;

/// More workloads than this get a table, whatever was asked for.
pub const MAX_IN_FULL: usize = 5;

const BOTH: [Resource; 2] = [Resource::Cpu, Resource::Memory];

/// The request and the limit of CPU, and then those of memory.
fn cells(size: &Size) -> Vec<String> {
    let limit =
        |of: &Resource, limit: Limit<u64>| limit.amount().map_or("max".into(), |it| amount(of, it));
    let of_one = |of: &Resource| {
        [
            size.requests.get(of).map(|it| amount(of, it)),
            size.limits.get(of).map(|it| limit(of, it)),
        ]
    };
    BOTH.iter().flat_map(of_one).map(cell).collect()
}

fn change(from: String, to: String) -> String {
    if from == to { from } else { format!("{from} → {to}") }
}

fn risk(risk: Risk) -> Option<&'static str> {
    Some(match risk {
        Risk::Killed => "killed",
        Risk::HeldBack => "held back",
        Risk::NearLimit => "near its limit",
        Risk::Throttled => "throttled",
        Risk::OverRequest => "over its request",
        Risk::None => return None,
    })
}

fn confidence(confidence: Confidence) -> &'static str {
    match confidence {
        Confidence::Low => "low",
        Confidence::Medium => "medium",
        Confidence::High => "high",
    }
}

pub fn table(all: &[Advice]) -> io::Result<()> {
    let row = |it: &Advice| {
        let mut row = vec![it.workload.to_string(), cell((it.replicas > 1).then_some(it.replicas))];
        row.extend(
            cells(&it.current)
                .into_iter()
                .zip(cells(&it.recommended))
                .map(|(from, to)| change(from, to)),
        );
        row.extend([
            confidence(it.confidence).into(),
            cell(risk(it.risk)),
            cell((!it.warnings.is_empty()).then_some("HPA")),
        ]);
        row
    };
    let numbers =
        ["REPLICAS", "CPU REQUEST", "CPU LIMIT", "MEMORY REQUEST", "MEMORY LIMIT"].map(Number);
    let columns =
        [&[Text("WORKLOAD")][..], &numbers, &["CONFIDENCE", "AT RISK", "MIND"].map(Text)].concat();
    output::table_without_blanks(columns, all.iter().map(row).collect())?;

    let total = |of: &Resource| {
        let sum = |[now, then]: [u64; 2], [more, later]: [u64; 2]| {
            [now.saturating_add(more), then.saturating_add(later)]
        };
        let [now, then] = all.iter().filter_map(|it| it.requests(of)).reduce(sum)?;
        Some(format!("{of} {}", change(amount(of, now), amount(of, then))))
    };
    let totals = BOTH.iter().filter_map(total).reduce(|one, other| format!("{one}, and {other}"));
    let unsure = all.iter().filter(|it| it.confidence == Confidence::Low).count();
    let sentences = [
        totals.map(|it| format!("In total, those that have a size request {it}.")),
        (unsure > 0).then(|| format!("{unsure} have too little history to be advised a cut.")),
        Some("`cgwarden recommend NAME` gives the evidence, and what to paste.".into()),
    ];
    output::line(format_args!("\n{}", Vec::from_iter(sentences.into_iter().flatten()).join("\n")))
}

pub fn in_full(advice: &Advice, format: Option<Format>, is_first: bool) -> io::Result<()> {
    let risk = risk(advice.risk).map(|it| format!(", and at risk: {it}")).unwrap_or_default();
    let gap = if is_first { "" } else { "\n" };
    output::line(format_args!(
        "{gap}{}, with {} confidence{risk}\n",
        advice.workload,
        confidence(advice.confidence)
    ))?;
    let row = |name: &str, size| [vec![name.to_owned()], cells(size)].concat();
    let columns = [
        &[Text("")][..],
        &["CPU REQUEST", "CPU LIMIT", "MEMORY REQUEST", "MEMORY LIMIT"].map(Number),
    ]
    .concat();
    output::table_without_blanks(
        columns,
        vec![row("now", &advice.current), row("advised", &advice.recommended)],
    )?;
    output::line(format_args!("\n{}", output::wrap("", &advice.notes.join(" "))))?;
    advice
        .warnings
        .iter()
        .try_for_each(|it| output::line(format_args!("\n{}", output::wrap("Warning: ", it))))?;
    output::line(format_args!("\n{}", snippet::of(advice, format)))
}
