//! Taking up what the last controller left in the store, however it ended.

use cgwarden_common::model::{CgroupPath, Limit, Limits, Nanos, Resource, Size};
use serde_json::json;

use super::container::{Container, Phase};
use super::{
    CgroupKey, ContainerState, Controller, Effect, Found, JournalEntry, Origin, Pending, Row,
    Saved, SavedContainer, Timer,
};
use crate::event::{Event, EventKind};
use crate::policy::Opening;
use crate::policy::autoscale::rescaled;

/// For how long a launch keeps its place after a restart, for its `run` to come back.
const RESUME_TIMEOUT: Nanos = Nanos(60_000_000_000);

const LARGEST_PAGE: u64 = 1 << 16;

impl Controller {
    pub(super) fn recover(&mut self, saved: Saved) {
        self.touch_all();
        self.containers.clear();
        self.is_loaded = true;
        self.load_pause(saved.paused);
        self.workloads.load(saved.workloads);
        self.outbox
            .reset(saved.containers.iter().map(|it| (it.cgroup.clone(), it.row())).collect());
        for container in saved.containers {
            self.touched.insert(container.cgroup.clone());
            self.recover_container(container);
        }
        if self.is_daemon() {
            for reason in saved.set_aside {
                self.record(Event::degraded(reason, json!({})));
            }
        }
        self.restore_queues();
        self.follow_node();
        self.timers.set(Timer::MemoryPoll, self.now);
    }

    /// Lets go of everything, and stores nothing of that.
    pub(super) fn unload(&mut self) {
        self.touch_all();
        self.containers.clear();
        self.outbox.reset([].into());
        self.is_loaded = false;
    }

    fn recover_container(&mut self, saved: SavedContainer) {
        let SavedContainer { cgroup, mut state, mut pending, journal, found } = saved;
        let (id, limits, request) = match found {
            Found::Running { id, limits, memory_request } => (Some(id), limits, memory_request),
            Found::Awaited => (None, Limits::default(), None),
            Found::Gone => {
                if let Some((entry, _)) = journal {
                    self.report_recovery(
                        &cgroup,
                        &entry,
                        EventKind::Recovered,
                        "has outlived its cgroup",
                    );
                }
                return;
            }
        };
        let mut to_undo = None;
        match journal {
            Some((entry, true)) => {
                let ending = match self.capabilities(&cgroup).keeps_size {
                    true => "stays as the pod's spec has it",
                    false => "had been applied in full",
                };
                self.report_recovery(&cgroup, &entry, EventKind::Recovered, ending);
                // A later request may have been stored while this one was being applied.
                let later = pending.filter(|it| it.target.version > entry.after.version);
                (state, pending) = (Some(entry.after), entry.pending.or(later));
            }
            Some((entry, false)) => to_undo = Some(entry),
            None => {}
        }
        let mut state = ContainerState { cgroup_id: id, ..state.unwrap_or_default() };
        let stored_spec = state.spec.clone();
        let owner = self.capabilities(&cgroup);
        let opens = owner.brake && !owner.instant_raise;
        adopt_rescue(&mut state, to_undo.as_ref(), (&limits, request), opens);
        let mut container = Container::new(state);
        if let Some(mut pending) = pending.filter(|it| it.target.origin.is_manual()) {
            pending.target.rebase(&stored_spec, container.spec());
            self.restore_pending(&mut container, pending);
        }
        // What is half applied is undone even during a pause, which would otherwise preserve it.
        if let Some((entry, id)) = to_undo.zip(id) {
            self.effects
                .push(Effect::Undo(CgroupKey { path: cgroup.clone(), id }, entry.writes.clone()));
            container.note_version(entry.after.version);
            container.enter(Phase::Undoing { entry: Box::new(entry), after_restart: true });
        }
        self.containers.insert(cgroup.clone(), container);
        self.note_limits(&cgroup, &limits);
    }

