//! Tests that need CPUs running at the same instant, which an emulated guest never has.
//!
//! `cargo xtask test` runs them as root on the host. They only observe, and make cgroups in a
//! cgroup2 subtree of their own.

mod bench;
mod prometheus;
mod races;
mod rig;
