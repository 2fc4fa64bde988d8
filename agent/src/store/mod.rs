//! What outlives a process: an SQLite database in the state folder, which the daemon and commands
//! that run without one share.

mod agent_kills;
mod archive;
mod bookmarks;
mod checkpoints;
mod containers;
mod events;
mod flags;
#[cfg(test)]
mod golden;
mod history;
mod jobs;
mod lock;
mod recording;
mod records;
mod retention;
mod rows;
mod unreadable;
mod workloads;

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cgwarden_common::model::CgroupPath;
use jiff::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::agent_kills::AgentKill;
pub use self::archive::Archive;
pub use self::checkpoints::Checkpoint;
pub use self::containers::Containers;
pub use self::events::{EventPage, EventQuery, StoredEvent};
pub use self::history::{History, HistoryQuery, Sort};
pub use self::lock::Lock;
pub use self::recording::{Detail, Kill, Recording};
pub use self::retention::Retention;
pub use self::unreadable::Unreadable;

/// The state folder unless another is named.
pub const DEFAULT_DIR: &str = "/var/lib/cgwarden";

const DATABASE: &str = "state.db";

/// How long to wait for another connection's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// The condition that a row's `cgroup` is within one of `:cgroups`, a JSON list, or that is empty.
const IN_SUBTREES: &str = "(:cgroups = '[]' OR EXISTS (
    SELECT 1 FROM json_each(:cgroups) WHERE instr(cgroup || '/', rtrim(value, '/') || '/') = 1))";

/// What takes the schema from each version to the next. Entries are added, never changed.
const MIGRATIONS: [&[&str]; 4] = [
    &[
        bookmarks::SCHEMA,
        checkpoints::SCHEMA,
        containers::SCHEMA,
        events::SCHEMA,
        flags::SCHEMA,
        containers::JOURNAL_SCHEMA,
        records::SCHEMA,
    ],
    &[workloads::SCHEMA],
    &[recording::SCHEMA, jobs::SCHEMA],
    &[retention::SCHEMA],
];

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the state folder {}: {cause}. Name another with --state-dir", dir.display())]
    Folder { dir: PathBuf, cause: io::Error },
    #[error("only root may read the state folder {}. Run with sudo", .0.display())]
    Denied(PathBuf),
    #[error("another daemon is using the state folder {}. Stop it, or name another with --state-dir", .0.display())]
    SecondDaemon(PathBuf),
    #[error("a daemon controls the state folder {}. Name its socket with --socket", .0.display())]
    DaemonInControl(PathBuf),
    #[error("cannot use the state in {}: {cause}{}", path.display(), remedy(cause))]
    Database { path: PathBuf, cause: rusqlite::Error },
    #[error(
        "{} was written by a newer cgwarden (schema {version}). Upgrade, or name another folder \
         with --state-dir",
        path.display()
    )]
    Newer { path: PathBuf, version: u32 },
    #[error("that period has more than {0} cgroups. Ask about a shorter one")]
    TooMany(usize),
}

fn remedy(cause: &rusqlite::Error) -> &'static str {
    match cause.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => ". Free some space there",
        Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => {
            ". Its disk may be full or failing"
        }
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            ". The file is damaged, and is left as it is. Restore it, or move it away to start afresh"
        }
        _ => "",
    }
}

/// A connection to the database. It sees the containers of one boot.
#[derive(Debug)]
pub struct Store {
    db: Connection,
    path: PathBuf,
    boot_id: String,
    /// A file beside the database, for a connection that writes.
    probe: Option<File>,
}

impl Store {
    /// Opens the database and brings its schema up to date.
    pub fn open(dir: &Path, boot_id: &str) -> Result<Self, StoreError> {
        let _opening = Lock::opening(dir)?;
        let path = dir.join(DATABASE);
        let probe = File::options().write(true).open(dir.join(lock::OPENING)).ok();
        Ok(Self { probe, ..Self::of(connect(&path), path, boot_id)?.0 })
    }

    /// Takes a connection with the version of its schema, unless a later release has written that.
    fn of(
        connected: rusqlite::Result<(Connection, u32)>,
        path: PathBuf,
        boot_id: &str,
    ) -> Result<(Self, u32), StoreError> {
        match connected {
            Ok((db, version)) if version as usize <= MIGRATIONS.len() => {
                Ok((Self { db, path, boot_id: boot_id.to_owned(), probe: None }, version))
            }
            Ok((_, version)) => Err(StoreError::Newer { path, version }),
            Err(cause) => Err(StoreError::Database { path, cause }),
        }
    }

    /// Says whether commits wait until they have reached the disk. One that does not still survives
    /// the process, and what is lost with the machine's power was about a boot that has ended.
    pub fn set_synchronous(&self, is_synchronous: bool) -> Result<(), StoreError> {
        let level = if is_synchronous { "full" } else { "normal" };
        self.named(self.db.pragma_update(None, "synchronous", level))
    }

    /// Moves all that is committed into the main file, so that a copy of that alone is whole.
    pub fn consolidate(&self) -> Result<(), StoreError> {
        self.named(self.db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())))
    }

    pub fn boot_id(&self) -> &str {
        &self.boot_id
    }

    /// Keeps all of the changes that `work` makes, or none.
    pub fn atomically(
        &self,
        work: impl FnOnce() -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        // On a frozen file system this empty write is what waits. SQLite would wait in a page fault,
        // which before Linux 6.6 holds up the memory mappings of every thread, and so the rescues.
        if let Some(probe) = &self.probe {
            _ = rustix::io::write(probe, &[]);
        }
        let begun = rusqlite::Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate);
        let transaction = self.named(begun)?;
        work()?;
        self.named(transaction.commit())
    }

    fn execute(&self, sql: &str, params: impl rusqlite::Params) -> Result<(), StoreError> {
        self.named(self.db.prepare_cached(sql).and_then(|mut it| it.execute(params)).map(drop))
    }

    fn query<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        self.named(
            self.db.prepare_cached(sql).and_then(|mut it| it.query_map(params, read)?.collect()),
        )
    }

    fn named<T>(&self, result: rusqlite::Result<T>) -> Result<T, StoreError> {
        result.map_err(|cause| StoreError::Database { path: self.path.clone(), cause })
    }
}

/// Returns the connection and the version that it found. A newer database is left untouched.
fn connect(path: &Path) -> rusqlite::Result<(Connection, u32)> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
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

/// A time as a column that sorts. It reaches until the year 2262.
fn nanoseconds(at: Timestamp) -> i64 {
    at.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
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
    use super::*;

    #[test]
    fn a_newer_schema_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        Store::open(dir.path(), "boot")
            .unwrap()
            .db
            .pragma_update(None, "user_version", 99)
            .unwrap();
        assert!(matches!(
            Store::open(dir.path(), "boot"),
            Err(StoreError::Newer { version: 99, .. })
        ));
    }
}
