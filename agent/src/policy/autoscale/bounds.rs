//! A rule's bounds for autoscaling, which may depend on the limit that a container starts from.

use std::time::Duration;

use cgwarden_common::model::{Limit, Resource, Resources, Size};

use super::{Scaling, ScalingError};
use crate::policy::MAX_BYTES;
use crate::policy::relative::{Bound, Given};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScalingBounds {
    pub min: Resources<Bound>,
    pub max: Resources<Bound>,
    pub window: Duration,
    pub open: bool,
}

impl ScalingBounds {
    /// The types that are scaled, and of which `size` has no limit to start from.
    pub fn missing_in(&self, size: &Size) -> Vec<Resource> {
        self.max.iter().map(|(of, _)| of).filter(|of| size.limits.get(of).is_none()).collect()
    }

    /// What the multiples are of, for the limits that were `found`. One that lies within what an
    /// `earlier` basis allowed may be growth that has outlasted a restart, and is not multiplied again.
    pub fn bases(&self, found: &Size, earlier: &Resources) -> Resources {
        let each = found.limits.iter().filter_map(|(of, limit)| {
            let Bound(Given::Relative(times)) = self.max.get(&of)? else { return None };
            let limit = limit.amount()?;
            let allows = |basis: &u64| *basis <= limit && times.of(*basis) >= Some(limit);
            Some((of.clone(), earlier.get(&of).filter(allows).unwrap_or(limit)))
        });
        each.collect()
    }

    /// The bounds for a container whose first size is `size`, which multiples are of unless `bases`
    /// says otherwise. Those of the types that were `found` widen to take the first limit in, and one
    /// of which nothing was found is not scaled.
    pub fn around(
        &self,
        size: &Size,
        found: &[Resource],
        bases: &Resources,
    ) -> Result<Scaling, ScalingError> {
        let resolve = |bounds: &Resources<Bound>, widen: fn(u64, u64) -> u64| {
            let each = bounds.iter().filter_map(|(of, Bound(bound))| {
                let first = size.limits.get(&of).and_then(Limit::amount);
                let bound = match bound {
                    Given::Absolute(amount) => amount,
                    Given::Relative(times) => {
                        times.of(bases.get(&of).or(first).unwrap_or(0)).unwrap_or(MAX_BYTES)
                    }
                };
                Some((of.clone(), if found.contains(&of) { widen(bound, first?) } else { bound }))
            });
            each.collect::<Resources>()
        };
        let (min, max) = (resolve(&self.min, u64::min), resolve(&self.max, u64::max));
        let keeps_weight =
            found.contains(&Resource::Cpu) && size.requests.get(&Resource::Cpu).is_none();
        Ok(Scaling { keeps_weight, open: self.open, ..Scaling::new(size, &min, max, self.window)? })
    }

    /// Finds the mistakes that do not depend on what is found.
    pub fn check(&self, size: &Size) -> Result<Scaling, ScalingError> {
        let some_limit = |of: Resource| {
            let stated = [&self.max, &self.min].into_iter().find_map(|it| match it.get(&of)?.0 {
                Given::Absolute(amount) => Some(amount),
                Given::Relative(_) => None,
            });
            (of, Limit::At(stated.unwrap_or(1 << 30)))
        };
        let limits = self.missing_in(size).into_iter().map(some_limit).collect();
        self.around(&size.with(&Size { limits, ..Size::default() }), &[], &Resources::default())
    }
}
