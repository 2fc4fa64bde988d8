//! Units under a real systemd, checked against both `systemctl show` and the kernel's files.

mod failures;
mod lasting;
mod members;
mod names;
mod package;
mod rescue;
mod resize;

use std::process;

use cgwarden_tests::{Cgroup, MIB, Output, cgwarden, eventually, run};

/// A transient service in `test.slice`, which is stopped after each test.
struct Service {
    name: String,
    cgroup: Cgroup,
}

impl Service {
    /// Starts one with these arguments of `systemd-run`.
    fn start(arguments: &str) -> Self {
        let name = format!("job{}.service", process::id());
        run(&format!("systemd-run --slice=test --unit={name} --service-type=exec {arguments}"))
            .succeeds();
        Self { cgroup: Cgroup::at(&format!("/test.slice/{name}")), name }
    }

    /// Starts a workload, and waits until it is ready.
    fn workload(arguments: &str) -> Self {
        let service =
            Self::start(&format!("-p StandardOutput=file:/tmp/said workload {arguments}"));
        let said = || std::fs::read_to_string("/tmp/said").unwrap_or_default();
        eventually("the workload is ready", || said().contains("ready"));
        service
    }

    fn resize(&self, flags: &str) -> Output {
        cgwarden(&format!("resize {} {flags}", self.cgroup))
    }

    fn show(&self, property: &str) -> String {
        let shown = run(&format!("systemctl show --value -p {property} {}", self.name));
        shown.succeeds().stdout.trim().to_owned()
    }

    /// The limits in its files, in millicores and mebibytes. Without a controller there is none.
    fn limits(&self) -> (Option<u128>, Option<u64>) {
        let has = |files: [&str; 2]| files.iter().any(|file| self.cgroup.file(file).exists());
        let cpu = has(["cpu.max", "cpu.cfs_quota_us"]).then(|| self.cgroup.cpu_limit()).flatten();
        (cpu.map(|limit| limit.millicores()), self.cgroup.memory_limit().map(|bytes| bytes / MIB))
    }
}

fn reload() {
    run("systemctl daemon-reload").succeeds();
}
