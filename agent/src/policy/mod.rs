//! Decisions. Nothing here does I/O or reads a clock, so a dry run decides as a real one does.

pub mod accounting;
mod catalog;
pub mod queue;
mod refusal;
mod rollout;
mod rule;
pub mod shrink;
mod suggestion;

pub use catalog::{Bounds, Catalog, CatalogError};
pub use refusal::{Refusal, check_size};
pub use rollout::{Progress, Rollout, Task};
pub use rule::{Pattern, Rule};
pub use suggestion::Suggestion;
