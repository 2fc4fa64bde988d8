//! Workloads whose memory a sum of RSS gets wrong.

use std::{hint, io};

use anyhow::{Result, ensure};
use clap::Subcommand;

use crate::{ready, stay};

#[derive(Subcommand)]
pub enum Workload {
    /// Hold anonymous memory, and fork idle children that share it
    Brood {
        /// How much
        #[arg(long)]
        mib: usize,
        /// How many
        #[arg(long)]
        children: u32,
    },
    /// Take anonymous memory and give it back, over and over
    Breathe {
        /// How much. The allocator may keep less than 32 MiB for itself
        #[arg(long)]
        mib: usize,
    },
}

impl Workload {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Brood { mib, children } => {
                let _held = touched(mib);
                (0..children).try_for_each(|_| fork_idler())?;
                ready();
                stay()
            }
            Self::Breathe { mib } => {
                ready();
                loop {
                    drop(touched(mib));
                }
            }
        }
    }
}

fn touched(mib: usize) -> Vec<u8> {
    hint::black_box(vec![1; mib << 20])
}

#[expect(unsafe_code, reason = "the standard library cannot fork without executing")]
fn fork_idler() -> Result<()> {
    // SAFETY: this process has one thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, "cannot fork: {}", io::Error::last_os_error());
    if child == 0 {
        stay();
    }
    Ok(())
}
