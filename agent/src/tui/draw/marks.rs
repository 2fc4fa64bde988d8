//! The small things that cells are made of. Each says all that it has to without colour too.

use std::fmt::Display;

use cgwarden_common::model::Printable;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders};

use crate::tui::timeline::{Trend, share};
use crate::words;

/// How a resource is drawn.
#[derive(Clone, Copy)]
pub struct Ink {
    pub colour: Color,
    /// The least that a chart's height stands for, so that noise does not fill it.
    quiet: u64,
}

pub const CPU: Ink = Ink { colour: Color::Cyan, quiet: 100 };
pub const MEMORY: Ink = Ink { colour: Color::Magenta, quiet: 4 << 20 };

/// Text from outside.
pub fn text(text: &str) -> String {
    Printable::from(text).to_string()
}

pub fn reading(value: Option<impl Display>) -> Span<'static> {
    value.map_or("-".dim(), |value| value.to_string().into())
}

/// A share that is best at zero.
pub fn harm(share: Option<f64>) -> Span<'static> {
    let percent = reading(share.map(words::percent));
    match share.unwrap_or_default() {
        ..0.005 => percent.dim(),
        ..0.25 => percent.yellow(),
        _ => percent.red(),
    }
}

/// A count that is best at zero.
pub fn casualties(count: Option<u64>) -> Span<'static> {
    if count > Some(0) { reading(count).red().bold() } else { reading(count).dim() }
}

/// The colour of an amount that is getting near its limit.
pub fn nearness(used: Option<u64>, limit: Option<u64>) -> Option<Color> {
    match share(used?, limit?) {
        ..0.75 => None,
        ..0.9 => Some(Color::Yellow),
        _ => Some(Color::Red),
    }
}

/// Use against a limit. Without a limit there is no bar.
pub fn bar(used: Option<u64>, limit: Option<u64>, width: usize) -> Line<'static> {
    let Some(share) = used.zip(limit).map(|(used, limit)| share(used, limit)) else {
        return Line::default();
    };
    let halves = (share * (2 * width) as f64).round() as usize;
    let filled = "━".repeat(halves / 2) + &"╸".repeat(halves % 2);
    let colour = nearness(used, limit).unwrap_or(Color::Green);
    Line::from(vec![filled.fg(colour).bold(), "·".repeat(width - halves.div_ceil(2)).dim()])
}

impl Ink {
    /// The latest of a trend, with now at the right. Only use at the limit reaches the top.
    pub fn chart(
        self,
        trend: &Trend,
        limit: Option<u64>,
        width: usize,
        height: usize,
    ) -> Vec<Span<'static>> {
        let shown = trend.0.iter().skip(trend.0.len().saturating_sub(width));
        let highest = shown.clone().copied().max().unwrap_or_default();
        let top = limit.unwrap_or(self.quiet.max(highest.saturating_add(highest / 2)));
        // The last eighth stays empty, to part it from the row above.
        let line = |floor: usize| {
            let column = |&reading| {
                let eighths = (share(reading, top) * (8 * height - 1) as f64).round() as usize;
                words::EIGHTHS[eighths.max(1).saturating_sub(8 * floor).min(8)]
            };
            format!("{:>width$}", String::from_iter(shown.clone().map(column))).fg(self.colour)
        };
        (0..height).rev().map(line).collect()
    }

    pub fn sparkline(self, trend: &Trend, limit: Option<u64>, width: usize) -> Span<'static> {
        self.chart(trend, limit, width, 1).pop().unwrap_or_default()
    }
}

/// The time of day, or the date if it is not today.
pub fn moment(at: Timestamp, now: Option<Timestamp>, zone: &TimeZone) -> String {
    let at = zone.to_datetime(at);
    let is_today = now.is_none_or(|now| zone.to_datetime(now).date() == at.date());
    at.strftime(if is_today { "%T" } else { "%b %d" }).to_string()
}

/// A rule with a title, above a pane.
pub fn pane(title: &str, width: u16) -> Block<'static> {
    let title = format!(" {} ", words::shorten(title, usize::from(width).saturating_sub(4)));
    let title = Line::from(vec!["─".into(), title.bold().not_dim()]);
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title)
}
