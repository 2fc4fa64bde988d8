//! Aligned tables. On a terminal they are made to fit it, and in a pipe they are whole.

use std::io::{self, IsTerminal};

use comfy_table::{CellAlignment, ColumnConstraint, presets};
use textwrap::core::display_width;

use super::output::{self, ABSENT};
use crate::words;

const GAP: usize = 2;

/// Names that are cut shorter than this look alike.
const LEAST_TEXT_WIDTH: usize = 24;

/// A column's heading, and the side that its cells keep to.
#[derive(Clone, Copy)]
pub enum Column {
    Text(&'static str),
    Number(&'static str),
}

impl Column {
    fn heading(self) -> &'static str {
        let (Self::Text(heading) | Self::Number(heading)) = self;
        heading
    }
}

/// A column that is shown, with its place in a row.
#[derive(Clone, Copy)]
struct Shown {
    index: usize,
    column: Column,
    width: usize,
}

pub fn table<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    print(&columns, &Vec::from_iter(rows), |_| true)
}

/// Like [`table`], but leaves out the columns in which every cell is absent.
pub fn table_without_blanks(
    columns: impl AsRef<[Column]>,
    rows: Vec<impl AsRef<[String]>>,
) -> io::Result<()> {
    let is_filled = |index: usize| rows.iter().any(|row| row.as_ref()[index] != ABSENT);
    print(columns.as_ref(), &rows, |index| index == 0 || is_filled(index))
}

fn print(
    columns: &[Column],
    rows: &[impl AsRef<[String]>],
    is_wanted: impl Fn(usize) -> bool,
) -> io::Result<()> {
    let measure = |(index, &column): (usize, &Column)| {
        let cells = rows.iter().map(|row| display_width(&row.as_ref()[index]));
        Shown { index, column, width: cells.fold(column.heading().len(), usize::max) }
    };
    let wanted =
        Vec::from_iter(columns.iter().enumerate().filter(|it| is_wanted(it.0)).map(measure));
    let shown = terminal_width().map_or_else(|| wanted.clone(), |room| fit(&wanted, room));

    output::line(draw(&shown, rows))?;
    let left_out = Vec::from_iter(wanted[shown.len()..].iter().map(|it| it.column.heading()));
    if !left_out.is_empty() {
        output::remark(format_args!("No room for {}. A pipe gets all.", left_out.join(", ")));
    }
    Ok(())
}

fn terminal_width() -> Option<usize> {
    let size = io::stdout().is_terminal().then(ratatui::crossterm::terminal::size)?;
    Some(size.ok()?.0.into()).filter(|width| *width > 0)
}

/// Leaves out the last columns until the rest can fit, and then narrows the widest text.
fn fit(wanted: &[Shown], room: usize) -> Vec<Shown> {
    let narrowed = |count: usize, most: usize| {
        wanted[..count].iter().map(move |&it| match it.column {
            Column::Text(_) => Shown { width: it.width.min(most), ..it },
            Column::Number(_) => it,
        })
    };
    let fits =
        |count, most| narrowed(count, most).map(|it| it.width + GAP).sum::<usize>() <= room + GAP;
    let count = (1..=wanted.len()).rfind(|&count| fits(count, LEAST_TEXT_WIDTH)).unwrap_or(1);
    let most = (1..=room).rfind(|&most| fits(count, most)).unwrap_or(room);
    narrowed(count, most).collect()
}

fn draw(shown: &[Shown], rows: &[impl AsRef<[String]>]) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).set_header(shown.iter().map(|it| it.column.heading()));
    for row in rows {
        table.add_row(shown.iter().map(|it| narrow(&row.as_ref()[it.index], it.width)));
    }
    for (column, Shown { column: kind, .. }) in table.column_iter_mut().zip(shown) {
        column.set_padding((0, GAP as u16)).set_constraint(ColumnConstraint::ContentWidth);
        if let Column::Number(_) = kind {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Sentences are wrapped, and a name loses its middle.
fn narrow(cell: &str, width: usize) -> String {
    if display_width(cell) <= width {
        cell.to_owned()
    } else if cell.trim_start().contains(' ') {
        textwrap::fill(cell, width)
    } else {
        words::shorten(cell, width)
    }
}

#[cfg(test)]
mod tests {
    use super::Column::{Number, Text};
    use super::*;

    fn drawn(room: usize) -> Vec<String> {
        let row = [format!("/{}/web", "a".repeat(250)), "12.5Mi".into(), "it says why ".repeat(3)];
        let column = |(index, column)| Shown { index, column, width: String::len(&row[index]) };
        let columns = [Text("CGROUP"), Number("MEMORY"), Text("NOTE")].into_iter().enumerate();
        let shown = fit(&Vec::from_iter(columns.map(column)), room);
        draw(&shown, &[&row]).lines().map(Into::into).collect()
    }

    #[test]
    fn a_name_keeps_its_ends_a_number_stays_whole_and_a_sentence_wraps() {
        let expected = [
            "CGROUP                     MEMORY  NOTE",
            "/aaaaaaaaaaa…aaaaaaaa/web  12.5Mi  it says why it says why",
            "                                   it says why",
        ];
        assert_eq!(drawn(60), expected);
    }

    #[test]
    fn no_line_is_wider_than_the_terminal() {
        for room in 6..320 {
            assert!(drawn(room).iter().all(|line| display_width(line) <= room), "{room}");
        }
    }
}
