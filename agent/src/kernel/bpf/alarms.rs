//! Thresholds on memory, and the alarms that the programs raise when one is passed.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{HashMap, MapData, RingBuf};
use cgwarden_common::maps::{Alarm, Key, Watch};
use cgwarden_common::model::{Bytes, Nanos};

use crate::kernel::host;

pub struct Alarms {
    pub(super) ring: RingBuf<MapData>,
    pub(super) watches: HashMap<MapData, u64, [u64; 2]>,
}

impl Alarms {
    /// Becomes readable when there is an alarm.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    pub fn take(&mut self) -> Option<Alarm> {
        bytemuck::try_pod_read_unaligned(&self.ring.next()?).ok()
    }

    /// Sets a cgroup's threshold, which raises no alarm before `quiet_until`. Says whether there
    /// was room for it.
    pub fn watch(&mut self, key: Key, threshold: Bytes, quiet_until: Nanos) -> bool {
        let watch = Watch {
            threshold_pages: threshold.0.div_ceil(host::pages(1).0),
            quiet_until_ns: quiet_until.0,
        };
        self.watches
            .insert(bytemuck::cast::<_, u64>(key), bytemuck::cast::<_, [u64; 2]>(watch), 0)
            .is_ok()
    }

    pub fn forget(&mut self, key: Key) {
        let _ = self.watches.remove(&bytemuck::cast(key));
    }
}
