//! All that the screen shows: what the agent said, and what the user chose.

use std::collections::HashSet;

use cgwarden_common::model::{CgroupPath, Record, Sample};
use jiff::tz::TimeZone;

use super::cursor::Cursor;
use super::feed::{Interest, Origin, RECORDS, Story, Update};
use super::outline::{Filter, Order, Outline, Row};
use super::past::Past;
use super::timeline::{Cgroup, Timeline};
use crate::policy::ledger::QueueReport;
use crate::store::Sort;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    #[default]
    Cgroups,
    Queues,
    Ended,
}

/// Where the keys go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Browsing,
    Filtering,
    Help,
}

/// The rows of a view, as places in what it lists.
pub struct List<T> {
    pub rows: Vec<T>,
    pub cursor: Cursor,
}

impl<T> List<T> {
    fn new() -> Self {
        Self { rows: Vec::new(), cursor: Cursor::default() }
    }

    pub fn selected(&self) -> Option<&T> {
        self.rows.get(self.cursor.row)
    }

    /// Takes new rows, and selects the one that `is_wanted`, or else stays at the same height.
    fn replace(&mut self, rows: Vec<T>, is_wanted: impl Fn(&T) -> bool) {
        self.cursor.row = rows.iter().position(is_wanted).unwrap_or(self.cursor.row);
        self.cursor.move_by(0, rows.len());
        self.rows = rows;
    }
}

pub struct App {
    pub origin: Origin,
    pub colour: bool,
    pub zone: TimeZone,

    pub timeline: Timeline,
    /// Absent while it shows the present.
    pub past: Option<Past>,
    /// Absent until the daemon has said.
    pub queues: Option<Vec<QueueReport>>,
    /// The latest to end first.
    pub records: Vec<Record>,
    pub story: Option<Story>,
    pub outage: Option<String>,
    pub trouble: Option<String>,

    pub view: View,
    pub mode: Mode,
    pub filter: Filter,
    pub outline: Outline,
    pub ended_order: Order<Sort>,
    pub shows_detail: bool,
    /// While the screen is frozen, the records that it is yet to show.
    pub frozen: Option<Vec<Record>>,

    pub cgroup_list: List<Row>,
    pub queue_list: List<usize>,
    pub ended_list: List<usize>,
}

impl App {
    pub fn new(origin: Origin, colour: bool) -> Self {
        Self {
            origin,
            colour,
            zone: TimeZone::system(),
            timeline: Timeline::default(),
            past: None,
            queues: None,
            records: Vec::new(),
            story: None,
            outage: None,
            trouble: None,
            view: View::default(),
            mode: Mode::default(),
            filter: Filter::default(),
            outline: Outline::default(),
            ended_order: Order::default(),
            shows_detail: false,
            frozen: None,
            cgroup_list: List::new(),
            queue_list: List::new(),
            ended_list: List::new(),
        }
    }

    pub fn absorb(&mut self, update: Update) {
        match (update, &mut self.frozen) {
            (Update::Story(story), _) => self.story = Some(story),
            (Update::Past(asked, replay), _) => self.show_past(asked, replay),
            (Update::Snapshot { .. } | Update::Trends(_), _) if self.past.is_some() => {}
            (Update::Trends(replay), _) => self.timeline.prefill(replay),
            (Update::Outage(why), _) => self.outage = Some(why),
            (Update::Trouble(why), _) => self.trouble = why,
            (Update::Records(records), Some(held)) => merge(held, records),
            (Update::Snapshot { .. } | Update::Queues(_), Some(_)) => {}
            (Update::Records(records), None) => {
                self.relist_ended(|app| merge(&mut app.records, records));
            }
            (Update::Snapshot { snapshot, thorough }, None) => {
                self.outage = None;
                self.relist_cgroups(|app| app.timeline.absorb(snapshot, thorough));
            }
            (Update::Queues(queues), None) => {
                self.queues = Some(queues);
                self.relist_queues();
            }
        }
    }

