//! Telling systemd that the daemon is ready, and that it still works.

use std::time::Duration;

use sd_notify::NotifyState;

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
    notify(NotifyState::Ready);
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    loop {
        match agent.failure() {
            None => notify(NotifyState::Watchdog),
            Some(failure) => tracing::error!("the watchdog is not fed, as {failure}"),
        }
        tokio::time::sleep(timeout / 4).await;
    }
}

/// Outside a unit there is nobody to tell, which is no error.
fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach systemd: {error}");
    }
}
