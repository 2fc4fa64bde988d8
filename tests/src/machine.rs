//! The machine under the tests: its kernel, and the cgroup hierarchies that they may use.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs};

/// How a machine's cgroup controllers are mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One unified hierarchy.
    V2,
    /// A hierarchy for each group of controllers.
    V1,
    /// The v1 hierarchies, and a unified one without controllers.
    Hybrid,
}

/// A mounted cgroup hierarchy.
#[derive(Debug)]
pub struct Hierarchy {
    /// Its mount point.
    pub mount: PathBuf,
    /// Whether it is cgroup v2.
    pub unified: bool,
    /// Its mount options, which on v1 name its controllers.
    options: Vec<String>,
}

impl Hierarchy {
    /// Whether this is the v1 hierarchy of `controller`.
    pub(crate) fn has_v1(&self, controller: &str) -> bool {
        self.options.iter().any(|option| option == controller)
    }
}

/// A guest, or the host of the native tests.
#[derive(Debug)]
pub struct Machine {
    /// The kernel's major and minor version.
    pub kernel: (u32, u32),
    /// The layout of the hierarchies below.
    pub layout: Layout,
    /// All the hierarchies of a guest, but only the unified one of a host.
    pub hierarchies: Vec<Hierarchy>,
    /// Whether it is a throwaway guest.
    pub is_guest: bool,
}

/// The machine that this test runs on. Panics unless `cargo xtask test` started the test.
pub fn machine() -> &'static Machine {
    static MACHINE: OnceLock<Machine> = OnceLock::new();
    MACHINE.get_or_init(Machine::inspect)
}

/// `few` in the usual run, and `full` under `cargo xtask test --full`.
pub fn repetitions<T>(few: T, full: T) -> T {
    if env::var("CGWARDEN_TEST_EFFORT").is_ok_and(|effort| effort == "full") { full } else { few }
}

/// The same for a round that takes seconds. Only the main kernel gets all of `full`, and the others a tenth.
pub fn slow_repetitions(few: usize, full: usize) -> usize {
    repetitions(few, if machine().kernel == (6, 12) { full } else { few.max(full / 10) })
}

impl Machine {
    fn inspect() -> Self {
        let boot_options = fs::read_to_string("/proc/cmdline").expect("/proc is mounted");
        let is_guest = boot_options.contains("CGWARDEN_GUEST_LAYOUT=");
        assert!(
            is_guest || env::var_os("CGWARDEN_TEST_NATIVE").is_some(),
            "these tests change cgroups and kill processes; run them with `cargo xtask test`"
        );

        let mut hierarchies = mounted_hierarchies();
        hierarchies.retain(|hierarchy| is_guest || hierarchy.unified);
        assert!(!hierarchies.is_empty(), "the native tests need a cgroup2 mount");
        let unified = hierarchies.iter().filter(|hierarchy| hierarchy.unified).count();
        let layout = match unified {
            0 => Layout::V1,
            _ if unified == hierarchies.len() => Layout::V2,
            _ => Layout::Hybrid,
        };
        Self { kernel: kernel_version(), layout, hierarchies, is_guest }
    }

    /// The hierarchy that serves `controller`: its own on v1, or else the unified one, or else
    /// the one that counts CPU time.
    pub fn hierarchy(&self, controller: &str) -> &Hierarchy {
        let v1 = |name| self.hierarchies.iter().find(|hierarchy| hierarchy.has_v1(name));
        v1(controller)
            .or_else(|| self.hierarchies.iter().find(|hierarchy| hierarchy.unified))
            .or_else(|| v1("cpuacct"))
            .expect("every layout counts CPU time")
    }

    /// Panics on a host, where `what` is not ours to do.
    #[track_caller]
    pub fn require_guest(&self, what: &str) {
        assert!(self.is_guest, "only a guest test may {what}");
    }
}

fn mounted_hierarchies() -> Vec<Hierarchy> {
    let mounts = fs::read_to_string("/proc/self/mounts").expect("/proc is mounted");
    let hierarchy = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, mount, kind @ ("cgroup" | "cgroup2"), options, ..] => Some(Hierarchy {
            mount: mount.into(),
            unified: kind == "cgroup2",
            options: options.split(',').map(Into::into).collect(),
        }),
        _ => None,
    };
    mounts.lines().filter_map(hierarchy).collect()
}

fn kernel_version() -> (u32, u32) {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
    numbers.next().zip(numbers.next()).expect("a kernel release starts with two numbers")
}

/// Keeps a guest's second CPU offline until what it returns is dropped.
pub fn keep_to_one_cpu() -> impl Drop {
    struct Unplugged;

    impl Drop for Unplugged {
        fn drop(&mut self) {
            std::fs::write(SECOND_CPU, "1").expect("a guest's CPUs can be switched");
        }
    }

    const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";
    assert!(machine().is_guest);
    std::fs::write(SECOND_CPU, "0").expect("a guest's CPUs can be switched");
    Unplugged
}
