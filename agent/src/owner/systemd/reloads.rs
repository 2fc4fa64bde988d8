//! Following systemd's reloads, so that an administrator's change to a unit's own limit wins.

use std::time::{Duration, Instant};
use std::{io, thread};

use futures_util::StreamExt;

use super::bus::{Bus, BusError, Connector};
use super::call_deadline;
use super::drop_ins::Note;
use crate::owner::reactor;

/// `systemctl set-property` sends no signal, so its file is looked at this often.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RELOADS_TIMEOUT: Duration = Duration::from_secs(60);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(5);

pub fn follow(connector: Connector) -> io::Result<()> {
    let work = move || {
        let mut last_error = None;
        loop {
            // An agent that has sized no unit has no business on the bus.
            let outcome = if Note::all().is_empty() { Ok(()) } else { listen(&connector) };
            let error = outcome.err().map(|it| it.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("changes to the units' own limits are not followed: {error}");
            }
            thread::sleep(if error.is_some() { RECONNECT_INTERVAL } else { POLL_INTERVAL });
            last_error = error;
        }
    };
    thread::Builder::new().name("reloads".into()).spawn(work).map(drop)
}

/// Goes on until the connection ends.
fn listen(connector: &Connector) -> Result<(), BusError> {
    let mut reloads = connector.with_bus(call_deadline(), async |bus| bus.reloads().await)?;
    // Dropping the stream takes its match off the bus, in a task.
    let _context = reactor::handle()?.enter();
    let outcome = (|| {
        let mut has_reloaded = true;
        loop {
            let (replaced, notes): (Vec<_>, Vec<_>) =
                Note::all().into_iter().partition(Note::is_replaced);
            replaced.iter().try_for_each(Note::withdraw).map_err(BusError::DropIn)?;
            if has_reloaded {
                connector.with_bus(Instant::now() + RELOADS_TIMEOUT, async |bus| {
                    give_way(bus, &notes).await
                })?;
            }
            has_reloaded = match reactor::wait(Instant::now() + POLL_INTERVAL, reloads.next())? {
                Some(Some(Ok(signal))) => {
                    signal.body().deserialize::<bool>().is_ok_and(|is_active| !is_active)
                }
                Some(_) => return Ok(()),
                None => false,
            };
        }
    })();
    drop(reloads);
    outcome
}

/// Withdraws each size if systemd has loaded a change to the unit's own, and puts that in force.
async fn give_way(bus: &Bus, notes: &[Note]) -> Result<(), BusError> {
    let mut outdated = Vec::new();
    for note in notes {
        let unit = &note.drop_in.unit;
        if note.is_outdated(&bus.files(unit).await?) && !bus.needs_reload(unit).await? {
            outdated.push(note);
        }
    }
    if outdated.is_empty() {
        return Ok(());
    }
    outdated.iter().try_for_each(|it| it.withdraw()).map_err(BusError::DropIn)?;
    bus.reload().await?;
    // After a reload systemd may put off its writes until some other unit starts.
    for Note { drop_in, .. } in outdated {
        let (unit, property) = (&drop_in.unit, &*drop_in.property);
        tracing::info!("{} has a new {property} of its own, in place of cgwarden's", unit.name);
        bus.set(unit, &[(property, bus.get(unit, property).await?)], false).await?;
        drop_in.remove_runtime().map_err(BusError::DropIn)?;
    }
    // Otherwise `systemctl` would say that the unit has changed on disk.
    bus.reload().await
}
