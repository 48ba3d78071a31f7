//! The bound on what all leases together may queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Any lease may queue this much, so that slow clients cannot stop the others.
const GUARANTEED_BYTES: usize = 64 * 1024;

#[derive(Debug)]
pub(crate) struct Budget {
    per_lease: usize,
    total: usize,
    used: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(per_lease: usize, total: usize) -> Arc<Self> {
        Arc::new(Self { per_lease, total, used: AtomicUsize::new(0) })
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub(super) fn share(self: &Arc<Self>) -> Share {
        Share { budget: self.clone(), bytes: 0 }
    }
}

/// One holder's part of the budget, given back when dropped.
#[derive(Debug)]
pub(super) struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Share {
    pub(super) fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.budget.used.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
            self.bytes = bytes;
        }
    }

    /// What this holder may queue in each direction just now.
    pub(super) fn allowance(&self) -> usize {
        self.limit(self.budget.per_lease)
    }

    /// `wanted`, or less if the budget is spent.
    pub(super) fn limit(&self, wanted: usize) -> usize {
        let spent = self.budget.used.load(Ordering::Relaxed) >= self.budget.total;
        if spent { GUARANTEED_BYTES.min(wanted) } else { wanted }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_shrinks_every_allowance_until_it_is_given_back() {
        let budget = Budget::new(1 << 20, 3 << 19);
        let (mut a, mut b) = (budget.share(), budget.share());
        a.set(1 << 20);
        assert_eq!(b.allowance(), 1 << 20);
        b.set(1 << 19);
        assert_eq!(b.allowance(), GUARANTEED_BYTES);
        drop(a);
        assert_eq!(b.allowance(), 1 << 20);
    }
}
