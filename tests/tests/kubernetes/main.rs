//! Scenarios on a real Kubernetes node, with the chart installed by Helm.
//!
//! They run on this machine, in the cluster's network, one after another in the order of their
//! names. A change of values restarts the agent, so most of them share one set.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod agent;
mod bench;
mod bounds;
mod bursts;
mod chart;
mod names;
mod older;
mod operating;
mod outages;
mod placement;
mod pod;
mod programs;
mod resizing;
mod surroundings;
mod walkthrough;
