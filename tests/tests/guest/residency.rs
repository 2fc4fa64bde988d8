//! What the daemon keeps in memory, and what it gives back.

use std::fs;
use std::time::Duration;

use cgwarden_tests::{Cgroup, Daemon, MIB, Metrics, poll_for};

#[test]
fn the_daemon_keeps_its_pages_and_is_the_oom_killer_s_last_choice() {
    let daemon = Daemon::start("");
    let read = |file| fs::read_to_string(format!("/proc/{}/{file}", daemon.pid())).unwrap();

    assert_eq!(read("oom_score_adj").trim(), "-999");
    let status = read("status");
    let locked = status.lines().find_map(|line| line.strip_prefix("VmLck:")).unwrap();
    assert_ne!(locked.trim(), "0 kB");
    assert!(status.contains("THP_enabled:\t0"), "a huge page would be locked as a whole");
    let smaps = read("smaps");
    let code =
        || smaps.lines().skip_while(|it| !(it.contains(" r-xp ") && it.ends_with("cgwarden")));
    let [size, resident] =
        ["Size:", "Rss:"].map(|key| code().find_map(|it| it.strip_prefix(key)).unwrap().trim());
    assert_eq!(resident, size, "some of its code would have to be read from a disk");
}

#[test]
fn the_memory_for_a_crowd_of_cgroups_goes_back_once_they_have_gone() {
    let _daemon = Daemon::start("");
    let resident = || Metrics::scrape().resident_memory();
    let top = Cgroup::new("crowd");
    let crowd = top.children(2_000);
    Daemon::fetch("/v1/snapshot?fresh=true");
    let crowded = resident();

    drop(crowd);

    // The recording holds on to them until its minute is over.
    let shrunk = || (resident() + 2 * MIB < crowded).then_some(());
    let has_shrunk = poll_for(Duration::from_secs(180), Duration::from_secs(2), shrunk).is_some();
    assert!(has_shrunk, "{} bytes are resident, and {crowded} were with the crowd", resident());
}
