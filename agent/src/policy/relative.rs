//! Amounts that are given in terms of another: `+100Mi`, `-100Mi` and `2x`.

use cgwarden_common::model::{Amount, Limit, QuantityError, Resource, Resources, Size};
use serde::{Deserialize, Serialize};

use super::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relative {
    Plus(u64),
    Minus(u64),
    /// A multiple, in thousandths.
    Permille(u64),
}

impl Relative {
    /// Absent if it would be negative, or more than any amount may be.
    pub fn of(self, amount: u64) -> Option<u64> {
        let moved = match self {
            Self::Plus(more) => amount.checked_add(more),
            Self::Minus(less) => amount.checked_sub(less),
            Self::Permille(n) => (u128::from(amount) * u128::from(n) / 1_000).try_into().ok(),
        };
        moved.filter(|it| i64::try_from(*it).is_ok())
    }

    /// Absent unless `text` has the shape of a multiple.
    fn multiple(text: &str) -> Option<Self> {
        let number = text.strip_suffix(['x', 'X'])?.trim_end();
        let is_plain = number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        // Cores are read into thousandths too.
        Resource::Cpu.parse_amount(number).ok().filter(|_| is_plain).map(Self::Permille)
    }
}

impl Amount for Relative {
    fn parse(resource: &Resource, text: &str) -> Result<Self, QuantityError> {
        match text.trim().strip_prefix('-') {
            Some(less) => resource.parse_amount(less).map(Self::Minus),
            None => Self::multiple(text.trim())
                .map_or_else(|| resource.parse_amount(text).map(Self::Plus), Ok),
        }
    }

    fn spell(self, resource: &Resource) -> String {
        match self {
            Self::Plus(more) => format!("+{}", resource.spell(more)),
            Self::Minus(less) => format!("-{}", resource.spell(less)),
            Self::Permille(n) => format!("{}x", n as f64 / 1e3),
        }
    }
}

/// An amount as a person may write it where there is another to start from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Given<A> {
    Absolute(A),
    Relative(Relative),
}

impl<A: Amount> Amount for Given<A> {
    fn parse(resource: &Resource, text: &str) -> Result<Self, QuantityError> {
        match text.trim().starts_with(['+', '-']) || Relative::multiple(text.trim()).is_some() {
            true => Relative::parse(resource, text).map(Self::Relative),
            false => A::parse(resource, text).map(Self::Absolute),
        }
    }

    fn spell(self, resource: &Resource) -> String {
        match self {
            Self::Absolute(amount) => amount.spell(resource),
            Self::Relative(relative) => relative.spell(resource),
        }
    }
}

/// A bound for autoscaling. Only a multiple is relative here, so `+1Gi` is 1Gi, as in Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound(pub Given<u64>);

impl Amount for Bound {
    fn parse(resource: &Resource, text: &str) -> Result<Self, QuantityError> {
        let absolute = || resource.parse_amount(text).map(Given::Absolute);
        Relative::multiple(text.trim())
            .map_or_else(absolute, |it| Ok(Given::Relative(it)))
            .map(Self)
    }

    fn spell(self, resource: &Resource) -> String {
        self.0.spell(resource)
    }
}

/// Sorts amounts into the absolute and the relative.
pub fn split<A: Amount>(
    amounts: impl IntoIterator<Item = (Resource, Given<A>)>,
) -> (Resources<A>, Resources<Relative>) {
    let (mut absolute, mut relative) = (Vec::new(), Vec::new());
    for (of, given) in Resources::from_iter(amounts).iter() {
        match given {
            Given::Absolute(amount) => absolute.push((of, amount)),
            Given::Relative(step) => relative.push((of, step)),
        }
    }
    (absolute.into_iter().collect(), relative.into_iter().collect())
}

/// What `amounts` come to for a container with these `limits`.
pub fn resolve(
    amounts: &Resources<Relative>,
    limits: impl Fn(&Resource) -> Option<u64>,
) -> Result<Resources, Refusal> {
    let each = |(of, step): (Resource, Relative)| {
        let from = limits(&of).ok_or_else(|| Refusal::NoLimitToMove(of.clone()))?;
        Ok((of.clone(), step.of(from).ok_or(Refusal::StepTooFar(of))?))
    };
    amounts.iter().map(each).collect()
}

/// A change of size in terms of the size that is there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RelativeSize {
    pub requests: Resources<Relative>,
    pub limits: Resources<Relative>,
}

impl RelativeSize {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.limits.is_empty()
    }

    pub fn types(&self) -> std::collections::BTreeSet<Resource> {
        self.requests.iter().chain(self.limits.iter()).map(|(of, _)| of).collect()
    }

    /// The change that it comes to for a container that has `size`.
    pub fn of(&self, size: &Size) -> Result<Size, Refusal> {
        let limits = resolve(&self.limits, |of| size.limits.get(of)?.amount())?;
        let requests = size.resolved().requests;
        Ok(Size {
            requests: resolve(&self.requests, |of| requests.get(of).or(Some(0)))?,
            limits: limits.iter().map(|(of, limit)| (of, Limit::At(limit))).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use cgwarden_common::model::Limits;

    use super::*;

    fn moved(from: &str, by: &str) -> Result<String, Refusal> {
        let (_, limits) = split(by.parse::<Resources<Given<Limit<u64>>>>().unwrap().iter());
        let size = Size::exactly(from.parse::<Limits>().unwrap());
        Ok(RelativeSize { limits, ..<_>::default() }.of(&size)?.limits.to_string())
    }

    #[test]
    fn a_sign_or_a_multiple_starts_from_what_is_there() {
        assert_eq!(moved("memory=1Gi", "memory=+100Mi").unwrap(), "memory=1124Mi");
        assert_eq!(moved("memory=1Gi", "memory= -100 MiB").unwrap(), "memory=924Mi");
        assert_eq!(moved("cpu=1,memory=1Gi", "cpu=0.5X,memory=2x").unwrap(), "cpu=500m,memory=2Gi");
    }

    #[test]
    fn what_cannot_be_moved_is_refused() {
        assert_eq!(moved("cpu=max", "cpu=2x"), Err(Refusal::NoLimitToMove(Resource::Cpu)));
        assert_eq!(moved("cpu=1", "cpu=-2"), Err(Refusal::StepTooFar(Resource::Cpu)));
        assert_eq!(moved("memory=7Ei", "memory=9x"), Err(Refusal::StepTooFar(Resource::Memory)));
        for text in ["memory=-2x", "memory=+max", "memory=x", "memory=500mx", "memory=--1"] {
            assert!(text.parse::<Resources<Given<Limit<u64>>>>().is_err(), "{text}");
        }
    }
}
