//! Replays traces of real workloads through the advice, beside the rules of two other right-sizers.
//!
//! From the third day on, each day's advice comes from the days before it. The margins were chosen on the
//! first, third and further odd series of each set, so only the others are scored.

pub mod peers;

use std::collections::BTreeMap;
use std::fs::{self, File};

use cgwarden_common::model::{Resource, Size};
use flate2::read::GzDecoder;

use super::{Day, readings};
use crate::policy::workload::Workload;

pub const A_DAY: f64 = super::DAY_SECONDS as f64;

/// Seconds since its series began, millicores and bytes.
#[derive(Clone, Copy)]
pub struct Sample {
    pub at: f64,
    pub cpu: f64,
    pub memory: f64,
}

impl Sample {
    pub fn day(&self) -> u64 {
        (self.at / A_DAY) as u64
    }
}

/// Each set in the folder that `cargo xtask bench --traces` names, with the series that are scored.
pub fn sets() -> BTreeMap<String, Vec<Vec<Sample>>> {
    let folder = std::env::var_os("CGWARDEN_TRACES")
        .expect("run this with `cargo xtask bench --traces DIR`");
    let mut sets = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        let Some(name) = path.file_name().unwrap().to_str().unwrap().strip_suffix(".csv.gz") else {
            continue;
        };
        let mut file = csv::ReaderBuilder::new()
            .has_headers(false)
            .from_reader(GzDecoder::new(File::open(&path).unwrap()));
        let rows: Vec<(String, f64, f64, f64)> = file.deserialize().map(Result::unwrap).collect();
        let series = rows.chunk_by(|one, next| one.0 == next.0).skip(1).step_by(2);
        let samples = |rows: &[(_, f64, _, _)]| {
            rows.iter()
                .map(|&(_, at, cpu, memory)| Sample { at: at - rows[0].1, cpu, memory })
                .collect()
        };
        sets.insert(name.to_owned(), series.map(samples).collect());
    }
    assert!(!sets.is_empty(), "the folder has no NAME.csv.gz");
    sets
}

/// Each day that is scored, with all that came before it and the time at which it begins.
pub fn days(series: &[Sample]) -> impl Iterator<Item = (&[Sample], f64, &[Sample])> {
    let days = series.chunk_by(|one, next| one.day() == next.day()).skip(2);
    days.map(|day| {
        (
            &series[..series.partition_point(|it| it.at < day[0].at)],
            day[0].day() as f64 * A_DAY,
            day,
        )
    })
}

pub fn median(mut all: Vec<f64>) -> f64 {
    all.sort_unstable_by(f64::total_cmp);
    (all[all.len() / 2] + all[(all.len() - 1) / 2]) / 2.0
}

fn ours(past: &[Sample], now: f64) -> Size {
    let reading = |it: &Sample| {
        (it.at, Day { need: Some(it.memory as u64), cpu: Some(it.cpu as u64), ..Day::default() })
    };
    let history = readings::history(&mut Vec::from_iter(past.iter().map(reading)), now - 1.0);
    history.advise(Workload(String::new())).unwrap().estimate
}

pub struct Score {
    days_over: usize,
    /// The median over the series of the part of the advice that goes unused.
    pub unused: f64,
    /// Each series' advice, added up over its days.
    sizes: Vec<f64>,
}

pub fn score(
    name: &str,
    set: &[Vec<Sample>],
    used: fn(&Sample) -> f64,
    rule: impl Fn(&[Sample], f64) -> f64,
) -> Score {
    let (mut days_over, mut all_days, mut samples_over, mut all_samples) = (0, 0, 0, 0);
    let (mut unused, mut sizes) = (Vec::new(), Vec::new());
    for series in set {
        let (mut spare, mut size) = (0.0, 0.0);
        for (past, now, day) in days(series) {
            let advice = rule(past, now);
            let over = day.iter().filter(|it| used(it) > advice).count();
            (days_over, all_days) = (days_over + usize::from(over > 0), all_days + 1);
            (samples_over, all_samples) = (samples_over + over, all_samples + day.len());
            spare +=
                day.iter().map(|it| (advice - used(it)).max(0.0)).sum::<f64>() / day.len() as f64;
            size += advice;
        }
        unused.push(spare / size);
        sizes.push(size);
    }
    let (unused, time) = (median(unused), 100.0 * samples_over as f64 / all_samples as f64);
    println!(
        "  {name}: exceeded on {days_over} of {all_days} days and {time:.2}% of the time, {:.1}% unused",
        100.0 * unused
    );
    Score { days_over, unused, sizes }
}

#[test]
fn traces_beside_vpa_and_krr() {
    peers::check();
    let request = |of: Resource| {
        move |past: &[Sample], now| ours(past, now).requests.get(&of).unwrap() as f64
    };
    let limit = |of: Resource| {
        move |past: &[Sample], now| {
            ours(past, now).limits.get(&of).unwrap().amount().unwrap() as f64
        }
    };
    let mut missed = Vec::new();
    for (name, set) in sets() {
        println!("{name}, {} series", set.len());
        let vpa =
            score("memory, VPA's target", &set, |it| it.memory, |past, _| peers::vpa_memory(past));
        let krr = score("memory, KRR", &set, |it| it.memory, peers::krr_memory);
        let requests =
            score("memory, our request", &set, |it| it.memory, request(Resource::Memory));
        let limits = score("memory, our limit", &set, |it| it.memory, limit(Resource::Memory));
        let larger = median(
            limits.sizes.iter().zip(&krr.sizes).map(|(ours, theirs)| ours / theirs).collect(),
        );
        println!("  our limit is {larger:.2} times KRR's");
        score("CPU, VPA's target", &set, |it| it.cpu, |past, _| peers::vpa_cpu(past));
        score("CPU, KRR", &set, |it| it.cpu, peers::krr_cpu);
        score("CPU, our request", &set, |it| it.cpu, request(Resource::Cpu));
        score("CPU, our limit", &set, |it| it.cpu, limit(Resource::Cpu));
        let targets = [
            (
                "a request that is exceeded on fewer days than VPA's",
                requests.days_over < vpa.days_over,
            ),
            (
                "a request with less unused than either's",
                requests.unused < vpa.unused.min(krr.unused),
            ),
            (
                "a limit that is exceeded on no more days than KRR's",
                limits.days_over <= krr.days_over,
            ),
            ("a limit of at most 1.25 times KRR's", larger <= 1.25),
        ];
        missed.extend(targets.iter().filter(|it| !it.1).map(|it| format!("{name}: {}", it.0)));
    }
    assert!(missed.is_empty(), "these targets are missed: {missed:#?}");
}
