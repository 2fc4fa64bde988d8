//! Boots a guest and follows its jobs.
//!
//! The first serial port is the kernel's console, and goes to a file. The second carries only the
//! report of the guest's `supervisor`: `out TEXT` for each line that a job prints, then
//! `exit STATUS` or `timeout`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use xshell::cmd;

use super::{Ending, Event, Guest, Job, Tools};
use crate::architecture::Architecture::{Amd64, Arm64};
use crate::rootfs::RootFs;
use crate::workspace::{self, Binaries};

/// How far past a job's deadline the guest may be silent: time to boot, clean up or power off.
const GRACE: Duration = Duration::from_secs(120);

/// An oops panics, and a panic ends QEMU. The timer checks would misfire on a busy host. A program
/// that loads at the same address each time is translated only once.
pub const KERNEL_OPTIONS: &str = "quiet oops=panic panic=-1 mitigations=off \
    no_timer_check tsc=reliable norandmaps";

const SYSTEMD_ON_V1: &str =
    "systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1";

/// One life of a guest.
pub struct Boot<'a> {
    /// The guest.
    pub guest: &'a Guest,
    /// An image to boot in place of the guest's own.
    pub kernel: Option<&'a Path>,
    /// The programs to put on its `PATH`.
    pub binaries: &'a Binaries,
    /// Further files, by path.
    pub files: &'a [(&'a str, &'a [u8])],
    /// What to run.
    pub jobs: &'a [Job],
}

impl Boot<'_> {
    /// Runs the jobs. It fails, with the kernel's console, if the guest does not see them through.
    pub fn run(&self, on_event: impl FnMut(Event)) -> Result<()> {
        let tools = Tools::get(self.guest.kernel.architecture)?;
        let dir = tempfile::Builder::new().prefix("cgwarden-guest-").tempdir()?;
        let dir = dir.path();
        self.root_file_system(&tools)?.write_cpio(&dir.join("initramfs"))?;

        let mut qemu = Qemu(self.command(&tools, dir)?.spawn().context("cannot start QEMU")?);
        let outcome = self.follow(&qemu.report()?, on_event);
        drop(qemu);

        let console = fs::read(dir.join("console")).unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        let outcome = match outcome {
            _ if console.contains("Kernel panic") => Err(anyhow!("the kernel panicked")),
            outcome => outcome,
        };
        outcome.map_err(|error| anyhow!("{error:#}. The kernel's console:\n{console}"))
    }

    fn root_file_system(&self, tools: &Tools) -> Result<RootFs> {
        let mut root = RootFs::default();
        root.add("/init", include_str!("../../guest/init.sh"));
        if self.guest.root.is_some() {
            root.add("/supervisor.service", include_str!("../../guest/supervisor.service"));
        }
        if tools.architecture == Arm64 {
            root.add_arm64_libraries()?;
        }
        if self.kernel.is_none() {
            for module in self.guest.kernel.modules()? {
                let name = module.file_name().unwrap_or_default().display();
                root.add(&format!("/modules/{name}"), fs::read(&module)?);
            }
        }
        root.add_program("busybox", &tools.busybox)?;
        for name in ["cgwarden", "workload", "supervisor"] {
            root.add_program(name, self.binaries.get(name)?)?;
        }
        root.add_program("guest-tests", self.binaries.get("guest")?)?;
        for &(path, contents) in self.files {
            root.add(path, contents);
        }
        let line = |job: &Job| format!("{} {}\n", job.deadline.as_secs(), job.command);
        root.add("/jobs", self.jobs.iter().map(line).collect::<String>());
        Ok(root)
    }

    /// QEMU's options for the disk: systemd's root, whose changes are thrown away, or an empty one.
    fn disk(&self, tools: &Tools, dir: &Path) -> Result<&'static str> {
        if let Some(root) = self.guest.root {
            std::os::unix::fs::symlink(root.image()?, dir.join("data"))?;
            return Ok("snapshot=on");
        }
        let (sh, mkfs) = (workspace::shell()?, &tools.mkfs);
        File::create(dir.join("data"))?.set_len(2 << 30)?;
        cmd!(sh, "{mkfs} -q {dir}/data").quiet().run()?;
        Ok("cache=unsafe")
    }

    fn command(&self, tools: &Tools, dir: &Path) -> Result<Command> {
        let kernel = match self.kernel {
            Some(image) => fs::canonicalize(image)
                .with_context(|| format!("cannot find the kernel {}", image.display()))?,
            None => self.guest.kernel.image()?,
        };
        let disk = self.disk(tools, dir)?;
        let Guest { layout, root, options, .. } = self.guest;
        let systemd = if root.is_some() && *layout != "v2" { SYSTEMD_ON_V1 } else { "" };
        let mut qemu = tools.machine(2048);
        qemu.args(["-smp", &format!("2,maxcpus={}", self.guest.possible_cpus)]);
        // The board for arm64 has one port of its own.
        let (report, ports): (&[_], _) = match tools.architecture {
            Amd64 => (&["-serial", "stdio"], "console=ttyS0 CGWARDEN_GUEST_PORT=ttyS1"),
            Arm64 => (
                &["-chardev", "stdio,id=report", "-device", "pci-serial,chardev=report"],
                "console=ttyAMA0 CGWARDEN_GUEST_PORT=ttyS0",
            ),
        };
        qemu.current_dir(dir)
            .args(report)
            .args(["-drive", &format!("id=data,file=data,format=raw,if=none,{disk}")])
            .args(["-device", "nvme,drive=data,serial=data"])
            .args(["-initrd", "initramfs", "-kernel"])
            .arg(kernel)
            .arg("-append")
            .arg(format!(
                "{KERNEL_OPTIONS} {options} {systemd} {ports} CGWARDEN_GUEST_LAYOUT={layout}"
            ))
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        Ok(qemu)
    }

    fn follow(&self, report: &Receiver<String>, mut on_event: impl FnMut(Event)) -> Result<()> {
        for job in self.jobs {
            let limit = Instant::now() + job.deadline + GRACE;
            let ending = loop {
                let line = match report.recv_timeout(limit.duration_since(Instant::now())) {
                    Ok(line) => line,
                    Err(RecvTimeoutError::Timeout) => bail!("the guest hung"),
                    Err(RecvTimeoutError::Disconnected) => bail!("the guest gave no verdict"),
                };
                match line.split_once(' ').unwrap_or((&line, "")) {
                    ("out", text) => on_event(Event::Output(text.to_owned())),
                    ("exit", status) => break Ending::Exited(status.parse()?),
                    ("timeout", _) => break Ending::TimedOut,
                    _ => bail!("the guest's report is garbled: {line:?}"),
                }
            };
            on_event(Event::Ended(ending));
        }
        let powered_off = report.recv_timeout(GRACE) == Err(RecvTimeoutError::Disconnected);
        ensure!(powered_off, "the guest did not power off");
        Ok(())
    }
}

