//! What a row of the [table of readings](super::Readings) is, and the macros that declare them.

use std::fmt;

use super::{Bytes, Limit, Millicores, Nanos, Readings};

/// One kind of reading.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Field {
    /// Its name in JSON.
    pub name: &'static str,
    /// What it counts in.
    pub unit: Unit,
    /// How it moves.
    pub kind: FieldKind,
    /// What it means, in a line.
    pub help: &'static str,
    /// Its name in Prometheus, if it has series.
    pub metric: Option<&'static str>,
    /// Whether only a cgroup that has ever had a CPU quota gets those series.
    pub needs_quota: bool,
    /// Its column in `stat`.
    pub stat: Option<Heading>,
    /// Its column in `history`.
    pub history: Option<Heading>,
    getter: fn(&Readings) -> Option<Value>,
}

/// What a reading counts in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Things or events.
    Count,
    /// Memory.
    Bytes,
    /// Time.
    Nanos,
    /// A rate of CPU use.
    Millicores,
}

/// How a reading moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// It only grows, and its rate is what matters.
    Counter,
    /// It is a level.
    Gauge,
}

/// The head of a column.
#[derive(Clone, Copy, Debug)]
pub struct Heading {
    /// Columns stand in the order of this.
    pub position: u16,
    /// What it says.
    pub text: &'static str,
}

/// A reading of any unit. It displays as that unit does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// So much.
    Amount(u64, Unit),
    /// A limit that is lifted.
    Unlimited,
}

impl Field {
    pub(super) const fn new(
        name: &'static str,
        unit: Unit,
        kind: FieldKind,
        help: &'static str,
        getter: fn(&Readings) -> Option<Value>,
    ) -> Self {
        let (metric, stat, history) = (None, None, None);
        Self { name, unit, kind, help, metric, needs_quota: false, stat, history, getter }
    }

    pub(super) const fn metric(self, name: &'static str) -> Self {
        Self { metric: Some(name), ..self }
    }

    pub(super) const fn needs_quota(self) -> Self {
        Self { needs_quota: true, ..self }
    }

    pub(super) const fn stat(self, position: u16, text: &'static str) -> Self {
        Self { stat: Some(Heading { position, text }), ..self }
    }

    pub(super) const fn history(self, position: u16, text: &'static str) -> Self {
        Self { history: Some(Heading { position, text }), ..self }
    }

    /// Its value among `readings`, if that is known.
    pub fn get(&self, readings: &Readings) -> Option<Value> {
        (self.getter)(readings)
    }

    /// Its value in its [`unit`](Self::unit), unless that is unknown or unlimited.
    pub fn amount(&self, readings: &Readings) -> Option<u64> {
        match self.get(readings)? {
            Value::Amount(amount, _) => Some(amount),
            Value::Unlimited => None,
        }
    }

    /// The fields that have a `heading`, from left to right.
    pub fn columns(heading: fn(&Self) -> Option<Heading>) -> Vec<(&'static str, &'static Self)> {
        let mut columns = Vec::from_iter(Self::all().filter_map(|it| Some((heading(it)?, it))));
        columns.sort_by_key(|(heading, _)| heading.position);
        columns.into_iter().map(|(heading, field)| (heading.text, field)).collect()
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Amount(count, Unit::Count) => count.fmt(f),
            Self::Amount(bytes, Unit::Bytes) => Bytes(bytes).fmt(f),
            Self::Amount(time, Unit::Nanos) => Nanos(time).fmt(f),
            Self::Amount(rate, Unit::Millicores) => Millicores(rate).fmt(f),
            Self::Unlimited => Limit::<u64>::Unlimited.fmt(f),
        }
    }
}

/// A type that a reading can have. It gives the reading its unit.
pub(super) trait FieldType {
    const UNIT: Unit;

    fn value(&self) -> Option<Value>;

    fn is_absent(&self) -> bool {
        self.value().is_none()
    }
}

