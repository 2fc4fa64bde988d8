//! When the hook is detached, and when it is attached again. It does no I/O.

use crate::calculator::Budget;

/// It comes back once it would cost less than this part of what is allowed.
const RETURN_BELOW: f64 = 0.5;

/// For how many turns that must hold. It doubles whenever the hook has not lasted.
const MIN_BACKOFF: u32 = 3;
const MAX_BACKOFF: u32 = 384;

/// After this many turns it has lasted.
const LASTING: u32 = 60;

/// What the hook takes, in shares of a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub busiest_cpu: f64,
    pub all_cpus: f64,
    /// The passes' part, which is to read its counters.
    pub drain: f64,
}

impl Cost {
    pub fn against_budget(self) -> f64 {
        self.busiest_cpu + self.drain
    }
}

/// The time since the last turn.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// Absent while the hook is detached.
    pub cost: Option<Cost>,
    /// Context switches in a second.
    pub switches: f64,
    /// The share of a CPU that reading its counters took, when that was last timed.
    pub drain: f64,
    /// The share of a CPU that reading the files would take.
    pub polling: f64,
}

pub struct Rule {
    /// The last one with the hook.
    measured: Option<Turn>,
    attached_for: u32,
    quiet_for: u32,
    backoff: u32,
}

impl Default for Rule {
    fn default() -> Self {
        Self { measured: None, attached_for: LASTING, quiet_for: 0, backoff: MIN_BACKOFF }
    }
}

impl Rule {
    /// What the hook has cost in `turn`, or would have.
    pub fn cost(&self, turn: &Turn) -> Option<Cost> {
        turn.cost.or_else(|| {
            let Turn { cost, switches, .. } = self.measured?;
            let (cost, busier) = (cost?, turn.switches / switches.max(1.0));
            Some(Cost {
                busiest_cpu: cost.busiest_cpu * busier,
                all_cpus: cost.all_cpus * busier,
                drain: turn.drain,
            })
        })
    }

    /// Whether the hook is to be attached for the next turn.
    pub fn decide(&mut self, turn: Turn, budget: Budget) -> bool {
        let overrun = self.cost(&turn).map_or(0.0, |it| {
            (it.against_budget() / budget.0).max((it.all_cpus + it.drain) / turn.polling)
        });
        self.measured = turn.cost.map(|_| turn).or(self.measured);
        if budget == Budget::NEVER || budget == Budget::ALWAYS {
            *self = Self { measured: self.measured, ..Self::default() };
            budget == Budget::ALWAYS
        } else if turn.cost.is_none() {
            self.quiet_for = if overrun < RETURN_BELOW { self.quiet_for + 1 } else { 0 };
            self.quiet_for >= self.backoff
        } else if overrun > 1.0 {
            let has_lasted = self.attached_for >= LASTING;
            self.backoff = if has_lasted { MIN_BACKOFF } else { MAX_BACKOFF.min(2 * self.backoff) };
            (self.attached_for, self.quiet_for) = (0, 0);
            false
        } else {
            self.attached_for = self.attached_for.saturating_add(1);
            true
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: Budget = Budget(0.002);

    /// Whether it is attached after each of these rates of switches, at 100 ns each on each of `cpus`.
    fn modes(rates: impl IntoIterator<Item = u32>, cpus: f64, polling: f64) -> Vec<bool> {
        let (mut rule, mut is_attached) = (Rule::default(), true);
        let turn = |rate| {
            let (switches, busiest_cpu) = (f64::from(rate), f64::from(rate) * 100e-9);
            let cost = Cost { busiest_cpu, all_cpus: cpus * busiest_cpu, drain: 0.0 };
            let turn = Turn { cost: is_attached.then_some(cost), switches, drain: 0.0, polling };
            is_attached = rule.decide(turn, BUDGET);
            is_attached
        };
        rates.into_iter().map(turn).collect()
    }

    fn changes(modes: &[bool]) -> usize {
        modes.windows(2).filter(|it| it[0] != it[1]).count()
    }

    #[test]
    fn it_goes_above_the_budget_and_returns_after_three_turns_below_half() {
        let rates = [19_000, 21_000, 11_000, 9_000, 9_000, 11_000, 9_000, 9_000, 9_000];
        let attached = modes(rates, 1.0, 1.0);
        assert_eq!(attached, [true, false, false, false, false, false, false, false, true]);
    }

    #[test]
    fn it_goes_where_all_cpus_together_pay_more_than_polling_would() {
        assert_eq!([8.0, 12.0].map(|cpus| modes([10_000], cpus, 0.01)[0]), [true, false]);
    }

    #[test]
    fn no_rhythm_of_storms_makes_it_flap() {
        for period in 2..LASTING {
            let rates = (0..1_000).map(|turn| if turn % period == 1 { 100_000 } else { 100 });
            let changes = changes(&modes(rates, 1.0, 1.0));
            assert!(changes <= 11, "{changes} changes with a storm every {period} turns");
        }
    }

    #[test]
    fn a_dear_drain_keeps_it_away_however_quiet_the_node_until_it_is_cheaper() {
        let (mut rule, cost) = (Rule::default(), Cost { drain: 0.003, ..Cost::default() });
        let turn = Turn { cost: Some(cost), switches: 1e5, drain: cost.drain, polling: 1.0 };
        assert!(!rule.decide(turn, BUDGET));

        let mut returns = |drain| {
            (0..9).any(|_| rule.decide(Turn { cost: None, switches: 1.0, drain, ..turn }, BUDGET))
        };

        assert_eq!([returns(0.003), returns(0.0003)], [false, true]);
    }
}
