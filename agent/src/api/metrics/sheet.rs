//! Writes families of series, with amounts in Prometheus's base units.

use std::borrow::Cow;
use std::fmt;

use cgwarden_common::model::{self, Bytes, Millicores, Nanos, Resource, Unit};
use jiff::Timestamp;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabel, EncodeLabelSet, LabelSetEncoder, MetricEncoder, NoLabelSet,
};
use prometheus_client::metrics::MetricType;

pub struct Sheet<'a>(pub DescriptorEncoder<'a>);

/// A metric's name and its help.
#[derive(Clone, Copy)]
pub struct Family(pub &'static str, pub &'static str);

/// A value that may be unknown, in which case its series is left out.
#[derive(Clone, Copy)]
pub enum Value {
    Whole(u64),
    Real(f64),
    Unknown,
}

/// Labels, of which the empty ones are left out. To Prometheus that is the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Labels<'a, const N: usize>(pub [(&'static str, &'a str); N]);

impl<const N: usize> EncodeLabelSet for Labels<'_, N> {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        let mut labels = self.0.iter().filter(|(_, value)| !value.is_empty());
        labels.try_for_each(|&(name, value)| {
            (name, &*without_controls(value)).encode(encoder.encode_label())
        })
    }
}

/// The format can escape only a newline. So each byte of another control character becomes a newline
/// and two hex digits, as a byte of a path does that is not UTF-8.
fn without_controls(value: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n';
    if !value.contains(is_unsafe) {
        return value.into();
    }
    let spell = |c: char| match is_unsafe(c) {
        true => c.to_string().bytes().map(|byte| format!("\n{byte:02x}")).collect(),
        false => c.to_string(),
    };
    value.chars().map(spell).collect::<String>().into()
}

impl Sheet<'_> {
    /// A family is a counter if its name ends in `_total`, and else a gauge.
    pub fn family(
        &mut self,
        Family(name, help): Family,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, impl Into<Value>)>,
    ) -> fmt::Result {
        let (name, kind) = match name.strip_suffix("_total") {
            Some(stem) => (stem, MetricType::Counter),
            None => (name, MetricType::Gauge),
        };
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| match value.into() {
            Value::Unknown => Ok(()),
            value => value.encode(family.encode_family(&labels)?),
        })
    }

    pub fn single(&mut self, family: Family, value: impl Into<Value>) -> fmt::Result {
        self.family(family, [(Labels([]), value)])
    }
}

impl Value {
    /// In the text format a gauge's line is like a counter's, and this call takes any `u64`.
    fn encode(self, mut series: MetricEncoder) -> fmt::Result {
        match self {
            Self::Whole(value) => series.encode_counter::<NoLabelSet, _, u64>(&value, None),
            Self::Real(value) => series.encode_counter::<NoLabelSet, _, u64>(&value, None),
            Self::Unknown => Ok(()),
        }
    }
}

macro_rules! values {
    ($($value:ident: $type:ty => $converted:expr,)*) => {$(
        impl From<$type> for Value {
            fn from($value: $type) -> Self {
                $converted
            }
        }
    )*};
}

values! {
    count: u64 => Self::Whole(count),
    count: usize => Self::Whole(count as u64),
    flag: bool => Self::Whole(flag.into()),
    ratio: f64 => Self::Real(ratio),
    bytes: Bytes => Self::Whole(bytes.0),
    time: Nanos => Self::Real(time.0 as f64 / 1e9),
    rate: Millicores => Self::Real(rate.0 as f64 / 1e3),
    at: Timestamp => Self::Real(at.as_millisecond() as f64 / 1e3),
}

impl From<model::Value> for Value {
    fn from(reading: model::Value) -> Self {
        match reading {
            model::Value::Amount(whole, Unit::Count | Unit::Bytes) => Self::Whole(whole),
            model::Value::Amount(time, Unit::Nanos) => Nanos(time).into(),
            model::Value::Amount(rate, Unit::Millicores) => Millicores(rate).into(),
            model::Value::Unlimited => Self::Unknown,
        }
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

pub fn in_base_units(resource: &Resource, amount: u64) -> Value {
    if *resource == Resource::Cpu { Millicores(amount).into() } else { amount.into() }
}
