//! Each way of being slowed or killed, with what `why` should say of it.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use cgwarden_tests::{Cgroup, Daemon, MIB, Signal, eventually, node, run};
use fastrand::Rng;

use crate::why::{await_probe, on_cpu, record_for};

/// For the stage of the brake.
pub const RULE: &str =
    "[[rule]]\nmatch = '/*/scaled'\nlimits.memory = '64Mi'\nautoscale.max.memory = '512Mi'";

/// The stages run on the second CPU, and leave the first to bystanders.
const CPU: usize = 1;

const COMPRESSOR: &str = "sh -c 'exec gzip </dev/zero >/dev/null'";
const HASHER: &str = "sha256sum /dev/zero";

pub struct Set<'a> {
    pub daemon: &'a mut Daemon,
    pub top: &'a Cgroup,
    pub rng: &'a mut Rng,
}

#[derive(Debug)]
pub struct Truth {
    pub victim: String,
    pub cause: &'static str,
    pub culprit: String,
    pub shape: Option<&'static str>,
    /// Whose quota, limit or brake it was.
    pub limiting: Option<String>,
}

pub type Stage = fn(&mut Set) -> Truth;

pub const ALL: [Stage; 10] =
    [neighbour, quota, threads, thrashing, brake, disk, leak, spike, parent, node_runs_out];

fn truth(victim: &Cgroup, cause: &'static str, culprit: &Cgroup) -> Truth {
    Truth {
        victim: victim.to_string(),
        cause,
        culprit: culprit.to_string(),
        shape: None,
        limiting: None,
    }
}

fn its_own(victim: &Cgroup, cause: &'static str) -> Truth {
    Truth { limiting: Some(victim.to_string()), ..truth(victim, cause, victim) }
}

fn await_kill(cgroup: &Cgroup) {
    eventually("the OOM killer has struck", || cgroup.oom_kills() > 0);
    record_for(1);
}

pub fn neighbour(Set { top, rng, .. }: &mut Set) -> Truth {
    let [victim, noisy, far] = ["victim", "noisy", "far"].map(|it| top.child(it));
    noisy.write("cpu.weight", rng.u32(100..400));
    let _all =
        [on_cpu(CPU, &victim, HASHER), on_cpu(CPU, &noisy, COMPRESSOR), on_cpu(0, &far, HASHER)];
    await_probe();
    record_for(8);
    truth(&victim, "cpu_contention", &noisy)
}

pub fn quota(Set { top, rng, .. }: &mut Set) -> Truth {
    let victim = top.child("victim");
    victim.write("cpu.max", rng.u32(5_000..35_000));
    let _work = on_cpu(CPU, &victim, COMPRESSOR);
    record_for(7);
    its_own(&victim, "cpu_quota")
}

pub fn threads(Set { top, rng, .. }: &mut Set) -> Truth {
    let victim = top.child("victim");
    let _work = on_cpu(CPU, &victim, &format!("workload threads --count {}", rng.u32(2..12)));
    await_probe();
    record_for(6);
    truth(&victim, "cpu_contention", &victim)
}

pub fn thrashing(Set { top, rng, .. }: &mut Set) -> Truth {
    let (victim, mib) = (top.child("victim"), rng.u64(12..24));
    run(&format!("dd if=/dev/zero of=/data/hot bs=1M count={} oflag=direct", 2 * mib)).succeeds();
    victim.set_memory_limit(mib * MIB);
    let _work = on_cpu(CPU, &victim, "sh -c 'while cat /data/hot; do :; done >/dev/null'");
    record_for(10);
    its_own(&victim, "memory_thrashing")
}

