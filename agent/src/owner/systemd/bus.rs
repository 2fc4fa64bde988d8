//! Talking to the system's systemd over D-Bus, always against a deadline.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use cgwarden_common::model::CgroupPath;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zbus::zvariant::{DynamicType, OwnedObjectPath, OwnedValue, Type, Value};
use zbus::{Connection, Error, MatchRule, MessageStream};

use crate::owner::reactor;

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";

/// Why systemd could not be asked, or said no.
#[derive(Debug, thiserror::Error)]
pub enum BusError {
    #[error(
        "a unit is sized through systemd, but the system bus cannot be reached: {0}. Start dbus \
         or, in a container, mount the host's /run/dbus"
    )]
    Unreachable(Box<Error>),
    #[error("systemd did not answer in time. See whether `systemctl status` does")]
    Silent,
    #[error("systemd turned the request down: {0}")]
    Declined(Box<Error>),
    #[error("cannot start a client for the system bus: {0}")]
    Client(#[from] io::Error),
    #[error("cannot change the unit's drop-ins, so a reload would undo its size: {0}")]
    DropIn(io::Error),
}

impl From<Error> for BusError {
    fn from(error: Error) -> Self {
        Self::Declined(error.into())
    }
}

/// A unit of the system's manager.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unit {
    pub name: String,
    /// Its object on the bus.
    object: String,
}

/// The files that a unit was loaded from.
pub struct UnitFiles {
    pub paths: Vec<PathBuf>,
    /// They go when it stops.
    pub is_transient: bool,
}

/// Keeps the one connection, and makes another when that has failed.
#[derive(Clone, Default)]
pub struct Connector(Arc<Mutex<Option<Connection>>>);

impl Connector {
    /// Blocks until `exchange` is over. It is repeated if a connection that was kept proves dead.
    pub fn with_bus<T>(
        &self,
        deadline: Instant,
        exchange: impl AsyncFn(&Bus) -> Result<T, BusError>,
    ) -> Result<T, BusError> {
        let is_dead = |it: &Error| matches!(it, Error::InputOutput(_));
        let conversation = async {
            let kept = self.0.lock().clone();
            if let Some(connection) = kept {
                match exchange(&Bus(connection)).await {
                    Err(BusError::Declined(error)) if is_dead(&error) => *self.0.lock() = None,
                    outcome => return outcome,
                }
            }
            let new = Connection::system().await.map_err(|it| BusError::Unreachable(it.into()))?;
            let connection = self.0.lock().get_or_insert(new).clone();
            exchange(&Bus(connection)).await
        };
        reactor::wait(deadline, conversation)?.unwrap_or(Err(BusError::Silent))
    }
}

/// A connection to the system bus.
pub struct Bus(Connection);

impl Bus {
    /// The unit whose cgroup is exactly `cgroup`, if there is one.
    pub async fn unit_at(&self, cgroup: &CgroupPath) -> Result<Option<Unit>, BusError> {
        let Some(path) = cgroup.as_path().to_str() else { return Ok(None) };
        // This finds the nearest unit above, too.
        let found = self.call(MANAGER_PATH, MANAGER, "GetUnitByControlGroup", &path).await;
        let object: OwnedObjectPath = match found {
            Err(Error::MethodError(name, ..)) if name.ends_with(".NoSuchUnit") => return Ok(None),
            found => found?,
        };
        let name = self.property(&object, UNIT, "Id").await?;
        let unit = Unit { name, object: object.to_string() };
        let its_own: String = self.property(&object, &unit.interface(), "ControlGroup").await?;
        Ok((its_own == path).then_some(unit))
    }

    /// One of a unit's resource properties.
    pub async fn get(&self, unit: &Unit, name: &str) -> Result<u64, BusError> {
        Ok(self.property(&unit.object, &unit.interface(), name).await?)
    }

    pub async fn files(&self, unit: &Unit) -> Result<UnitFiles, BusError> {
        let (fragment, drop_ins, is_transient): (String, Vec<String>, bool) = tokio::try_join!(
            self.property(&unit.object, UNIT, "FragmentPath"),
            self.property(&unit.object, UNIT, "DropInPaths"),
            self.property(&unit.object, UNIT, "Transient"),
        )?;
        let paths = [fragment].into_iter().chain(drop_ins).map(PathBuf::from).collect();
        Ok(UnitFiles { paths, is_transient })
    }

    /// Whether its files have changed since they were loaded.
    pub async fn needs_reload(&self, unit: &Unit) -> Result<bool, BusError> {
        Ok(self.property(&unit.object, UNIT, "NeedDaemonReload").await?)
    }

    pub async fn reload(&self) -> Result<(), BusError> {
        Ok(self.call(MANAGER_PATH, MANAGER, "Reload", &()).await?)
    }

    /// A signal at the start of each reload, which says `true`, and one at its end.
    pub async fn reloads(&self) -> Result<MessageStream, BusError> {
        let rule = MatchRule::builder().msg_type(zbus::message::Type::Signal).interface(MANAGER)?;
        let rule = rule.member("Reloading")?.build();
        let signals = MessageStream::for_match_rule(rule, &self.0, Some(1024)).await?;
        match self.call(MANAGER_PATH, MANAGER, "Subscribe", &()).await {
            Err(Error::MethodError(name, ..)) if name.ends_with(".AlreadySubscribed") => {}
            subscribed => subscribed?,
        }
        Ok(signals)
    }

    /// Sets resource properties, all or none. Unless that `persists`, it is until the next boot.
    pub async fn set(
        &self,
        unit: &Unit,
        values: &[(&str, u64)],
        persists: bool,
    ) -> Result<(), BusError> {
        let values = Vec::from_iter(values.iter().map(|&(name, value)| (name, Value::U64(value))));
        let arguments = (&unit.name, !persists, values);
        Ok(self.call(MANAGER_PATH, MANAGER, "SetUnitProperties", &arguments).await?)
    }

    async fn property<T>(&self, object: &str, interface: &str, name: &str) -> Result<T, Error>
    where
        T: TryFrom<OwnedValue, Error = zbus::zvariant::Error>,
    {
        let value: OwnedValue =
            self.call(object, "org.freedesktop.DBus.Properties", "Get", &(interface, name)).await?;
        Ok(value.try_into()?)
    }

    async fn call<T: Type + for<'de> Deserialize<'de>>(
        &self,
        object: &str,
        interface: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<T, Error> {
        let reply = self.0.call_method(Some(SYSTEMD), object, Some(interface), method, arguments);
        reply.await?.body().deserialize()
    }
}

impl Unit {
    /// The interface that has its resource properties, which is named after its kind.
    fn interface(&self) -> String {
        let mut kind = self.name.rsplit('.').next().unwrap_or_default().chars();
        let initial = kind.next().unwrap_or_default().to_ascii_uppercase();
        format!("{SYSTEMD}.{initial}{}", kind.as_str())
    }
}
