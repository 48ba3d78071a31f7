//! Counts what a user holds. Unlike a semaphore it has no size of its own, so a reload can change the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Default)]
pub(super) struct Counter(Arc<AtomicUsize>);

/// Part of a [`Counter`]'s total, until it is dropped.
#[derive(Debug)]
pub(crate) struct Permit {
    total: Arc<AtomicUsize>,
    amount: usize,
}

impl Counter {
    pub(super) fn total(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// A permit for nothing yet.
    pub(super) fn empty_permit(&self) -> Permit {
        Permit { total: self.0.clone(), amount: 0 }
    }

    pub(super) fn take_one(&self, limit: usize) -> Option<Permit> {
        let mut permit = self.empty_permit();
        permit.grow_to(1, limit).then_some(permit)
    }

    pub(super) fn has_issued(&self, permit: &Permit) -> bool {
        Arc::ptr_eq(&self.0, &permit.total)
    }
}

impl Permit {
    /// False, with nothing changed, if that would take the counter's total past `limit`.
    pub(crate) fn grow_to(&mut self, amount: usize, limit: usize) -> bool {
        let more = amount.saturating_sub(self.amount);
        let add = |total: usize| total.checked_add(more).filter(|total| *total <= limit);
        let fits =
            more == 0 || self.total.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok();
        self.amount += if fits { more } else { 0 };
        fits
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lowered_limit_refuses_new_permits_and_takes_none_away() {
        let counter = Counter::default();
        let mut held = vec![counter.take_one(2), counter.take_one(2)];
        assert!(counter.take_one(2).is_none() && counter.take_one(1).is_none());
        assert_eq!(counter.total(), 2);
        held.pop();
        assert!(counter.take_one(1).is_none() && counter.take_one(2).is_some());
    }
}
