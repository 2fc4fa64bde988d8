//! Workloads that take memory and give it back.

use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use anyhow::Result;
use clap::Subcommand;
use humantime::parse_duration;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::ready;

#[derive(Subcommand)]
pub enum Workload {
    /// Hold anonymous memory for a moment
    Spike {
        /// How much
        #[arg(long)]
        mib: usize,
        /// For how long
        #[arg(long, value_parser = parse_duration, default_value = "200ms")]
        hold: Duration,
    },
    /// Fault small pages in as fast as possible, and print the nanoseconds that each took
    Faults {
        /// How many mebibytes of them
        #[arg(long)]
        mib: usize,
    },
}

impl Workload {
    pub fn run(self) -> Result<()> {
        ready();
        match self {
            Self::Spike { mib, hold } => touch(mib, Advice::Normal, hold)?,
            Self::Faults { mib } => {
                let began = Instant::now();
                (0..mib / 8).try_for_each(|_| touch(8, Advice::LinuxNoHugepage, Duration::ZERO))?;
                println!("{}", began.elapsed().as_nanos() as f64 / (mib * 256) as f64);
            }
        }
        Ok(())
    }
}

#[expect(unsafe_code, reason = "the allocator may keep what is freed")]
fn touch(mib: usize, advice: Advice, hold: Duration) -> Result<()> {
    let length = mib << 20;
    // SAFETY: the mapping is new, and is used only between being made and being unmapped.
    unsafe {
        let start = mmap_anonymous(
            ptr::null_mut(),
            length,
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::PRIVATE,
        )?;
        // A kernel without huge pages refuses advice about them.
        let _ = madvise(start, length, advice);
        slice::from_raw_parts_mut(start.cast::<u8>(), length)
            .iter_mut()
            .step_by(4096)
            .for_each(|byte| *byte = 1);
        thread::sleep(hold);
        Ok(munmap(start, length)?)
    }
}
