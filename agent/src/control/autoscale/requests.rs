//! Where a limit moves alone, its request follows only what the container keeps needing.

use cgwarden_common::model::{Resource, Sample, Size};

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
        }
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
        let overrides =
            Size { requests: [(of.clone(), granted)].into_iter().collect(), ..Size::default() };
        let cause = format!(
            "autoscaling, as its request follows the {of} that it has needed over {window}"
        );
        let request =
            Request::new(Origin::Autoscale, cause, Change { overrides, ..Change::default() });
        self.touch(cgroup)?.push_request(request);
        Some(())
    }
}
