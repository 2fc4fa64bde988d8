//! Keeping this process responsive while the node is short of memory.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, io};

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSection, ReadCache};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, Process};
use rustix::mm::{Advice, MlockAllFlags, madvise, mlock, mlockall, munlock};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

const LOCK_ON_FAULT: MlockAllFlags =
    MlockAllFlags::CURRENT.union(MlockAllFlags::FUTURE).union(MlockAllFlags::ONFAULT);

static IS_LOCKED: AtomicBool = AtomicBool::new(false);

/// The kernel discards no locked page, so the heap is unlocked while `discard` runs. The code is not.
pub(super) fn with_heap_unlocked(discard: impl FnOnce()) {
    let maps = IS_LOCKED.load(Ordering::Relaxed).then(|| Process::myself()?.maps());
    let is_heap = |map: &&MemoryMap| matches!(map.pathname, MMapPath::Heap | MMapPath::Anonymous);
    for (start, end) in maps.iter().flatten().flatten().filter(is_heap).map(|map| map.address) {
        #[expect(unsafe_code, reason = "the standard library has no such call")]
        // SAFETY: unlocking changes no memory, and fails for a range that has been unmapped since.
        let _ = unsafe { munlock(start as *mut _, (end - start) as usize) };
    }
    discard();
    if maps.is_some() {
        mlockall(LOCK_ON_FAULT)
            .unwrap_or_else(|error| tracing::warn!("cannot lock the heap again: {error}"));
    }
}

/// Keeps all of the program in memory, so that no rescue reads code from a disk, and each other page
/// once it has been touched.
pub fn lock_pages() -> io::Result<()> {
    // Under a limit on locked memory this could succeed, and make a later allocation fail.
    let is_unbounded = getrlimit(Resource::Memlock).current.is_none()
        || capabilities(None)?.effective.contains(CapabilitySet::IPC_LOCK);
    if !is_unbounded {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it lacks CAP_IPC_LOCK"));
    }
    mlockall(LOCK_ON_FAULT)?;
    IS_LOCKED.store(true, Ordering::Relaxed);
    let maps = Process::myself().and_then(|myself| myself.maps()).map_err(io::Error::other)?;
    let program = maps.iter().filter(|map| {
        map.perms.contains(MMPermissions::READ | MMPermissions::PRIVATE)
            && matches!(map.pathname, MMapPath::Path(_))
    });
    for (start, end) in program.map(|map| map.address) {
        #[expect(unsafe_code, reason = "the standard library has no such call")]
        // SAFETY: the range is mapped and readable, and locking changes none of it.
        unsafe { mlock(start as *mut _, (end - start) as usize) }?;
    }
    release_tables(&maps)
}

/// Lets go of the tables that only the start and a panic read, which are a sixth of the program.
fn release_tables(maps: &MemoryMaps) -> io::Result<()> {
    let (own, page) = (MMapPath::Path(env::current_exe()?), page_size() as u64);
    let file = ReadCache::new(File::open("/proc/self/exe")?);
    let elf = ElfFile64::<NativeEndian, _>::parse(&file).map_err(io::Error::other)?;
    let tables = [".rela.dyn", ".gcc_except_table", ".eh_frame_hdr", ".eh_frame"];
    for (offset, size) in tables.iter().filter_map(|it| elf.section_by_name(it)?.file_range()) {
        let (from, to) = (offset.next_multiple_of(page), (offset + size) / page * page);
        let holds_it = |map: &&MemoryMap| {
            map.pathname == own
                && map.offset <= from
                && to <= map.offset + map.address.1 - map.address.0
        };
        let Some(map) = maps.iter().find(holds_it).filter(|_| from < to) else { continue };
        let (start, length) = ((map.address.0 + from - map.offset) as *mut _, (to - from) as usize);
        #[expect(unsafe_code, reason = "the standard library has no such call")]
        // SAFETY: nothing writes to these pages, so they come back from the file as they were.
        unsafe {
            munlock(start, length).and_then(|()| madvise(start, length, Advice::LinuxDontNeed))
        }?;
    }
    Ok(())
}

/// Makes this process the OOM killer's last choice. At -1000 a leak of its own could not be ended.
pub fn avoid_oom_killer() -> io::Result<()> {
    const FILE: &str = "/proc/self/oom_score_adj";
    const LAST_CHOICE: i32 = -999;
    let is_lower = fs::read_to_string(FILE)?.trim().parse().is_ok_and(|it: i32| it <= LAST_CHOICE);
    if is_lower { Ok(()) } else { fs::write(FILE, LAST_CHOICE.to_string()) }
}
