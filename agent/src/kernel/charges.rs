//! What a cgroup's memory consists of, by its own statistics, on v1 and on v2.

use cgwarden_common::model::{Bytes, CgroupPath};
use procfs::{CpuInfo, Current, KernelVersion};

use super::cgroupfs::{Hierarchy, Keyed, Meter, Version};
use super::host;

/// The memory charged to a cgroup and its descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charges {
    pub usage: Bytes,
    pub anon: Bytes,
    /// The page cache, with tmpfs.
    pub file: Bytes,
    /// The part of `file` that some process maps, in whichever cgroup.
    pub mapped: Bytes,
    /// The part of `file` that is tmpfs or shared memory.
    pub tmpfs: Bytes,
    pub kernel: Bytes,
    /// Whether `kernel` lacks the page tables, as on Linux 5.10.
    pub omits_page_tables: bool,
    pub sockets: Bytes,
    /// Swap cache that nobody maps.
    pub swap_cache: Bytes,
    pub hugetlb: Bytes,
    /// What page faults have brought in so far. v1 counts a huge page as a small one.
    pub faulted: Bytes,
    /// Descendants that were removed but still hold memory.
    pub dying: u64,
}

impl Charges {
    /// Absent when the cgroup lacks the memory controller or has gone.
    pub fn read(hierarchy: &Hierarchy, cgroup: &CgroupPath) -> Option<Self> {
        let dir = hierarchy.dir(cgroup);
        let stat = dir.read("memory.stat").ok()?;
        let usage = Meter::new(hierarchy, cgroup).memory_usage()?;
        match hierarchy.version {
            Version::V1 => {
                let kernel = dir.parse("memory.kmem.usage_in_bytes").map(Bytes).unwrap_or_default();
                Self::of_v1(Keyed(&stat), usage, kernel)
            }
            Version::V2 => {
                let dying = Keyed(&dir.read("cgroup.stat").ok()?).get("nr_dying_descendants")?;
                Some(Self { dying, ..Self::of_v2(Keyed(&stat), usage)? })
            }
        }
    }

    /// v1 counts sockets apart from the usage.
    fn of_v1(stat: Keyed<'_>, usage: Bytes, kernel: Bytes) -> Option<Self> {
        let bytes = |key: &str| stat.get(&format!("total_{key}")).map(Bytes);
        let (anon, tmpfs) = (bytes("rss")?, bytes("shmem")?);
        Some(Self {
            usage,
            anon,
            file: bytes("cache")?,
            mapped: bytes("mapped_file")?,
            tmpfs,
            kernel,
            swap_cache: unmapped_swap_cache(bytes, anon + tmpfs)?,
            faulted: host::pages(stat.get("total_pgfault")?),
            ..Self::default()
        })
    }

    fn of_v2(stat: Keyed<'_>, usage: Bytes) -> Option<Self> {
        let bytes = |key: &str| stat.get(key).map(Bytes);
        let (anon, tmpfs) = (bytes("anon")?, bytes("shmem")?);
        let kernel_parts = ["kernel_stack", "pagetables", "percpu", "slab", "vmalloc"];
        let huge_faults = stat.get("thp_fault_alloc").unwrap_or(0);
        Some(Self {
            usage,
            anon,
            file: bytes("file")?,
            mapped: bytes("file_mapped")?,
            tmpfs,
            kernel: bytes("kernel")
                .unwrap_or_else(|| kernel_parts.into_iter().filter_map(bytes).sum()),
            omits_page_tables: bytes("pagetables").is_none(),
            sockets: bytes("sock")?,
            swap_cache: unmapped_swap_cache(bytes, anon + tmpfs)?,
            hugetlb: bytes("hugetlb").unwrap_or_default(),
            faulted: host::pages(stat.get("pgfault")?)
                + Bytes(huge_faults.saturating_mul(host::huge_page(host::pages(1).0))),
            dying: 0,
        })
    }
}

/// `swapcached` includes mapped pages, and older kernels lack it. The unmapped ones are what the
/// lists of swap-backed pages hold besides those `in_use`.
fn unmapped_swap_cache(bytes: impl Fn(&str) -> Option<Bytes>, in_use: Bytes) -> Option<Bytes> {
    let unused = (bytes("active_anon")? + bytes("inactive_anon")?).saturating_sub(in_use);
    Some(bytes("swapcached").map_or(unused, |cached| cached.min(unused)))
}

/// How inexactly this kernel keeps its memory counters.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    /// What all CPUs together may hold back from one counter.
    pub batch: Bytes,
    /// Whether each cgroup holds back statistics for good, so that the errors of a subtree add up.
    pub is_per_cgroup: bool,
}

impl Batching {
    pub fn of_host() -> Self {
        let cpus = CpuInfo::current().map_or(1, |info| info.num_cores());
        Self {
            batch: Bytes(host::charge_batch().0 * cpus as u64),
            is_per_cgroup: KernelVersion::current().is_ok_and(|v| (v.major, v.minor) < (5, 15)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAT: &str = "anon 50\nfile 30\nfile_mapped 5\nshmem 10\nsock 7\nkernel_stack 1\nslab 2\n\
                        percpu 4\nactive_anon 40\ninactive_anon 29\npgfault 0\n";

    #[test]
    fn kernel_memory_is_summed_where_it_has_no_line() {
        let old = Charges::of_v2(Keyed(STAT), Bytes(0)).unwrap();
        assert_eq!((old.kernel, old.omits_page_tables), (Bytes(7), true));
        let new = Charges::of_v2(Keyed(&format!("{STAT}kernel 20\npagetables 8\n")), Bytes(0));
        assert_eq!(new.map(|new| (new.kernel, new.omits_page_tables)), Some((Bytes(20), false)));
    }

    #[test]
    fn mapped_swap_cache_is_not_counted_again() {
        let charges = Charges::of_v2(Keyed(&format!("{STAT}swapcached 25\n")), Bytes(0)).unwrap();
        assert_eq!(charges.swap_cache, Bytes(9));
    }
}
