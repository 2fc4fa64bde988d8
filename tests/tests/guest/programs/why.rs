//! `why`, with a real database and the default settings.

use cgwarden_tests::{Cgroup, Daemon, Process, cgwarden, command};

use super::suite::{POSTGRESQL, Site};
use crate::why::{await_probe, record_for, why};

#[test]
fn a_database_that_a_neighbour_slows_names_it() {
    let _daemon = Daemon::start("");
    let [database, backup] =
        ["postgresql", "backup"].map(|it| Cgroup::create(&format!("/{it}.service")));
    let _server = POSTGRESQL.start(&database, Site::FIRST);
    let mut clients = Process::spawn(command(
        "/usr/lib/postgresql/17/bin/pgbench -h /srv/postgres -U postgres -n -c 2 -T 999 -P 1 -b select-only postgres",
    ));
    clients.wait_until("they get answers", |it| it.stderr().contains("tps"));
    record_for(10);
    backup.write("cpu.weight", 1_000);
    let neighbours = [(); 3].map(|()| backup.spawn("sh -c 'exec xz -1 </dev/zero >/dev/null'"));
    await_probe();
    record_for(20);
    drop(neighbours);
    record_for(10);

    println!("{}", cgwarden("why postgresql").succeeds().stdout);
    let finding = why("postgresql")["findings"][0].take();
    assert_eq!(
        [&finding["cause"], &finding["culprits"][0]["name"]],
        ["cpu_contention", "backup.service"]
    );
}
