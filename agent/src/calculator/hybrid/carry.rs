//! The node's own counters, carried from one source to the next so that none falls or jumps.

use cgwarden_common::maps::{Key, MAX_HIERARCHIES};
use cgwarden_common::model::{Health, Nanos};

use crate::calculator::Observation;
use crate::kernel::cgroupfs::ROOT_ID;

#[derive(Default)]
pub struct Carry {
    /// The root's file counts in another way than eBPF, so the two drift apart. For each slot, this
    /// is how far the reported time was ahead of the file when they were last compared.
    root_lead: [i64; MAX_HIERARCHIES],
    /// That lead at the last change of source, after which the time starts from the file again.
    root_offset: [i64; MAX_HIERARCHIES],
    reported: Losses,
    /// Those of programs that have gone.
    earlier: Losses,
}

#[derive(Clone, Copy, Default)]
struct Losses {
    events: u64,
    map_full: u64,
}

impl Carry {
    pub fn restart(&mut self) {
        self.root_offset = self.root_lead;
        self.earlier = self.reported;
    }

    pub fn compare_root(&mut self, root: Key, reported: Nanos, file: Nanos) {
        self.root_lead[root.slot()] = reported.0.wrapping_sub(file.0).cast_signed();
    }

    pub fn shift_root(&self, seen: &mut Observation) {
        if seen.key.id() == ROOT_ID
            && let Some(cpu) = &mut seen.readings.cpu
        {
            let offset = self.root_offset[seen.key.slot()];
            cpu.usage = Nanos(cpu.usage.0.saturating_add_signed(offset));
            cpu.seed = cpu.seed.map(|seed| Nanos(seed.0.saturating_add_signed(offset)));
        }
    }

    pub fn add_losses(&mut self, health: &mut Health) {
        health.lost_events += self.earlier.events;
        health.map_full += self.earlier.map_full;
        self.reported = Losses { events: health.lost_events, map_full: health.map_full };
    }
}

#[cfg(test)]
mod tests {
    use cgwarden_common::model::{CgroupPath, Cpu, Readings, Source};

    use super::*;

    #[test]
    fn the_root_and_the_losses_go_on_from_where_they_were() {
        let (mut carry, root) = (Carry::default(), Key::new(0, ROOT_ID));
        let mut health = Health::default();
        health.lost_events = 3;
        carry.add_losses(&mut health);
        carry.compare_root(root, Nanos(900), Nanos(1_000));

        carry.restart();
        let mut seen = Observation::polled(root, CgroupPath::root(), Readings::default());
        seen.readings.cpu = Some(Cpu::new(Nanos(1_010), Source::Cgroupfs));
        carry.shift_root(&mut seen);
        let mut health = Health::default();
        carry.add_losses(&mut health);

        assert_eq!((seen.readings.cpu.unwrap().usage, health.lost_events), (Nanos(910), 3));
    }
}
