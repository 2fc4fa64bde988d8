//! Telling systemd that the daemon is ready, and that it still works.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use super::Agent;

/// How late a pass may be before only a restart will help.
const ACCOUNTING_STUCK_AFTER: Duration = Duration::from_secs(60);

impl Agent {
    /// Why the daemon should be restarted, if it should.
    pub fn failure(&self) -> Option<String> {
        self.control.failure().or_else(|| self.lateness_beyond(ACCOUNTING_STUCK_AFTER))
    }

    pub fn lateness_beyond(&self, tolerance: Duration) -> Option<String> {
        let late = self.observer.lateness();
        (late > tolerance)
            .then(|| format!("the accounting's next pass is {}s late", late.as_secs()))
    }
}

/// Says that the daemon is ready, and then feeds the unit's watchdog for as long as it is healthy.
pub async fn report(agent: Agent) {
    notify("READY=1");
    let Some(micros @ 1..) = env::var("WATCHDOG_USEC").ok().and_then(|it| it.parse().ok()) else {
        return;
    };
    loop {
        match agent.failure() {
            None => notify("WATCHDOG=1"),
            Some(failure) => tracing::error!("the watchdog is not fed, as {failure}"),
        }
        tokio::time::sleep(Duration::from_micros(micros) / 4).await;
    }
}

/// Speaks sd_notify(3). Outside a unit there is nobody to tell.
fn notify(state: &str) {
    let Some(socket) = env::var_os("NOTIFY_SOCKET") else { return };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&socket),
    };
    if let Err(error) =
        address.and_then(|to| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &to))
    {
        tracing::warn!("cannot tell systemd {state}: {error}");
    }
}
