use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{fs, thread};

use cgwarden_tests::{
    Cgroup, Daemon, MIB, Process, Signal, cgwarden, command, events, eventually, run,
    slow_repetitions, stat,
};
use serde_json::json;

use super::{charged, line_up, start};

/// Size `n` has its own value in each of the files that a resize writes.
fn ask_for(cgroup: &Cgroup, n: u64) -> io::Result<bool> {
    let limits =
        json!({ "cpu_millicores": 100 + 10 * n, "memory_bytes": (16 + n) * MIB, "pids": 100 + n });
    let body = json!({ "container": cgroup.path(), "size": { "limits": limits } }).to_string();
    let mut socket = UnixStream::connect(Daemon::SOCKET)?;
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    socket.write_all(format!("POST /v1/resize HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    Ok(io::read_to_string(socket)?.contains(r#""outcome":"applied""#))
}

/// The size that every one of its files agrees on.
#[track_caller]
fn size_of(cgroup: &Cgroup) -> u64 {
    let by_file = [
        cgroup.number("cpu.weight") - 10,
        (cgroup.cpu_limit().unwrap().millicores() as u64 - 100) / 10,
        cgroup.number("pids.max") - 100,
        cgroup.number("memory.low") / MIB - 16,
        cgroup.memory_limit().unwrap() / MIB - 16,
    ];
    assert_eq!(by_file, [by_file[0]; 5], "{cgroup} is half resized");
    by_file[0]
}

mod v2 {
    use super::*;

    #[test]
    fn after_a_kill_at_any_point_every_container_is_whole_and_every_acknowledged_resize_holds() {
        let mut daemon = Daemon::start_with("", "--calculator cgroupfs");
        let cgroups = ["a", "b", "c"].map(Cgroup::new);
        assert!(cgroups.iter().all(|cgroup| ask_for(cgroup, 0).unwrap()));
        let next = |n: u64| (n + 7) % 40;
        let (mut sizes, mut random, mut resizes) = ([0; 3], 1_u64, 0);

        for _ in 0..slow_repetitions(10, 100) {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            thread::scope(|scope| {
                let streams = cgroups.iter().zip(&mut sizes).map(|(cgroup, size)| {
                    scope.spawn(move || {
                        let acknowledged = || {
                            ask_for(cgroup, next(*size))
                                .is_ok_and(|done| done)
                                .then(|| *size = next(*size))
                        };
                        std::iter::from_fn(acknowledged).count()
                    })
                });
                let streams: Vec<_> = streams.collect();
                // This chooses the point of the kill, and waits for nothing.
                thread::sleep(Duration::from_micros(50_000 + (random >> 33) % 250_000));
                daemon.kill();
                resizes += streams.into_iter().map(|stream| stream.join().unwrap()).sum::<usize>();
            });
            daemon.restart();

            for (cgroup, size) in cgroups.iter().zip(&mut sizes) {
                let found = size_of(cgroup);
                assert!(
                    [*size, next(*size)].contains(&found),
                    "{cgroup} has size {found} after {size} was acknowledged"
                );
                *size = found;
            }
            assert_eq!(charged(), sizes.iter().map(|n| 16 + n).sum::<u64>());
        }
        let count = |ending| daemon.log().matches(ending).count();
        println!(
            "{resizes} resizes; of those cut short, {} undone and {} complete",
            count("been undone"),
            count("applied in full")
        );
    }

    #[test]
    fn a_journal_from_another_boot_is_not_replayed() {
        let cgroup = Cgroup::new("reboot");
        fs::write("/data/limit", "max").unwrap();
        run(&format!("mount --bind /data/limit {}", cgroup.file("memory.max").display()))
            .succeeds();
        run("fsfreeze --freeze /data").succeeds();
        let mut resize =
            Process::spawn(command(&format!("cgwarden resize {cgroup} --set cpu=1,memory=32Mi")));
        resize.wait_until("it is half applied", |_| cgroup.cpu_limit().is_some());
        resize.signal(Signal::KILL);
        run("fsfreeze --unfreeze /data").succeeds();
        resize.wait();

        fs::write("/tmp/boot_id", "another-boot\n").unwrap();
        run("mount --bind /tmp/boot_id /proc/sys/kernel/random/boot_id").succeeds();
        let daemon = Daemon::start("");

        assert!(cgroup.cpu_limit().is_some() && !daemon.log().contains("interrupted"));
        assert_eq!(charged(), 0);
    }
}

#[test]
fn a_full_disk_refuses_changes_keeps_the_accounting_and_loses_nothing() {
    fs::create_dir_all("/var/lib/cgwarden").unwrap();
    run("mount -t tmpfs -o size=4m tmpfs /var/lib/cgwarden").succeeds();
    let mut daemon = Daemon::start("");
    let cgroup = Cgroup::new("full");
    cgwarden(&format!("resize {cgroup} --set memory=32Mi")).succeeds();
    run("dd if=/dev/zero of=/var/lib/cgwarden/ballast bs=4k").exits(1);

    cgwarden(&format!("resize {cgroup} --set memory=64Mi")).exits(2).complains("Free some space");
    assert_eq!((cgroup.memory_limit(), charged()), (Some(32 * MIB), 32));
    let ended = Cgroup::new("ended").path().to_owned();
    daemon.wait_for_log("not being stored");
    assert_eq!(stat(cgroup.path()).row(&cgroup)["cpu_source"], "ebpf");

    fs::remove_file("/var/lib/cgwarden/ballast").unwrap();
    cgwarden(&format!("resize {cgroup} --set memory=64Mi")).succeeds();
    eventually("the record is stored", || cgwarden("history").succeeds().stdout.contains(&ended));
    cgwarden("events").succeeds().prints("to memory=32Mi");
}

#[test]
fn a_damaged_state_file_is_left_alone_and_the_accounting_goes_on() {
    const STATE: &str = "/var/lib/cgwarden/state.db";
    let cgroup = Cgroup::new("damaged");
    cgwarden(&format!("resize {cgroup} --set memory=32Mi")).succeeds();
    let mut damaged = fs::read(STATE).unwrap();
    damaged[..64].fill(b'x');
    fs::write(STATE, &damaged).unwrap();

    let mut daemon = Daemon::start("");

    daemon.wait_for_log("The file is damaged");
    assert_eq!(Daemon::get("/v1/snapshot")["cgroups"][1]["cpu_source"], "ebpf");
    cgwarden(&format!("resize {cgroup} --set memory=64Mi")).exits(2).complains("move it away");
    assert_eq!((fs::read(STATE).unwrap(), cgroup.memory_limit()), (damaged, Some(32 * MIB)));

    fs::rename(STATE, format!("{STATE}.damaged")).unwrap();
    cgwarden(&format!("resize {cgroup} --set memory=64Mi")).succeeds();
}

#[test]
fn a_pause_on_a_full_disk_holds_at_once_and_is_stored_when_there_is_room() {
    fs::create_dir_all("/var/lib/cgwarden").unwrap();
    run("mount -t tmpfs -o size=4m tmpfs /var/lib/cgwarden").succeeds();
    let mut daemon = Daemon::start("");
    let cgroup = Cgroup::new("full");
    let resize = || cgwarden(&format!("resize {cgroup} --set memory=32Mi"));
    run("dd if=/dev/zero of=/var/lib/cgwarden/ballast bs=4k").exits(1);

    for _ in 0..2 {
        cgwarden("pause").exits(2).complains("Free some space");
    }
    resize().complains("paused");

    fs::remove_file("/var/lib/cgwarden/ballast").unwrap();
    eventually("it is stored", || !events("--kind paused").is_empty());
    daemon.kill();
    daemon.restart();
    resize().exits(1).complains("paused");
}

#[test]
fn a_row_that_cannot_be_read_is_named_and_stops_no_control() {
    const STATE: &str = "/var/lib/cgwarden/state.db";
    let [bad, good] = ["bad", "good"].map(Cgroup::new);
    cgwarden(&format!("resize {bad} --set memory=32Mi")).succeeds();
    let mut state = fs::read(STATE).unwrap();
    for at in 0..state.len() {
        if state[at..].starts_with(br#""origin""#) {
            state[at + 1] = b'x';
        }
    }
    fs::write(STATE, state).unwrap();

    let _daemon = Daemon::start("");

    cgwarden(&format!("resize {good} --set memory=48Mi")).succeeds();
    cgwarden("doctor").exits(1).prints(&format!("the row of {bad} in `containers`"));
    cgwarden("pause").succeeds();
    assert_eq!((bad.memory_limit(), charged()), (Some(32 * MIB), 48));
}

#[test]
fn launches_wait_on_in_their_order_through_a_stop_and_a_crash() {
    let mut daemon = Daemon::start("node.capacity.memory = '64Mi'");
    let mut running = start("holder", "--set memory=64Mi");
    let line = ["c", "a", "b"].map(|name| line_up(name, "--set memory=64Mi"));

    daemon.restart();
    daemon.kill();
    daemon.restart();

    for next in line {
        running.stop(Signal::TERM).exits(143);
        running = next.ready();
    }
}

#[test]
fn a_command_waits_for_a_daemon_that_is_starting() {
    Daemon::configure("");
    let cgroup = Cgroup::new("early");
    let mut daemon = Process::spawn(command("cgwarden daemon"));
    let lock = format!(" {} ", daemon.pid());
    daemon.wait_until("it has the state folder", |_| {
        fs::read_to_string("/proc/locks").unwrap().contains(&lock)
    });
    daemon.signal(Signal::STOP);
    assert!(UnixStream::connect(Daemon::SOCKET).is_err());

    let mut resize = Process::spawn(command(&format!("cgwarden resize {cgroup} --set cpu=1")));
    // It must find the daemon still starting, and says nothing when it does.
    thread::sleep(Duration::from_secs(2));
    daemon.signal(Signal::CONT);

    resize.wait().succeeds();
    daemon.wait_until("the daemon has done it", |it| it.stderr().contains("resized"));
}
