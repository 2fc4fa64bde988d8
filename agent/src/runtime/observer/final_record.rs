//! The record of a cgroup that the agent itself removes.

use std::time::Duration;

use cgwarden_common::model::{CgroupPath, Notice, Record, Sample, Source};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::worker::Request;
use super::{Observer, ObserverError};
use crate::calculator::REMOVAL_GRACE;

/// How long to wait for a removed cgroup's record.
const RECORD_TIMEOUT: Duration = Duration::from_secs(10);

impl Observer {
    /// Measures a cgroup that is empty, awaits `remove`, and returns its record. The removal goes
    /// ahead even if the measuring fails. `cgroup_id` serves if the cgroup is not listed.
    pub async fn final_record<E: From<ObserverError>>(
        &self,
        cgroup: &CgroupPath,
        cgroup_id: u64,
        remove: impl Future<Output = Result<(), E>>,
    ) -> Result<Record, E> {
        let mut notices = self.notices();
        let before = self.last_sample(cgroup).await;
        remove.await?;
        let Some(last) = before? else {
            // It came when as many cgroups were listed as may be.
            return Ok(self.incomplete_record(Sample::new(cgroup.clone(), cgroup_id)));
        };
        let deadline = Instant::now() + RECORD_TIMEOUT;
        while Instant::now() < deadline {
            self.ask(Request::Final(cgroup.clone())).await?;
            match notices.drain().find_map(|batch| record_of(&last, &batch)) {
                // Its removal went unseen, but it was empty by the time of the last reading.
                Some(record) if record.incomplete => {
                    return Ok(Record { last, incomplete: false, ..record });
                }
                Some(record) => return Ok(record),
                None => sleep(REMOVAL_GRACE.into()).await,
            }
        }
        Ok(self.incomplete_record(last))
    }

    async fn last_sample(&self, cgroup: &CgroupPath) -> Result<Option<Sample>, ObserverError> {
        let mut snapshot = self.ask(Request::Final(cgroup.clone())).await?;
        // With CPU time from the files this sample becomes the record, so it needs the peak too,
        // which on older kernels only a sweep can read.
        let lacks_peak = |Sample { readings, .. }: &Sample| {
            readings.cpu.is_some_and(|cpu| cpu.source == Source::Cgroupfs)
                && readings.memory.is_some_and(|memory| memory.peak.is_none())
        };
        if snapshot.get(cgroup).is_some_and(lacks_peak) {
            snapshot = self.fresh_within(std::slice::from_ref(cgroup)).await?;
        }
        Ok(snapshot.get(cgroup).cloned())
    }

    fn incomplete_record(&self, last: Sample) -> Record {
        Record {
            last,
            boot_id: self.boot_id.to_string(),
            ended_at: Timestamp::now(),
            incomplete: true,
            oom_victims: Vec::new(),
            job: None,
        }
    }
}

fn record_of(sample: &Sample, notices: &[Notice]) -> Option<Record> {
    notices.iter().find_map(|notice| match notice {
        Notice::Ended(record)
            if record.last.cgroup == sample.cgroup && record.last.cgroup_id == sample.cgroup_id =>
        {
            Some(Record::clone(record))
        }
        _ => None,
    })
}
