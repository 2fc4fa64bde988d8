use cgwarden_common::model::{Arrivals, Cpu, Memory};

use super::*;
use crate::kernel::processes::{Process, ProcessId};

const MS: u64 = 1_000_000;
const KERNEL: Kernel = Kernel { tick: Nanos(10 * MS), traces_real_time: false };

/// A look at a cgroup that stands still, by what eBPF and the files say of its CPU time.
fn look(ebpf: u64, files: u64) -> Look {
    let files = Files { cpu: Some(Nanos(files)), memory: None };
    let mut subject = Readings::default();
    subject.cpu = Some(Cpu {
        arrivals: Some(Arrivals { forks: 0, moves: 0 }),
        ..Cpu::new(Nanos(ebpf), Source::Ebpf)
    });
    Look { brackets: [Bracket { before: files, subject, after: files }; 2], processes: None }
}

impl Look {
    fn with(mut self, change: impl Fn(&mut Bracket)) -> Self {
        self.brackets.iter_mut().for_each(change);
        self
    }

    fn with_cpu(self, change: impl Fn(&mut Cpu)) -> Self {
        self.with(|bracket| change(bracket.subject.cpu.as_mut().unwrap()))
    }

    fn with_memory(self, before: u64, ebpf: u64, after: u64) -> Self {
        let (working_set, peak, window_peak, limit, oom_kills) = Default::default();
        let memory = Memory {
            usage: Bytes(ebpf),
            working_set,
            peak,
            window_peak,
            limit,
            oom_kills,
            source: Source::Ebpf,
        };
        self.with(|bracket| {
            bracket.subject.memory = Some(memory);
            (bracket.before.memory, bracket.after.memory) =
                (Some(Bytes(before)), Some(Bytes(after)));
        })
    }

    /// Adds a process with its start time, its own time and its reaped children's.
    fn with_process(mut self, start_ticks: u64, own: u64, reaped: u64) -> Self {
        let id = ProcessId { pid: 7, start_ticks };
        let process =
            Process { id, user_time: Nanos(own), reaped_time: Nanos(reaped), ..Process::default() };
        self.processes.get_or_insert_default().by_id.insert(id, process);
        self
    }
}

fn judge(start: Look, end: Look) -> Report {
    Report::new(CgroupPath::root(), 2, &start, &end, KERNEL)
}

#[test]
fn the_hook_can_fault_what_the_totals_hide_unless_it_may_be_blind() {
    let verdict = |counted, traces_real_time| {
        let mut report = judge(look(0, 0), look(9 * MS, 9 * MS));
        report.hear_hook(
            &look(0, 0),
            &look(counted * MS, 9 * MS),
            Kernel { traces_real_time, ..KERNEL },
        );
        report.verdict == Verdict::Agree
    };
    let cases = [(9, true), (7, true), (7, false), (11, false)];
    assert_eq!(cases.map(|(counted, traces)| verdict(counted, traces)), [true, false, true, false]);
}

#[test]
fn only_growth_is_judged_and_to_the_microsecond() {
    assert_eq!(judge(look(0, 9_000), look(5_999, 14_000)).verdict, Verdict::Agree);
    assert_eq!(judge(look(0, 9_000), look(5_000, 15_000)).verdict, Verdict::Disagree);
    assert_eq!(judge(look(0, 9_000), look(6_000, 14_000)).verdict, Verdict::Disagree);
}

#[test]
fn a_busy_cgroup_agrees_while_it_is_within_its_bracket() {
    let end = look(50 * MS, 49 * MS).with(|bracket| bracket.after.cpu = Some(Nanos(53 * MS)));
    assert_eq!(judge(look(0, 0), end).verdict, Verdict::Agree);
}

#[test]
fn missed_time_names_its_likely_cause() {
    let report = judge(look(0, 0), look(76 * MS, 971 * MS));
    assert!(report.faults().any(|fault| fault.contains("895ms") && fault.contains("SCHED_FIFO")));
}

#[test]
fn the_files_do_not_vouch_for_themselves() {
    let from_files = |time| {
        look(time, time).with_cpu(|cpu| cpu.source = Source::Cgroupfs).with_process(1, time, 0)
    };
    assert_eq!(judge(from_files(0), from_files(50 * MS)).verdict, Verdict::SameSource);
}

#[test]
fn memory_is_faulted_only_when_the_file_stands_still() {
    let verdict = |end: Look| judge(look(0, 0), end).memory.unwrap().verdict;
    assert_eq!(verdict(look(0, 0).with_memory(8192, 8192, 8192)), Verdict::Agree);
    assert_eq!(verdict(look(0, 0).with_memory(8192, 4096, 8192)), Verdict::Disagree);
    assert_eq!(verdict(look(0, 0).with_memory(8192, 4096, 12288)), Verdict::Inconclusive);
}

fn against_procfs(cgroup_ms: u64, process_ms: u64, forks: u64, moves: u64) -> Verdict {
    let end = look(cgroup_ms * MS, cgroup_ms * MS)
        .with_cpu(|cpu| cpu.arrivals = Some(Arrivals { forks, moves }));
    judge(look(0, 0).with_process(1, 0, 0), end.with_process(1, process_ms * MS, 9_000 * MS))
        .procfs
        .unwrap()
        .verdict
}

#[test]
fn steady_processes_must_match_within_ticks_whatever_they_reaped() {
    assert_eq!(against_procfs(500, 480, 0, 0), Verdict::Agree);
    assert_eq!(against_procfs(500, 520, 0, 0), Verdict::Agree);
    assert_eq!(against_procfs(500, 470, 0, 0), Verdict::Disagree);
    assert_eq!(against_procfs(500, 530, 0, 0), Verdict::Disagree);
}

#[test]
fn with_churn_the_cgroup_may_be_above_its_processes_but_not_below() {
    assert_eq!(against_procfs(500, 100, 3, 0), Verdict::Agree);
    assert_eq!(against_procfs(100, 500, 3, 0), Verdict::Disagree);
    assert_eq!(against_procfs(100, 500, 0, 1), Verdict::Inconclusive);
}

#[test]
fn a_reused_pid_is_another_process() {
    let report = judge(look(0, 0).with_process(1, 0, 0), look(0, 0).with_process(2, 900 * MS, 0));
    assert!(report.procfs.is_none());
}

#[test]
fn only_a_fault_against_the_cpu_files_is_beyond_doubt() {
    assert!(!judge(look(0, 0), look(0, 0)).is_doubtful());
    assert!(!judge(look(0, 0), look(0, 900 * MS)).is_doubtful());
    assert!(judge(look(0, 0), look(0, 0).with_memory(8192, 4096, 8192)).is_doubtful());
}

#[test]
fn cpu_time_on_the_files_is_never_ok_and_its_move_there_is_a_fault() {
    let on_files = look(0, 0).with_cpu(|cpu| cpu.source = Source::Cgroupfs).with_memory(1, 1, 1);
    let [then, now] = [&look(0, 0), &on_files].map(|look| look.brackets[0].subject);
    let mut report = judge(on_files.clone(), on_files);

    report.fault_moves(&now, &now);
    assert_eq!(report.verdict, Verdict::SameSource);
    assert_eq!(Vec::from_iter(report.unchecked()), ["CPU time"]);

    report.fault_moves(&then, &now);
    assert_eq!(report.verdict, Verdict::Disagree);
    assert!(!report.is_doubtful() && report.faults().any(|fault| fault.contains("drifted")));
}
