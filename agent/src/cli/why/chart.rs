//! A chart in plain text.

use cgwarden_common::model::Printable;

use crate::answers::why::Chart;
use crate::words::{self, EIGHTHS};

const ROWS: u64 = 5;
const COLUMNS: usize = 60;
const MARGIN: usize = 10;

pub fn draw(chart: &Chart) -> String {
    let narrowed = |all: &[Option<u64>]| {
        let each = all.chunks(all.len().div_ceil(COLUMNS).max(1));
        Vec::from_iter(each.map(|it| it.iter().copied().max().flatten()))
    };
    let (values, limits, top) = (narrowed(&chart.values), narrowed(&chart.limits), chart.top());
    let eighths = |amount: u64| (amount as f64 / top as f64 * (8 * ROWS) as f64).round() as u64;
    let mut lines = vec![format!("{:MARGIN$}  {}", "", Printable::from(&*chart.title))];
    for row in (0..ROWS).rev() {
        let cell = |(value, limit): (&Option<u64>, &Option<u64>)| {
            // What is there is never blank, so that a gap is.
            let height = value.map_or(0, |it| eighths(it).max(1)).saturating_sub(8 * row).min(8);
            let is_limit = limit.is_some_and(|it| eighths(it).saturating_sub(1) / 8 == row);
            if height == 0 && is_limit { '┄' } else { EIGHTHS[height as usize] }
        };
        let label = if row == ROWS - 1 {
            chart.label(top)
        } else if row == 0 {
            "0".into()
        } else {
            String::new()
        };
        let axis = if label.is_empty() { '│' } else { '┤' };
        let cells = String::from_iter(values.iter().zip(&limits).map(cell));
        lines.push(format!("{label:>MARGIN$} {axis}{}", cells.trim_end()));
    }
    let [from, to] = words::ends(chart.period);
    lines.push(format!(
        "{:MARGIN$}  {from}{to:>width$}",
        "",
        width = values.len().saturating_sub(from.len())
    ));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_gap_is_blank_and_a_zero_is_not() {
        let chart = json!({
            "title": "a\u{1b}", "unit": "bytes", "from": "2026-01-01T00:00:00Z", "to": "2026-01-01T00:01:00Z",
            "values": [0, null, 512, 1024], "limits": [1024, null, 1024, 1024],
        });
        let drawn = draw(&serde_json::from_value(chart).unwrap());
        let lines = Vec::from_iter(drawn.lines().map(str::trim_start));
        assert_eq!(lines[..6], [r"a\u{1b}", "1Ki ┤┄ ┄█", "│   █", "│  ▄█", "│  ██", "0 ┤▁ ██"]);
    }
}
