//! The harness for benchmarks: rounds taken in turn, their medians, and the targets.

mod agent;
mod series;

pub use self::agent::Agent;
pub use self::series::{Series, Target, interleave, require};
