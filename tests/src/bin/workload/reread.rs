//! A workload that lives on its page cache. It prints a dot for each pass.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;
use std::{ptr, thread};

use anyhow::Result;
use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::ready;

#[derive(clap::Args)]
pub struct Workload {
    file: PathBuf,
}

impl Workload {
    #[expect(unsafe_code, reason = "a file can be mapped in no other way")]
    pub fn run(self) -> Result<()> {
        let file = File::open(self.file)?;
        let length = file.metadata()?.len().try_into()?;
        // SAFETY: the mapping is new, and is never unmapped.
        let start =
            unsafe { mmap(ptr::null_mut(), length, ProtFlags::READ, MapFlags::SHARED, &file, 0)? };
        ready();
        loop {
            for offset in (0..length).step_by(4096) {
                // SAFETY: the offset is within the mapping.
                unsafe { start.cast::<u8>().add(offset).read_volatile() };
            }
            print!(".");
            io::stdout().flush()?;
            thread::sleep(Duration::from_millis(50));
        }
    }
}
