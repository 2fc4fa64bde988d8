//! A guest's root file system: the host's own binaries with their shared libraries, as a cpio archive.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cpio::NewcBuilder;
use xshell::cmd;

use crate::workspace;

const DIRECTORY: u32 = 0o040_755;
const EXECUTABLE: u32 = 0o100_755;

/// Files by their paths below the guest's root. Folders sort before what they hold.
#[derive(Default)]
pub struct Initramfs(BTreeMap<PathBuf, (u32, Vec<u8>)>);

impl Initramfs {
    /// Adds an executable file, and the folders above it.
    pub fn add(&mut self, path: &str, contents: impl Into<Vec<u8>>) {
        let path = Path::new(path.trim_start_matches('/'));
        for folder in path.ancestors().skip(1).filter(|folder| *folder != Path::new("")) {
            self.0.insert(folder.to_owned(), (DIRECTORY, Vec::new()));
        }
        self.0.insert(path.to_owned(), (EXECUTABLE, contents.into()));
    }

    /// Adds the host's `program` as `/bin/NAME`, with the libraries that it needs.
    pub fn add_program(&mut self, name: &str, program: &Path) -> Result<()> {
        self.add(&format!("/bin/{name}"), read(program)?);
        let sh = workspace::shell()?;
        // ldd fails on a static program, which needs nothing.
        let libraries = cmd!(sh, "ldd {program}").ignore_status().ignore_stderr().read()?;
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            self.add(library, read(Path::new(library))?);
        }
        Ok(())
    }

    /// Writes the archive.
    pub fn write(&self, path: &Path) -> Result<()> {
        let mut archive = BufWriter::new(File::create(path)?);
        for (inode, (path, (mode, contents))) in (1..).zip(&self.0) {
            let header = NewcBuilder::new(&path.to_string_lossy()).ino(inode).mode(*mode);
            let mut entry = header.write(&mut archive, contents.len().try_into()?);
            entry.write_all(contents)?;
            entry.finish()?;
        }
        Ok(cpio::newc::trailer(archive)?.flush()?)
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
