//! The view of the queues, and of the requests that wait in them.

use cgwarden_common::model::Resource;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::marks::{self, bar, reading};
use super::table::Priority::{Fair, High, Low, Show, Vital};
use super::table::{self, Column, Name};
use crate::policy::ledger::QueueReport;
use crate::tui::app::App;
use crate::tui::feed::Origin;
use crate::words;

pub fn draw(frame: &mut Frame, area: Rect, app: &mut App) {
    let App { queues, queue_list: list, origin, .. } = app;
    let (Some(queues), Some(&selected)) = (&*queues, list.selected()) else {
        let why = match (origin, &queues) {
            (Origin::Standalone | Origin::Archive, _) => {
                "Only the daemon serves queues, and top is not using one. \
                 `cgwarden queues` shows the ledger without."
            }
            (Origin::Daemon, None) => {
                "The daemon has not listed any queues. One that only observes has none."
            }
            (Origin::Daemon, Some(_)) => "No queue matches the filter. Esc clears it.",
        };
        return table::explain(frame, area, why);
    };
    let height = u16::try_from(list.rows.len() + 2).unwrap_or(u16::MAX);
    let [top, pane] =
        area.layout(&Layout::vertical([Max(height.min(area.height * 2 / 3)), Fill(1)]));

    let mut columns = vec![
        Column::text("POLICY", 6, Show, |&it: &usize| queues[it].policy.to_string().into()),
        Column::number("WEIGHT", 6, Low, |&it: &usize| queues[it].weight.to_string().into()),
    ];
    let bar_width = table::bar_width(area);
    columns.extend(amounts(queues, ("CPU", 5), &Resource::Cpu, bar_width));
    columns.extend(amounts(queues, ("MEM", 6), &Resource::Memory, bar_width));
    columns.push(Column::number("DOMINANT", 14, Show, |&it: &usize| {
        let QueueReport { dominant_resource, dominant_share: share, .. } = &queues[it];
        let resource = dominant_resource.as_ref().map(|it| words::shorten(&it.to_string(), 9));
        reading(resource.map(|resource| format!("{:.0}% {resource}", 100.0 * share)))
    }));
    columns.push(Column::number("WAIT", 4, Vital, |&it: &usize| match queues[it].pending {
        0 => "0".dim(),
        pending => pending.to_string().yellow().bold(),
    }));
    let name = |&it: &usize| {
        let guide = " ".repeat(queues[it].queue.ancestors().count() - 1);
        Name { guide, text: marks::text(&queues[it].queue.to_string()), ..Name::default() }
    };
    table::draw(frame, top, list, ("QUEUE".into(), name), columns);
    draw_pane(frame, pane, &queues[selected], queues);
}

/// What each queue holds of a resource, against the tightest maximum over it, and its fair share.
fn amounts<'a>(
    queues: &'a [QueueReport],
    (heading, width): (&'static str, usize),
    resource: &'a Resource,
    bar_width: usize,
) -> [Column<'a, usize>; 4] {
    let spell = move |amount: Option<u64>| reading(amount.map(|it| words::amount(resource, it)));
    let held = move |index: usize| Some(queues[index].usage.get(resource).unwrap_or(0));
    let max = move |index: usize| {
        let above = queues[index].queue.ancestors();
        above
            .filter_map(|it| queues.iter().find(|other| other.queue == it)?.max.get(resource))
            .min()
    };
    [
        Column::number(heading, width, Vital, move |&it| spell(held(it))),
        Column::text("", bar_width, High, move |&it| bar(held(it), max(it), bar_width)),
        Column::number("MAX", width, Fair, move |&it| spell(max(it))),
        Column::number("FAIR", width, Fair, move |&it: &usize| {
            spell(queues[it].fair_share.get(resource))
        }),
    ]
}

fn draw_pane(frame: &mut Frame, area: Rect, queue: &QueueReport, all: &[QueueReport]) {
    let fact = |(label, amounts): (&str, _)| {
        let amounts = marks::text(&words::amounts(amounts)?);
        Some(Line::from(vec![format!("{label:<11}").dim(), amounts.into()]))
    };
    let facts = [
        ("holds", &queue.usage),
        ("fair share", &queue.fair_share),
        ("minimum", &queue.min),
        ("maximum", &queue.max),
    ];
    let mut lines: Vec<_> = facts.into_iter().filter_map(fact).collect();
    lines.push(Line::default());
    if queue.pending == 0 {
        lines.push("Nothing waits here.".dim().into());
    }
    let within = all.iter().filter(|it| it.queue.ancestors().any(|it| it == queue.queue));
    let waiting = within.flat_map(|it| it.waiting.iter().map(|waiting| (&it.queue, waiting)));
    lines.extend(waiting.take(area.height.into()).map(|(queue, waiting)| {
        let wants = words::amounts(&waiting.wanted).unwrap_or_else(|| "room".into());
        let why = format!(" waits in {queue} for {wants}: {}", waiting.reason);
        Line::from(vec![waiting.cgroup.to_string().yellow(), Span::from(marks::text(&why))])
    }));
    let title = format!("{}: {}, weight {}", queue.queue, queue.policy, queue.weight);
    let block = marks::pane(&marks::text(&title), area.width);
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }).block(block), area);
}