/// The daemon is too slow to raise the limit.
pub fn brake(Set { top, rng, daemon }: &mut Set) -> Truth {
    let victim = top.child("scaled");
    eventually("it has a brake", || victim.read("memory.high") != "max");
    record_for(3);
    daemon.signal(Signal::STOP);
    let work = on_cpu(CPU, &victim, &format!("workload hold --mib {}", rng.u32(80..160)));
    eventually("it has been held back", || stalled(&victim) > Duration::from_millis(1_300));
    daemon.signal(Signal::CONT);
    let _work = work.ready();
    record_for(2);
    its_own(&victim, "memory_brake")
}

fn stalled(cgroup: &Cgroup) -> Duration {
    let pressure = cgroup.read("memory.pressure");
    Duration::from_micros(
        pressure.lines().next().unwrap().rsplit('=').next().unwrap().parse().unwrap(),
    )
}

/// A bound on what they write together stands in for a slow disk, since the guest's is the host's memory.
pub fn disk(Set { top, rng, .. }: &mut Set) -> Truth {
    let both = top.child("disk");
    for cgroup in [&Cgroup::at("/"), top, &both] {
        cgroup.write("cgroup.subtree_control", "+io");
    }
    let device = fs::read_to_string("/sys/block/nvme0n1/dev").unwrap();
    both.write("io.max", format!("{} wbps={}", device.trim(), rng.u64(2..6) * MIB));
    let [victim, writer] = ["victim", "writer"].map(|it| both.child(it));
    let dd = |file, size| format!("dd if=/dev/zero of=/data/{file} bs={size} oflag=direct");
    let _both = [on_cpu(CPU, &victim, &dd("log", "4k")), on_cpu(CPU, &writer, &dd("bulk", "4M"))];
    record_for(7);
    truth(&victim, "io_wait", &writer)
}

pub fn leak(Set { top, rng, .. }: &mut Set) -> Truth {
    let (victim, mib) = (top.child("victim"), rng.u64(32..96));
    victim.set_memory_limit(mib * MIB);
    let _work =
        on_cpu(CPU, &victim, &format!("workload grow --mib 999 --every {}ms", 25_000 / mib));
    await_kill(&victim);
    Truth { shape: Some("leak"), ..its_own(&victim, "oom_kill") }
}

pub fn spike(Set { top, rng, .. }: &mut Set) -> Truth {
    let (victim, mib) = (top.child("victim"), rng.u64(48..128));
    victim.set_memory_limit(mib * MIB);
    let _base = victim.start(&format!("workload hold --mib {}", rng.u64(4..mib / 3)));
    sleep(Duration::from_secs(rng.u64(2..14)));
    let _burst = on_cpu(CPU, &victim, "tail /dev/zero");
    await_kill(&victim);
    Truth { shape: Some("spike"), ..its_own(&victim, "oom_kill") }
}

/// One that is small and still, and that the OOM killer prefers.
fn kill_bystander(above: &Cgroup, mib: u64) -> Truth {
    let [victim, hog] = ["victim", "hog"].map(|it| above.child(it));
    let bystander = victim.start(&format!("workload hold --mib {mib}"));
    fs::write(format!("/proc/{}/oom_score_adj", bystander.pid()), "1000").unwrap();
    record_for(2);
    let work = on_cpu(CPU, &hog, "tail /dev/zero");
    eventually("the OOM killer has struck", || victim.oom_kills() > 0);
    drop(work);
    record_for(1);
    Truth { shape: Some("spike"), ..truth(&victim, "oom_kill", &hog) }
}

pub fn parent(Set { top, rng, .. }: &mut Set) -> Truth {
    let parent = top.child("parent");
    parent.set_memory_limit(rng.u64(80..160) * MIB);
    Truth { limiting: Some(parent.to_string()), ..kill_bystander(&parent, rng.u64(8..32)) }
}

pub fn node_runs_out(Set { top, rng, .. }: &mut Set) -> Truth {
    node::leave_available(rng.u64(200..300));
    let truth = kill_bystander(top, rng.u64(8..48));
    fs::write("/proc/sys/vm/nr_hugepages", "0").unwrap();
    truth
}
