//! Stepping through the recording.

use super::app::App;
use super::feed::Origin;
use super::timeline::Timeline;
use crate::answers::replay::Replay;
use crate::recording::{MINUTE, Millis, Period, SECOND};

/// Where in the past the screen is.
#[derive(Clone, Copy, Debug)]
pub struct Past {
    /// The moment that was last asked for, which may be ahead of what is shown.
    pub at: Millis,
    pub range: Option<Period>,
    /// The time that a point stands for there.
    pub step: Millis,
    pub gap: Option<Period>,
}

#[derive(Clone, Copy)]
pub enum Stride {
    Point,
    Short,
    Long,
}

impl App {
    /// Goes to a moment, or else back to the present.
    pub fn go_to(&mut self, at: Option<Millis>) {
        let Some(at) = at else {
            match self.past {
                Some(Past { range, .. }) if self.origin == Origin::Archive => {
                    self.go_to(range.map(|it| it.to).or(self.past.map(|it| it.at)))
                }
                Some(_) => self.relist_cgroups(|app| (app.past, app.timeline) = <_>::default()),
                None => {}
            }
            return;
        };
        let past = self.past.unwrap_or(Past { at, range: None, step: SECOND, gap: None });
        (self.past, self.frozen, self.outage) = (Some(Past { at, gap: None, ..past }), None, None);
    }

    /// `direction` is 1 or -1. A gap is crossed in one step, and the present follows the end.
    pub fn travel(&mut self, stride: Stride, direction: Millis) {
        let present =
            self.timeline.taken_at.filter(|_| direction < 0).map(|it| it.as_millisecond());
        let from_present = present.map(|at| Past { at, range: None, step: SECOND, gap: None });
        let Some(Past { at, range, step, gap }) = self.past.or(from_present) else { return };
        let stride = match stride {
            Stride::Point => step,
            Stride::Short => 10 * step,
            Stride::Long => (60 * step).max(10 * MINUTE),
        };
        let mut to = at + direction * stride;
        if let Some(gap) = gap.filter(|it| it.contains(to)) {
            to = if direction < 0 { gap.from } else { gap.to + 1 };
        }
        let range = range.unwrap_or(Period::ALL);
        self.go_to((to <= range.to).then_some(to.max(range.from)));
    }

    /// An answer may come after the user has gone on, and still shows the way.
    pub(super) fn show_past(&mut self, asked: Millis, replay: Replay) {
        let Some(past) = &mut self.past else { return };
        if past.at == asked {
            (past.at, past.gap) = (replay.at, replay.gap);
        }
        (past.range, past.step, self.outage) = (replay.kept.range, replay.step_ms, None);
        self.relist_cgroups(|app| app.timeline = Timeline::of(replay));
    }
}
