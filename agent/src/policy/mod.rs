//! Decisions. Nothing here does I/O or reads a clock, so a dry run decides as a real one does.

pub mod accounting;
pub mod advice;
pub mod autoscale;
mod backoff;
mod catalog;
pub mod enforcement;
pub mod engine;
pub mod estimate;
mod fairness;
pub mod headroom;
pub mod ledger;
pub mod names;
pub mod need;
pub mod placement;
pub mod pod;
pub mod queue;
mod refusal;
pub mod relative;
mod rule;
mod selector;
pub mod shrink;
mod spec;
mod suggestion;
pub mod vector;
pub mod workload;

pub use backoff::{Backoff, Retry};
pub use catalog::{Bounds, Catalog, CatalogError};
pub use refusal::{Refusal, check_size};
pub use rule::{Rule, select};
pub use selector::{Pattern, Selector};
pub use spec::{AutoPolicy, Change, Opening, Spec};
pub use suggestion::{Suggestion, misspelt_type};

pub const MIB: u64 = 1 << 20;
/// The largest page of any kernel. A memory limit is rounded down to a page.
const LARGEST_PAGE: u64 = 64 << 10;
/// The highest limit of memory or swap that may be asked for.
const MAX_BYTES: u64 = 7 << 60;

/// Property tests run the same cases every time.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
