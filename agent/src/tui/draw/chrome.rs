//! What surrounds every view: the tabs, the totals, any alerts and the keys.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};

use super::marks::{self, reading};
use crate::tui::app::{App, Mode, View};
use crate::tui::feed::{Origin, RECORDS};
use crate::words;

/// Draws `left`, and `right` too if there is room.
fn sides(frame: &mut Frame, area: Rect, left: Line, right: Line) {
    if left.width() + right.width() < area.width.into() {
        frame.render_widget(right.right_aligned(), area);
    }
    frame.render_widget(left, area);
}

pub fn tabs(frame: &mut Frame, area: Rect, app: &App) {
    let views =
        [(View::Cgroups, "1 Cgroups"), (View::Queues, "2 Queues"), (View::Ended, "3 Ended")];
    let tabs = views.map(|(view, name)| match view == app.view {
        true => format!("[{name}]").bold().yellow(),
        false => format!(" {name} ").into(),
    });
    let origin = if app.origin == Origin::Daemon { "daemon " } else { "no daemon " };
    let format = if app.past.is_some() { "%F %T" } else { "%T" };
    let clock =
        app.timeline.taken_at.map(|at| app.zone.to_datetime(at).strftime(format).to_string());
    let state = [
        if app.frozen.is_some() { " FROZEN ".reversed() } else { "".into() },
        " ".into(),
        if app.past.is_some() { " PAST ".reversed() } else { origin.dim() },
        if app.past.is_some() { " " } else { "" }.into(),
        clock.unwrap_or_default().into(),
    ];
    let left = [" cgwarden  ".bold()].into_iter().chain(tabs);
    sides(frame, area, left.collect(), Line::from_iter(state));
}

pub fn totals(frame: &mut Frame, area: Rect, App { timeline, .. }: &App) {
    let throttled = timeline.cgroups.iter().filter(|it| it.throttled > Some(0.0)).count();
    let mut counts = Line::from(format!("cgroups {}", timeline.cgroups.len()));
    if throttled > 0 {
        counts.push_span(format!("  throttled {throttled}").yellow());
    }
    let width = (usize::from(area.width).saturating_sub(56) / 2).min(40);
    let figure = |figure: Span| Span::from(format!(" {:>6} ", figure.content));
    let left = [
        " CPU".fg(marks::CPU.colour).bold(),
        figure(reading(timeline.total.cpu_now())),
        marks::CPU.sparkline(&timeline.total.cpu, None, width),
        "  MEM".fg(marks::MEMORY.colour).bold(),
        figure(reading(timeline.total.memory_now())),
        marks::MEMORY.sparkline(&timeline.total.memory, None, width),
    ];
    sides(frame, area, Line::from_iter(left), counts);
}

pub fn alerts(app: &App) -> Text<'static> {
    let stale = app.outage.as_ref().map(|why| format!("These figures are stale: {why}"));
    let errors = stale.or(app.trouble.clone()).map(|it| format!("! {}", marks::text(&it)).red());
    let warnings = words::warnings(&app.timeline.health).into_iter();
    errors
        .into_iter()
        .chain(warnings.map(|it| format!("! {}", marks::text(&it)).yellow()))
        .collect()
}

pub fn footer(frame: &mut Frame, area: Rect, app: &mut App) {
    let (cursor, length) = app.cursor();
    let place = format!("{}/{length}", length.min(cursor.row + 1));
    let is_cut = app.view == View::Ended && app.records.len() == RECORDS;
    let place = Line::from(place + if is_cut { " latest" } else { "" }).dim();
    let mut line = Line::default();
    if app.mode == Mode::Filtering || !app.filter.is_empty() {
        let filter = words::shorten(&marks::text(&app.filter.0), usize::from(area.width / 2));
        line.push_span(format!(" /{filter}").yellow().bold());
    }
    if app.mode == Mode::Filtering {
        frame.set_cursor_position((line.width() as u16, area.y));
    }
    let hints: &[_] = match (app.mode, app.view) {
        (Mode::Filtering, _) => &[("Enter", "keep"), ("Esc", "clear")],
        (_, View::Queues) => &[("?", "help"), ("q", "quit"), ("/", "filter")],
        (_, View::Ended) => {
            &[("?", "help"), ("q", "quit"), ("/", "filter"), ("Enter", "details"), ("s", "sort")]
        }
        (_, View::Cgroups) if app.past.is_some() => &[
            ("?", "help"),
            ("q", "quit"),
            (",.", "step"),
            ("[]", "ten"),
            ("{}", "far"),
            ("0", "now"),
            ("Enter", "details"),
        ],
        (_, View::Cgroups) => &[
            ("?", "help"),
            ("q", "quit"),
            ("/", "filter"),
            ("Enter", "details"),
            ("s", "sort"),
            ("←→", "fold"),
            ("t", if app.outline.flat { "tree" } else { "flat" }),
            ("z", "freeze"),
            ("[", "past"),
        ],
    };
    for (key, action) in hints {
        let gap = if line.width() == 0 { " " } else { "  " };
        let hint = Line::from(vec![gap.into(), key.bold(), format!(" {action}").dim()]);
        if line.width() + hint.width() + place.width() >= area.width.into() {
            break;
        }
        line.extend(hint);
    }
    sides(frame, area, line, place);
}
