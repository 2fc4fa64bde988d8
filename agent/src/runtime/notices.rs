//! A subscription to what the accounting sees happen.

use std::sync::Arc;

use cgwarden_common::model::Notice;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};

pub struct Notices {
    batches: Receiver<Arc<[Notice]>>,
    /// How many passes' notices were dropped because this fell behind.
    pub lost_passes: u64,
}

impl Notices {
    pub(super) fn new(batches: Receiver<Arc<[Notice]>>) -> Self {
        Self { batches, lost_passes: 0 }
    }

    /// Waits for a pass's batch. There is none once the accounting has stopped.
    pub async fn next(&mut self) -> Option<Arc<[Notice]>> {
        loop {
            match self.batches.recv().await {
                Err(RecvError::Lagged(lost)) => self.lost_passes += lost,
                batch => return batch.ok(),
            }
        }
    }

    /// Takes what has arrived, a batch for each pass.
    pub fn drain(&mut self) -> impl Iterator<Item = Arc<[Notice]>> {
        std::iter::from_fn(|| {
            loop {
                match self.batches.try_recv() {
                    Ok(batch) => return Some(batch),
                    Err(TryRecvError::Lagged(lost)) => self.lost_passes += lost,
                    Err(TryRecvError::Empty | TryRecvError::Closed) => return None,
                }
            }
        })
    }
}
