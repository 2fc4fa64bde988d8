//! YARN's rule for when a sum of processes is over a limit.

use std::str::FromStr;

use cgwarden_common::model::Bytes;
use serde::{Deserialize, Serialize};

use super::Excess;

/// How many times its memory limit a container may map, in thousandths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ratio(u32);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a ratio of virtual to physical memory. Give 1 to 1000000, such as 2.1")]
pub struct RatioError(String);

impl FromStr for Ratio {
    type Err = RatioError;

    fn from_str(text: &str) -> Result<Self, RatioError> {
        let ratio = text.parse::<f64>().ok().filter(|ratio| (1.0..=1e6).contains(ratio));
        ratio.map(|it| Self((it * 1e3).round() as u32)).ok_or_else(|| RatioError(text.to_owned()))
    }
}

impl Ratio {
    /// In single precision, so that the limit is YARN's to the byte.
    fn of(self, limit: Bytes) -> Bytes {
        Bytes((limit.0 as f32 * (self.0 as f32 / 1e3)) as u64)
    }
}

/// One kind of memory, added up over a container's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub total: Bytes,
    /// The part of the processes that the scan before saw too.
    pub aged: Bytes,
}

impl Tally {
    /// A fork doubles the total until its exec, so the young count only beyond twice the limit.
    pub fn exceeds(self, limit: Bytes) -> bool {
        self.total > limit + limit || self.aged > limit
    }
}

/// A limit that has been broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breach {
    pub excess: Excess,
    pub limit: Bytes,
    pub usage: Bytes,
}

/// What a scan found.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub mapped: Tally,
    /// RSS, which counts a shared page once for each process.
    pub resident: Tally,
}

impl Scan {
    /// `proportional` measures PSS. That is slow, so it is asked only to confirm what RSS suggests.
    pub fn breach(
        self,
        limit: Bytes,
        virtual_ratio: Option<Ratio>,
        proportional: impl FnOnce() -> Option<Tally>,
    ) -> Option<Breach> {
        let judge = |excess, tally: Tally, limit| {
            tally.exceeds(limit).then_some(Breach { excess, limit, usage: tally.total })
        };
        virtual_ratio.and_then(|it| judge(Excess::Virtual, self.mapped, it.of(limit))).or_else(
            || {
                judge(Excess::Physical, self.resident, limit)?;
                judge(Excess::Physical, proportional()?, limit)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Bytes = Bytes(700_000);

    fn tally(total: u64, aged: u64) -> Tally {
        Tally { total: Bytes(total), aged: Bytes(aged) }
    }

    #[test]
    fn over_is_above_twice_the_limit_or_aged_and_above_it() {
        for (total, aged, is_over) in [
            (1_600_000, 0, true),
            (900_000, 0, false),
            (900_000, 900_000, true),
            (200_000, 0, false),
            (200_000, 200_000, false),
            (1_400_000, 700_000, false),
            (1_400_001, 0, true),
            (700_001, 700_001, true),
            (1_200_000, 600_000, false),
        ] {
            assert_eq!(tally(total, aged).exceeds(LIMIT), is_over, "{total}, {aged}");
        }
    }

    #[test]
    fn virtual_memory_is_tested_first_and_only_when_asked() {
        let over = tally(9_000_000, 0);
        let status = |mapped, ratio: &str| {
            let breach =
                Scan { mapped, resident: over }.breach(LIMIT, ratio.parse().ok(), || Some(over));
            breach.unwrap().excess.status()
        };
        assert_eq!(status(over, "2.1"), -103);
        assert_eq!(status(over, "100"), -104);
        assert_eq!(status(over, "none"), -104);
    }

    #[test]
    fn resident_memory_counts_only_once_it_is_confirmed() {
        let scan = |total| Scan { mapped: tally(total, total), resident: tally(total, total) };
        assert_eq!(scan(3_600_000).breach(LIMIT, None, || Some(tally(400_000, 400_000))), None);
        assert_eq!(scan(3_600_000).breach(LIMIT, None, || None), None);
        assert_eq!(scan(400_000).breach(LIMIT, None, || panic!("PSS is not needed")), None);
    }

    #[test]
    fn the_virtual_limit_is_yarn_s() {
        assert_eq!("2.1".parse::<Ratio>().unwrap().of(Bytes(1 << 30)), Bytes(2_254_857_728));
        assert!(["0.99", "nan", "inf", "-2", ""].iter().all(|it| it.parse::<Ratio>().is_err()));
    }
}
