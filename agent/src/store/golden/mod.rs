//! Every released format of the store opens whole. `fixtures` has each, with the script that made it.

mod v1;
mod v4;

use std::fs;

use tempfile::TempDir;

use super::{DATABASE, Store};

const MIB: u64 = 1 << 20;

/// Opens a copy of `database`.
fn open(database: &[u8], boot_id: &str) -> (Store, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(DATABASE), database).unwrap();
    (Store::open(dir.path(), boot_id).unwrap(), dir)
}
