//! The counts of losses, carried from one load of the programs to the next so that none falls.

use cgwarden_common::model::Health;

#[derive(Default)]
pub struct Carry {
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
        self.earlier = self.reported;
    }

    pub fn add_losses(&mut self, health: &mut Health) {
        health.lost_events += self.earlier.events;
        health.map_full += self.earlier.map_full;
        self.reported = Losses { events: health.lost_events, map_full: health.map_full };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_losses_go_on_from_where_they_were() {
        let (mut carry, mut health) = (Carry::default(), Health::default());
        health.lost_events = 3;
        carry.add_losses(&mut health);

        carry.restart();
        let mut health = Health::default();
        carry.add_losses(&mut health);

        assert_eq!(health.lost_events, 3);
    }
}
