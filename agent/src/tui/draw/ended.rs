//! The view of the cgroups that have ended.

use cgwarden_common::model::{Bytes, Cpu, Memory};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;

use super::cgroups::memory_limit;
use super::marks::{self, bar, casualties, harm, reading};
use super::table::Priority::{Fair, High, Low, Show, Vital};
use super::table::{self, Column, Name};
use crate::store::Sort;
use crate::tui::app::App;
use crate::tui::outline::{Order, full_name};
use crate::tui::timeline::share;
use crate::words;

pub fn draw(frame: &mut Frame, area: Rect, app: &mut App) {
    let App { records, ended_list: list, ended_order, zone, timeline, .. } = app;
    if list.rows.is_empty() {
        let why = match records.is_empty() {
            true => "No cgroup is known to have ended. Each appears here as it does.",
            false => "No record matches the filter. Esc clears it.",
        };
        return table::explain(frame, area, why);
    }
    let of = |index: &usize| &records[*index];
    let readings = |index: &usize| &of(index).last.readings;
    let throttled = |index: &usize| {
        let limited = readings(index).bandwidth.filter(|it| it.limit.amount().is_some());
        limited.map(|it| share(it.throttled_periods, it.periods))
    };
    let Order { key, reversed } = *ended_order;
    let heading = |text, sort| table::heading(text, (key == sort).then_some(!reversed));
    let need = |sort, usual| if key == sort { Vital } else { usual };
    let (bar_width, note_width) = (table::bar_width(area), usize::from(area.width / 4));

    let columns = vec![
        Column::number(heading("ENDED", Sort::End), 8, need(Sort::End, High), |it| {
            marks::moment(of(it).ended_at, timeline.taken_at, zone).into()
        }),
        Column::number(heading("LIVED", Sort::Lifetime), 7, need(Sort::Lifetime, Fair), |it| {
            reading(words::lifetime(of(it)))
        }),
        Column::number(heading("CPU", Sort::Cpu), 7, Vital, |it| {
            reading(Cpu::USAGE.get(readings(it)))
        }),
        Column::number("THR", 4, Low, |it| harm(throttled(it))),
        Column::number(heading("PEAK", Sort::Memory), 6, Vital, |it| {
            reading(Memory::PEAK.get(readings(it)))
        }),
        Column::text("", bar_width, Fair, |it| {
            bar(Memory::PEAK.amount(readings(it)), memory_limit(readings(it)), bar_width)
        }),
        Column::number("LIMIT", 6, Fair, |it| reading(memory_limit(readings(it)).map(Bytes))),
        Column::number("OOM", 3, High, |it| casualties(Memory::OOM_KILLS.amount(readings(it)))),
        Column::text("NOTE", note_width, Show, |it| {
            words::shorten(&words::end_note(of(it)).unwrap_or_default(), note_width).yellow().into()
        }),
    ];
    let name = |index: &usize| {
        let remark = if of(index).incomplete { " ?" } else { "" }.to_owned();
        Name { text: full_name(&of(index).last), remark, ..Name::default() }
    };
    table::draw(frame, area, list, ("NAME".into(), name), columns);
}
