//! The daemon's own memory, without the recording, which has a benchmark of its own.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use cgwarden_tests::bench::Target::AtMost;
use cgwarden_tests::bench::{Agent, Series, require};
use cgwarden_tests::{MIB, PORT, command, eventually, fetch};

#[test]
fn at_250_containers() -> ExitCode {
    measure(28.0)
}

mod many_cpus {
    #[test]
    fn at_250_containers() -> super::ExitCode {
        super::measure(40.0)
    }
}

fn measure(most: f64) -> ExitCode {
    let (_one_cpu, _containers) = (super::keep_to_one_cpu(), super::containers());
    let [mut resident, mut maps] = [Series::default(), Series::default()];

    for _ in 0..3 {
        let agent = Agent::start_by(command, "accounting.interval = '2s'\nrecording.size = 0", "");
        for _ in 0..3 {
            eventually("it is scraped", || fetch(PORT, "/metrics").is_some_and(|it| it.0 == 200));
            thread::sleep(Duration::from_secs(4));
        }
        resident.0.push(agent.resident_bytes() as f64 / MIB as f64);
        maps.0.push(agent.map_bytes(0) as f64 / MIB as f64);
    }

    resident.show("its resident memory without its maps, MiB");
    maps.show("its maps, MiB");
    require([resident
        .paired(&maps, |resident, maps| resident + maps)
        .judge("both, MiB", AtMost(most))])
}
