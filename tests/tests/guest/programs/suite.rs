//! Real programs, each with a round of work that is always the same.

use std::process::Command;
use std::time::{Duration, Instant};

use cgwarden_tests::{Cgroup, Process, command, poll_for, run};

use crate::owned::Owned;

/// In its texts, `{dir}` and `{port}` stand for those of a [`Site`].
pub struct Program {
    server: Option<Server>,
    /// A shell script. It runs in the container, unless it is the client of a server.
    round: &'static str,
}

struct Server {
    line: &'static str,
    /// Succeeds once it serves.
    probe: &'static str,
}

/// Holds 160 MB, and has some of that copied on write while it saves.
pub const REDIS: Program = Program {
    server: Some(Server {
        line: "redis-server --dir {dir} --port {port} --save '' --rdbcompression no \
               --rdbchecksum no --enable-debug-command yes",
        probe: "redis-cli -p {port} ping",
    }),
    round: r#"
        redis-cli -p {port} debug populate 40000 key 4000
        redis-cli -p {port} bgsave
        redis-benchmark -p {port} -q -n 4000 -P 20 -c 4 -r 40000 eval \
            'return redis.call("setrange", "key:" .. tonumber(ARGV[1]), 0, "x")' 0 __rand_int__
        until redis-cli -p {port} info persistence | grep -q bgsave_in_progress:0; do
            sleep 0.1
        done
        redis-cli -p {port} info persistence | grep -q last_bgsave_status:ok"#,
};

/// Has 120 MB of data, most of which it leaves to the page cache. A report scans it now and then.
pub const POSTGRESQL: Program = Program {
    server: Some(Server {
        line: "setpriv --reuid=postgres --regid=postgres --clear-groups \
               /usr/lib/postgresql/17/bin/postgres -D {dir}/postgres -k {dir}/postgres",
        probe: "/usr/lib/postgresql/17/bin/pg_isready -h {dir}/postgres",
    }),
    round: "
        export PATH=/usr/lib/postgresql/17/bin PGHOST={dir}/postgres PGUSER=postgres
        for _ in 1 2 3; do
            pgbench --no-vacuum -M prepared -c 2 -t 300 -b select-only@19 -b simple-update@1
            psql -c 'select count(*) from pgbench_accounts where abalance > 0'
        done",
};

pub const NGINX: Program = Program {
    server: Some(Server {
        line: "nginx -c {dir}/nginx.conf",
        probe: "workload connect --port {port} --count 1",
    }),
    round: "workload connect --port {port} --count 20000",
};

pub const JVM: Program = Program::job("java -Xmx300m -XX:+UseSerialGC -cp {dir} Churn");
pub const PYTHON: Program =
    Program::job(r#"python3 -c 'held = [b"x" * 100_000 for _ in range(2_500)]'"#);
pub const SORT: Program = Program::job("sort -S 200M -o /dev/null {dir}/lines");
pub const XZ: Program = Program::job("head -c 16M {dir}/lines | xz -9 -T1 >/dev/null");

/// Passes 240 MB through the page cache, and needs none of it again.
pub const COPY: Program = Program::job(
    "dd if={dir}/lines iflag=nocache count=0
     dd if={dir}/lines of=/data/copy-$$ bs=1M conv=fsync
     rm /data/copy-$$",
);

pub const ALL: [(&str, &Program); 8] = [
    ("redis", &REDIS),
    ("postgresql", &POSTGRESQL),
    ("nginx", &NGINX),
    ("jvm", &JVM),
    ("python", &PYTHON),
    ("sort", &SORT),
    ("xz", &XZ),
    ("copy", &COPY),
];

/// What a program runs in.
pub trait Container {
    fn cgroup(&self) -> &Cgroup;
    fn shell(&self, script: &str) -> Command;
}

impl Container for Cgroup {
    fn cgroup(&self) -> &Cgroup {
        self
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = self.command("sh -ec");
        shell.arg(script);
        shell
    }
}

impl Container for Owned {
    fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    fn shell(&self, script: &str) -> Command {
        self.command(&format!("set -e\n{script}"))
    }
}

/// Where a program keeps its files and listens.
#[derive(Clone, Copy)]
pub struct Site {
    dir: &'static str,
    port: u16,
}

impl Site {
    pub const FIRST: Self = Self { dir: "/srv", port: 8080 };

    /// Makes one that shares no file with the first, and so no cache.
    pub fn second() -> Self {
        run("sh -ec 'rm -rf /twin; cp -a /srv /twin; sed -i s/8080/8081/ /twin/nginx.conf; sync'")
            .succeeds();
        Self { dir: "/twin", port: 8081 }
    }

    fn fill(self, text: &str) -> String {
        text.replace("{dir}", self.dir).replace("{port}", &self.port.to_string())
    }
}

pub struct Running<'a> {
    program: &'a Program,
    container: &'a dyn Container,
    site: Site,
    _server: Option<Process>,
}

impl Program {
    const fn job(round: &'static str) -> Self {
        Self { server: None, round }
    }

    pub fn start<'a>(&'a self, container: &'a dyn Container, site: Site) -> Running<'a> {
        let server = self.server.as_ref().map(|Server { line, probe }| {
            let mut server = Process::spawn(container.shell(&format!("exec {}", site.fill(line))));
            server.wait_until("it serves", |_| run(&site.fill(probe)).status == 0);
            server
        });
        Running { program: self, container, site, _server: server }
    }
}

impl Running<'_> {
    /// Does a round, in which nothing may fail or be killed.
    pub fn round(&self) -> Duration {
        let (script, mut client) = (self.site.fill(self.program.round), command("sh -ec"));
        client.arg(&script);
        let shell =
            if self.program.server.is_some() { client } else { self.container.shell(&script) };
        let (began, mut round) = (Instant::now(), Process::spawn(shell));
        let is_over = || (!round.is_running()).then_some(());
        poll_for(Duration::from_secs(200), Duration::from_millis(10), is_over);
        let took = began.elapsed();
        round.wait().succeeds();
        assert_eq!(self.container.cgroup().oom_kills(), 0);
        took
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.container.cgroup().kill();
        // It would take a server that has not been reaped yet for a living one.
        let leftovers = "postgres/postmaster.pid postgres/.s.PGSQL.5432.lock dump.rdb";
        run(&format!("env -C {} rm -f {leftovers}", self.site.dir));
    }
}
