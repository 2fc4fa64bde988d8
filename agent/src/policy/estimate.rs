//! What the next span will need, by the peaks of those before it.
//!
//! Advice asks this of days, and the autoscaler of the slices of its window.

/// What is added to the highest peak, in parts of it.
#[derive(Clone, Copy)]
pub struct Margin {
    /// Always.
    pub base: f64,
    /// For peaks that vary: half of their coefficient of variation, but no more than this.
    pub most_for_spread: f64,
    /// Or, if that is more, for a short history: this, over the number of spans in it.
    pub for_youth: f64,
}

impl Margin {
    pub const fn flat(base: f64) -> Self {
        Self { base, most_for_spread: 0.0, for_youth: 0.0 }
    }
}

/// Covers the latest `count` of `peaks`, which have the oldest first.
pub fn cover(peaks: &[u64], count: usize, margin: Margin) -> Option<u64> {
    let latest = &peaks[peaks.len().saturating_sub(count)..];
    let highest = *latest.iter().max()?;
    let mean_of = |of: &dyn Fn(f64) -> f64| {
        latest.iter().map(|it| of(*it as f64)).sum::<f64>() / latest.len() as f64
    };
    let mean = mean_of(&|it| it);
    let variation = mean_of(&|it| (it - mean).powi(2)).sqrt() / mean.max(1.0);
    let doubt =
        (variation / 2.0).min(margin.most_for_spread).max(margin.for_youth / peaks.len() as f64);
    Some((highest as f64 * (1.0 + margin.base + doubt)).round() as u64)
}

/// Use that was cut off at a level shows only that more was needed.
pub fn beyond(cut_off_at: u64) -> u64 {
    cut_off_at.saturating_add(cut_off_at / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARGIN: Margin = Margin { base: 0.05, most_for_spread: 0.25, for_youth: 0.2 };

    #[test]
    fn the_margin_falls_as_the_history_grows_and_rises_as_the_peaks_vary() {
        let histories: [&[u64]; 5] =
            [&[], &[100], &[100; 10], &[60, 100, 60, 100], &[1, 100, 1, 1]];
        assert_eq!(
            histories.map(|it| cover(it, 7, MARGIN)),
            [None, Some(125), Some(107), Some(118), Some(130)]
        );
    }

    #[test]
    fn a_peak_that_is_too_old_only_counts_as_history() {
        assert_eq!(cover(&[900, 100], 1, MARGIN), Some(115));
    }
}
