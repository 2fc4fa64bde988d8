//! The pane with all that is known of the selected cgroup.

use std::fmt::Display;

use cgwarden_common::model::{
    Bytes, Cpu, CpuSplit, Field, Memory, MemorySplit, Millicores, Need, Readings, Sample,
};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Paragraph, Wrap};

use super::cgroups::{cpu_limit, memory_limit};
use super::marks::{self, harm};
use crate::store::StoredEvent;
use crate::tui::app::{App, View};
use crate::tui::feed::Story;
use crate::tui::timeline::Cgroup;
use crate::words;

type Fact = Option<Vec<Span<'static>>>;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let Some(sample) = app.selected().filter(|_| !area.is_empty()) else { return };
    let living = app.selected_cgroup().filter(|_| app.view == View::Cgroups);
    let story = app.story.as_ref().filter(|story| story.cgroup == sample.cgroup);

    let block = marks::pane(&sample.cgroup.to_string(), area.width);
    let about = about(sample, story, app);
    let chart_height = if living.is_some() { area.height / 5 } else { 0 };
    let parts = [Length(about.len() as u16), Length(3), Length(chart_height), Fill(1)];
    let [about_area, figures, charts, events] = block.inner(area).layout(&Layout::vertical(parts));
    frame.render_widget(block, area);
    frame.render_widget(Text::from(about), about_area);

    let halves = Layout::horizontal([Fill(1), Fill(1)]).spacing(2);
    let [left, right] = figures.layout(&halves);
    frame.render_widget(cpu(&sample.readings, living), left);
    frame.render_widget(memory(&sample.readings, living), right);
    if let Some(Cgroup { trends, .. }) = living {
        let both = [
            (&trends.cpu, cpu_limit(&sample.readings), marks::CPU),
            (&trends.memory, memory_limit(&sample.readings), marks::MEMORY),
        ];
        for ((trend, limit, ink), area) in both.into_iter().zip(charts.layout::<2>(&halves)) {
            let chart = ink.chart(trend, limit, area.width.into(), area.height.into());
            frame.render_widget(Text::from_iter(chart), area);
        }
    }

    let mut lines: Vec<_> =
        story.iter().flat_map(|it| &it.events).map(|it| event(it, app)).collect();
    if lines.is_empty() && story.is_some() {
        lines.push("None is stored.".dim().into());
    }
    let list = Paragraph::new(lines).wrap(Wrap { trim: true });
    frame.render_widget(list.block(marks::pane("Events", events.width)), events);
}

fn fact(label: &str, value: Option<impl Display>) -> Fact {
    Some(vec![format!("{label} ").dim(), marks::text(&value?.to_string()).into()])
}

fn share(label: &str, share: Option<f64>) -> Fact {
    share.map(|_| vec![format!("{label} ").dim(), harm(share)])
}

fn line<const N: usize>(facts: [Fact; N]) -> Line<'static> {
    Vec::from_iter(facts.into_iter().flatten()).join(&Span::from("  ")).into()
}

/// Who it is, and how it is managed or how it ended.
fn about(sample: &Sample, story: Option<&Story>, app: &App) -> Vec<Line<'static>> {
    let identity = sample.identity.as_deref();
    let record = app.selected_record().filter(|_| app.view == View::Ended);
    let moment = |at| marks::moment(at, app.timeline.taken_at, &app.zone);
    let mut lines = vec![line([
        fact("name", identity.map(|it| &it.name)),
        fact("id", Some(sample.cgroup_id)),
        fact("started", sample.started_at.map(moment)),
        fact("ended", record.map(|it| moment(it.ended_at))),
        fact("source", words::sources(&sample.readings)),
        fact("image", identity.and_then(|it| it.image())),
        fact("compose", identity.and_then(|it| it.engine.as_ref()?.compose())),
    ])];
    lines.extend(record.and_then(words::end_note).map(|note| note.yellow().into()));
    if let Some(managed) = story.and_then(|it| it.managed.as_ref()).filter(|_| record.is_none()) {
        lines.push(line([
            fact("queue", Some(&managed.queue)),
            fact("enforcement", Some(managed.in_force.map_or("none".into(), |it| it.to_string()))),
            fact("requests", words::amounts(&managed.size.requests)),
        ]));
        lines.extend(managed.reason.as_deref().map(|why| marks::text(why).yellow().into()));
    }
    lines
}

