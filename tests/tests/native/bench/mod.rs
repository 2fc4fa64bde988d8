//! Costs that can be measured by observing alone.

mod hooks;
mod passes;
mod prometheus;
mod store;
mod yarn;

use cgwarden_tests::Cgroup;
use cgwarden_tests::bench::Agent;

/// An agent that looks only at `subtree`.
fn agent_for(subtree: &Cgroup, calculator: &str) -> Agent {
    Agent::start("", &format!("--hierarchy v2 --subtree {subtree} --calculator {calculator}"))
}
