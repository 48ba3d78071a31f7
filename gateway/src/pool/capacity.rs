//! How many children there may be, and the slots that keep leases within that number.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use jangate_config::{Config, ConfigError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// The socket, three pipes, the handle that reports the child's exit, and the broker's two connections.
const DESCRIPTORS_PER_LEASE: u64 = 7;
const OTHER_DESCRIPTORS: u64 = 64;
const MIN_WAITING_CLIENTS: usize = 16;

/// Raises the limit on open files, and returns `pool.max`. The default shrinks to fit that limit,
/// and a configured value that does not fit is an error.
pub(super) fn max_children(config: &Config) -> Result<usize, ConfigError> {
    let limit = jangate_os::raise_descriptor_limit();
    let fits = limit.saturating_sub(OTHER_DESCRIPTORS) / DESCRIPTORS_PER_LEASE;
    let fits = usize::try_from(fits).unwrap_or(usize::MAX);
    match config.pool.max.unwrap_or(jangate_config::Pool::DEFAULT_MAX.min(fits).max(1)) {
        max if max <= fits => Ok(max),
        max => Err(config.origins.error(
            "pool.max",
            format!(
                "{max} children need {DESCRIPTORS_PER_LEASE} open files each, and the limit is \
                 {limit}; set it to {fits} or less, or raise `ulimit -Hn`"
            ),
        )),
    }
}

/// A lease's right to one child. It is free again once that child has been reaped.
pub(crate) type Slot = OwnedSemaphorePermit;

pub(super) struct Slots {
    max: AtomicUsize,
    free: Arc<Semaphore>,
    /// One permit for each client that may wait for a slot. Others are refused at once.
    waiting: Arc<Semaphore>,
}

impl Slots {
    pub(super) fn new(max: usize) -> Self {
        let [free, waiting] = [max, max_waiting(max)].map(|it| Arc::new(Semaphore::new(it)));
        Self { max: max.into(), free, waiting }
    }

    pub(super) fn any_free(&self) -> bool {
        self.free.available_permits() > 0
    }

    /// How many are free, and how many there are.
    pub(super) fn free_and_max(&self) -> (usize, usize) {
        (self.free.available_permits(), self.max.load(Ordering::Relaxed))
    }

    pub(super) fn try_take(&self) -> Option<Slot> {
        self.free.clone().try_acquire_owned().ok()
    }

    pub(super) async fn wait_for_one(&self, wait: Duration) -> Option<Slot> {
        let _waiting = self.waiting.try_acquire().ok()?;
        timeout(wait, self.free.clone().acquire_owned()).await.ok()?.ok()
    }

    /// Slots beyond a lower maximum stay with their leases, and go as those end.
    pub(super) fn resize(&self, max: usize) {
        let before = self.max.swap(max, Ordering::Relaxed);
        resize(&self.free, before, max);
        resize(&self.waiting, max_waiting(before), max_waiting(max));
    }
}

fn max_waiting(max_children: usize) -> usize {
    MIN_WAITING_CLIENTS.max(max_children / 8)
}

fn resize(semaphore: &Arc<Semaphore>, from: usize, to: usize) {
    semaphore.add_permits(to.saturating_sub(from));
    let excess = from.saturating_sub(to);
    if let Ok(in_use @ 1..) = u32::try_from(excess - semaphore.forget_permits(excess)) {
        // The semaphore is fair, so these are taken back before any later client gets one.
        let returned = semaphore.clone().acquire_many_owned(in_use);
        tokio::spawn(async { returned.await.map(OwnedSemaphorePermit::forget) });
    }
}
