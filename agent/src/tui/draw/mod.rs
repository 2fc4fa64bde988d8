//! Turns the [`App`] into a screen. Only the rows that are in view cost anything.

mod cgroups;
mod chrome;
mod detail;
mod ended;
mod help;
mod marks;
mod queues;
mod table;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Color;
use ratatui::widgets::{Paragraph, Wrap};

use super::app::{App, Mode, View};

pub fn screen(frame: &mut Frame, app: &mut App) {
    let alerts = chrome::alerts(app);
    let alert_lines =
        alerts.iter().map(|it| 1 + usize::from(it.width() > frame.area().width.into()));
    // On a very short screen the rows come first.
    let extra = |lines: usize| Length(if frame.area().height < 8 { 0 } else { lines as u16 });
    let [tabs, totals, alert_area, body, footer] = frame.area().layout(&Layout::vertical([
        Length(1),
        extra(1),
        extra(alert_lines.sum()),
        Fill(1),
        Length(1),
    ]));

    chrome::tabs(frame, tabs, app);
    chrome::totals(frame, totals, app);
    frame.render_widget(Paragraph::new(alerts).wrap(Wrap { trim: true }), alert_area);
    match app.view {
        View::Queues => queues::draw(frame, body, app),
        View::Cgroups | View::Ended => {
            let (list, pane) = split(body, app.shows_detail && app.selected().is_some());
            let draw_list = if app.view == View::Cgroups { cgroups::draw } else { ended::draw };
            draw_list(frame, list, app);
            detail::draw(frame, pane, app);
        }
    }
    chrome::footer(frame, footer, app);
    if app.mode == Mode::Help {
        help::draw(frame);
    }
    if !app.colour {
        for cell in &mut frame.buffer_mut().content {
            cell.set_fg(Color::Reset).set_bg(Color::Reset);
        }
    }
}

/// The areas of a list and of the pane below it. The list keeps its heading and a few rows.
fn split(body: Rect, has_pane: bool) -> (Rect, Rect) {
    let wanted = if has_pane { (body.height / 2).clamp(13, 22) } else { 0 };
    let pane = wanted.min(body.height.saturating_sub(4));
    let [list, pane] = body.layout(&Layout::vertical([Fill(1), Length(pane)]));
    (list, pane)
}
