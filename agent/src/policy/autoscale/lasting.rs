//! The request that goes with what a container keeps needing, whatever its peaks are.

use cgwarden_common::model::Nanos;

/// The least and the most that a container has needed since a window began.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastingNeed(Option<Window>);

#[derive(Clone, Copy, Debug)]
struct Window {
    since: Nanos,
    least: u64,
    most: u64,
}

impl LastingNeed {
    /// At the end of each window: the request that it should have, if that is an eighth away or is the
    /// `floor`. One rises to what was needed throughout, and falls to what was never exceeded.
    pub fn observe(
        &mut self,
        now: Nanos,
        window: Nanos,
        need: u64,
        request: u64,
        floor: u64,
    ) -> Option<u64> {
        let open = self.0.get_or_insert(Window { since: now, least: need, most: need });
        open.least = open.least.min(need);
        open.most = open.most.max(need);
        let Window { least, most, .. } = self.0.take_if(|it| it.since + window <= now)?;
        match most.max(floor) {
            _ if least > request + request / 8 => Some(least),
            lower if lower < request - request / 8 || lower == floor && floor < request => {
                Some(lower)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After one window, from a request of 100 and over a floor of 50.
    fn request(needs: [u64; 3]) -> Option<u64> {
        let (mut lasting, mut ticks) = (LastingNeed::default(), 0..);
        let each =
            needs.map(|it| lasting.observe(Nanos(ticks.next().unwrap()), Nanos(2), it, 100, 50));
        assert_eq!(each[..2], [None; 2]);
        each[2]
    }

    #[test]
    fn a_request_follows_what_lasts_and_no_peak_or_lull() {
        assert_eq!(request([180, 900, 200]), Some(180));
        assert_eq!(request([900, 100, 900]), None);
        assert_eq!(request([10, 95, 10]), None);
        assert_eq!(request([10, 70, 10]), Some(70));
        assert_eq!(request([10, 10, 10]), Some(50));
    }
}
