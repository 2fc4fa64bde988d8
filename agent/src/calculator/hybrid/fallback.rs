//! The time without eBPF: why, when to load it again, and what to tell of that.

use std::time::{Duration, Instant};

use cgwarden_common::model::Notice;

use crate::calculator::Pass;
use crate::kernel::bpf::BpfError;

const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Fallback {
    /// Why eBPF is not in use. It stands until eBPF has made a pass.
    reason: Option<String>,
    is_announced: bool,
    retry_at: Option<Instant>,
    /// When eBPF last failed, and the backoff after that.
    last_failure: Option<(Instant, Duration)>,
}

impl Fallback {
    /// The backoff starts over only once eBPF has lasted, so one that keeps failing is seldom loaded.
    pub fn fail(&mut self, error: &BpfError, now: Instant) {
        let backoff = match self.last_failure {
            Some((at, backoff)) if self.reason.is_some() || now < at + backoff + MAX_BACKOFF => {
                (backoff * 2).min(MAX_BACKOFF)
            }
            _ => MIN_BACKOFF,
        };
        self.reason = Some(error.to_string());
        self.retry_at = (!error.is_permanent()).then(|| now + backoff);
        self.last_failure = Some((now, backoff));
    }

    pub fn is_retry_due(&self, now: Instant) -> bool {
        self.retry_at.is_some_and(|at| at <= now)
    }

    pub fn note_files(&mut self, pass: &mut Pass) {
        pass.health.fallback.clone_from(&self.reason);
        if let Some(reason) = &self.reason
            && !std::mem::replace(&mut self.is_announced, true)
        {
            let reason = format!("polling the cgroup files in place of eBPF: {reason}");
            pass.notices.push(Notice::Degraded { cgroup: None, reason });
        }
    }

    pub fn note_ebpf(&mut self, pass: &mut Pass) {
        self.reason = None;
        if std::mem::take(&mut self.is_announced) {
            let reason = "eBPF is back in use, in place of the cgroup files".to_owned();
            pass.notices.push(Notice::Degraded { cgroup: None, reason });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails at `now`, moves that on to the retry, and returns the seconds between.
    fn backoff(fallback: &mut Fallback, now: &mut Instant) -> u64 {
        fallback.fail(&BpfError::NotPermitted, *now);
        let is_due = |&wait: &u64| fallback.is_retry_due(*now + Duration::from_secs(wait));
        let wait = (0..1000).find(is_due).unwrap();
        *now += Duration::from_secs(wait);
        wait
    }

    #[test]
    fn the_backoff_doubles_until_ebpf_has_lasted() {
        let (mut fallback, mut now) = (Fallback::default(), Instant::now());
        let waits = [(); 10].map(|()| backoff(&mut fallback, &mut now));
        assert_eq!(waits, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300]);

        for (lasted, expected) in [(5, 300), (301, 1)] {
            fallback.note_ebpf(&mut Pass::default());
            now += Duration::from_secs(lasted);
            assert_eq!(backoff(&mut fallback, &mut now), expected);
        }
    }

    #[test]
    fn a_kernel_that_lacks_something_is_not_tried_again() {
        let (mut fallback, now) = (Fallback::default(), Instant::now());
        fallback.fail(&BpfError::Unsupported("memcg".into()), now);
        assert!(!fallback.is_retry_due(now + 2 * MAX_BACKOFF));
    }
}
