//! A service that reports to systemd's watchdog between its allocations.

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;
use std::{env, hint, thread};

use anyhow::Result;

#[derive(clap::Args)]
pub struct Workload {
    /// How much it takes for a moment in each round, once there is a /data/go
    #[arg(long)]
    mib: usize,
}

impl Workload {
    pub fn run(self) -> Result<()> {
        let (socket, systemd) = (UnixDatagram::unbound()?, env::var("NOTIFY_SOCKET")?);
        let mut rounds = 0;
        loop {
            socket.send_to(format!("WATCHDOG=1\nSTATUS={rounds}").as_bytes(), &systemd)?;
            if Path::new("/data/go").exists() {
                hint::black_box(vec![1_u8; self.mib << 20]);
                rounds += 1;
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
}
