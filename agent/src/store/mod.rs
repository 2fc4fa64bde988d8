//! What outlives a process: an SQLite database in the state folder, which the daemon and commands
//! that run without one share. Each table has a file.

mod containers;
mod events;
mod flags;
mod journal;

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cgwarden_common::model::CgroupPath;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::containers::{Container, Origin};
pub use self::events::{Event, EventKind};

/// The state folder unless another is named.
pub const DEFAULT_DIR: &str = "/var/lib/cgwarden";

/// What takes the schema from each version to the next. Entries are added, never changed.
const MIGRATIONS: [&[&str]; 1] =
    [&[containers::SCHEMA, events::SCHEMA, flags::SCHEMA, journal::SCHEMA]];

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the state folder {}: {cause}. Name another with --state-dir", dir.display())]
    Folder { dir: PathBuf, cause: io::Error },
    #[error("cannot use the state in {}: {cause}", path.display())]
    Database { path: PathBuf, cause: rusqlite::Error },
    #[error(
        "{} was written by a newer cgwarden (schema {version}). Upgrade, or name another folder \
         with --state-dir",
        path.display()
    )]
    Newer { path: PathBuf, version: u32 },
}

/// The right to change cgroups, which one holder has at a time. A crash releases it.
#[derive(Debug)]
pub struct Lock {
    dir: PathBuf,
    _held: File,
}

impl Lock {
    /// Waits for the lock of the state folder, which is made if need be.
    pub fn acquire(dir: &Path) -> Result<Self, StoreError> {
        let acquire = || {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            let file = File::create(dir.join("control.lock"))?;
            file.lock()?;
            Ok(Self { dir: dir.to_owned(), _held: file })
        };
        acquire().map_err(|cause| StoreError::Folder { dir: dir.to_owned(), cause })
    }
}

/// A connection to the database. It sees the containers and intents of one boot.
#[derive(Debug)]
pub struct Store {
    db: Connection,
    path: PathBuf,
    boot_id: String,
}

impl Store {
    /// Opens the database and brings its schema up to date. The lock may be released afterwards.
    pub fn open(lock: &Lock, boot_id: &str) -> Result<Self, StoreError> {
        let path = lock.dir.join("state.db");
        match connect(&path) {
            Ok((db, version)) if version as usize <= MIGRATIONS.len() => {
                Ok(Self { db, path, boot_id: boot_id.to_owned() })
            }
            Ok((_, version)) => Err(StoreError::Newer { path, version }),
            Err(cause) => Err(StoreError::Database { path, cause }),
        }
    }

    /// Keeps all of the changes that `work` makes, or none.
    pub fn atomically(
        &self,
        work: impl FnOnce() -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let begun = rusqlite::Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate);
        let transaction = self.named(begun)?;
        work()?;
        self.named(transaction.commit())
    }

    fn execute(&self, sql: &str, params: impl rusqlite::Params) -> Result<(), StoreError> {
        self.named(self.db.execute(sql, params).map(drop))
    }

    fn query<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        self.named(self.db.prepare(sql).and_then(|mut it| it.query_map(params, read)?.collect()))
    }

    fn named<T>(&self, result: rusqlite::Result<T>) -> Result<T, StoreError> {
        result.map_err(|cause| StoreError::Database { path: self.path.clone(), cause })
    }
}

/// Returns the connection and the version that it found. A newer database is left untouched.
fn connect(path: &Path) -> rusqlite::Result<(Connection, u32)> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(10))?;
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    for (next, tables) in (1_u32..).zip(MIGRATIONS).skip(version as usize) {
        db.pragma_update(None, "journal_mode", "wal")?;
        let transaction = db.transaction()?;
        tables.iter().try_for_each(|sql| transaction.execute_batch(sql))?;
        transaction.pragma_update(None, "user_version", next)?;
        transaction.commit()?;
    }
    Ok((db, version))
}

/// A column that holds JSON.
struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

/// A column that holds a cgroup's path, byte for byte.
struct StoredPath(CgroupPath);

impl ToSql for StoredPath {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        ValueRef::Text(self.0.as_path().as_os_str().as_bytes()).to_sql(column)
    }
}

impl FromSql for StoredPath {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let path = Path::new(std::ffi::OsStr::from_bytes(value.as_bytes()?));
        path.try_into().map(Self).map_err(FromSqlError::other)
    }
}

#[cfg(test)]
mod tests {
    use cgwarden_common::model::Size;

    use super::*;

    #[test]
    fn containers_and_intents_last_for_a_boot_and_a_pause_beyond() {
        let dir = tempfile::tempdir().unwrap();
        let open = |boot| Store::open(&Lock::acquire(dir.path()).unwrap(), boot).unwrap();
        let container = Container {
            cgroup: "/it's".parse().unwrap(),
            cgroup_id: u64::MAX,
            origin: Origin::Resize,
            launcher: None,
            size: Size::exactly("cpu=1".parse().unwrap()),
        };
        let store = open("first");
        store.save(&container).unwrap();
        store.begin(&container, &7).unwrap();
        store.set_paused(true).unwrap();

        assert_eq!(open("first").containers().unwrap(), std::slice::from_ref(&container));
        assert_eq!(open("first").intents::<u8>().unwrap(), [(container, 7)]);
        assert_eq!(open("second").containers().unwrap(), []);
        assert_eq!(open("second").intents::<u8>().unwrap(), []);
        assert!(open("second").is_paused().unwrap());
    }

    #[test]
    fn a_newer_schema_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let lock = Lock::acquire(dir.path()).unwrap();
        Store::open(&lock, "boot").unwrap().db.pragma_update(None, "user_version", 99).unwrap();
        assert!(matches!(Store::open(&lock, "boot"), Err(StoreError::Newer { version: 99, .. })));
    }
}
