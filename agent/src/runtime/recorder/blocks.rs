//! Moves the recording's closed blocks from memory into the store.

use std::path::Path;

use cgwarden_common::model::Bytes;
use serde_json::json;

use super::writer::AFTER_FAILURE;
use crate::event::Event;
use crate::kernel::host;
use crate::policy::Retry;
use crate::runtime::Setup;
use crate::store::Store;

/// The recording leaves this much of a disk to those who need it more, or a twentieth of a small one.
const RESERVE: Bytes = Bytes(32 << 20);

#[derive(Default)]
pub struct BlockWriter {
    has_written: bool,
    retry: Retry,
}

impl BlockWriter {
    pub fn write(&mut self, setup: &Setup, store: &Store, is_last: bool) {
        if !is_last && !self.retry.is_due(host::monotonic()) {
            return;
        }
        let settings = setup.config.borrow().recording;
        let new = setup.tape.with(|tape| {
            tape.lasting_pressure = settings.lasting_pressure;
            if is_last {
                tape.close();
            }
            // The first write also ends the series that an earlier daemon has left open.
            (!self.has_written || !tape.unstored.items.is_empty()).then(|| tape.unstored.clone())
        });
        let Some(new) = new.flatten() else { return };
        let loss = (new.lost > 0).then(|| {
            let reason = format!(
                "{} minutes, kills or ended cgroups of the recording could not be stored",
                new.lost
            );
            Event::degraded(reason, json!({ "lost_blocks": new.lost }))
        });
        // Turning it off waits for a restart, and deletes nothing.
        let size = if settings.size == Bytes(0) { Bytes(u64::MAX) } else { settings.size };
        let write = || {
            store.set_synchronous(true)?;
            store.atomically(|| {
                store.add_recording(&new, size, !self.has_written)?;
                loss.clone().map_or(Ok(()), |event| store.record_unlogged(event))
            })
        };
        let written = match has_room(&setup.state_dir) {
            true => write().map_err(|error| error.to_string()),
            false => Err(format!("the disk of {} is nearly full", setup.state_dir.display())),
        };
        match written {
            Ok(()) => {
                self.has_written = true;
                self.retry = Retry::default();
                setup.tape.with(|tape| tape.unstored.forget(&new));
                if let Some(loss) = loss {
                    loss.log();
                }
            }
            Err(error) => {
                if !self.retry.has_failed() || is_last {
                    tracing::error!(
                        "the recording is held in memory, and is not being stored: {error}"
                    );
                }
                self.retry.fail(host::monotonic(), AFTER_FAILURE);
            }
        }
    }
}

fn has_room(dir: &Path) -> bool {
    rustix::fs::statvfs(dir).map_or(true, |disk| {
        let [free, all] = [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize));
        free >= RESERVE.0.min(all / 20)
    })
}
