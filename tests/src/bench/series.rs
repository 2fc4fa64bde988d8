//! Repeated measurements, and what they must come to.

use std::fmt;
use std::process::ExitCode;

/// One figure from each round. It displays as its median and quartiles.
#[derive(Clone, Debug, Default)]
pub struct Series(pub Vec<f64>);

/// Measures each contender once a round. The one that starts rotates, so that drift favours none.
pub fn interleave<const N: usize>(
    rounds: usize,
    contenders: [&mut dyn FnMut() -> f64; N],
) -> [Series; N] {
    let mut results = std::array::from_fn(|_| Series::default());
    for round in 0..rounds {
        for turn in (0..N).map(|turn| (round + turn) % N) {
            results[turn].0.push(contenders[turn]());
        }
    }
    results
}

impl Series {
    /// The middle figure.
    pub fn median(&self) -> f64 {
        self.quartiles()[1]
    }

    /// Combines the figures of each round, which were taken under the same conditions.
    #[must_use]
    pub fn paired(&self, other: &Self, combine: fn(f64, f64) -> f64) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(&this, &other)| combine(this, other)).collect())
    }

    /// How many times `other` this is.
    #[must_use]
    pub fn over(&self, other: &Self) -> Self {
        self.paired(other, |this, other| this / other)
    }

    /// By how many percent this exceeds `other`.
    #[must_use]
    pub fn percent_above(&self, other: &Self) -> Self {
        self.paired(other, |this, other| 100.0 * (this / other - 1.0))
    }

    /// Prints it.
    pub fn show(&self, what: &str) {
        println!("{what:64} {self}");
    }

    /// Prints it, and says whether its median meets the `target`.
    #[must_use]
    pub fn judge(&self, what: &str, target: Target) -> bool {
        let (is_met, target) = match target {
            Target::AtLeast(least) => (self.median() >= least, format!("at least {least}")),
            Target::AtMost(most) => (self.median() <= most, format!("at most {most}")),
        };
        println!("{what:64} {self}; {target}: {}", if is_met { "met" } else { "MISSED" });
        is_met
    }

    fn quartiles(&self) -> [f64; 3] {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quartile| sorted[quartile * sorted.len() / 4])
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [low, median, high] = self.quartiles();
        write!(f, "{median:.2} ({low:.2} to {high:.2})")
    }
}

/// A bound on a median.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// This or more.
    AtLeast(f64),
    /// This or less.
    AtMost(f64),
}

/// Fails the benchmark if a target was missed. A panic would bury the figures under the logs.
pub fn require<const N: usize>(verdicts: [bool; N]) -> ExitCode {
    if verdicts.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
