//! The rig itself: the guests are what they claim to be, and the workloads do what they say.

use std::env;
use std::time::Duration;

use cgwarden_tests::{Cgroup, Layout, MIB, machine, unprivileged};

#[test]
fn the_layout_is_the_one_asked_for() {
    let asked = match env::var("CGWARDEN_GUEST_LAYOUT").unwrap().as_str() {
        "v1" => Layout::V1,
        "hybrid" => Layout::Hybrid,
        _ => Layout::V2,
    };
    assert_eq!(machine().layout, asked);

    let parent = Cgroup::new("layout");
    let child = parent.child("child");
    assert_eq!((child.cpu_limit(), child.memory_limit()), (None, None));
    assert_eq!(child.dir("cpu") == child.dir("cpuacct"), asked != Layout::Hybrid);
    unprivileged("id -un").succeeds().prints("user");
}

/// The kernel uses the instruction for every small allocation, if the CPU offers it.
#[cfg(target_arch = "x86_64")]
#[test]
fn the_cpu_offers_no_cmpxchg16b_that_spoils_the_flags() {
    const RESERVED_FLAG: u64 = 1 << 22;

    #[expect(unsafe_code, reason = "only these instructions in this order show the fault")]
    fn flags_afterwards() -> u64 {
        let mut cell = 0_u128;
        let flags;
        // SAFETY: The CPU has the instruction, and the cell is aligned for it.
        unsafe {
            std::arch::asm!(
                "pushfq; popfq; cmp rax, {operand}; cmpxchg16b [{cell}]; pushfq; pop {flags}",
                operand = in(reg) RESERVED_FLAG,
                cell = in(reg) &raw mut cell,
                flags = lateout(reg) flags,
                out("rax") _,
                out("rdx") _,
            );
        }
        flags
    }

    assert!(!is_x86_feature_detected!("cmpxchg16b") || flags_afterwards() & RESERVED_FLAG == 0);
}

#[test]
fn a_spinners_time_shows_in_the_kernels_file() {
    let cgroup = Cgroup::new("spinner");
    assert_eq!(cgroup.cpu_time(), Duration::ZERO);

    cgroup.run("workload spin --cpu 100ms").succeeds();

    assert!(cgroup.cpu_time() >= Duration::from_millis(100));
}

#[test]
fn clean_cache_gives_way_to_a_limit_and_a_hog_is_killed_by_it() {
    let cgroup = Cgroup::new("memory");
    let mut reader = cgroup.start("workload cache --mib 16");
    assert!(cgroup.memory() >= 16 * MIB);

    cgroup.set_memory_limit(12 * MIB);
    assert!(reader.is_running());
    drop(reader);

    cgroup.run("workload hog").exits(137);
    assert_eq!(cgroup.oom_kills(), 1);
}
