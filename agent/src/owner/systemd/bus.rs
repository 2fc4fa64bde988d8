//! Talking to the system's systemd over D-Bus, always against a deadline.

use std::time::Instant;
use std::{io, panic, thread};

use cgwarden_common::model::CgroupPath;
use serde::{Deserialize, Serialize};
use zbus::zvariant::{DynamicType, OwnedObjectPath, OwnedValue, Type, Value};
use zbus::{Connection, Error};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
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
}

impl From<Error> for BusError {
    fn from(error: Error) -> Self {
        Self::Declined(error.into())
    }
}

/// A unit of the system's manager.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unit {
    name: String,
    /// Its object on the bus.
    object: String,
}

/// A connection to the system bus.
pub struct Bus(Connection);

impl Bus {
    /// Connects, and blocks until `exchange` is over.
    ///
    /// zbus's own blocking calls put no time limit on connecting, and keep a thread for each CPU
    /// for good. This takes one thread for the moment, and so may be called from any other.
    pub fn converse<T: Send>(
        deadline: Instant,
        exchange: impl AsyncFnOnce(&Self) -> Result<T, BusError> + Send,
    ) -> Result<T, BusError> {
        let converse = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let outcome = runtime.block_on(async {
                let connected = async {
                    let connection = Connection::system().await;
                    exchange(&Self(connection.map_err(|e| BusError::Unreachable(e.into()))?)).await
                };
                tokio::time::timeout_at(deadline.into(), connected).await
            });
            runtime.shutdown_background();
            outcome.unwrap_or(Err(BusError::Silent))
        };
        thread::scope(|scope| {
            let client = thread::Builder::new().spawn_scoped(scope, converse)?;
            client.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
        })
    }

    /// The unit whose cgroup is exactly `cgroup`, if there is one.
    pub async fn unit_at(&self, cgroup: &CgroupPath) -> Result<Option<Unit>, BusError> {
        let Some(path) = cgroup.as_path().to_str() else { return Ok(None) };
        // This finds the nearest unit above, too.
        let found = self.call(MANAGER_PATH, MANAGER, "GetUnitByControlGroup", &path).await;
        let object: OwnedObjectPath = match found {
            Err(Error::MethodError(name, ..)) if name.ends_with(".NoSuchUnit") => return Ok(None),
            found => found?,
        };
        let name = self.property(&object, &format!("{SYSTEMD}.Unit"), "Id").await?;
        let unit = Unit { name, object: object.to_string() };
        let its_own: String = self.property(&object, &unit.interface(), "ControlGroup").await?;
        Ok((its_own == path).then_some(unit))
    }

    /// One of a unit's resource properties.
    pub async fn get(&self, unit: &Unit, name: &str) -> Result<u64, BusError> {
        Ok(self.property(&unit.object, &unit.interface(), name).await?)
    }

    /// Sets resource properties, all or none, until the next boot.
    pub async fn set(&self, unit: &Unit, values: &[(&str, u64)]) -> Result<(), BusError> {
        const RUNTIME: bool = true;
        let values = Vec::from_iter(values.iter().map(|&(name, value)| (name, Value::U64(value))));
        let arguments = (&unit.name, RUNTIME, values);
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
