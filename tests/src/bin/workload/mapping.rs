//! A workload that is large only in virtual memory.

use std::hint;

use crate::{ready, stay};

#[derive(clap::Args)]
pub struct Workload {
    /// How much
    #[arg(long)]
    mib: usize,
}

impl Workload {
    pub fn run(self) -> ! {
        let _reserved = hint::black_box(Vec::<u8>::with_capacity(self.mib << 20));
        ready();
        stay()
    }
}
