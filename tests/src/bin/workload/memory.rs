//! Workloads that take memory, and keep it until killed.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{hint, process, thread};

use anyhow::{Context, Result};
use clap::Subcommand;
use rustix::fs::{Advice, fadvise};

use crate::{ready, stay};

const MIB: usize = 1 << 20;

#[derive(Subcommand)]
pub enum Workload {
    /// Hold anonymous memory
    Hold {
        /// How much
        #[arg(long)]
        mib: usize,
    },
    /// Take ever more anonymous memory
    Hog,
    /// Take anonymous memory until its cgroup is just short of its `memory.high` or `memory.max`
    Fill {
        /// The cgroup's directory
        cgroup: PathBuf,
    },
    /// Take anonymous memory at a steady rate, and then hold it
    Grow {
        /// How much
        #[arg(long)]
        mib: usize,
        /// The time for each MiB
        #[arg(long, value_parser = humantime::parse_duration)]
        every: Duration,
    },
    /// Hold clean page cache, which the kernel can drop at any time
    Cache {
        /// How much
        #[arg(long)]
        mib: usize,
        /// The file to write and read back [default: a new one in /data]
        #[arg(long)]
        file: Option<PathBuf>,
    },
}

impl Workload {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Hold { mib } => take(mib),
            Self::Hog => {
                ready();
                loop {
                    take(1);
                }
            }
            Self::Fill { cgroup } => fill(&cgroup),
            Self::Grow { mib, every } => (0..mib).for_each(|_| {
                take(1);
                thread::sleep(every);
            }),
            Self::Cache { mib, file } => {
                let file = file.unwrap_or_else(|| format!("/data/cache-{}", process::id()).into());
                cache(&file, mib).with_context(|| format!("cannot cache {}", file.display()))?;
            }
        }
        ready();
        stay()
    }
}

/// Touches `mib` of new memory, and never frees it.
fn take(mib: usize) {
    hint::black_box(vec![1_u8; mib * MIB].leak());
}

/// Always wants more, yet never gets itself stalled or killed.
fn fill(cgroup: &Path) -> ! {
    let read = |file| fs::read_to_string(cgroup.join(file)).ok()?.trim().parse::<usize>().ok();
    ready();
    loop {
        let bound = read("memory.high").or_else(|| read("memory.max"));
        match read("memory.current").zip(bound) {
            Some((usage, bound)) if usage + MIB < bound => {
                _ = hint::black_box(vec![1_u8; MIB / 2].leak())
            }
            _ => thread::sleep(Duration::from_millis(20)),
        }
    }
}

fn cache(path: &Path, mib: usize) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).create(true).truncate(true).open(path)?;
    io::copy(&mut io::repeat(1).take((mib * MIB) as u64), &mut file)?;
    file.sync_all()?;
    // Pages that were written carry buffer heads. Those that are read afresh are plain cache.
    fadvise(&file, 0, None, Advice::DontNeed)?;
    file.rewind()?;
    io::copy(&mut file, &mut io::sink())?;
    Ok(())
}
