//! The view of the living cgroups.

use cgwarden_common::model::{Bandwidth, Bytes, Memory, Millicores, Need, Readings};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::Span;

use super::marks::{self, bar, casualties, harm, reading};
use super::table::Priority::{Fair, High, Low, Show, Vital};
use super::table::{self, Column, Name};
use crate::tui::app::App;
use crate::tui::outline::{Key, Order, Row};
use crate::tui::timeline::{Stalled, Timeline};
use crate::words;

pub fn draw(frame: &mut Frame, area: Rect, app: &mut App) {
    let App { timeline, outline, cgroup_list: list, past, .. } = app;
    if let Some(gap) = past.and_then(|it| it.gap) {
        return table::explain(
            frame,
            area,
            &format!("Nothing was recorded {}.", words::period(gap)),
        );
    }
    if list.rows.is_empty() {
        let why = match (timeline.taken_at, timeline.cgroups.is_empty()) {
            (None, _) => "Measuring…",
            (_, true) if past.is_some() => "The cgroups that were named did not exist then.",
            (_, true) => "The cgroups that were named no longer exist.",
            (_, false) => "No cgroup matches the filter. Esc clears it.",
        };
        return table::explain(frame, area, why);
    }
    let name = |row: &Row| {
        let hidden =
            row.is_folded.then(|| format!(" +{}", timeline.cgroups[row.index].descendants));
        let text = outline.label(timeline, row.index);
        Name { guide: guide(&row.branches), text, remark: hidden.unwrap_or_default() }
    };
    let Order { key, reversed } = outline.order;
    let title = table::heading("NAME", (key == Key::Name).then_some(reversed));
    table::draw(frame, area, list, (title, name), columns(timeline, outline.order, area));
}

fn guide(branches: &[bool]) -> String {
    let Some((&continues, above)) = branches.split_last() else { return String::new() };
    let above = above.iter().map(|&continues| if continues { "│ " } else { "  " });
    above.chain([if continues { "├ " } else { "└ " }]).collect()
}

pub fn cpu_limit(readings: &Readings) -> Option<u64> {
    Bandwidth::LIMIT.amount(readings)
}

pub fn memory_limit(readings: &Readings) -> Option<u64> {
    Memory::LIMIT.amount(readings)
}

fn columns(timeline: &Timeline, order: Order<Key>, area: Rect) -> Vec<Column<'_, Row>> {
    let of = |row: &Row| &timeline.cgroups[row.index];
    let readings = move |row: &Row| &of(row).sample.readings;
    let cpu_limit = move |row: &Row| cpu_limit(readings(row));
    let memory_limit = move |row: &Row| memory_limit(readings(row));
    let any =
        |has: fn(&Readings) -> bool| timeline.cgroups.iter().any(|it| has(&it.sample.readings));
    let (bar_width, trend_width) = (table::bar_width(area), usize::from(area.width / 11).min(30));

    // The column that the rows are sorted by is always shown.
    let sortable = |key, heading, width, need, cell: Box<dyn Fn(&Row) -> Span<'static>>| {
        let descending = (order.key == key).then_some(!order.reversed);
        let need = if order.key == key { Vital } else { need };
        Column::number(table::heading(heading, descending), width, need, cell)
    };
    let cpu_use = move |row: &Row| of(row).trends.cpu_now();
    let peak = move |row: &Row| {
        let colour = marks::nearness(Memory::WINDOW_PEAK.amount(readings(row)), memory_limit(row));
        reading(Memory::WINDOW_PEAK.get(readings(row))).fg(colour.unwrap_or(Color::Reset))
    };
    let stalled = move |row: &Row| {
        let mut cell = harm(of(row).stalled.map(Stalled::worse));
        cell.content.to_mut().push(match of(row).stalled.filter(|it| it.worse() >= 0.005) {
            Some(Stalled { cpu, memory }) if cpu > memory => 'c',
            Some(_) => 'm',
            None => ' ',
        });
        cell
    };

    let mut columns = vec![
        Column::text("", trend_width, Show, move |row| {
            marks::CPU.sparkline(&of(row).trends.cpu, cpu_limit(row), trend_width).into()
        }),
        sortable(Key::Cpu, "CPU", 5, Vital, Box::new(move |row| reading(cpu_use(row)))),
        Column::text("", bar_width, High, move |row| {
            bar(cpu_use(row).map(|it| it.0), cpu_limit(row), bar_width)
        }),
        Column::number("LIMIT", 5, Fair, move |row| reading(cpu_limit(row).map(Millicores))),
        sortable(Key::Throttled, "THR", 4, High, Box::new(move |row| harm(of(row).throttled))),
        Column::text("", trend_width, Show, move |row| {
            marks::MEMORY.sparkline(&of(row).trends.memory, memory_limit(row), trend_width).into()
        }),
        sortable(
            Key::Memory,
            "MEM",
            6,
            Vital,
            Box::new(move |row| reading(of(row).trends.memory_now())),
        ),
        Column::text("", bar_width, High, move |row| {
            bar(Memory::USAGE.amount(readings(row)), memory_limit(row), bar_width)
        }),
        Column::number("LIMIT", 6, Fair, move |row| reading(memory_limit(row).map(Bytes))),
        sortable(Key::Peak, "PEAK", 6, Low, Box::new(peak)),
    ];
    if any(|it| it.need.is_some()) {
        columns
            .push(Column::number("NEED", 6, Low, move |row| reading(Need::NOW.get(readings(row)))));
    }
    if order.key == Key::Pressure || any(|it| it.pressure.is_some()) {
        columns.push(sortable(Key::Pressure, "PSI ", 5, Low, Box::new(stalled)));
    }
    if order.key == Key::Kills || any(|it| Memory::OOM_KILLS.amount(it) > Some(0)) {
        let kills = move |row: &Row| casualties(Memory::OOM_KILLS.amount(readings(row)));
        let width = 3 + usize::from(order.key == Key::Kills);
        columns.push(sortable(Key::Kills, "OOM", width, Fair, Box::new(kills)));
    }
    columns
}
