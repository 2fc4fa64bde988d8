//! A list with a name and columns, which keeps those that matter most when it is narrow.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table, Wrap};

use crate::tui::app::List;
use crate::words;

/// How readily a column is left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Vital,
    High,
    Fair,
    Low,
    Show,
}

impl Priority {
    /// The room that such a column must leave to the names.
    fn leaves(self) -> usize {
        match self {
            Self::Vital => 8,
            Self::High | Self::Fair | Self::Low => 19,
            Self::Show => 26,
        }
    }
}

type Cell<'a, T> = Box<dyn Fn(&T) -> Line<'static> + 'a>;

pub struct Column<'a, T> {
    heading: Line<'static>,
    width: usize,
    priority: Priority,
    cell: Cell<'a, T>,
}

impl<'a, T> Column<'a, T> {
    pub fn number(
        heading: impl Into<Line<'static>>,
        width: usize,
        priority: Priority,
        cell: impl Fn(&T) -> Span<'static> + 'a,
    ) -> Self {
        Self::text(heading.into().right_aligned(), width, priority, move |it| {
            cell(it).into_right_aligned_line()
        })
    }

    pub fn text(
        heading: impl Into<Line<'static>>,
        width: usize,
        priority: Priority,
        cell: impl Fn(&T) -> Line<'static> + 'a,
    ) -> Self {
        Self { heading: heading.into(), width, priority, cell: Box::new(cell) }
    }
}

/// What stands at the start of a row.
#[derive(Default)]
pub struct Name {
    pub guide: String,
    pub text: String,
    pub remark: String,
}

impl Name {
    fn line(self, width: usize, is_selected: bool) -> Line<'static> {
        let room = width.saturating_sub(self.remark.len());
        // Deep down, the guide gives way to the name.
        let excess = self.guide.chars().count().saturating_sub(room / 2);
        let guide: String = self.guide.chars().skip(excess).collect();
        let text = Span::from(words::shorten(&self.text, room - guide.chars().count()));
        let (cursor, text) = if is_selected { ("›", text.reversed()) } else { (" ", text) };
        Line::from(vec![cursor.into(), guide.dim(), text, self.remark.dim()])
    }
}

/// A heading, with an arrow if the rows are in its order.
pub fn heading(text: &'static str, descending: Option<bool>) -> Line<'static> {
    match descending {
        Some(descending) => format!("{}{text}", if descending { '▼' } else { '▲' }).yellow().into(),
        None => text.into(),
    }
}

/// How wide a bar is on a screen of this width.
pub fn bar_width(area: Rect) -> usize {
    if area.width < 140 { 5 } else { 10 }
}

pub fn draw<T>(
    frame: &mut Frame,
    area: Rect,
    list: &mut List<T>,
    (mut title, name): (Line<'static>, impl Fn(&T) -> Name),
    mut columns: Vec<Column<T>>,
) {
    let name_width = |columns: &[Column<T>]| {
        let taken: usize = columns.iter().map(|column| column.width + 1).sum();
        usize::from(area.width).saturating_sub(taken + 1)
    };
    while let Some((index, least)) = columns.iter().enumerate().max_by_key(|(_, it)| it.priority)
        && name_width(&columns) < least.priority.leaves()
    {
        columns.remove(index);
    }

    let name_width = name_width(&columns);
    let in_view = list.cursor.scroll(usize::from(area.height).saturating_sub(1), list.rows.len());
    let rows = in_view.map(|index| {
        let (item, is_selected) = (&list.rows[index], index == list.cursor.row);
        let cells = columns.iter().map(|column| (column.cell)(item));
        let row = Row::new([name(item).line(name_width, is_selected)].into_iter().chain(cells));
        if is_selected { row.bold() } else { row }
    });
    title.spans.insert(0, " ".into());
    let headings = [title].into_iter().chain(columns.iter().map(|it| it.heading.clone()));
    let widths = columns.iter().map(|column| Constraint::Length(column.width as u16));
    let table = Table::new(rows, [Constraint::Fill(1)].into_iter().chain(widths));
    frame.render_widget(
        table.header(Row::new(headings).style(Style::new().bold().underlined())),
        area,
    );
}

/// Says why there are no rows.
pub fn explain(frame: &mut Frame, area: Rect, why: &str) {
    let lines = vec![Line::default(), why.into()];
    frame.render_widget(Paragraph::new(lines).centered().wrap(Wrap { trim: true }), area);
}
