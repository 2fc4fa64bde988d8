//! The page behind `?`.

use ratatui::Frame;
use ratatui::layout::Constraint::Length;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Clear, Padding, Paragraph};

const PAGE: &[(&str, &str)] = &[
    ("↑ ↓  j k", "Move. Also PgUp, PgDn, Home or g, End or G"),
    ("← →  h l", "Fold and unfold, as Space does. - folds all, + none"),
    ("Enter", "Show or hide the details and events"),
    ("/", "Filter by path or name. Esc clears it"),
    ("s S  r", "Sort by the next or previous column; reverse"),
    ("c m n", "Sort by CPU, memory or name"),
    ("t", "Switch between the tree and a flat list of its leaves"),
    ("1 2 3  Tab", "The cgroups, the queues, or what has ended"),
    ("z", "Freeze the screen, or let it go on"),
    (", . [ ] { }", "Step back or on in time: a little, more, far. 0 is now"),
    ("q", "Quit"),
    ("", ""),
    ("CPU", "Cores in use; 250m is a quarter of one"),
    ("━━━╸·", "Use against the cgroup's own limit"),
    ("THR", "The share of periods in which its CPU quota ran out"),
    ("PEAK", "The most memory lately, or in its life if it has ended"),
    ("PSI", "The share of time stalled: c for CPU, m for memory"),
    ("OOM", "Processes killed by the OOM killer"),
    ("name +12", "A fold that hides 12 cgroups"),
    ("name ?", "Its end went unseen, so the figures are older"),
];

pub fn draw(frame: &mut Frame) {
    let line = |(key, meaning): &(&str, &'static str)| {
        Line::from(vec![format!("{key:<12}").bold(), (*meaning).into()])
    };
    let block = Block::bordered().title(" Help ").title_bottom(" Any key closes this ");
    let page = Paragraph::new(Vec::from_iter(PAGE.iter().map(line)));
    let area = frame.area().centered(Length(72), Length(PAGE.len() as u16 + 2));
    frame.render_widget(Clear, area);
    frame.render_widget(page.block(block.padding(Padding::horizontal(1))), area);
}
