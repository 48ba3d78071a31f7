//! Keeping work on large JSON off the threads that relay everyone's frames.
//!
//! Code that can wait and owns its bytes uses its user's [`WorkQueue`]. A state machine, whose
//! work borrows and cannot wait, uses [`block_if_large`].

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// Work on fewer bytes is over before another thread could take it.
const LARGE_BYTES: usize = 64 * 1024;

/// Before work on this many bytes, freed memory goes back to the system.
const HUGE_BYTES: usize = 1024 * 1024;
/// That is skipped for this many times as long as it last took, since it holds up other threads.
const REST_AFTER_RELEASE: u32 = 10;
/// This much rest may be put off, since the forms of one body follow each other closely.
const REST_OWED: Duration = Duration::from_millis(250);

/// This many queues can run at full width together. With more, they take turns.
const BUSY_QUEUES: usize = 4;

/// Half of the cores, so that one user leaves the rest free however much they send.
static QUEUE_WIDTH: LazyLock<usize> = LazyLock::new(|| {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2))
});
static WORKERS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*QUEUE_WIDTH * BUSY_QUEUES));

/// Runs work whose time grows with `bytes`. If that is long, another thread first takes over this
/// one's other tasks, so only the task that owns the bytes waits, and its frames stay in order.
pub(crate) fn block_if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes < LARGE_BYTES {
        return work();
    }
    // `block_in_place` compiles a kind of task for each type of closure, so it gets only one type.
    let mut result = None;
    let work: Box<dyn FnOnce() + '_> = Box::new(|| result = Some(work()));
    tokio::task::block_in_place(work);
    result.expect("the work has run")
}

/// A body passes through several forms, each a little larger than the last and so too large for the
/// gap that an earlier one left. Without this, the gateway would grow by all of them.
fn release_earlier_forms() {
    static RESTED_AT: Mutex<Option<Instant>> = Mutex::new(None);
    let started = Instant::now();
    if let Ok(mut rested_at) = RESTED_AT.try_lock()
        && rested_at.is_none_or(|time| time <= started + REST_OWED)
    {
        jangate_os::release_free_memory();
        let from = rested_at.map_or(started, |time| time.max(started));
        *rested_at = Some(from + started.elapsed() * REST_AFTER_RELEASE);
    }
}

/// One user's large work. Only the front of the queue competes with other users for threads.
#[derive(Clone)]
pub(crate) struct WorkQueue(Arc<Semaphore>);

impl Default for WorkQueue {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(*QUEUE_WIDTH)))
    }
}

impl WorkQueue {
    /// Runs work on about `bytes` of data: at once if that is little, or else on a blocking thread.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if bytes < LARGE_BYTES {
            return work();
        }
        let (sender, result) = tokio::sync::oneshot::channel();
        self.clone().run_on_worker(bytes, Box::new(move || drop(sender.send(work())))).await;
        result.await.expect("the work has run")
    }

    async fn run_on_worker(self, bytes: usize, work: Box<dyn FnOnce() + Send>) {
        // A task does the waiting. A caller whose reader stalls is not polled, and if it waited
        // itself, it would be given a worker's permit and never use it.
        let mut task = JoinSet::new();
        task.spawn(async move {
            let permits = (self.0.acquire_owned().await, WORKERS.acquire().await);
            let work = move || {
                let _permits = permits;
                if bytes >= HUGE_BYTES {
                    release_earlier_forms();
                }
                work();
            };
            tokio::task::spawn_blocking(work).await
        });
        let done = task.join_next().await.expect("it has one task").and_then(|done| done);
        match done.map_err(|error| error.try_into_panic()) {
            Ok(()) => {}
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

impl jangate_client::Offload for WorkQueue {
    fn takes(&self, bytes: usize) -> bool {
        bytes >= LARGE_BYTES
    }

    fn run_boxed(&self, bytes: usize, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        self.clone().run_on_worker(bytes, work).boxed()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::{mpsc, oneshot};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_run_during_large_work() {
        let outcome = tokio::spawn(async {
            let (done, heard) = std::sync::mpsc::channel();
            tokio::spawn(async move { done.send(()) });
            block_if_large(LARGE_BYTES, || heard.recv_timeout(Duration::from_secs(60)))
        });
        assert_eq!(outcome.await.unwrap(), Ok(()));
    }

    /// Queues twice what the queue runs at once, and returns when it is full. Dropping the senders
    /// ends the work.
    async fn fill(queue: &WorkQueue) -> Vec<oneshot::Sender<()>> {
        let (start, mut started) = mpsc::unbounded_channel();
        let hold = |_| {
            let (queue, start, (release, released)) =
                (queue.clone(), start.clone(), oneshot::channel());
            let work = move || drop((start.send(()), released.blocking_recv()));
            tokio::spawn(async move { queue.run(LARGE_BYTES, work).await });
            release
        };
        let held = (0..*QUEUE_WIDTH * 2).map(hold).collect();
        for _ in 0..*QUEUE_WIDTH {
            started.recv().await;
        }
        held
    }

    /// One test, since all queues share the workers.
    #[tokio::test]
    async fn large_work_waits_behind_its_own_users_and_within_a_bound() {
        let (long, short) = (Duration::from_secs(60), Duration::from_millis(50));
        let (ada, bob) = (WorkQueue::default(), WorkQueue::default());
        let mut held = vec![fill(&ada).await];
        let mut adas = Box::pin(ada.run(LARGE_BYTES, || 7));
        assert!(timeout(short, &mut adas).await.is_err());
        assert_eq!(timeout(long, bob.run(LARGE_BYTES, || 7)).await, Ok(7));
        assert_eq!(ada.run(LARGE_BYTES - 1, || 7).now_or_never(), Some(7));

        for _ in 1..BUSY_QUEUES {
            held.push(fill(&WorkQueue::default()).await);
        }
        let mut never_polled_again = Box::pin(bob.run(LARGE_BYTES, || 7));
        assert!(timeout(short, &mut never_polled_again).await.is_err());
        drop(held);
        assert_eq!(timeout(long, bob.run(LARGE_BYTES, || 7)).await, Ok(7));
        assert_eq!(adas.await, 7);
    }
}
