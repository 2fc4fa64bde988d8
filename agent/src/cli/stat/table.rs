//! The table of `stat`. A column that no row has a reading for is left out.

use std::io;

use cgwarden_common::model::{Field, Sample};

use crate::cli::labels::Labels;
use crate::cli::output::Column::{Number, Text};
use crate::cli::output::{self, cell};
use crate::words;

pub fn print<'a>(samples: impl Iterator<Item = &'a Sample> + Clone) -> io::Result<()> {
    let fields = Field::columns(|field| field.stat);
    let mut columns = vec![Text("CGROUP"), Text("NAME")];
    columns.extend(fields.iter().map(|(heading, _)| Number(heading)));
    columns.push(Text("SOURCE"));
    let labels = Labels::of(samples.clone());
    let rows = samples.map(|sample| {
        let mut row = Vec::from(labels.cells(&sample.cgroup, output::name(sample)));
        row.extend(fields.iter().map(|(_, field)| cell(field.get(&sample.readings))));
        row.push(cell(words::sources(&sample.readings)));
        row
    });
    output::table_without_blanks(columns, rows.collect())
}
