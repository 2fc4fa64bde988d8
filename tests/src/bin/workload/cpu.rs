//! Workloads that use CPU time, each through another path of the scheduler.
//!
//! Without an amount of work, they go on until killed.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Result, anyhow, ensure};
use clap::Subcommand;
use humantime::parse_duration;
use rustix::process::{WaitOptions, wait};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::ready;

#[derive(Subcommand)]
pub enum Workload {
    /// Spin on one thread
    Spin {
        /// The CPU time to use, such as 200ms
        #[arg(long, value_parser = parse_duration)]
        cpu: Option<Duration>,
        /// Run under SCHED_FIFO
        #[arg(long)]
        fifo: bool,
    },
    /// Use a little CPU time once a second, and print `served` each time
    Serve {
        /// How much
        #[arg(long, value_parser = parse_duration)]
        cpu: Duration,
    },
    /// Spin on many threads
    Threads {
        /// How many
        #[arg(long, default_value_t = 16)]
        count: u32,
        /// The CPU time for each to use
        #[arg(long, value_parser = parse_duration)]
        cpu: Option<Duration>,
    },
    /// Fork children that exit at once
    Fork {
        /// How many
        #[arg(long)]
        count: Option<u64>,
    },
    /// Pass a byte through pipes between threads on two CPUs, so each wakes the other
    PingPong {
        /// How many times there and back
        #[arg(long)]
        rounds: Option<u64>,
    },
    /// The same on one CPU, and print the nanoseconds that each context switch took
    Switches {
        /// How many times there and back
        #[arg(long)]
        rounds: u64,
    },
    /// Hop between CPUs, spinning for a millisecond on each
    Migrate {
        /// How many times
        #[arg(long)]
        hops: Option<u64>,
    },
}

impl Workload {
    pub fn run(self) -> Result<()> {
        if let Self::Spin { fifo: true, .. } = self {
            become_real_time()?;
        }
        ready();
        match self {
            Self::Spin { cpu, .. } => spin(cpu),
            Self::Serve { cpu } => loop {
                spin(Some(cpu));
                println!("served");
                thread::sleep(Duration::from_secs(1).saturating_sub(cpu));
            },
            Self::Threads { count, cpu } => thread::scope(|scope| {
                for _ in 0..count {
                    scope.spawn(|| spin(cpu));
                }
            }),
            Self::Fork { count } => times(count).try_for_each(|_| in_a_child(|| true).map(drop))?,
            Self::PingPong { rounds } => ping_pong(rounds, two_cpus()?)?,
            Self::Switches { rounds } => {
                let began = Instant::now();
                ping_pong(Some(rounds), [two_cpus().map_or(0, |[_, second]| second); 2])?;
                println!("{}", began.elapsed().as_nanos() as f64 / (2 * rounds) as f64);
            }
            Self::Migrate { hops } => {
                for (_, cpu) in times(hops).zip(two_cpus()?.into_iter().cycle()) {
                    pin(cpu)?;
                    spin(Some(Duration::from_millis(1)));
                }
            }
        }
        Ok(())
    }
}

/// Yields `count` times, or for ever.
fn times(count: Option<u64>) -> impl Iterator<Item = u64> {
    (0..).take_while(move |&done| count.is_none_or(|count| done < count))
}

/// Uses `amount` of CPU time on this thread, or spins for ever.
pub fn spin(amount: Option<Duration>) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let end = amount.map(|amount| used() + amount);
    while end.is_none_or(|end| used() < end) {
        // Reading the clock is a system call; stay mostly in user mode.
        for step in 0..20_000 {
            hint::black_box(step);
        }
    }
}

fn ping_pong(rounds: Option<u64>, [here, there]: [usize; 2]) -> Result<()> {
    let ((mut pings, mut ping), (mut pongs, mut pong)) = (io::pipe()?, io::pipe()?);
    let echo = thread::spawn(move || {
        pin(there)?;
        while pings.read(&mut [0])? > 0 {
            pong.write_all(&[0])?;
        }
        Ok(())
    });
    pin(here)?;
    for _ in times(rounds) {
        ping.write_all(&[0])?;
        pongs.read_exact(&mut [0])?;
    }
    drop(ping);
    echo.join().map_err(|_| anyhow!("the echoing thread panicked"))?
}

fn two_cpus() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None)?;
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2).collect();
    cpus.try_into().map_err(|_| anyhow!("this workload needs two CPUs"))
}

/// Keeps this thread on `cpu`.
fn pin(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(sched_setaffinity(None, &only)?)
}

/// Does `work` in a fork of this process, which must have one thread. Returns what `work` did.
#[expect(unsafe_code, reason = "the standard library cannot fork without executing")]
pub fn in_a_child(work: impl FnOnce() -> bool) -> Result<bool> {
    // SAFETY: no other thread can have left a lock held, and the child never returns.
    let child = unsafe {
        match libc::fork() {
            0 => libc::_exit((!work()).into()),
            child => child,
        }
    };
    ensure!(child > 0, "cannot fork: {}", io::Error::last_os_error());
    Ok(wait(WaitOptions::empty())?.is_some_and(|(_, status)| status.exit_status() == Some(0)))
}

#[expect(unsafe_code, reason = "rustix does not wrap `sched_setscheduler`")]
fn become_real_time() -> Result<()> {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the call only reads `priority`, which outlives it.
    let result = unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) };
    ensure!(result == 0, "cannot switch to SCHED_FIFO: {}", io::Error::last_os_error());
    Ok(())
}
