//! The files of a guest or an image: the host's own binaries with their shared libraries.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cpio::NewcBuilder;
use tar::EntryType::{Directory, Regular};
use xshell::cmd;

use crate::workspace;

const DIRECTORY: u32 = 0o040_755;
const EXECUTABLE: u32 = 0o100_755;

/// Files by their paths below the root. Folders sort before what they hold.
#[derive(Default)]
pub struct RootFs(BTreeMap<PathBuf, (u32, Vec<u8>)>);

impl RootFs {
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
        for library in libraries(program)? {
            self.add(&library, read(Path::new(&library))?);
        }
        Ok(())
    }

    /// Adds what our programs need on arm64, which `ldd` cannot tell.
    pub fn add_arm64_libraries(&mut self) -> Result<()> {
        for name in ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1"] {
            self.add(
                &format!("/lib/{name}"),
                read(&Path::new("/usr/aarch64-linux-gnu/lib").join(name))?,
            );
        }
        Ok(())
    }

    /// Writes them as a tar archive, with no owner and no time.
    pub fn write_tar<W: Write>(&self, out: W) -> Result<W> {
        let mut archive = tar::Builder::new(out);
        for (path, (mode, contents)) in &self.0 {
            let mut header = tar::Header::new_ustar();
            header.set_entry_type(if *mode == DIRECTORY { Directory } else { Regular });
            header.set_mode(mode & 0o777);
            header.set_size(contents.len().try_into()?);
            archive.append_data(&mut header, path, &contents[..])?;
        }
        Ok(archive.into_inner()?)
    }

    /// Writes them as a kernel's initramfs.
    pub fn write_cpio(&self, path: &Path) -> Result<()> {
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

/// The paths of the shared libraries that `program` needs.
pub fn libraries(program: &Path) -> Result<Vec<String>> {
    let sh = workspace::shell()?;
    // ldd fails on a static program, which needs nothing, and on one of another architecture.
    let listing = cmd!(sh, "ldd {program}").ignore_status().ignore_stderr().read()?;
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(Into::into).collect())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}
