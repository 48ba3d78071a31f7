//! Taking a slot in the pool, which a lease needs before it can have a child.

use std::time::Duration;

use super::{Pool, Slot};

impl Pool {
    /// A kept child's slot counts as free.
    pub(crate) fn free_and_max_slots(&self) -> (usize, usize) {
        let (free, max) = self.slots.free_and_max();
        (free + self.kept().len(), max)
    }

    pub(crate) fn try_take_slot(&self) -> Option<Slot> {
        self.slots.try_take().or_else(|| self.evict_kept())
    }

    /// Those who wait are served in order, and ahead of [`Self::try_take_slot`]. It gives `None` at
    /// once if too many wait already.
    pub(crate) async fn wait_for_slot(&self, time: Duration) -> Option<Slot> {
        self.slots.wait_for_one(time).await
    }
}
