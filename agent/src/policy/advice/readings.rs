//! A history from readings at any times, as a file or a trace has them.

use cgwarden_common::model::Nanos;

use super::{DAY_SECONDS, DAYS, Day, History, usual_rate};

/// What is known of one moment, at so many seconds from any start.
pub type Reading = (f64, Day);

/// The days that lead up to `end`. Each reading stands for the usual time between two.
pub fn history(readings: &mut [Reading], end: f64) -> History {
    readings.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));
    let mut steps =
        Vec::from_iter(readings.windows(2).map(|it| it[1].0 - it[0].0).filter(|it| *it > 0.0));
    steps.sort_unstable_by(f64::total_cmp);
    let step = Nanos((1e9 * steps.get(steps.len() / 2).copied().unwrap_or(1.0)) as u64);

    let mut history = History { replicas: 1, ..History::default() };
    let age = |at: f64| ((end - at) / f64::from(DAY_SECONDS)) as usize;
    for of_day in
        readings.chunk_by(|one, next| age(one.0) == age(next.0)).filter(|it| age(it[0].0) < DAYS)
    {
        let day = &mut history.days[age(of_day[0].0)];
        of_day.iter().for_each(|(_, it)| day.absorb(it));
        let moments = of_day.chunk_by(|one, next| one.0 == next.0).count();
        day.observed = Nanos(step.0.saturating_mul(moments as u64));
        day.cpu_peak = day.cpu_peak.max(day.cpu);
        day.cpu = usual_rate(&mut Vec::from_iter(of_day.iter().filter_map(|(_, it)| it.cpu)));
    }
    history
}
