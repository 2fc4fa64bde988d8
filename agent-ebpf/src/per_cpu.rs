//! Reading the kernel's per-CPU data of other CPUs. Each CPU has to tell where its own is.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;

use crate::address::Address;
use crate::settings::{layout, setting};

/// What leads from a per-CPU pointer to each CPU's own data, up to the first zero. The agent sets the size.
#[map]
static CPU_OFFSETS: Array<u64> = Array::with_max_entries(1, 0);

/// An entry for each of the two programs below, since the first can interrupt the second.
#[map]
static PROBE: PerCpuArray<u64> = PerCpuArray::with_max_entries(2, 0);

/// The agent runs this on each CPU that is online.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn find_cpu_offset(_: &[u64; 0]) -> u32 {
    add_this_cpu(0);
    0
}

/// A CPU that comes online later passes here before any task runs on it.
#[raw_tracepoint(tracepoint = "cpuhp_exit")]
pub fn cpuhp_exit(_: RawTracePointContext) -> i32 {
    add_this_cpu(1);
    0
}

/// A look-up gives a per-CPU pointer plus this CPU's offset, and the map itself holds the pointer.
#[inline(always)]
fn add_this_cpu(probe: u32) {
    let Some(own) = PROBE.get_ptr_mut(probe) else { return };
    // SAFETY: the value is this CPU's own. Through it, the verifier takes a pointer for a number.
    let number = |pointer: u64| unsafe {
        own.write_volatile(pointer);
        own.read_volatile()
    };
    let pointers = Address(number(&raw const PROBE as u64)).at(layout!(array_pptrs));
    let offset = number(own as u64).wrapping_sub(pointers.read(8 * probe));
    for index in 0..setting!(cpus) {
        // SAFETY: the map is an array, so its values are never freed.
        let Some(entry) = CPU_OFFSETS.get_ptr_mut(index).map(|it| unsafe { &mut *it }) else {
            return;
        };
        if *entry == 0 || *entry == offset {
            *entry = offset;
            return;
        }
    }
}

#[inline(always)]
pub fn sum_over_cpus(pointer: u64, read: impl Fn(Address) -> u64) -> u64 {
    let mut sum = 0_u64;
    for index in 0..setting!(cpus) {
        let Some(&offset) = CPU_OFFSETS.get(index).filter(|it| **it != 0) else { break };
        sum = sum.wrapping_add(read(Address(pointer.wrapping_add(offset))));
    }
    sum
}
