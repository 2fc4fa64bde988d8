//! Decisions. Nothing here does I/O or reads a clock, so a dry run decides as a real one does.

pub mod accounting;
pub mod queue;
mod refusal;
mod rollout;
mod rule;
pub mod shrink;

pub use refusal::{Refusal, check_size};
pub use rollout::{Progress, Rollout, Task};
pub use rule::{Pattern, Rule};
