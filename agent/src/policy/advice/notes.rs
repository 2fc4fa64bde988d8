//! The reasons for a piece of advice, in sentences.

use cgwarden_common::model::{Bytes, Millicores, Printable, Resource};

use super::{Advice, Confidence, History, MAX_BEYOND_NEED};
use crate::words::plural;

pub fn notes(
    history: &History,
    Advice { evidence, confidence, estimate, .. }: &Advice,
) -> Vec<String> {
    let runs = if evidence.runs > 0 {
        format!(", with {} complete", plural(evidence.runs, "run"))
    } else {
        String::new()
    };
    let days = plural(evidence.days as u64, "day");
    let mut notes = vec![format!("It was observed for {} on {days}{runs}.", evidence.observed_ns)];
    if let Some(need) = evidence.memory_need_peak_bytes {
        notes.push(format!("It needed {} of memory at most.", Bytes(need)));
        let beyond = |amount: Option<u64>| amount.filter(|it| *it > need + need / 4).map(Bytes);
        let room = |amount: Bytes| match amount.0 > need.saturating_mul(MAX_BEYOND_NEED) {
            true => "The limit has room for only some of that.",
            false => "The limit has room for that.",
        };
        notes.extend(
            beyond(evidence.memory_reach_bytes).map(|it| {
                format!("With cache that it may depend on, it came to {it}. {}", room(it))
            }),
        );
        notes.extend(beyond(evidence.memory_since_start_bytes).map(|it| {
            format!(
                "Its start was not observed, and since then it has held {it} with its cache. {}",
                room(it)
            )
        }));
    }
    notes.extend(evidence.memory_cut_off_bytes.map(|level| {
        let fate = match evidence.oom_kills {
            0 => "held back".into(),
            kills => format!("killed {}", plural(kills, "time")),
        };
        format!("It was {fate} at up to {}, so it needs more than that.", Bytes(level))
    }));
    notes.extend(evidence.cpu_p90_millicores.map(|usual| {
        let peak = Millicores(evidence.cpu_peak_millicores.unwrap_or(0).max(usual));
        format!("Its CPU use stayed within {} for nine tenths of its busiest day, and peaked at {peak}.", Millicores(usual))
    }));
    notes.extend(evidence.cpu_cut_off_millicores.map(|quota| {
        format!("It was throttled at {}, so it could have used more.", Millicores(quota))
    }));
    if *confidence == Confidence::Low {
        let why = if history.doubt.is_some() {
            "Some of its history may be missing"
        } else {
            "That is too little history"
        };
        notes.push(format!("{why}, so no cut is advised. By itself it would give {estimate}."));
    }
    notes
}

pub fn warnings(history: &History, advice: &Advice) -> Vec<String> {
    let factor = |of: &Resource| {
        let [now, then] = advice.requests(of)?.map(|it| it as f64);
        Some(now / then).filter(|it| !(0.95..=1.05).contains(it))
    };
    let reacts = |(of, name): &(Resource, String)| {
        let (factor, name) = (factor(of)?, Printable::from(&**name));
        let deed = if factor > 1.0 { "add" } else { "remove" };
        Some(format!(
            "The HorizontalPodAutoscaler {name} goes by {of} use over the request. It would read {factor:.2} times as much, \
             and {deed} replicas. Multiply its target by that too."
        ))
    };
    match &history.hpas {
        Some(Ok(hpas)) => hpas.iter().filter_map(reacts).collect(),
        Some(Err(why))
            if [Resource::Cpu, Resource::Memory].iter().any(|it| factor(it).is_some()) =>
        {
            vec![format!(
                "Whether a HorizontalPodAutoscaler would react is not known, as {}.",
                Printable::from(&**why)
            )]
        }
        _ => Vec::new(),
    }
}
