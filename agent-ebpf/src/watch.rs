//! Wakes the agent when a container's memory passes the threshold that the agent has set for it.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, RingBuf};
use cgwarden_common::maps::{Alarm, Key, MAX_DEPTH, Watch};

use crate::address::Address;
use crate::kernel::Memcg;
use crate::{account, events};

/// An alarm repeats this often for as long as the threshold stays passed, so one that finds the ring
/// full is not lost.
const REPEAT_NS: u64 = 20_000_000;

/// The agent sets the size and makes the entries.
#[map]
static WATCHES: HashMap<Key, Watch> = HashMap::with_max_entries(1, 0);

/// Apart from the other events, so that an alarm never waits behind them.
#[map]
static ALARMS: RingBuf = RingBuf::with_byte_size(16 << 10, 0);

/// Raises the recent peak of a memcg and of those above it, and checks their thresholds.
#[inline(always)]
pub fn sample(memcg: Memcg) {
    sample_all(memcg.0.0);
}

/// A global function, so that the verifier checks it once and not for each call.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sample_all(memcg: u64) -> u32 {
    let mut memcg = Memcg(Address(memcg));
    for _ in 0..MAX_DEPTH {
        let Some(parent) = memcg.parent() else { break };
        sample_one(memcg.0.0);
        memcg = parent;
    }
    0
}

/// A global function, so that the verifier checks it once and not for each level.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sample_one(memcg: u64) -> u32 {
    let memcg = Memcg(Address(memcg));
    let (key, usage_pages) = (memcg.key(), memcg.usage_pages());
    if let Some(account) = account::find(key)
        && usage_pages > account.peak_pages
    {
        account.peak_pages = usage_pages;
    }
    let Some(watch) = WATCHES.get_ptr_mut(key) else { return 0 };
    // SAFETY: the map is preallocated, and a race at worst repeats an alarm.
    let watch = unsafe { &mut *watch };
    if usage_pages < watch.threshold_pages {
        return 0;
    }
    let at_ns = events::now_ns();
    if at_ns < watch.quiet_until_ns {
        return 0;
    }
    watch.quiet_until_ns = at_ns + REPEAT_NS;
    ALARMS.output::<Alarm>(Alarm { key, at_ns }, 0).is_ok().into()
}