    fn restore_pending(&self, container: &mut Container, pending: Pending) {
        let is_launch = pending.target.origin == Origin::Run;
        container.enqueue(pending, None).expires_at =
            (is_launch && self.is_daemon()).then(|| self.now + RESUME_TIMEOUT);
    }

    /// One that cannot be undone now is given up.
    pub(super) fn undone_after_restart(
        &mut self,
        cgroup: &CgroupPath,
        entry: &JournalEntry,
        result: Result<(), String>,
    ) {
        match result {
            Ok(()) => self.report_recovery(cgroup, entry, EventKind::Recovered, "has been undone"),
            Err(error) => {
                self.report_recovery(
                    cgroup,
                    entry,
                    EventKind::Failed,
                    &format!("cannot be undone: {error}"),
                );
            }
        }
    }

    fn report_recovery(
        &mut self,
        cgroup: &CgroupPath,
        entry: &JournalEntry,
        kind: EventKind,
        ending: &str,
    ) {
        let ContainerState { spec, version, .. } = &entry.after;
        let readings = json!({ "to": spec.size.resolved(), "version": version });
        self.report(kind, cgroup, format!("an interrupted resize to {spec} {ending}"), readings);
    }
}

impl SavedContainer {
    fn row(&self) -> Row {
        Row {
            container: self.state.clone().map(|state| (state, self.pending.clone())),
            journal: self.journal.as_ref().map(|(entry, _)| entry.clone()),
        }
    }
}

/// A rescue or a take-back writes its limit before anything is stored, so one that was cut short
/// shows only in the cgroup: as a limit between the container's own and its ceiling. That ceiling may
/// itself be only in the journal. Where a rescue `opens`, the ceiling itself says nothing of the size.
fn adopt_rescue(
    state: &mut ContainerState,
    journal: Option<&JournalEntry>,
    (found, found_request): (&Limits, Option<u64>),
    opens: bool,
) {
    let of = Resource::Memory;
    let ceiling = |it: &ContainerState| it.spec.policy.autoscale.as_ref()?.max.get(&of);
    let ceiling = ceiling(state).max(journal.and_then(|entry| ceiling(&entry.after)));
    let (Some(stored), Some(own), Some(found), Some(ceiling)) =
        (state.limit(&of), state.own_limit(&of), found.get(&of).and_then(Limit::amount), ceiling)
    else {
        return;
    };
    let is_found = |limit| is_shown_as(limit, found);
    let is_ours =
        (own.min(stored).saturating_sub(LARGEST_PAGE)..=ceiling.max(stored)).contains(&found);
    if !is_ours || state.spec.opening.is_some_and(|it| is_found(it.limit)) {
        return;
    }
    let stays_open = state.spec.policy.autoscale.as_ref().is_some_and(|it| it.open);
    let request = state.spec.promised().get(&of).unwrap_or(0);
    let is_open = (opens || stays_open) && is_found(ceiling) && !is_found(stored);
    state.spec.opening = is_open.then_some(Opening { limit: ceiling, request });
    if !is_open && !is_found(stored) {
        state.own = state.own_with([of.clone()]);
        let size = &mut state.spec.size;
        *size = size.with(&rescaled(size, &of, found));
        // The limit may have moved without its request, or with only a part of it.
        let in_proportion = state.spec.promised().get(&of).unwrap_or(0);
        let (least, most) = (request.min(in_proportion), request.max(in_proportion).min(found));
        let lagging = found_request.filter(|it| {
            (least.saturating_sub(LARGEST_PAGE)..=most).contains(it)
                && !is_shown_as(in_proportion, *it)
        });
        if let Some(request) = lagging {
            let requests = [(of, request.max(least))].into_iter().collect();
            state.spec.size = state.spec.size.with(&Size { requests, ..Size::default() });
        }
    }
}

/// The kernel rounds an amount down to a page.
fn is_shown_as(amount: u64, found: u64) -> bool {
    (amount.saturating_sub(LARGEST_PAGE)..=amount).contains(&found)
}
