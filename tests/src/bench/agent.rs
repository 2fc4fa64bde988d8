//! A daemon that only observes and keeps to a folder of its own, so that it may run on a host too.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use rustix::time::{ClockId, clock_gettime};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Process, command, http, machine, number};

/// The kernel's numbers for the hash and the array that keep a value for each CPU.
const PER_CPU_MAPS: [u64; 2] = [5, 6];

/// A running daemon, which is killed when dropped.
#[must_use = "dropping an agent kills it"]
pub struct Agent {
    process: Process,
    folder: TempDir,
}

impl Agent {
    /// Starts one with this configuration text and these flags, and no TCP port.
    pub fn start(config: &str, flags: &str) -> Self {
        Self::start_by(command, config, &format!("--listen off {flags}"))
    }

    /// Starts one by the command that `prepare` makes of its command line.
    pub fn start_by(prepare: impl FnOnce(&str) -> Command, config: &str, flags: &str) -> Self {
        // A guest's /tmp is no disk.
        let folder =
            if machine().is_guest { tempfile::tempdir_in("/data") } else { tempfile::tempdir() };
        let folder = folder.expect("a temporary folder can be made");
        let [file, socket] = ["config.toml", "api.sock"].map(|name| folder.path().join(name));
        let config = format!("accounting.pin = {}\n{config}", machine().is_guest);
        fs::write(&file, config).expect("a temporary folder is writable");
        let mut process = Process::spawn(prepare(&format!(
            "cgwarden daemon --config {file:?} --socket {socket:?} --state-dir {:?} {flags}",
            folder.path()
        )));
        process.wait_until("the daemon has started", |it| it.stderr().contains("started"));
        Self { process, folder }
    }

    /// The body of its answer.
    pub fn get(&self, route: &str) -> String {
        let socket = UnixStream::connect(self.folder.path().join("api.sock"));
        http::exchange(socket.expect("the daemon listens"), route).expect("the daemon answers").1
    }

    /// Whether its hook is attached.
    pub fn has_hook(&self) -> bool {
        crate::daemon::has_hook(self.process.pid())
    }

    /// The share of a CPU that it takes its hook to cost, while that is attached.
    pub fn hook_share(&self) -> f64 {
        let hook = self.last_pass()["health"]["hook"].take();
        hook["cost_ns"].as_f64().filter(|_| hook["attached"] == true).unwrap_or(0.0) / 1e9
    }

    /// All that it has sent to a disk.
    pub fn written_bytes(&self) -> u64 {
        let io = fs::read_to_string(format!("/proc/{}/io", self.process.pid()));
        fields(&io.expect("the daemon runs"))["write_bytes"]
    }

    /// Its state folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The last snapshot, without its cgroups. Panics if eBPF has given way to the files.
    fn last_pass(&self) -> Value {
        let body = self.get("/v1/snapshot?cgroup=/-");
        let snapshot: Value = serde_json::from_str(&body).expect("a snapshot is JSON");
        assert!(snapshot["health"]["fallback"].is_null(), "{snapshot}");
        assert_eq!(snapshot["health"]["cgroups_on_files"], 0, "{snapshot}");
        snapshot
    }

    /// The milliseconds that its next regular pass takes, at the default interval. Asking would
    /// disturb that pass, so this sleeps through it.
    pub fn pass_time(&self) -> f64 {
        let last = number(&self.last_pass(), "monotonic_ns");
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        let next = Duration::from_nanos(last) + Duration::from_millis(1_150);
        thread::sleep(next.saturating_sub(now));
        let pass = crate::eventually_some("it has made another pass", || {
            Some(self.last_pass()).filter(|pass| number(pass, "monotonic_ns") > last)
        });
        number(&pass["health"], "drain_ns") as f64 / 1e6
    }

    /// The time in its attached programs while `kernel.bpf_stats_enabled` was set. The sweep is not
    /// attached, and counts as the daemon's own time.
    pub fn hook_time(&self) -> Duration {
        let descriptors = self.descriptors();
        let is_attached = |program: &&Fields| {
            let mut links = descriptors.iter().filter(|it| it.contains_key("link_id"));
            links.any(|link| link.get("prog_id") == program.get("prog_id"))
        };
        let programs = descriptors.iter().filter(|it| it.contains_key("run_time_ns"));
        Duration::from_nanos(programs.filter(is_attached).map(|it| it["run_time_ns"]).sum())
    }

    /// The bytes of its maps, with what `more_cpus` would add: a value in each per-CPU entry, and
    /// at most a spare entry in any other map.
    pub fn map_bytes(&self, more_cpus: u64) -> u64 {
        let by_id = |map: Fields| Some((*map.get("map_id")?, map));
        let maps: BTreeMap<_, _> = self.descriptors().into_iter().filter_map(by_id).collect();
        let bytes = |map: &Fields| {
            let value = map["value_size"].next_multiple_of(8);
            let is_per_cpu = PER_CPU_MAPS.contains(&map["map_type"]);
            let for_a_cpu = if is_per_cpu { value * map["max_entries"] } else { value + 64 };
            map["memlock"] + more_cpus * for_a_cpu
        };
        assert!(!maps.is_empty(), "the daemon has no maps");
        maps.values().map(bytes).sum()
    }

    /// Its resident bytes, with those that its guardian does not share. The rings are left to
    /// [`Self::map_bytes`]: the kernel maps each twice, and counts it twice here.
    pub fn resident_bytes(&self) -> u64 {
        let pid = self.process.pid();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        let children = children.expect("the kernel lists children");
        let guardian = children.split_whitespace().map(|child| status(child, "RssAnon"));
        let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).expect("the daemon runs");
        let ring = |rest: &str| Some(fields(rest.split_once("\nPss:")?.0)["Rss"]);
        let rings = smaps.split("anon_inode:bpf-map").skip(1).filter_map(ring);
        1024 * (status(&pid.to_string(), "VmRSS") + guardian.sum::<u64>() - rings.sum::<u64>())
    }

    fn descriptors(&self) -> Vec<Fields> {
        let folder = fs::read_dir(format!("/proc/{}/fdinfo", self.process.pid()));
        let files = folder.expect("the daemon runs").flatten();
        files.flat_map(|file| fs::read_to_string(file.path())).map(|text| fields(&text)).collect()
    }
}

/// The numbers in a file of `name: value` lines.
type Fields = BTreeMap<String, u64>;

fn fields(text: &str) -> Fields {
    let field = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((name.to_owned(), value.split_whitespace().next()?.parse().ok()?))
    };
    text.lines().filter_map(field).collect()
}

fn status(pid: &str, field: &str) -> u64 {
    fields(&fs::read_to_string(format!("/proc/{pid}/status")).expect("the process runs"))[field]
}
