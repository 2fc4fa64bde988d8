//! The cgroup filesystems: where they are mounted, and what their files say.

mod file;
mod hierarchy;
mod meter;
mod walk;

pub use file::{Dir, FileError, Keyed};
pub use hierarchy::{Controller, Hierarchies, Hierarchy, HierarchyError, Scope, Version};
pub use meter::Meter;
pub use walk::ROOT_ID;
