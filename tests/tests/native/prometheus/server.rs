//! A real Prometheus on the loopback, with a past that is made up.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::net::TcpListener;
use std::time::Duration;

use cgwarden_tests::{Process, command, fetch, poll_for, run};
use tempfile::TempDir;

pub const HOUR: i64 = 3_600;

pub struct Prometheus {
    pub address: String,
    process: Option<Process>,
    dir: TempDir,
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

impl Prometheus {
    pub fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
        let dir = tempfile::tempdir().expect("there is room");
        fs::write(dir.path().join("prometheus.yml"), "").expect("there is room");
        Self { address: port.expect("a port is free").to_string(), process: None, dir }
    }

    pub fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    fn finish(line: &str) {
        let mut process = Process::spawn(command(line));
        let is_over = || (!process.is_running()).then_some(());
        poll_for(Duration::from_secs(600), Duration::from_millis(200), is_over);
        process.wait().succeeds();
    }

    /// Stores lines of OpenMetrics.
    pub fn load(&self, lines: impl Iterator<Item = String>) {
        let [path, data] = ["past", "data"].map(|it| self.path(it));
        let mut file = BufWriter::new(File::create(&path).expect("there is room"));
        lines.chain(["# EOF".into()]).for_each(|it| writeln!(file, "{it}").expect("there is room"));
        drop(file);
        Self::finish(&format!(
            "promtool tsdb create-blocks-from --max-block-duration 54h openmetrics {path} {data}"
        ));
    }

    /// Stores what the recording rules would have made of its past.
    pub fn apply_rules(&mut self, since: i64) {
        self.start("");
        let (address, data) = (&self.address, self.path("data"));
        Self::finish(&format!(
            "promtool tsdb create-blocks-from --max-block-duration 54h rules --url http://{address} \
             --start {since} --end {} --output-dir {data} '{}/rules.yml'",
            now(),
            super::DEPLOY
        ));
    }

    /// Starts it anew. Behind TLS it is ready once it says so.
    pub fn start(&mut self, flags: &str) {
        self.process = None;
        let [config, data] = ["prometheus.yml", "data"].map(|it| self.path(it));
        let mut process = Process::spawn(command(&format!(
            "prometheus --config.file {config} --storage.tsdb.path {data} \
             --storage.tsdb.retention.time 30d --web.listen-address {} {flags}",
            self.address
        )));
        process.wait_until("it is ready", |it| it.stderr().contains("Server is ready"));
        assert!(fetch(&self.address, "/-/ready").is_some());
        self.process = Some(process);
    }

    /// Restarts it behind TLS, and returns the path of its certificate.
    pub fn start_with_tls(&mut self) -> String {
        let [key, certificate, web] = ["key.pem", "ca.pem", "web.yml"].map(|it| self.path(it));
        run(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout {key} -out {certificate} -subj /CN=it \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        ))
        .succeeds();
        let config = format!("tls_server_config: {{ cert_file: {certificate}, key_file: {key} }}");
        fs::write(&web, config).expect("there is room");
        self.start(&format!("--web.config.file {web}"));
        certificate
    }
}
