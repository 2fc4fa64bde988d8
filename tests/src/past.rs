//! What `cgwarden history` and `cgwarden events` say.

use serde_json::Value;

use crate::{cgwarden, eventually_some};

/// The lines of `cgwarden history --json`, with further arguments.
#[track_caller]
pub fn history(arguments: &str) -> Vec<Value> {
    cgwarden(&format!("history --json {arguments}")).succeeds().json()
}

/// The lines of `cgwarden events --json`, with further arguments.
#[track_caller]
pub fn events(arguments: &str) -> Vec<Value> {
    cgwarden(&format!("events --json {arguments}")).succeeds().json()
}

/// Waits until a path has a record, which must be its only one.
#[track_caller]
pub fn record(cgroup: impl ToString) -> Value {
    let cgroup = cgroup.to_string();
    let mut records = eventually_some(&format!("{cgroup} has a record"), || {
        let mut records = history(&shlex::try_quote(&cgroup).expect("a path has no NUL"));
        records.retain(|record| record["cgroup"] == cgroup);
        (!records.is_empty()).then_some(records)
    });
    assert_eq!(records.len(), 1, "{records:?}");
    records.remove(0)
}
