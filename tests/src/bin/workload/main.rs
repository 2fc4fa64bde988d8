//! `workload`: processes with a known appetite, for the tests to account and limit.
//!
//! Each prints `ready` once it is set up. Each family has a file of its own.

mod churn;
mod cpu;
mod mapping;
mod memory;
mod objects;
mod report;
mod reread;
mod sharing;
mod spike;

use std::thread;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Use CPU time or memory in a known way.
#[derive(Parser)]
struct Options {
    /// When the work is over, print `done` and stay until killed
    #[arg(long, global = true)]
    stay: bool,
    #[command(subcommand)]
    family: Family,
}

#[derive(Subcommand)]
enum Family {
    #[command(flatten)]
    Cpu(cpu::Workload),
    #[command(flatten)]
    Memory(memory::Workload),
    #[command(flatten)]
    Objects(objects::Workload),
    #[command(flatten)]
    Sharing(sharing::Workload),
    #[command(flatten)]
    Spike(spike::Workload),
    /// Make cgroups, run briefly in each, and remove it
    Churn(churn::Workload),
    /// Reserve address space, and touch none of it
    Map(mapping::Workload),
    /// Map a file and read it over and over, and print a dot for each pass
    Reread(reread::Workload),
    /// Report to systemd's watchdog, with the number of rounds as the status
    Report(report::Workload),
    /// Do nothing until killed
    Idle,
}

fn main() -> Result<()> {
    let options = Options::parse();
    match options.family {
        Family::Cpu(workload) => workload.run()?,
        Family::Memory(workload) => workload.run()?,
        Family::Objects(workload) => workload.run()?,
        Family::Reread(workload) => workload.run()?,
        Family::Sharing(workload) => workload.run()?,
        Family::Spike(workload) => workload.run()?,
        Family::Churn(workload) => workload.run()?,
        Family::Report(workload) => workload.run()?,
        Family::Map(workload) => workload.run(),
        Family::Idle => {
            ready();
            stay();
        }
    }
    if options.stay {
        println!("done");
        stay();
    }
    Ok(())
}

fn ready() {
    println!("ready");
}

fn stay() -> ! {
    loop {
        thread::park();
    }
}