macro_rules! amounts {
    ($($type:ty: $unit:ident, $pattern:pat => $amount:ident;)*) => {$(
        impl FieldType for $type {
            const UNIT: Unit = Unit::$unit;

            fn value(&self) -> Option<Value> {
                let $pattern = *self;
                Some(Value::Amount($amount, Self::UNIT))
            }
        }
    )*};
}

amounts! {
    u64: Count, count => count;
    Bytes: Bytes, Bytes(bytes) => bytes;
    Nanos: Nanos, Nanos(time) => time;
    Millicores: Millicores, Millicores(rate) => rate;
}

impl<T: FieldType> FieldType for Limit<T> {
    const UNIT: Unit = T::UNIT;

    fn value(&self) -> Option<Value> {
        match self {
            Self::At(amount) => amount.value(),
            Self::Unlimited => Some(Value::Unlimited),
        }
    }
}

impl<T: FieldType> FieldType for Option<T> {
    const UNIT: Unit = T::UNIT;

    fn value(&self) -> Option<Value> {
        self.as_ref()?.value()
    }
}

/// Declares a struct of readings, and a [`Field`] for each. `in` says where it lies in `Readings`.
/// A row is `CONSTANT member: Type = Kind("json_name", "Help.")`, and then any of the setters above.
macro_rules! group {
    (
        $(#[$doc:meta])*
        $group:ident in $($path:ident).+ $(from $source:literal)? {$(
            $(#[$more:meta])*
            $constant:ident $member:ident: $type:ty = $kind:ident($name:literal, $help:literal)
                $(.$setter:ident($($argument:expr),*))*;
        )*}
        $(with $(#[$inner_doc:meta])* $inner:ident: $inner_group:ty)?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $group {
            $(
                #[doc = $help]
                $(#[$more])*
                #[serde(rename = $name, skip_serializing_if = "FieldType::is_absent")]
                pub $member: $type,
            )*
            $(
                $(#[$inner_doc])*
                #[serde(flatten)]
                pub $inner: Option<$inner_group>,
            )?
            $(
                /// Who counted.
                #[serde(rename = $source)]
                pub source: Source,
            )?
        }

        impl $group {
            $(
                #[doc = $help]
                pub const $constant: Field =
                    Field::new($name, <$type>::UNIT, FieldKind::$kind, $help, |readings| {
                        Self::of(readings)?.$member.value()
                    })$(.$setter($($argument),*))*;
            )*

            fn fields() -> impl Iterator<Item = &'static Field> {
                const OWN: &[Field] = &[$($group::$constant),*];
                OWN.iter()$(.chain(<$inner_group>::fields()))?
            }

            fn of(readings: &Readings) -> Option<&Self> {
                Some(readings)$(.and_then(|outer| outer.$path.as_ref()))+
            }

            fn known(&self) -> usize {
                0 $(+ usize::from(!self.$member.is_absent()))*
                    $(+ self.$inner.as_ref().map_or(0, <$inner_group>::known))?
            }
        }
    };
}

/// Declares `Readings`, which has each of these groups or lacks it.
macro_rules! readings {
    ($($(#[$doc:meta])* $member:ident: $group:ty,)*) => {
        /// Everything measured of one cgroup. In JSON the groups are flattened into one object.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct Readings {$(
            $(#[$doc])*
            #[serde(flatten)]
            pub $member: Option<$group>,
        )*}

        impl Readings {
            /// Takes from `other` the groups that are missing here.
            pub fn fill_from(&mut self, other: &Self) {
                // `Option::or` would copy each group, present or not, for every cgroup at every pass.
                $(if self.$member.is_none() && other.$member.is_some() {
                    self.$member = other.$member;
                })*
            }

            /// How many readings are known.
            pub fn count(&self) -> usize {
                0 $(+ self.$member.as_ref().map_or(0, <$group>::known))*
            }
        }

        impl Field {
            /// The whole table, in the order of the JSON.
            pub fn all() -> impl Iterator<Item = &'static Self> {
                std::iter::empty()$(.chain(<$group>::fields()))*
            }
        }
    };
}

pub(super) use {group, readings};
