//! Runs each guest's share of the tests.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{mem, thread};

use anyhow::{Result, anyhow};

use super::plan::Share;
use super::{ONE_TEST, Options, Tally, fixtures};
use crate::announce;
use crate::architecture::Architecture::Arm64;
use crate::guest::{Boot, Ending, Event, Job, Tools};
use crate::workspace::Binaries;

/// Runs every share to its end, two at a time. The second lane starts with `beside`.
pub fn run(
    shares: &[Share],
    binaries: &Binaries,
    options: &Options,
    tally: &Tally,
    beside: impl FnOnce(),
) -> Result<()> {
    for (guest, _) in shares {
        Tools::get(guest.kernel.architecture)?;
    }
    let is_arm64 = |(guest, _): &Share| guest.kernel.architecture == Arm64;
    let for_arm64 = shares.iter().any(is_arm64).then(Binaries::for_arm64).transpose()?;
    let next = AtomicUsize::new(0);
    let lane = || {
        while let Some(share) = shares.get(next.fetch_add(1, Ordering::Relaxed)) {
            let binaries = for_arm64.as_ref().filter(|_| is_arm64(share)).unwrap_or(binaries);
            run_share(share, binaries, options, tally);
        }
    };
    thread::scope(|scope| {
        scope.spawn(lane);
        beside();
        lane();
    });
    Ok(())
}

fn run_share((guest, tests): &Share, binaries: &Binaries, options: &Options, tally: &Tally) {
    announce(format!("Booting the {} guest for {} tests", guest.name, tests.len()));
    let soak = options.soak.map_or_else(String::new, |it| {
        format!("CGWARDEN_SOAK_SECONDS={} CGWARDEN_SOAK_SEED={}", it.seconds(), it.seed)
    });
    let job = |test| Job {
        // A mount namespace takes the test's mounts with it. A failure brings the kernel's log.
        command: format!(
            "{soak} {} unshare -m guest-tests {} {test} || {{ status=$?; dmesg; exit $status; }}",
            options.setting(),
            ONE_TEST.join(" "),
        ),
        deadline: options.deadline(),
    };
    let jobs: Vec<_> = tests.iter().map(job).collect();

    let mut names = tests.iter().map(|test| format!("[{}] {test}", guest.name));
    let mut printed = String::new();
    let mut started = Instant::now();
    let on_event = |event| match event {
        Event::Output(line) if options.nocapture => println!("[{}] {line}", guest.name),
        Event::Output(line) => printed += &format!("{line}\n"),
        Event::Ended(ending) => {
            let printed = mem::take(&mut printed);
            let verdict = match ending {
                Ending::Exited(0) => Ok(()),
                Ending::Exited(status) => Err(anyhow!("{printed}exit status {status}")),
                Ending::TimedOut => Err(anyhow!("{printed}killed after {:?}", options.deadline())),
            };
            tally.record(&names.next().unwrap_or_default(), Some(started), verdict);
            started = Instant::now();
        }
    };
    let outcome = fixtures::for_guest(tests, binaries, options).and_then(|files| {
        let files = &Vec::from_iter(files.iter().map(|(path, contents)| (&**path, &**contents)));
        let kernel = options.kernel.as_deref();
        Boot { guest, kernel, binaries, files, jobs: &jobs }.run(on_event)
    });

    if let Err(error) = outcome {
        let culprit = names.next().unwrap_or_else(|| format!("[{}]", guest.name));
        tally.record(&culprit, Some(started), Err(anyhow!("{printed}{error:#}")));
        for name in names {
            tally.record(&name, None, Err(anyhow!("not run: the guest had failed")));
        }
    }
}
