//! Workloads whose memory is the kernel's: sockets, connections and names.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{ready, stay};

#[derive(Subcommand)]
pub enum Workload {
    /// Hold TCP sockets
    Sockets {
        /// How many
        #[arg(long)]
        count: u16,
    },
    /// Open connections to a web server, and get an answer on each while all stay open
    Connect {
        /// Where it listens
        #[arg(long)]
        port: u16,
        /// How many
        #[arg(long)]
        count: u16,
    },
    /// Look up names in /data that do not exist
    Names {
        /// How many
        #[arg(long)]
        count: u32,
    },
}

impl Workload {
    pub fn run(self) -> Result<()> {
        setrlimit(Resource::Nofile, Rlimit { current: Some(70_000), maximum: Some(70_000) })?;
        match self {
            Self::Sockets { count } => {
                let listen = |n: u16| TcpListener::bind((address(n), 10_000 + n / 64));
                let _sockets = (0..count).map(listen).collect::<Result<Vec<_>, _>>()?;
                ready();
                stay()
            }
            Self::Connect { port, count } => {
                _ = (0..count).map(|n| get(n, port)).collect::<Result<Vec<_>>>()?;
            }
            Self::Names { count } => {
                (0..count).for_each(|n| _ = fs::metadata(format!("/data/missing-{n}")));
            }
        }
        Ok(())
    }
}

/// One address has too few ports.
fn address(n: u16) -> Ipv4Addr {
    Ipv4Addr::new(127, 0, 0, 1 + (n % 64) as u8)
}

fn get(n: u16, port: u16) -> Result<TcpStream> {
    let (mut stream, mut answer) = (TcpStream::connect((address(n), port))?, [0; 512]);
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
    let length = stream.read(&mut answer)?;
    ensure!(answer[..length].starts_with(b"HTTP/1.1 200"), "connection {n} was not served");
    Ok(stream)
}