fn against(used: Option<impl Display>, limit: Option<impl Display>) -> Option<String> {
    Some(format!("{}{}", used?, limit.map(|limit| format!(" of {limit}")).unwrap_or_default()))
}

fn cpu(readings: &Readings, living: Option<&Cgroup>) -> Text<'static> {
    let limit = cpu_limit(readings).map(Millicores);
    let bandwidth = readings.bandwidth.filter(|it| it.periods > 0);
    Text::from(vec![
        line([
            Some(vec!["CPU".fg(marks::CPU.colour).bold()]),
            match living {
                Some(it) => fact("now", against(it.trends.cpu_now(), limit)),
                None => fact("limit", limit),
            },
            share("stalled", living.and_then(|it| Some(it.stalled?.cpu))),
        ]),
        line([
            fact("total", Cpu::USAGE.get(readings)),
            fact("user", CpuSplit::USER.get(readings)),
            fact("sys", CpuSplit::SYSTEM.get(readings)),
        ]),
        line([
            share("throttled", living.and_then(|it| it.throttled)),
            fact(
                if living.is_some() { "in all" } else { "throttled" },
                bandwidth.map(|it| it.throttled),
            ),
        ]),
    ])
}

fn memory(readings: &Readings, living: Option<&Cgroup>) -> Text<'static> {
    let limit = memory_limit(readings).map(Bytes);
    let now = |field: Field| field.get(readings).filter(|_| living.is_some());
    Text::from(vec![
        line([
            Some(vec!["MEM".fg(marks::MEMORY.colour).bold()]),
            match now(Memory::USAGE) {
                Some(usage) => fact("now", against(Some(usage), limit)),
                None => fact("limit", limit),
            },
            share("stalled", living.and_then(|it| Some(it.stalled?.memory))),
        ]),
        line([
            fact("peak", Memory::PEAK.get(readings)),
            fact("lately", now(Memory::WINDOW_PEAK)),
            fact("OOM", Memory::OOM_KILLS.get(readings)),
        ]),
        line([
            fact("anon", MemorySplit::ANON.get(readings)),
            fact("file", MemorySplit::FILE.get(readings)),
            fact("swap", MemorySplit::SWAP.amount(readings).filter(|&swap| swap > 0).map(Bytes)),
            fact("working", now(Memory::WORKING_SET)),
        ]),
        line([
            fact("need", now(Need::NOW)),
            fact("at most", Need::PEAK.get(readings)),
            fact("kernel", MemorySplit::KERNEL.get(readings)),
            fact("hot", Need::HOT.amount(readings).filter(|&hot| hot > 0).map(Bytes)),
        ]),
    ])
}

fn event(event: &StoredEvent, app: &App) -> Line<'static> {
    let kind = marks::text(&event.kind);
    let kind = match &*event.kind {
        "oom_kill" | "killed" | "unrescued" | "failed" => kind.red(),
        "launched" | "resized" | "finished" => kind.green(),
        _ => kind.yellow(),
    };
    let at = marks::moment(event.at, app.timeline.taken_at, &app.zone);
    // A descendant's event must say whose it is, and not every reason does.
    let own = app.selected().map(|it| &it.cgroup);
    let other = event.cgroup.as_ref().filter(|it| Some(*it) != own).map(ToString::to_string);
    let whose = other.filter(|it| !event.reason.contains(it)).map(|it| it + ": ");
    let reason = format!(" {}{}", whose.unwrap_or_default(), marks::text(&event.reason));
    Line::from(vec![at.dim(), " ".into(), kind, reason.into()])
}
