//! One round each of the things that happen to a node, all of which the soak repeats at once.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::sync::RwLock;
use std::thread::sleep;
use std::time::Duration;

use cgwarden_tests::{Cgroup, Daemon, MIB, PORT, cgwarden, eventually, fetch, node, run};
use fastrand::Rng;

/// Held during a burst. `swapoff` would pull its pages in past any brake, and kill its whole container.
pub static BURSTS: RwLock<()> = RwLock::new(());

const DEPTH: usize = 30;
const ODD_NAMES: [&[u8]; 8] = [
    b" ",
    b"\x1b[2J",
    b"\xff\xfe",
    b"\"'\\",
    b"%_*",
    "日本".as_bytes(),
    b"a.service",
    b"{x=\"1\"}",
];

/// Rests for up to `most` seconds.
pub fn rest(rng: &mut Rng, most: f64) {
    sleep(Duration::from_secs_f64(most * rng.f64()));
}

pub fn nest(rng: &mut Rng, top: &Cgroup) {
    let mut dir = top.dir("cpuacct");
    dir.extend((0..DEPTH).map(|_| OsStr::from_bytes(ODD_NAMES[rng.usize(..ODD_NAMES.len())])));
    fs::create_dir_all(&dir).unwrap();
    rest(rng, 2.0);
    dir.ancestors().take(DEPTH).for_each(|dir| fs::remove_dir(dir).unwrap());
}

pub fn migrate(rng: &mut Rng, pid: u32, homes: &[Cgroup]) {
    homes[rng.usize(..homes.len())].adopt(pid);
    rest(rng, 0.2);
}

pub fn oom_storm(rng: &mut Rng, top: &Cgroup) {
    let cells = Vec::from_iter((0..rng.u8(1..=4)).map(|number| top.child(&number.to_string())));
    for cell in &cells {
        cell.set_memory_limit(8 * MIB);
        cell.write("memory.swap.max", "0");
    }
    for mut hog in Vec::from_iter(cells.iter().map(|cell| cell.spawn("workload hog"))) {
        hog.wait().exits(137);
    }
    rest(rng, 6.0);
}

/// Says whether it was applied. While the daemon is being replaced it may not be.
pub fn resize(rng: &mut Rng, container: &Cgroup) -> bool {
    let (millicores, mib) = (10 * rng.u64(1..20), rng.u64(32..128));
    let output = cgwarden(&format!("resize {container} --set cpu={millicores}m,memory={mib}Mi"));
    if output.status == 0 {
        assert_eq!(container.memory_limit(), Some(mib * MIB), "{output}");
    }
    rest(rng, 2.0);
    output.status == 0
}

/// Says whether it was answered.
pub fn scrape(rng: &mut Rng) -> bool {
    rest(rng, 10.0);
    let Some((status, text)) = fetch(PORT, "/metrics") else { return false };
    assert_eq!(status, 200, "{text}");
    true
}

/// Says whether the recording was read. While the daemon is being replaced it may not be.
pub fn ask_the_past(rng: &mut Rng) -> bool {
    rest(rng, 20.0);
    let routes = ["why", "recommend", "usage", "recording"];
    let route = format!("/v1/{}", routes[rng.usize(..routes.len())]);
    let Some((status, text)) = Daemon::try_fetch(&route) else { return false };
    assert!(status < 500, "{route}: {text}");
    status == 200
}

/// Pushes some of what `cgroup` holds into swap, and takes the swap away again.
pub fn swap(rng: &mut Rng, cgroup: &Cgroup) {
    node::add_swap();
    // It fails if there is less to take.
    _ = fs::write(cgroup.file("memory.reclaim"), "4M");
    rest(rng, 10.0);
    let alone = BURSTS.write().unwrap();
    run("swapoff /data/swap").succeeds();
    drop(alone);
    rest(rng, 10.0);
}

/// While the daemon is being replaced a command may fail, but control must not stay off.
pub fn pause(rng: &mut Rng) {
    rest(rng, 20.0);
    cgwarden("pause");
    rest(rng, 1.0);
    eventually("control is back", || cgwarden("resume").status == 0);
}

/// A configuration with some of each of the modes.
pub fn modes(rng: &mut Rng) -> String {
    let budget = ["0%", "0.2%", "100%"][rng.usize(..3)];
    let enforcement = ["strict", "elastic", "poll"][rng.usize(..3)];
    format!(
        "accounting.hook_budget = '{budget}'\nrecording.size = '{}Mi'\nprofile.any.cpu = '{}m'\n\
         [[rule]]\nmatch = '/soak*/ruled'\nlimits.memory = '64Mi'\nenforcement = '{enforcement}'\n",
        rng.u8(1..4),
        rng.u32(100..900)
    )
}

pub fn unplug_a_cpu(rng: &mut Rng) {
    for state in ["0", "1"] {
        rest(rng, 8.0);
        fs::write("/sys/devices/system/cpu/cpu1/online", state).unwrap();
    }
}

pub fn step_the_clock(rng: &mut Rng) {
    let step = rng.i64(-3_600..3_600);
    for step in [step, -step] {
        rest(rng, 8.0);
        run(&format!("sh -c 'date -s @$(($(date +%s) + {step}))'")).succeeds();
    }
}
