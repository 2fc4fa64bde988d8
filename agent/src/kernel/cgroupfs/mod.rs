//! The cgroup filesystems: where they are mounted, and what their files say.

mod entry;
mod file;
mod hierarchy;
mod inner;
mod io_stat;
mod kernel_cache;
mod lifecycle;
mod limits;
mod memory_events;
mod memory_stat;
mod meter;
mod reclaim;
mod step;
mod walk;

pub use entry::Entry;
pub use file::{Dir, FileError, Keyed};
pub use hierarchy::{Controller, Hierarchies, Hierarchy, HierarchyError, Scope, Version};
pub use inner::BRAKE_ATTRIBUTE;
pub use kernel_cache::KernelCache;
pub use lifecycle::LifecycleError;
pub use limits::{Control, PERIOD, cpu_shares, cpu_weight};
pub use memory_events::MemoryEvents;
pub use meter::{MemoryState, Meter};
pub use step::{Setting, Step};
pub use walk::ROOT_ID;
