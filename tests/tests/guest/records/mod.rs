//! Records and events: what is stored, what a restart keeps, and how they are read.

mod events;
mod history;
mod restart;
mod run;

use serde_json::Value;

/// One field of each line.
fn column(lines: &[Value], field: &str) -> Value {
    lines.iter().map(|line| line[field].clone()).collect()
}
