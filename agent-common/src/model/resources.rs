//! Vectors of amounts over named resource types.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Limit, Printable, QuantityError};

/// A type of resource. In JSON its name carries its unit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    /// CPU, in millicores.
    Cpu,
    /// Memory, in bytes.
    Memory,
    /// Processes and threads.
    Pids,
    /// Swap, in bytes, on top of memory.
    Swap,
    /// Anything else that can be counted, such as `example.com/gpu`.
    Declared(Arc<str>),
}

/// Why some text is not a vector of resources.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ResourceError {
    /// An entry has no `=`.
    #[error("`{}` is not NAME=AMOUNT. Write it as in cpu=500m,memory=2Gi", Printable::from(&**.0))]
    Entry(String),
    /// A name is malformed.
    #[error("`{}` does not name a resource. Use cpu, memory, swap or pids", Printable::from(&**.0))]
    Name(String),
    /// A type has two amounts.
    #[error("{0} is given twice. Keep one")]
    Repeated(Resource),
    /// An amount is malformed.
    #[error(transparent)]
    Quantity(#[from] QuantityError),
}

impl Resource {
    /// The types that the kernel can hold a cgroup to.
    pub const ENFORCED: [Self; 4] = [Self::Cpu, Self::Memory, Self::Pids, Self::Swap];

    fn json_name(&self) -> &str {
        match self {
            Self::Cpu => "cpu_millicores",
            Self::Memory => "memory_bytes",
            Self::Pids => "pids",
            Self::Swap => "swap_bytes",
            Self::Declared(name) => name,
        }
    }

    fn from_json_name(name: &str) -> Option<Self> {
        Self::ENFORCED.into_iter().find(|known| known.json_name() == name)
    }
}

impl FromStr for Resource {
    type Err = ResourceError;

    fn from_str(text: &str) -> Result<Self, ResourceError> {
        let name = text.trim().to_ascii_lowercase();
        let well_formed = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        match name.as_str() {
            "cpu" => Ok(Self::Cpu),
            "memory" => Ok(Self::Memory),
            "pids" => Ok(Self::Pids),
            "swap" => Ok(Self::Swap),
            _ if well_formed && Self::from_json_name(&name).is_none() => {
                Ok(Self::Declared(name.into()))
            }
            _ => Err(ResourceError::Name(text.to_owned())),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Swap => "swap",
            other => other.json_name(),
        })
    }
}

impl Serialize for Resource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.json_name())
    }
}

impl<'de> Deserialize<'de> for Resource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        match Self::from_json_name(&name).map_or_else(|| name.parse(), Ok) {
            // `"cpu": 2` would be two millicores.
            Ok(known @ (Self::Cpu | Self::Memory)) if name != known.json_name() => {
                Err(de::Error::custom(format!("write `{}`, with its unit", known.json_name())))
            }
            parsed => parsed.map_err(de::Error::custom),
        }
    }
}

/// What a [`Resources`] holds for each type: an amount, or a limit that may be lifted.
pub trait Amount: Copy {
    /// Reads it as people write it.
    fn parse(resource: &Resource, text: &str) -> Result<Self, QuantityError>;
    /// Writes it exactly.
    fn spell(self, resource: &Resource) -> String;
}

impl Amount for u64 {
    fn parse(resource: &Resource, text: &str) -> Result<Self, QuantityError> {
        resource.parse_amount(text)
    }

    fn spell(self, resource: &Resource) -> String {
        resource.spell(self)
    }
}

impl Amount for Limit<u64> {
    fn parse(resource: &Resource, text: &str) -> Result<Self, QuantityError> {
        if text.trim().eq_ignore_ascii_case("max") {
            return Ok(Self::Unlimited);
        }
        resource.parse_amount(text).map(Self::At)
    }

    fn spell(self, resource: &Resource) -> String {
        self.amount().map_or_else(|| "max".to_owned(), |amount| resource.spell(amount))
    }
}

