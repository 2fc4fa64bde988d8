//! Scenarios that run as root in throwaway guests, a module for each subject.
//!
//! `cargo xtask test` runs them. `xtask/src/guest/table.rs` says which run where, and which module
//! names, such as `v2`, keep a test to some of the guests.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod accounting;
mod autoscale;
mod bench;
mod calculators;
mod capabilities;
mod diff;
mod enforcement;
mod engine_failures;
mod engines;
mod errors;
mod interfaces;
mod ledger;
mod limits;
mod metrics;
mod odd_kernels;
mod owned;
mod placement;
mod programs;
mod records;
mod released;
mod residency;
mod rig;
mod silence;
mod soak;
mod systemd;
mod terminal;
mod why;
