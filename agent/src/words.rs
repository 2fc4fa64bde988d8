//! How the commands and the live view put the same things into words.

use std::error::Error;
use std::time::Duration;

use cgwarden_common::maps::MAX_DEPTH;
use cgwarden_common::model::{
    Bytes, Health, Hook, Millicores, Nanos, Printable, Readings, Record, Resource, Resources,
};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use textwrap::core::display_width;

use crate::recording::{self, Millis, Period};

/// A bar of each height that a character can show.
pub const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn local_time(at: Timestamp) -> String {
    TimeZone::system().to_datetime(at).strftime("%F %T").to_string()
}

/// The local time, with its date unless that is today's.
pub fn moment(at: Millis) -> String {
    let (text, today) = (
        local_time(recording::time(at)),
        TimeZone::system().to_datetime(Timestamp::now()).strftime("%F ").to_string(),
    );
    text.trim_start_matches(&today).to_owned()
}

/// The same for both, with no date at the end that the beginning has.
pub fn ends(Period { from, to }: Period) -> [String; 2] {
    let [first, last] = [from, to].map(|it| local_time(recording::time(it)));
    let date = first.split_inclusive(' ').next().unwrap_or_default();
    last.strip_prefix(date)
        .map_or([first.clone(), last.clone()], |time| [moment(from), time.to_owned()])
}

pub fn period(period: Period) -> String {
    let [from, to] = ends(period);
    format!("from {from} to {to}")
}

/// Rounded, unlike a resource's own spelling: shares and readings are seldom round numbers.
pub fn amount(resource: &Resource, amount: u64) -> String {
    match resource {
        Resource::Cpu => Millicores(amount).to_string(),
        Resource::Memory => Bytes(amount).to_string(),
        _ => amount.to_string(),
    }
}

/// Each [`amount`] with its name, unless there are none.
pub fn amounts(amounts: &Resources) -> Option<String> {
    let spell = |(of, it)| format!("{of}={}", amount(&of, it));
    amounts.iter().map(spell).reduce(|all, next| format!("{all},{next}"))
}

/// Who counted the CPU time and the memory.
pub fn sources(Readings { cpu, memory, .. }: &Readings) -> Option<String> {
    let mut sources =
        Vec::from_iter([cpu.map(|c| c.source), memory.map(|m| m.source)].into_iter().flatten());
    sources.dedup();
    sources.iter().map(ToString::to_string).reduce(|all, next| format!("{all}+{next}"))
}

pub fn lifetime(record: &Record) -> Option<Nanos> {
    Duration::try_from(record.ended_at.duration_since(record.last.started_at?))
        .ok()
        .map(Nanos::from)
}

/// What was amiss with its end, if anything was.
pub fn end_note(record: &Record) -> Option<String> {
    let victim = record.oom_victims.first().map(|kill| {
        let victim = Printable::from(&*kill.command);
        match (&kill.limiting_cgroup, kill.limit) {
            (Some(cgroup), _) if *cgroup == record.last.cgroup => format!("{victim} killed"),
            (Some(cgroup), _) => format!("{victim} killed at the limit of {cgroup}"),
            (None, Some(limit)) => format!("{victim} killed at a cgroup's limit of {limit}"),
            (None, None) => format!("{victim} killed as the node ran out"),
        }
    });
    let incomplete = record.incomplete.then(|| "incomplete".to_owned());
    incomplete.into_iter().chain(victim).reduce(|first, second| format!("{first}; {second}"))
}

/// What a reader of the numbers should know about the accounting.
pub fn warnings(health: &Health) -> Vec<String> {
    let counted = |count: u64, what: &str| (count > 0).then(|| format!("{count} {what}"));
    let on_files = match &health.fallback {
        Some(reason) => Some(format!("polling the cgroup files in place of eBPF: {reason}")),
        None => {
            counted(health.cgroups_on_files, "cgroups are read from their files in place of eBPF")
        }
    };
    let lost =
        counted(health.lost_events, "events were lost to a full ring. Raise accounting.ring_size");
    let full =
        counted(health.map_full, "cgroups found the BPF maps full. Raise accounting.map_capacity");
    [on_files, lost, full, unlisted(health)].into_iter().flatten().collect()
}

/// Where CPU time comes from, and what the hook costs.
pub fn hook(hook: &Hook) -> String {
    let (mode, verb) = match hook.attached {
        true => ("the hook counts CPU time at each context switch", "takes"),
        false => {
            ("the hook is detached, and the sweep reads the kernel's own CPU time", "would take")
        }
    };
    let cost = hook.cost.zip(hook.run_time).map(|(cost, run_time)| {
        let percent = cost.0 as f64 / 1e7;
        format!(". It {verb} {percent:.3}% of the busiest CPU, at {} ns a run", run_time.0)
    });
    let why =
        if hook.needed { ", and stays for an autoscaled container without a brake" } else { "" };
    format!("{mode}{why}{}", cost.unwrap_or_default())
}

pub fn unlisted(health: &Health) -> Option<String> {
    let count = Some(health.cgroups_unlisted).filter(|&count| count > 0)?;
    Some(format!(
        "{count} cgroups are not listed, and count only towards their ancestors: they lie more \
         than {MAX_DEPTH} levels deep, or are past accounting.max_cgroups"
    ))
}

/// The innermost error. The outer ones only name the layers that it has passed through.
pub fn root_cause(error: &dyn Error) -> String {
    std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error).to_string()
}

/// As in `1 day` or `2 days`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Cuts the middle out of text that is too wide: names tend to differ at their ends.
pub fn shorten(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.to_owned();
    }
    let fitting = |chars: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        let fits = |c: &char| {
            let left = room.checked_sub(display_width(&c.to_string()));
            left.inspect(|left| room = *left).is_some()
        };
        chars.take_while(fits).collect()
    };
    let head = fitting(&mut text.chars(), width / 2);
    let tail = fitting(&mut text.chars().rev(), width.saturating_sub(width / 2 + 1));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}