/// An amount of each of some resource types, written as in `cpu=500m,memory=2Gi`. A type that is
/// not named is not zero: nothing is said about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources<A = u64>(BTreeMap<Resource, A>);

/// An upper bound on each of some resource types.
pub type Limits = Resources<Limit<u64>>;

impl<A: Amount> Resources<A> {
    /// The amount of `resource`, if it is named.
    pub fn get(&self, resource: &Resource) -> Option<A> {
        self.0.get(resource).copied()
    }

    /// The named types, with their amounts.
    pub fn iter(&self) -> impl Iterator<Item = (Resource, A)> {
        self.0.iter().map(|(resource, amount)| (resource.clone(), *amount))
    }

    /// Whether no type is named.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds an entry as people write it.
    fn insert_parsed(&mut self, name: &str, amount: &str) -> Result<(), ResourceError> {
        let resource: Resource = name.parse()?;
        if self.0.contains_key(&resource) {
            return Err(ResourceError::Repeated(resource));
        }
        self.0.insert(resource.clone(), A::parse(&resource, amount)?);
        Ok(())
    }
}

impl<A> Default for Resources<A> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

/// Of two amounts of one type, the later wins.
impl<A> FromIterator<(Resource, A)> for Resources<A> {
    fn from_iter<I: IntoIterator<Item = (Resource, A)>>(entries: I) -> Self {
        let mut vector = Self::default();
        vector.0.extend(entries);
        vector
    }
}

impl<A: Amount> FromStr for Resources<A> {
    type Err = ResourceError;

    fn from_str(text: &str) -> Result<Self, ResourceError> {
        let mut vector = Self::default();
        let mut last = None;
        for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
            let Some((name, amount)) = entry.split_once('=') else {
                // It may be the fraction of the amount before it.
                if let Some((name, whole)) = last
                    && entry.starts_with(|c: char| c.is_ascii_digit())
                {
                    A::parse(&str::parse(name)?, &format!("{whole},{entry}"))?;
                }
                return Err(ResourceError::Entry(entry.to_owned()));
            };
            vector.insert_parsed(name, amount)?;
            last = Some((name, amount));
        }
        Ok(vector)
    }
}

impl<A: Amount> fmt::Display for Resources<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(name, amount)| format!("{name}={}", amount.spell(&name)));
        f.pad(&entries.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_keeps_its_meaning_in_text_and_in_json() {
        let limits: Limits = "Memory = 1 GiB, example.com/gpu=0,cpu=1.5,pids=MAX".parse().unwrap();
        assert_eq!(limits.to_string(), "cpu=1500m,memory=1Gi,pids=max,example.com/gpu=0");
        let json = serde_json::to_string(&limits).unwrap();
        assert_eq!(
            json,
            r#"{"cpu_millicores":1500,"memory_bytes":1073741824,"pids":"max","example.com/gpu":0}"#
        );
        assert_eq!(serde_json::from_str::<Limits>(&json).unwrap(), limits);
    }

    #[test]
    fn json_must_name_the_unit() {
        let error = |json| serde_json::from_str::<Limits>(json).unwrap_err().to_string();
        assert!(error(r#"{"cpu":2}"#).contains("`cpu_millicores`"));
        assert!(error(r#"{"Memory":2}"#).contains("`memory_bytes`"));
        assert!(error(r#"{"memory_bytes":"1Gi"}"#).contains("a whole number"));
    }

    #[test]
    fn a_malformed_vector_is_refused() {
        let error = |text: &str| text.parse::<Resources>().unwrap_err();
        assert_eq!(error("cpu"), ResourceError::Entry("cpu".into()));
        assert_eq!(error("cpu=1,CPU=2"), ResourceError::Repeated(Resource::Cpu));
        assert_eq!(error("memory_bytes=1"), ResourceError::Name("memory_bytes".into()));
        assert!(matches!(error("cpu=max"), ResourceError::Quantity(_)));
        assert!(error("memory=1Gi,cpu=0,5").to_string().starts_with("`0,5` is not an amount"));
    }
}