    pub fn interest(&self) -> Interest {
        let focus = self.selected().filter(|_| self.shows_detail).map(|it| it.cgroup.clone());
        Interest { view: self.view, focus, at: self.past.map(|it| it.at) }
    }

    pub fn selected_cgroup(&self) -> Option<&Cgroup> {
        self.cgroup_list.selected().map(|row| &self.timeline.cgroups[row.index])
    }

    pub fn selected_record(&self) -> Option<&Record> {
        self.ended_list.selected().map(|&index| &self.records[index])
    }

    /// The cgroup under the cursor, living or not.
    pub fn selected(&self) -> Option<&Sample> {
        match self.view {
            View::Cgroups => self.selected_cgroup().map(|it| &it.sample),
            View::Ended => self.selected_record().map(|it| &it.last),
            View::Queues => None,
        }
    }

    /// The cursor of the view that is shown, and how many rows that has.
    pub fn cursor(&mut self) -> (&mut Cursor, usize) {
        match self.view {
            View::Cgroups => (&mut self.cgroup_list.cursor, self.cgroup_list.rows.len()),
            View::Queues => (&mut self.queue_list.cursor, self.queue_list.rows.len()),
            View::Ended => (&mut self.ended_list.cursor, self.ended_list.rows.len()),
        }
    }

    /// A cursor follows its row about. One that rests at the top stays, so that the top stays in view.
    fn follows(&self, cursor: &Cursor) -> bool {
        cursor.row > 0 || self.shows_detail
    }

    /// Makes a `change` that may move the rows of the cgroups.
    pub fn relist_cgroups(&mut self, change: impl FnOnce(&mut Self)) {
        let followed = self.selected_cgroup().filter(|_| self.follows(&self.cgroup_list.cursor));
        let followed = followed.map(|it| it.sample.cgroup.clone());
        change(self);
        self.select_cgroup(followed.as_ref());
    }

    pub fn select_cgroup(&mut self, cgroup: Option<&CgroupPath>) {
        let rows = self.outline.rows(&self.timeline, &self.filter);
        let is_wanted = |row: &Row| Some(&self.timeline.cgroups[row.index].sample.cgroup) == cgroup;
        self.cgroup_list.replace(rows, is_wanted);
    }

    /// Makes a `change` that may move the rows of the records.
    pub fn relist_ended(&mut self, change: impl FnOnce(&mut Self)) {
        let followed = self.selected_record().filter(|_| self.follows(&self.ended_list.cursor));
        let followed = followed.map(key);
        change(self);
        let mut rows: Vec<_> = (0..self.records.len()).collect();
        rows.retain(|&it| self.filter.admits(&self.records[it].last));
        self.ended_order.sort(&mut rows, |&it| value(&self.records[it], self.ended_order.key));
        self.ended_list.replace(rows, |&it| Some(key(&self.records[it])) == followed);
    }

    pub fn relist_queues(&mut self) {
        let queues = self.queues.iter().flatten().enumerate();
        let rows = queues.filter(|(_, it)| self.filter.admits_text(&it.queue.to_string()));
        self.queue_list.replace(rows.map(|(index, _)| index).collect(), |_| false);
    }
}

fn key(record: &Record) -> (String, u64, CgroupPath) {
    (record.boot_id.clone(), record.last.cgroup_id, record.last.cgroup.clone())
}

fn value(record: &Record, sort: Sort) -> Option<i128> {
    let Record { last, ended_at, .. } = record;
    Some(match sort {
        Sort::End => ended_at.as_nanosecond(),
        Sort::Cpu => last.readings.cpu?.usage.0.into(),
        Sort::Memory => last.readings.memory?.peak?.0.into(),
        Sort::Lifetime => ended_at.duration_since(last.started_at?).as_nanos(),
    })
}

/// Adds `news` to `records`, each once, and keeps the latest.
fn merge(records: &mut Vec<Record>, news: Vec<Record>) {
    let replaced: HashSet<_> = news.iter().map(key).collect();
    records.retain(|record| !replaced.contains(&key(record)));
    records.extend(news);
    records.sort_by_key(|record| std::cmp::Reverse(record.ended_at));
    records.truncate(RECORDS);
}
