//! The cgroup filesystems: where they are mounted, and what their files say.

mod file;
mod hierarchy;

pub use file::{Dir, FileError, Keyed};
pub use hierarchy::{Controller, Hierarchies, Hierarchy, HierarchyError, Scope, Version};
