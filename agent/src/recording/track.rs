//! One cgroup while it is being recorded.

use cgwarden_common::model::{Bytes, Nanos, PassPeaks, Readings, Resource, Resources, Sample};

use super::block::{EntryWriter, Frame};
use super::column::{Column, Merge, Pace};
use super::growth::Floors;
use super::point::Values;
use super::{Millis, Series, SeriesId};
use crate::policy::queue::QueueName;

/// A share of less time than this would be noise.
const MIN_TURN: Nanos = Nanos(1_000_000_000);

pub struct Track {
    pub series: Series,
    pub writer: EntryWriter,
    /// Those of its last frame.
    pub last: Values,
    pub floors: Floors,
    /// What the counters had reached when their gains were last recorded.
    counters: Values,
    /// Since the last frame.
    pub peaks: PassPeaks,
    /// Its inactive file pages at the last pass.
    inactive: Bytes,
    /// What its files said when they were last read out of turn, as they are before `run` removes it.
    pub out_of_turn: Option<Box<Readings>>,
    /// The brake that cgwarden has set.
    brake: Option<Bytes>,
    /// The highest that it has been since the last frame.
    highest_brake: Option<Bytes>,
    /// What the ledger charges it for.
    requests: Resources,
    /// Its run-queue wait in this turn.
    pub waited: Nanos,
    /// Its vital signs at the last frame, if nothing moved in that.
    at_rest: Option<Vitals>,
    /// Whether the store has heard of it, and knows all of `series`.
    pub is_known: bool,
    pub has_news: bool,
}

/// Nothing else changes unless one of these does, or at a turn.
type Vitals = [Option<u64>; 5];

fn vitals(Readings { cpu, memory, bandwidth, .. }: &Readings) -> Vitals {
    [
        cpu.map(|it| it.usage.0),
        memory.map(|it| it.usage.0),
        memory.and_then(|it| Some(it.limit?.amount()?.0)),
        memory.and_then(|it| it.oom_kills),
        bandwidth.and_then(|it| Some(it.limit.amount()?.0)),
    ]
}

/// Where a point goes.
#[derive(Clone, Copy)]
pub struct Place {
    pub index: usize,
    pub frame: Frame,
    /// The time since the last turn.
    pub turn: Nanos,
    pub is_probed: bool,
}

impl Track {
    /// The counters of one that `is_new` began at zero a moment ago.
    pub fn new(id: SeriesId, sample: &Sample, from: Millis, is_new: bool) -> Self {
        let mut bare = Sample::new(sample.cgroup.clone(), sample.cgroup_id);
        (bare.identity, bare.started_at) = (sample.identity.clone(), sample.started_at);
        let mut now = Values::default();
        for &column in Column::ALL {
            now.set(column, if is_new { Some(0) } else { read(column, &sample.readings) });
        }
        Self {
            series: Series { id, sample: bare, from, to: None, queue: None },
            writer: EntryWriter::default(),
            last: Values::default(),
            floors: Floors::new(now.held().unwrap_or(0)),
            counters: now,
            peaks: PassPeaks::default(),
            inactive: Bytes(0),
            out_of_turn: None,
            brake: None,
            highest_brake: None,
            requests: Resources::default(),
            waited: Nanos(0),
            at_rest: None,
            is_known: false,
            has_news: true,
        }
    }

    pub fn is_of(&self, sample: &Sample) -> bool {
        self.series.sample.cgroup_id == sample.cgroup_id
            && self.series.sample.cgroup == sample.cgroup
    }

    /// Takes from any pass what the next frame must not miss.
    pub fn note(&mut self, sample: &Sample) {
        self.peaks.memory = self.peaks.memory.max(sample.pass_peaks.memory);
        self.peaks.need = self.peaks.need.max(sample.pass_peaks.need);
        if let Some(memory) = sample.readings.memory {
            self.inactive = memory.usage.saturating_sub(memory.working_set.unwrap_or(memory.usage));
        }
        if self.series.sample.identity != sample.identity {
            self.series.sample.identity.clone_from(&sample.identity);
            (self.has_news, self.at_rest) = (true, None);
        }
    }

    pub fn set_charge(&mut self, charge: Option<&(QueueName, Resources)>) {
        let requests = charge.map(|it| it.1.clone()).unwrap_or_default();
        if requests != self.requests {
            (self.requests, self.at_rest) = (requests, None);
        }
        if let Some((queue, _)) =
            charge.filter(|it| Some(it.0.as_str()) != self.series.queue.as_deref())
        {
            (self.series.queue, self.has_news) = (Some(queue.to_string()), true);
        }
    }

    pub fn set_brake(&mut self, high: Option<Bytes>) {
        self.brake = high;
        self.highest_brake = self.highest_brake.max(high);
        self.at_rest = None;
    }

