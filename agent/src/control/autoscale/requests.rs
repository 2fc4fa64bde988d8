//! The request of a limit that moves alone. In a pod it follows only what the container keeps needing.
//! Elsewhere it catches up with a limit that has come back while the ledger was full.

use cgwarden_common::model::{CgroupPath, Resource, Sample, Size};

use crate::control::request::Request;
use crate::control::{Controller, Origin};
use crate::policy::Change;
use crate::policy::autoscale::grain;
use crate::policy::vector::Vector;

impl Controller {
    pub(super) fn review_requests(&mut self, sample: &Sample) {
        let readings = &sample.readings;
        let memory = readings.need.map(|it| it.now).or_else(|| readings.memory?.working_set);
        let cpu = readings.cpu.and_then(|it| it.rate);
        for (of, need) in
            [(Resource::Memory, memory.map(|it| it.0)), (Resource::Cpu, cpu.map(|it| it.0))]
        {
            need.and_then(|need| self.follow_need(sample, &of, need));
            self.catch_up(&sample.cgroup, &of);
        }
    }

    fn catch_up(&mut self, cgroup: &CgroupPath, of: &Resource) -> Option<()> {
        let container = self.containers.get(cgroup).filter(|it| it.is_idle())?;
        let scaled =
            self.autoscaler.scaled.get(cgroup).filter(|it| it.may_ask(of, false, self.now))?;
        let limit = scaled.limit(container, of)?;
        let (state, size) = (container.state(), &container.spec().size);
        let request = size.requests.get(of).filter(|_| !self.is_open_for_now(cgroup))?;
        let due = state.request_in_proportion(of, limit.min(self.assured_limit(cgroup, of)))?;
        // Each step is an event, and what rounding has cost is not worth one.
        let least = request + (request / 32).max(grain(of));
        if due <= least {
            return None;
        }
        // It already has the limit, so this goes before other queues' growth.
        let granted = due.min(self.grantable_request(cgroup, of, &[]));
        let cause = "autoscaling, as the ledger has room for its request again".to_owned();
        self.ask_for_request(cgroup, of, (granted > least).then_some(granted)?, cause)
    }

    fn follow_need(
        &mut self,
        Sample { cgroup, .. }: &Sample,
        of: &Resource,
        need: u64,
    ) -> Option<()> {
        let floor = self
            .pods
            .first_requests(cgroup)
            .filter(|_| self.moves_limit_alone(cgroup, of))?
            .amount(of);
        let scaled = self.autoscaler.scaled.get_mut(cgroup)?;
        let container = self.containers.get(cgroup)?;
        let limit = scaled.limit(container, of)?;
        let request = container.spec().size.requests.amount(of);
        let (need, window) = (need.next_multiple_of(grain(of)), scaled.scaling.window);
        let wanted = scaled
            .lasting
            .entry(of.clone())
            .or_default()
            .observe(self.now, window, need, request, floor)?;
        if !container.is_idle() || scaled.allowance.fixes_request(of, self.now) {
            return None;
        }
        // A request that met its limit could change the pod's class.
        let most = limit
            .saturating_sub(grain(of))
            .min(request.saturating_add(self.ledger.room_for(cgroup, of, &[])));
        let granted = if wanted > request {
            wanted.min(most - most % grain(of)).max(request)
        } else {
            wanted
        };
        if granted == request {
            return None;
        }
        let cause = format!(
            "autoscaling, as its request follows the {of} that it has needed over {window}"
        );
        self.ask_for_request(cgroup, of, granted, cause)
    }

    fn ask_for_request(
        &mut self,
        cgroup: &CgroupPath,
        of: &Resource,
        amount: u64,
        cause: String,
    ) -> Option<()> {
        let overrides =
            Size { requests: [(of.clone(), amount)].into_iter().collect(), ..Size::default() };
        let request =
            Request::new(Origin::Autoscale, cause, Change { overrides, ..Change::default() });
        self.touch(cgroup)?.push_request(request);
        Some(())
    }
}
