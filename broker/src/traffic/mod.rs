//! Sparing a provider: how many requests it has at once, and none while it keeps failing.

mod failures;
mod queue;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use jangate_config::{HttpUrl, Provider, Traffic};
use jangate_protocol::broker::Kind;
use jangate_protocol::gateway::Owner;
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::failures::{Failures, Verdict};
use self::queue::Queue;
use crate::refusal::Refusal;

#[derive(Debug, Clone, Copy)]
pub struct ProviderStatus {
    pub requests: usize,
    pub queued: usize,
    /// Some model of it is being refused to everybody.
    pub is_failing: bool,
}

/// One provider's.
#[derive(Default)]
pub(crate) struct Gate {
    queue: Mutex<Queue<Owner, oneshot::Sender<()>>>,
    failures: Mutex<Failures<Owner>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A place in the queue, and then among the running requests, until it is dropped.
pub(crate) struct Place {
    gate: Arc<Gate>,
    user: Owner,
    ticket: u64,
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queue = lock(&self.gate.queue);
        queue.leave(&self.user, self.ticket);
        start_next(&mut queue);
    }
}

fn start_next(queue: &mut Queue<Owner, oneshot::Sender<()>>) {
    while let Some(waiter) = queue.next() {
        // One that has just given up frees the place again when it is dropped.
        let _ = waiter.send(());
    }
}

/// A request whose outcome tells whether its model works.
pub(crate) struct Trial<'a> {
    gate: &'a Gate,
    model: String,
    user: &'a Owner,
    traffic: Traffic,
    stall_timeout: Duration,
    began: Option<Instant>,
    /// The model is refused to others until this request has a verdict.
    is_awaited: bool,
}

impl Trial<'_> {
    pub(crate) fn begin(&mut self) {
        self.began = Some(Instant::now());
    }

    pub(crate) fn end(&mut self, status: StatusCode) {
        (self.began, self.is_awaited) = (None, false);
        let verdict = match status.as_u16() {
            502..=504 | 520.. => Verdict::Down,
            500 => Verdict::Crashed,
            _ => Verdict::Works,
        };
        lock(&self.gate.failures).note(
            &self.model,
            self.user,
            verdict,
            self.traffic,
            Instant::now(),
        );
    }
}

impl Drop for Trial<'_> {
    /// A child has the same stall timeout, and began to wait a little earlier. So it gives up first.
    fn drop(&mut self) {
        if self.began.is_some_and(|it| it.elapsed() >= self.stall_timeout.mul_f32(0.9)) {
            self.end(StatusCode::GATEWAY_TIMEOUT);
        } else if self.is_awaited {
            lock(&self.gate.failures).move_refusal(&self.model, self.user, Instant::now());
        }
    }
}

impl Gate {
    pub(crate) fn status(&self) -> ProviderStatus {
        let (requests, queued) = lock(&self.queue).counts();
        ProviderStatus {
            requests,
            queued,
            is_failing: lock(&self.failures).refuses_all(Instant::now()),
        }
    }

    pub(crate) fn try_model<'a>(
        &'a self,
        address: &HttpUrl,
        model: Option<&str>,
        user: &'a Owner,
        &Provider { traffic, stall_timeout, .. }: &Provider,
    ) -> Result<Trial<'a>, Refusal> {
        // With the address, so that a reload which corrects that takes effect at once.
        let model = format!("{} {}", address.as_url(), model.unwrap_or_default());
        let is_awaited = lock(&self.failures).admit(&model, user, traffic, Instant::now()).map_err(|left| {
            let (count, seconds) = (traffic.max_failures, left.as_secs_f64().ceil());
            let why = format!("it has failed {count} times in a row, and is left alone for another {seconds} s");
            Refusal::new(Kind::Failing, why).lasting(left)
        })?;
        Ok(Trial { gate: self, model, user, traffic, stall_timeout, began: None, is_awaited })
    }

    pub(crate) async fn wait_for_place(
        self: &Arc<Self>,
        user: &Owner,
        traffic: Traffic,
    ) -> Result<Place, Refusal> {
        let (start, started) = oneshot::channel();
        let place = {
            let mut queue = lock(&self.queue);
            let ticket = queue.enter(user, start, traffic.max_concurrent);
            start_next(&mut queue);
            Place { gate: self.clone(), user: user.clone(), ticket }
        };
        timeout(traffic.queue_timeout, started).await.map(|_| place).map_err(|_| {
            let limit = traffic.max_concurrent;
            let why = format!(
                "it has its {limit} requests (max_concurrent), and none ended within queue_timeout"
            );
            Refusal::new(Kind::Busy, why)
        })
    }
}
