//! Everything that talks to the kernel: BPF, the cgroup files and procfs.

pub mod bpf;
pub mod cgroupfs;
pub mod charges;
pub mod footprint;
pub mod heap;
pub mod host;
pub mod load;
pub mod meminfo;
pub mod pressure;
pub mod processes;
pub mod residency;
pub mod signals;
pub mod user;
pub mod wakeup;
