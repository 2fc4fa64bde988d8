//! The rules of the Vertical Pod Autoscaler's recommender, and of KRR's simple strategy.

use super::{A_DAY, Sample};

/// VPA's buckets grow by a twentieth each.
struct Histogram {
    first: f64,
    weights: [f64; 176],
}

impl Histogram {
    /// Each sample comes with its time, and a day doubles a weight.
    fn of(first: f64, samples: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut weights = [0.0; _];
        for (at, value) in samples {
            let bucket = if value < first { 0.0 } else { (value * 0.05 / first + 1.0).log(1.05) };
            weights[(bucket as usize).min(175)] += (at / A_DAY).exp2();
        }
        Self { first, weights }
    }

    /// The upper edge of the bucket at the 90th percentile, and 15% more.
    fn target(&self) -> f64 {
        let (wanted, mut sum) = (0.9 * self.weights.iter().sum::<f64>(), 0.0);
        let below = self.weights.iter().take_while(|it| {
            sum += *it;
            sum < wanted
        });
        let edge = (self.first * (1.05_f64.powi(below.count() as i32 + 1) - 1.0) / 0.05).trunc();
        edge + (0.15 * edge).trunc()
    }
}

pub fn vpa_memory(past: &[Sample]) -> f64 {
    let days = past.chunk_by(|one, next| one.day() == next.day());
    let peak = |day: &[Sample]| {
        ((day[0].day() + 1) as f64 * A_DAY, day.iter().map(|it| it.memory).fold(0.0, f64::max))
    };
    Histogram::of(1e7, days.map(peak)).target().max(f64::from(250 << 20))
}

pub fn vpa_cpu(past: &[Sample]) -> f64 {
    Histogram::of(10.0, past.iter().map(|it| (it.at, it.cpu))).target().max(25.0)
}

fn fortnight(past: &[Sample], now: f64) -> impl Iterator<Item = &Sample> {
    past.iter().filter(move |it| it.at >= now - 14.0 * A_DAY)
}

/// It is both the request and the limit.
pub fn krr_memory(past: &[Sample], now: f64) -> f64 {
    fortnight(past, now).map(|it| 1.15 * it.memory).fold(1e8, f64::max)
}

pub fn krr_cpu(past: &[Sample], now: f64) -> f64 {
    let mut rates = Vec::from_iter(fortnight(past, now).map(|it| it.cpu));
    rates.sort_unstable_by(f64::total_cmp);
    rates.get(rates.len().saturating_sub(1) * 95 / 100).map_or(10.0, |it| it.ceil().max(10.0))
}

/// These are the values that VPA's rules give for steady use.
pub fn check() {
    let steady = |cpu, memory| [Sample { at: 0.0, cpu, memory }];
    assert_eq!([100.0, 1_000.0].map(|it| vpa_cpu(&steady(it, 0.0))), [126.0, 1_168.0]);
    assert_eq!(vpa_memory(&steady(0.0, f64::from(1 << 30))), 1_238_659_775.0);
}