impl Tools {
    /// QEMU with two CPUs, so many MiB, and the kernel's console in the file `console`.
    pub fn machine(&self, memory: u32) -> Command {
        // With a thread for each CPU, an emulated kernel dies when it patches its own text. On a
        // later model it copies memory with `rep movsb`, which is emulated a byte at a time.
        // QEMU 7.2's `cmpxchg16b` can leak an operand into the flags, which corrupts the slabs.
        let (board, accelerator, model) = match self.architecture {
            Amd64 if has_kvm() => ("pc", "kvm", "max"),
            Amd64 => ("pc", "tcg,thread=single", "Westmere,+rdrand,-cx16"),
            Arm64 => ("virt", "tcg,thread=single", "neoverse-n1"),
        };
        let mut qemu = Command::new(&self.qemu);
        qemu.args(["-machine", board, "-accel", accelerator, "-cpu", model])
            .args(["-smp", "2", "-m", &memory.to_string()])
            .args(["-nodefaults", "-display", "none", "-no-reboot", "-serial", "file:console"]);
        qemu
    }
}

/// `/dev/kvm` can exist on a machine whose CPU cannot back it.
fn has_kvm() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

/// A QEMU process that does not outlive its handle.
struct Qemu(Child);

impl Qemu {
    /// The lines from the second serial port.
    fn report(&mut self) -> Result<Receiver<String>> {
        let port = BufReader::new(self.0.stdout.take().context("QEMU's output is taken")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || port.lines().map_while(Result::ok).try_for_each(|l| sender.send(l)));
        Ok(lines)
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