    pub fn record(&mut self, readings: &Readings, place: Place) {
        let (peaks, vitals) = (std::mem::take(&mut self.peaks), vitals(readings));
        let has_spiked = readings.memory.is_some_and(|it| peaks.memory > it.usage);
        if self.at_rest == Some(vitals) && !has_spiked && !place.frame.is_turn {
            return;
        }
        let mut values = self.follow(readings, place.frame.is_turn);
        let of_pod = self.series.sample.identity.as_ref().and_then(|it| it.requests.as_ref());
        let request = |of| of_pod.unwrap_or(&self.requests).get(&of);
        let need = readings.need.map(|it| it.now.max(peaks.need).0);
        values.set(Column::Memory, readings.memory.map(|it| it.usage.max(peaks.memory).0));
        values.set(Column::Need, need);
        values.set(Column::CpuRequest, request(Resource::Cpu));
        values.set(Column::MemoryRequest, request(Resource::Memory));
        values.set(Column::Brake, self.highest_brake.map(|it| it.0));
        if place.frame.is_turn {
            self.out_of_turn = None;
            let waited = std::mem::take(&mut self.waited);
            values.set(Column::RunQueue, place.is_probed.then_some(waited.0));
            for (all, peak) in Column::PRESSURES {
                let percent = |time: u64| (time / (place.turn.max(MIN_TURN).0 / 100)).min(100);
                values.set(peak, values.get(all).map(percent));
            }
        }
        if let Some(held) = values.held() {
            self.floors.note(held);
        }

        let is_gain = |(column, merge, pace)| {
            (merge == Merge::Sum || pace == Pace::Turn) && values.or_zero(column) > 0
        };
        let has_moved =
            Column::specs().map(|(column, it)| (column, it.merge, it.pace)).any(is_gain)
                || values.or_zero(Column::CpuPeak) > 0
                || has_spiked
                || need != readings.need.map(|it| it.now.0)
                || self.brake != self.highest_brake;
        self.highest_brake = self.brake;
        self.at_rest = (!has_moved).then_some(vitals);
        self.writer.push(place.index, &values);
        self.last = values;
    }

    /// Records what it has done between its last frame and its end.
    pub fn record_last(&mut self, last: &Sample, place: Place) {
        self.note(last);
        // Its files have gone with it, so this is its last turn, of which little is known.
        let frame = Frame { is_turn: true, ..place.frame };
        let mut readings = last.readings;
        if let Some(earlier) = self.out_of_turn.take() {
            readings.fill_from(&earlier);
        }
        self.record(&readings, Place { frame, ..place });
        (self.series.to, self.has_news) = (Some(frame.period.to), true);
    }

    pub fn begin_at(&mut self, readings: &Readings) {
        Column::ALL.iter().for_each(|&it| self.counters.set(it, read(it, readings)));
    }

    pub fn begin_block(&mut self) {
        (self.writer, self.at_rest, self.is_known) = (EntryWriter::default(), None, true);
    }

    /// The columns that follow a reading.
    fn follow(&mut self, readings: &Readings, is_turn: bool) -> Values {
        let mut values = Values::default();
        for (column, spec) in Column::specs() {
            if spec.pace == Pace::Turn && !is_turn {
                values.set(column, self.last.get(column).map(|_| 0));
                continue;
            }
            let Some(now) = read(column, readings) else { continue };
            let before = self.counters.get(column);
            self.counters.set(column, Some(now));
            values.set(
                column,
                if spec.merge == Merge::Sum {
                    before.map(|it| now.saturating_sub(it))
                } else {
                    Some(now)
                },
            );
        }
        values
    }

    /// Says that it is not there. The probe's word on its last moments comes only with the next turn.
    pub fn skip(&mut self, place: Place) {
        let waited = Some(std::mem::take(&mut self.waited).0)
            .filter(|it| *it > 0 && self.last.get(Column::CpuWait).is_none());
        let mut values = Values::default();
        values.set(Column::RunQueue, waited);
        if waited.is_some() {
            (self.series.to, self.has_news) = (Some(place.frame.period.to), true);
        }
        self.writer.push(place.index, &values);
        self.at_rest = None;
    }

    /// The most that it has held since the frame before the last.
    pub fn level(&self) -> u64 {
        let last = &self.last;
        let peak = last.or_zero(Column::Memory).max(self.peaks.memory.0);
        peak.saturating_sub(last.cache().max(self.inactive.0))
    }
}

/// It is cut to the column's precision here, so that a counter's gains add up to it.
fn read(column: Column, readings: &Readings) -> Option<u64> {
    let spec = column.spec();
    spec.field.as_ref()?.amount(readings).map(|amount| amount - amount % spec.precision)
}
