//! A unit or a container that runs whatever it is handed, and the engines for that.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use cgwarden_tests::{Cgroup, Layout, MIB, Output, Process, command, eventually, machine, run};

const MEDDLING_PAUSE: Duration = Duration::from_secs(1);

const IMAGE: &str = "localhost/base:1";

/// The guest's own programs and data, in an image that has nothing but links.
const MOUNTS: &str = "-v /usr:/usr:ro -v /etc:/etc -v /srv:/srv -v /data:/data -v /var/log:/var/log \
                      -v /var/lib/nginx:/var/lib/nginx";

/// Takes the name of a script from the pipe `$0`, and answers on that script's own pipe.
const SERVE: &str =
    r#"sh -c 'while read job; do (sh $job >$job.out 2>&1; echo $? >$job.status) & done <>$0'"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Systemd,
    /// With this cgroup driver.
    Docker(&'static str),
    Podman,
}

impl Owner {
    /// Starts its engine, which stays for the tests that follow.
    pub fn start(self) -> Self {
        match self {
            Self::Systemd => return self,
            Self::Docker(driver) => {
                // The kernel has none of the modules for a bridge or an overlay.
                let settings = serde_json::json!({
                    "exec-opts": [format!("native.cgroupdriver={driver}")], "storage-driver": "vfs",
                    "bridge": "none", "iptables": false, "ip6tables": false, "ip-forward": false,
                });
                let (file, settings) = ("/etc/docker/daemon.json", settings.to_string());
                if fs::read_to_string(file).ok().as_ref() != Some(&settings) {
                    fs::create_dir_all("/etc/docker").unwrap();
                    fs::write(file, settings).unwrap();
                    run("systemctl restart docker").succeeds();
                }
            }
            Self::Podman => _ = run("systemctl start podman.socket").succeeds(),
        }
        if self.ask(&format!("image inspect {IMAGE}")).status != 0 {
            let script = "cd $(mktemp -d); chmod 755 .; mkdir -m 1777 tmp run; ln -s usr/bin usr/lib usr/lib64 .; tar cf /tmp/base.tar .";
            run(&format!("sh -ec '{script}'")).succeeds();
            self.ask(&format!("import /tmp/base.tar {IMAGE}")).succeeds();
        }
        self
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Systemd => "systemctl",
            Self::Docker(_) => "docker",
            Self::Podman => "podman",
        }
    }

    fn slice(self) -> &'static str {
        match self {
            Self::Systemd => "test",
            Self::Docker(_) => "system",
            Self::Podman => "machine",
        }
    }

    pub fn ask(self, arguments: &str) -> Output {
        run(&format!("{} {arguments}", self.program()))
    }

    /// Runs a container.
    pub fn launch(self, flags: &str, line: &str) -> Output {
        self.ask(&format!("run --network host --log-driver none {MOUNTS} {flags} {IMAGE} {line}"))
            .succeeds()
    }

    /// The line of a rule that selects what is called `name`.
    pub fn selector(self, name: &str) -> String {
        format!("{} = '{name}'", if self == Self::Systemd { "unit" } else { "container" })
    }

    pub fn cgroup_of(self, id: &str) -> Cgroup {
        Cgroup::at(&match self {
            Self::Systemd => format!("/test.slice/{id}.service"),
            Self::Docker("systemd") => format!("/system.slice/docker-{id}.scope"),
            Self::Docker(_) => format!("/docker/{id}"),
            Self::Podman => format!("/machine.slice/libpod-{id}.scope"),
        })
    }
}

pub struct Owned {
    pub owner: Owner,
    pub name: String,
    pub id: String,
    pub cgroup: Cgroup,
}

impl Owned {
    /// `flags` are those of `systemd-run`, or of the engine's `run`.
    pub fn start(owner: Owner, name: &str, flags: &str) -> Self {
        let pipe = format!("/data/{name}.jobs");
        if !Path::new(&pipe).exists() {
            run(&format!("mkfifo {pipe}")).succeeds();
        }
        let id = if owner == Owner::Systemd {
            let flags =
                format!("--slice=test --unit={name} --collect -p OOMPolicy=continue {flags}");
            run(&format!("systemd-run --expand-environment=no {flags} {SERVE} {pipe}")).succeeds();
            name.to_owned()
        } else {
            let flags = format!("--detach --stop-timeout 0 --name {name} {flags}");
            owner.launch(&flags, &format!("{SERVE} {pipe}")).stdout.trim().to_owned()
        };
        Self { owner, name: name.to_owned(), cgroup: owner.cgroup_of(&id), id }
    }

