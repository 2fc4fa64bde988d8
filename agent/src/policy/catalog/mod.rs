//! What a container may ask for: the resource types, their bounds, and the named profiles.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use cgwarden_common::model::{Limit, Limits, Printable, Resource, Resources, Size, SizeError};

use super::Suggestion;

const DEFAULT: &str = "default";
const MINIMUM: &str = "minimum";
const MAXIMUM: &str = "maximum";

/// The amounts of one resource type that a container may request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Bounds {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minimum: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maximum: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Catalog {
    types: BTreeMap<Resource, Bounds>,
    profiles: BTreeMap<String, Size>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CatalogError {
    #[error("there is no profile `{}`. {suggestion}", Printable::from(&**name))]
    UnknownProfile { name: String, suggestion: Suggestion },
    #[error(
        "there is no resource type `{resource}`. {suggestion} A new type is declared in the \
         configuration's node.capacity"
    )]
    Undeclared { resource: Resource, suggestion: Suggestion },
    #[error(
        "{resource}={} is out of range: a container may request at most {}. Ask for less",
        resource.spell(*amount),
        resource.spell(*maximum)
    )]
    OutOfRange { resource: Resource, amount: u64, maximum: u64 },
    #[error(
        "the profile `{0}` is generated from the bounds in [resource.NAME]. Set those, or choose \
         another name"
    )]
    Generated(String),
    #[error("the profile `minimum` would limit nothing. Set `minimum` in a [resource.NAME] table")]
    NoMinimum,
    #[error("the profile `maximum` needs `maximum` in [resource.{0}], or {0} in node.capacity")]
    NoMaximum(Resource),
    #[error(transparent)]
    Inconsistent(#[from] SizeError),
}

impl Bounds {
    /// The most that any amount may be.
    const LARGEST: u64 = i64::MAX.unsigned_abs();

    fn normalise(self, resource: &Resource, amount: u64) -> Result<u64, CatalogError> {
        let maximum = self.maximum.unwrap_or(Self::LARGEST);
        if amount > maximum {
            return Err(CatalogError::OutOfRange { resource: resource.clone(), amount, maximum });
        }
        let raised = self.minimum.map_or(amount, |minimum| amount.max(minimum.get()));
        let rounded = raised.checked_next_multiple_of(self.step.map_or(1, NonZeroU64::get));
        Ok(rounded.map_or(maximum, |rounded| rounded.min(maximum)))
    }

    /// The largest request that still fits in `capacity` once it is rounded.
    fn within(self, capacity: u64) -> u64 {
        let whole_steps = self.step.map(|step| capacity - capacity % step);
        whole_steps.filter(|amount| *amount > 0).unwrap_or(capacity)
    }
}

impl Catalog {
    /// Makes `resource` a known type, with these bounds.
    pub fn declare(&mut self, resource: Resource, bounds: Bounds) {
        self.types.insert(resource, bounds);
    }

    pub fn define(&mut self, name: &str, size: Size) -> Result<(), CatalogError> {
        if [MINIMUM, MAXIMUM].contains(&name) {
            return Err(CatalogError::Generated(name.to_owned()));
        }
        self.profiles.insert(name.to_owned(), size);
        Ok(())
    }

    pub fn types(&self) -> impl Iterator<Item = (&Resource, &Bounds)> {
        self.types.iter()
    }

    /// The defined profiles, and then the generated ones.
    pub fn profile_names(&self) -> impl Iterator<Item = &str> {
        self.profiles.keys().map(String::as_str).chain([MINIMUM, MAXIMUM])
    }

    pub fn bounds(&self, resource: &Resource) -> Result<Bounds, CatalogError> {
        self.types.get(resource).copied().ok_or_else(|| CatalogError::Undeclared {
            resource: resource.clone(),
            suggestion: Suggestion::new(&resource.to_string(), self.types.keys()),
        })
    }

    /// A profile, not yet normalised. A request that it does not state apart follows its limit, so
    /// an override of that limit through [`Size::with`] takes the request along.
    pub fn profile(&self, name: &str, capacity: &Resources) -> Result<Size, CatalogError> {
        match name.trim() {
            MINIMUM => {
                let size = self.generate(|_, bounds| bounds.minimum.map(NonZeroU64::get));
                if size.is_empty() { Err(CatalogError::NoMinimum) } else { Ok(size) }
            }
            MAXIMUM => {
                let size = self.generate(|resource, bounds| {
                    bounds.maximum.or_else(|| Some(bounds.within(capacity.get(resource)?)))
                });
                let lacking = [Resource::Cpu, Resource::Memory]
                    .into_iter()
                    .find(|resource| size.limits.get(resource).is_none());
                lacking.map_or(Ok(size), |resource| Err(CatalogError::NoMaximum(resource)))
            }
            name => self.profiles.get(name).cloned().ok_or_else(|| CatalogError::UnknownProfile {
                name: name.to_owned(),
                suggestion: Suggestion::new(name, self.profile_names()),
            }),
        }
    }

    /// The profile of a launch that names none. It is empty unless `default` is defined.
    pub fn default_profile(&self) -> Size {
        self.profiles.get(DEFAULT).cloned().unwrap_or_default()
    }

    /// Raises each request to its minimum and rounds it up to its step, but not past its maximum.
    /// A limit rises with its request where it must, and a type that is not named stays so.
    pub fn normalise(&self, size: &Size) -> Result<Size, CatalogError> {
        size.types().iter().try_for_each(|resource| self.bounds(resource).map(drop))?;
        size.check()?;
        let normalise = |(resource, amount)| {
            let amount = self.bounds(&resource)?.normalise(&resource, amount)?;
            Ok((resource, amount))
        };
        let requests: Resources =
            size.resolved().requests.iter().map(normalise).collect::<Result<_, CatalogError>>()?;
        let limits = size.limits.iter().map(|(resource, limit)| {
            let limit = requests.get(&resource).map_or(limit, |least| limit.max(Limit::At(least)));
            (resource, limit)
        });
        let stated = requests.iter().filter(|(resource, _)| size.requests.get(resource).is_some());
        Ok(Size { requests: stated.collect(), limits: limits.collect() })
    }

    fn generate(&self, amount: impl Fn(&Resource, Bounds) -> Option<u64>) -> Size {
        let limit = |(resource, bounds): (&Resource, &Bounds)| {
            Some((resource.clone(), Limit::At(amount(resource, *bounds)?)))
        };
        Size { limits: self.types().filter_map(limit).collect::<Limits>(), ..Size::default() }
    }
}

/// The types that the kernel enforces, without bounds.
impl Default for Catalog {
    fn default() -> Self {
        Self {
            types: Resource::ENFORCED.map(|resource| (resource, Bounds::default())).into(),
            profiles: BTreeMap::new(),
        }
    }
}
