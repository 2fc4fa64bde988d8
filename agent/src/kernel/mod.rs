//! Everything that talks to the kernel: BPF, the cgroup files and procfs.

pub mod cgroupfs;