    /// A command that has `line` run inside, and ends as that does.
    pub fn command(&self, line: &str) -> Command {
        static JOBS: AtomicU32 = AtomicU32::new(0);
        let job = format!("/data/job-{}", JOBS.fetch_add(1, Ordering::Relaxed));
        fs::write(&job, line).unwrap();
        let script =
            "mkfifo $0.status; echo $0 >$1; read status <$0.status; cat $0.out; exit $status";
        command(&format!("sh -c '{script}' {job} /data/{}.jobs", self.name))
    }

    pub fn run(&self, line: &str) -> Output {
        Process::spawn(self.command(line)).wait()
    }

    /// The memory limit that its owner says that it has.
    pub fn stated_limit(&self) -> u64 {
        let question = match self.owner {
            Owner::Systemd => "show --value -p MemoryMax",
            _ => "inspect --format {{.HostConfig.Memory}}",
        };
        self.owner
            .ask(&format!("{question} {}", self.name))
            .succeeds()
            .stdout
            .trim()
            .parse()
            .unwrap()
    }

    /// Waits until it is at rest with this limit, and a brake where there can be one.
    pub fn await_limit(&self, mib: u64) {
        eventually(&format!("it has {mib} MiB"), || {
            self.cgroup.memory_limit() == Some(mib * MIB)
                && (machine().layout != Layout::V2 || self.cgroup.read("memory.high") != "max")
        });
    }

    /// Takes 300 MiB at full speed from a size of 48, while others keep its owner busy.
    pub fn survives_bursts(&self, count: usize) {
        let (name, is_over) = (&self.name, AtomicBool::new(false));
        let update = match self.owner {
            Owner::Systemd => format!("systemctl set-property --runtime {name} TasksMax=900"),
            other => format!("{} update --pids-limit 900 {name}", other.program()),
        };
        let resizes =
            [2, 1].map(|cpus| format!("cgwarden resize {name} --limit cpu={cpus} --request cpu=1"));
        let reloads = [
            "systemctl daemon-reload".to_owned(),
            // systemd may put off its writes until another unit of the slice starts.
            format!("systemd-run --slice={} --wait true", self.owner.slice()),
        ];
        self.await_limit(48);
        let meddle = |lines: &[String]| {
            let rounds = lines.iter().cycle().take_while(|_| !is_over.load(Ordering::Relaxed));
            // Without a pause they would leave an emulated guest no time for the bursts.
            rounds.map(|line| insist(line)).inspect(|_| thread::sleep(MEDDLING_PAUSE)).count()
        };
        thread::scope(|scope| {
            let meddlers = [reloads.to_vec(), [&resizes[..], &[update]].concat()]
                .map(|it| scope.spawn(move || meddle(&it)));
            let bursts = scope.spawn(|| {
                for _ in 0..count {
                    self.await_limit(48);
                    self.run("workload spike --mib 300 --hold 1ms").succeeds();
                    insist(&format!("cgwarden resize {name} --set memory=48Mi"));
                }
            });
            let outcome = bursts.join();
            is_over.store(true, Ordering::Relaxed);
            let [reloads, updates] = meddlers.map(|it| it.join().unwrap());
            outcome.unwrap();
            println!("{count} bursts beside {} reloads and {updates} updates", reloads.div_ceil(2));
        });
        assert_eq!(self.cgroup.oom_kills(), 0);
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let verb = if self.owner == Owner::Systemd { "stop" } else { "rm --force" };
        self.owner.ask(&format!("{verb} {}", self.name));
    }
}

/// In an emulated guest, one reload can keep an owner from answering for longer than anyone waits.
fn insist(line: &str) {
    let mut attempts = std::iter::repeat_with(|| run(line)).take(5);
    let is_answered = |it: &Output| !it.stderr.contains("did not answer in time");
    attempts.find(is_answered).expect("its owner answers").succeeds();
}

/// A rule for memory from 48 MiB to 512.
pub fn burst_rule(owner: Owner, name: &str) -> String {
    format!(
        "[[rule]]\n{}\nlimits.memory = '48Mi'\nautoscale.max.memory = '512Mi'\n",
        owner.selector(name)
    )
}
