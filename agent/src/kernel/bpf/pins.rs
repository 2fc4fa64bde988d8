//! What a daemon leaves in the kernel for the next: its programs for rare events, and their journal.
//!
//! Each load of the programs has a folder in bpffs. The next copies the journal into its own, and only
//! then removes that folder, so a crash at any point loses nothing.

use std::cmp::Reverse;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use aya::Ebpf;
use aya::maps::{Map, MapData};
use aya::programs::links::{FdLink, PinnedLink};
use cgwarden_common::maps::PINNED_FORMAT;

use super::error::Attempt;
use super::{BpfError, Journal};
use crate::kernel::cgroupfs::Hierarchy;
use crate::kernel::host;

pub const ALL_PINS: &str = "/sys/fs/bpf/cgwarden";

/// In the folder of a load that has taken over from all before it.
const COMPLETE: &str = "complete";

/// So many other state folders may keep their pins with no daemon, for theirs may be restarting.
const MOST_ABANDONED: usize = 2;

/// The pins of the daemons of one state folder.
#[derive(Clone, Debug)]
pub struct Pins(PathBuf);

impl Pins {
    pub fn of(state_dir: &Path) -> io::Result<Self> {
        let folder = state_dir.metadata()?;
        Ok(Self(Path::new(ALL_PINS).join(format!("{}-{}", folder.dev(), folder.ino()))))
    }

    /// Those of every state folder that has any.
    pub fn all() -> io::Result<Vec<Self>> {
        match fs::read_dir(ALL_PINS) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(|it| Ok(Self(it?.path()))).collect(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A daemon that runs keeps its programs, which then end with it.
    pub fn remove(&self) -> io::Result<()> {
        if self.0.try_exists()? { fs::remove_dir_all(&self.0) } else { Ok(()) }
    }

    /// A state folder that is made anew for each daemon must not fill the kernel.
    fn remove_abandoned() {
        let abandoned = |pins: Self| {
            let folder = File::open(&pins.0).ok()?;
            folder.try_lock().ok()?;
            Some((Reverse(folder.metadata().ok()?.modified().ok()?), pins))
        };
        let mut all = Vec::from_iter(Self::all().into_iter().flatten().filter_map(abandoned));
        all.sort_by_key(|(age, _)| *age);
        all.iter().skip(MOST_ABANDONED).for_each(|(_, pins)| _ = pins.remove());
    }

    fn loads(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.0).into_iter().flatten().flatten().map(|it| it.path()).collect()
    }
}

/// The folder of this load.
pub(super) struct Pinned {
    pins: Pins,
    /// How the folders begin whose journals this load can read: a key means nothing under other slots.
    prefix: String,
    dir: PathBuf,
    links: Vec<PinnedLink>,
    /// Tells others that these pins have a daemon.
    _lock: File,
}

impl Pinned {
    pub fn new(pins: &Pins, accounted: &[Hierarchy], ebpf: &Ebpf) -> Result<Self, BpfError> {
        // A daemon that keeps failing as it starts must not fill the kernel.
        for unfinished in pins.loads().iter().filter(|it| !it.join(COMPLETE).exists()) {
            _ = fs::remove_dir_all(unfinished);
        }
        let ids = Vec::from_iter(accounted.iter().map(|it| it.id.to_string())).join("_");
        let prefix = format!("v{PINNED_FORMAT}-{ids}-");
        let dir = pins.0.join(format!("{prefix}{}", host::monotonic().0));
        fs::create_dir_all(&dir).map_err(no_pins)?;
        let lock =
            File::open(&pins.0).and_then(|it| it.lock_shared().map(|()| it)).map_err(no_pins)?;
        let pinned = Self { pins: pins.clone(), prefix, dir, links: Vec::new(), _lock: lock };
        Pins::remove_abandoned();
        for name in Journal::MAPS {
            let map = ebpf.map(name).attempting("pin a map")?;
            map.pin(pinned.dir.join(name)).map_err(no_pins)?;
        }
        Ok(pinned)
    }

    pub fn keep(&mut self, name: &str, link: FdLink) -> Result<(), BpfError> {
        self.links.push(link.pin(self.dir.join(name)).map_err(no_pins)?);
        Ok(())
    }

    pub fn earlier_journals(&self) -> Vec<Journal> {
        let is_readable = |dir: &PathBuf| {
            *dir != self.dir
                && dir.file_name().is_some_and(|it| it.to_string_lossy().starts_with(&self.prefix))
        };
        let open = |dir: PathBuf| {
            let journal =
                Journal::open(|name| Map::from_map_data(MapData::from_pin(dir.join(name))?));
            journal
                .inspect_err(|error| tracing::warn!("cannot read {}: {error}", dir.display()))
                .ok()
        };
        self.pins.loads().into_iter().filter(is_readable).filter_map(open).collect()
    }

    /// Ends the earlier programs, and makes these the ones that stay.
    pub fn replace_earlier(&self) -> io::Result<()> {
        fs::create_dir_all(self.dir.join(COMPLETE))?;
        self.pins.loads().iter().filter(|it| **it != self.dir).try_for_each(fs::remove_dir_all)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if !self.dir.join(COMPLETE).exists() {
            _ = fs::remove_dir_all(&self.dir);
        }
    }
}

fn no_pins(cause: impl ToString) -> BpfError {
    BpfError::NoPins(cause.to_string())
}
