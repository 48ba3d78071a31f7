//! How long a connection may wait for a request's head.
//!
//! hyper has one limit for the idle time between requests and for a head that trickles in. The first
//! has to be long and the second short, so this timer cuts hyper's limit short once a head has begun.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt::{Sleep, Timer};

pub(crate) struct HeadTimer {
    /// Set by the stream at each read that brings bytes.
    has_read: Arc<AtomicBool>,
    is_first: AtomicBool,
    head_timeout: Duration,
}

impl HeadTimer {
    pub(crate) fn new(has_read: Arc<AtomicBool>, head_timeout: Duration) -> Self {
        Self { has_read, is_first: AtomicBool::new(true), head_timeout }
    }
}

impl Timer for HeadTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    /// hyper calls this each time that it starts to wait for a head.
    fn sleep_until(&self, idle_deadline: Instant) -> Pin<Box<dyn Sleep>> {
        // A new connection has no idle time.
        self.has_read.store(self.is_first.swap(false, Ordering::Relaxed), Ordering::Relaxed);
        Box::pin(Wait {
            sleep: Box::pin(tokio::time::sleep_until(idle_deadline.into())),
            has_read: Some(self.has_read.clone()),
            head_timeout: self.head_timeout,
        })
    }
}

struct Wait {
    sleep: Pin<Box<tokio::time::Sleep>>,
    /// `None` once the head has begun.
    has_read: Option<Arc<AtomicBool>>,
    head_timeout: Duration,
}

impl Sleep for Wait {}

impl Future for Wait {
    type Output = ();

    /// hyper polls it after each read that leaves the head unfinished.
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { sleep, has_read, head_timeout } = self.get_mut();
        if has_read.take_if(|has_read| has_read.load(Ordering::Relaxed)).is_some() {
            sleep.as_mut().reset(tokio::time::Instant::now() + *head_timeout);
        }
        sleep.as_mut().poll(cx)
    }
}
