//! Keeping the daemon's heap near what it uses. Its pages are locked, so the node cannot take any back.

use std::time::Duration;

use cgwarden_common::model::Bytes;
use rustix::thread::disable_transparent_huge_pages;

use super::{host, residency};

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// Less than this, or than half of what is in use, would only be faulted in again by the next pass.
const MIN_TRIM: Bytes = Bytes(2 << 20);

/// It must be called before a second thread allocates.
pub fn configure() {
    // A huge page is resident as a whole, and the kernel makes new ones of what has been trimmed.
    disable_transparent_huge_pages(true)
        .unwrap_or_else(|error| tracing::warn!("cannot turn off huge pages: {error}"));
    // glibc can give back the locked end of only the first heap, so all threads share that.
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "the standard library has no such call")]
    // SAFETY: it only sets a parameter.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Gives back what is free. Loading the programs leaves tens of megabytes of that, and so can a large
/// answer or a crowd of cgroups that has gone.
pub fn trim() {
    residency::with_heap_unlocked(|| {
        #[cfg(target_env = "gnu")]
        #[expect(unsafe_code, reason = "the standard library has no such call")]
        // SAFETY: it touches only memory that is free.
        unsafe {
            libc::malloc_trim(0)
        };
    });
}

/// Trims whenever enough may have been freed since the last time. Never returns.
pub async fn keep_trimmed() {
    let resident = || host::own_resident_set().unwrap_or_default();
    let mut trimmed = Trimmed::new(resident(), in_use());
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        if trimmed.is_due_again(resident(), in_use()) {
            trim();
            trimmed = Trimmed::new(resident(), in_use());
        }
    }
}

/// How things stood when no free heap was resident.
struct Trimmed {
    /// The heap in use, at its least since then.
    used: Bytes,
    /// What else is resident, at its least. This has the code and the stacks, so only its rise counts.
    overhead: Bytes,
}

impl Trimmed {
    fn new(resident: Bytes, used: Bytes) -> Self {
        Self { used, overhead: resident.saturating_sub(used) }
    }

    fn is_due_again(&mut self, resident: Bytes, used: Bytes) -> bool {
        // A table that has grown since is partly untouched, and would hide that much free heap.
        self.used = self.used.min(used);
        let overhead = resident.saturating_sub(self.used);
        self.overhead = self.overhead.min(overhead);
        overhead > self.overhead + MIN_TRIM.max(Bytes(used.0 / 2))
    }
}

fn in_use() -> Bytes {
    cfg_select! {
        target_env = "gnu" => {
            #[expect(unsafe_code, reason = "the standard library has no such call")]
            // SAFETY: it only counts.
            let heap = unsafe { libc::mallinfo() };
            // These wrap at 4 GiB, but `mallinfo2` would keep it from building before glibc 2.33.
            Bytes(heap.uordblks.wrapping_add(heap.hblkhd).cast_unsigned().into())
        }
        _ => Bytes(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a trim is due, from the MiB that are resident and in use after the last one and now.
    fn is_due(then: [u64; 2], now: [u64; 2]) -> bool {
        let [then, now] = [then, now].map(|sizes| sizes.map(|mib| Bytes(mib << 20)));
        Trimmed::new(then[0], then[1]).is_due_again(now[0], now[1])
    }

    #[test]
    fn what_is_allocated_but_untouched_hides_no_free_heap() {
        assert!(is_due([40, 2], [55, 12]));
    }

    #[test]
    fn nor_does_it_after_a_trim_at_a_peak() {
        let mib = |count: u64| Bytes(count << 20);
        let mut trimmed = Trimmed::new(mib(60), mib(20));

        assert!(!trimmed.is_due_again(mib(42), mib(2)));
        assert!(trimmed.is_due_again(mib(55), mib(12)));
    }

    #[test]
    fn it_is_due_once_much_has_been_freed() {
        assert!(is_due([55, 20], [55, 12]));
        assert!(!is_due([55, 20], [55, 15]));
    }

    #[test]
    fn what_a_pass_leaves_for_the_next_stays() {
        assert!(!is_due([45, 12], [50, 12]));
        assert!(!is_due([40, 2], [42, 2]));
    }
}
