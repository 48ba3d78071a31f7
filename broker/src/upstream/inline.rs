//! Polls futures that wake each other, without a trip through the scheduler.
//!
//! hyper's connection and its body talk through a channel. In one task, each chunk would wake that
//! task while it runs, and tokio then wakes another thread to steal it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

const AT_REST: u8 = 0;
const POLLING: u8 = 1;
const WOKEN_WHILE_POLLING: u8 = 2;
/// After this many, other tasks get their turn.
const MAX_ROUNDS: usize = 16;

#[derive(Default)]
struct Shared {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let marked = self.state.compare_exchange(
            POLLING,
            WOKEN_WHILE_POLLING,
            Ordering::SeqCst,
            Ordering::SeqCst,
        );
        if marked == Err(AT_REST) {
            self.task.wake();
        }
    }
}

pub(super) struct Inline {
    shared: Arc<Shared>,
    waker: Waker,
}

impl Default for Inline {
    fn default() -> Self {
        let shared = Arc::<Shared>::default();
        Self { waker: shared.clone().into(), shared }
    }
}

impl Inline {
    /// Polls `step` again at once for as long as it is woken meanwhile.
    pub(super) fn poll<T>(
        &self,
        cx: &Context<'_>,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.shared.task.register(cx.waker());
        for _ in 0..MAX_ROUNDS {
            self.shared.state.store(POLLING, Ordering::SeqCst);
            let polled = step(&mut Context::from_waker(&self.waker));
            if self.shared.state.swap(AT_REST, Ordering::SeqCst) == POLLING || polled.is_ready() {
                return polled;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
