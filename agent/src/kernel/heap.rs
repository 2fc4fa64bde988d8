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

/// Trims whenever enough has been freed since the last time. Never returns.
pub async fn keep_trimmed() {
    // Besides the free heap this has the code and the stacks, so only its rise counts.
    let overhead = |used| host::own_resident_set().unwrap_or_default().saturating_sub(used);
    let mut least = overhead(in_use());
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        let used = in_use();
        let now = overhead(used);
        least = least.min(now);
        if now > least + MIN_TRIM.max(Bytes(used.0 / 2)) {
            trim();
            least = overhead(in_use());
        }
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
