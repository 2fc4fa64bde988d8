//! The `[recording]` table.

use cgwarden_common::model::{Bytes, Resource};

use super::entry::Entry;
use crate::recording::Settings;

/// Less would not hold a node's last minutes, and is more likely a size without its unit.
const MIN_SIZE: Bytes = Bytes(1 << 20);

pub fn read(table: Entry) -> Settings {
    let [size, lasting_pressure] = table.fields(["size", "lasting_pressure"]);
    let size = size.read(|text| match Resource::Memory.parse_amount(text).map(Bytes) {
        Ok(size) if size == Bytes(0) || size >= MIN_SIZE => Ok(size),
        Ok(size) => {
            Err(format!("{size} is too little. Give at least {MIN_SIZE}, or 0 to record nothing"))
        }
        Err(error) => Err(error.to_string()),
    });
    let usual = Settings::default();
    Settings {
        size: size.unwrap_or(usual.size),
        lasting_pressure: lasting_pressure.duration().unwrap_or(usual.lasting_pressure),
    }
}
