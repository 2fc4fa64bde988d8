//! The table of `stat`. A column that no row has a reading for is left out.

use std::io;

use cgwarden_common::model::{Readings, Sample};

use crate::cli::output::Column::{Number, Text};
use crate::cli::output::{self, cell};
use crate::words;

pub fn print(samples: &[Sample]) -> io::Result<()> {
    let columns = [
        Text("CGROUP"),
        Text("NAME"),
        Number("CPU"),
        Number("LIMIT"),
        Number("CPU TIME"),
        Number("THROTTLED"),
        Number("MEMORY"),
        Number("LIMIT"),
        Number("WORKING SET"),
        Number("RECENT PEAK"),
        Number("PEAK"),
        Number("OOM"),
        Number("PROCS"),
        Number("RSS"),
        Number("PSS"),
        Number("VIRTUAL"),
        Text("SOURCE"),
    ];
    output::table_without_blanks(columns, samples.iter().map(row).collect())
}

fn row(sample: &Sample) -> [String; 17] {
    let Readings { cpu, bandwidth, memory, processes, .. } = sample.readings;
    [
        sample.cgroup.to_string(),
        output::name(sample),
        cell(cpu.and_then(|cpu| cpu.rate)),
        cell(bandwidth.map(|bandwidth| bandwidth.limit)),
        cell(cpu.map(|cpu| cpu.usage)),
        cell(bandwidth.map(|bandwidth| bandwidth.throttled)),
        cell(memory.map(|memory| memory.usage)),
        cell(memory.and_then(|memory| memory.limit)),
        cell(memory.and_then(|memory| memory.working_set)),
        cell(memory.and_then(|memory| memory.window_peak)),
        cell(memory.and_then(|memory| memory.peak)),
        cell(memory.and_then(|memory| memory.oom_kills)),
        cell(processes.map(|processes| processes.count)),
        cell(processes.map(|processes| processes.rss)),
        cell(processes.and_then(|processes| processes.pss)),
        cell(processes.map(|processes| processes.virtual_size)),
        cell(words::sources(&sample.readings)),
    ]
}
