//! Cgroups that each live for some milliseconds.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use humantime::parse_duration;

use crate::cpu::{in_a_child, spin};
use crate::ready;

#[derive(clap::Args)]
pub struct Workload {
    /// How many, named `job-0` and onwards
    #[arg(long)]
    count: u32,
    /// The CPU time to use in each
    #[arg(long, default_value = "1ms", value_parser = parse_duration)]
    cpu: Duration,
    /// The folder of the cgroup to make them in
    parent: PathBuf,
}

impl Workload {
    pub fn run(self) -> Result<()> {
        ready();
        for number in 0..self.count {
            let dir = self.parent.join(format!("job-{number}"));
            fs::create_dir(&dir)?;
            let mut procs = File::options().write(true).open(dir.join("cgroup.procs"))?;
            let entered =
                in_a_child(|| procs.write_all(b"0").map(|()| spin(Some(self.cpu))).is_ok());
            ensure!(entered?, "cannot enter {}", dir.display());
            fs::remove_dir(&dir)?;
        }
        Ok(())
    }
}
