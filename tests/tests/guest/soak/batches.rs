//! The short-lived cgroups of the soak, and whether their records add up.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cgwarden_tests::{Cgroup, history, number, run};
use serde_json::Value;

use super::losses::Loss;

const JOBS: usize = 50;

/// How many records the store keeps.
const KEPT: usize = 100_000;

/// The last job may still have been leaving its CPU when the kernel's figure was read.
const LAST_BREATH: Duration = Duration::from_millis(20);

/// Jobs under a parent of their own, and what the kernel counted for them.
pub struct Batch {
    parent: PathBuf,
    time: Range<Instant>,
    cpu: Duration,
}

impl Batch {
    pub fn run(top: &Cgroup, number: usize) -> Self {
        let (parent, began) = (top.child(&number.to_string()), Instant::now());
        let dir = parent.dir("cpuacct");
        run(&format!("workload churn --count {JOBS} {}", dir.display())).succeeds();
        let (time, cpu) = (began..Instant::now(), parent.cpu_time());
        Self { parent: parent.to_string().into(), time, cpu }
    }

    /// How many of its jobs lack a complete record. If none does, they must add up.
    fn missing(&self, recorded: &Recorded) -> usize {
        let (count, cpu) = recorded.get(&self.parent).copied().unwrap_or_default();
        let least = if count == JOBS { self.cpu } else { Duration::ZERO };
        assert!(
            count <= JOBS && (least..self.cpu + LAST_BREATH).contains(&cpu),
            "{}: {count} records of {cpu:?}, for {:?}",
            self.parent.display(),
            self.cpu
        );
        JOBS - count
    }
}

/// For each parent, the number of its children's complete records, and their CPU time.
type Recorded = BTreeMap<PathBuf, (usize, Duration)>;

fn by_parent(records: &[Value]) -> Recorded {
    let mut recorded = Recorded::new();
    for record in records.iter().filter(|it| it["incomplete"] == false) {
        let parent = Path::new(record["cgroup"].as_str().unwrap()).parent().unwrap();
        let (count, cpu) = recorded.entry(parent.to_owned()).or_default();
        (*count, *cpu) = (*count + 1, *cpu + Duration::from_nanos(number(record, "cpu_usage_ns")));
    }
    recorded
}

/// Each record that is missing needs a loss that the daemon has reported for that time.
pub fn check(batches: &[Batch], absences: &[Range<Instant>], mut losses: Vec<Loss>) {
    let records = history("/");
    let recorded = by_parent(&records);
    // A fast guest ends more cgroups than are kept, and then the earliest batch on record is cut.
    let earliest = || batches.iter().position(|it| recorded.contains_key(&it.parent)).unwrap();
    let expired = if records.len() < KEPT { 0 } else { earliest() + 1 };
    println!("{} records are kept, and those of {expired} batches have expired", records.len());

    let batches = &batches[expired..];
    let (mut whole, mut in_restarts, mut unexplained) = (0, 0, Vec::new());
    for batch in batches {
        let missing = batch.missing(&recorded);
        let is_in =
            |time: &Range<Instant>| time.start < batch.time.end && batch.time.start < time.end;
        whole += usize::from(missing == 0);
        in_restarts += usize::from(missing == 0 && absences.iter().any(is_in));
        let left = losses
            .iter_mut()
            .filter(|it| is_in(&it.time))
            .fold(missing, |left, loss| loss.explain(left));
        unexplained.extend((left > 0).then_some((&batch.parent, left)));
    }
    println!(
        "{whole} of {} batches of {JOBS} add up, {in_restarts} of them across {} restarts. Losses \
         reported: {losses:?}",
        batches.len(),
        absences.len()
    );
    assert!(whole > 0 && unexplained.is_empty(), "{unexplained:?}");
}
