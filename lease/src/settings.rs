//! What a lease is set up with. It keeps these for life, whatever is reloaded.

use std::num::NonZeroU32;
use std::time::Duration;

use jangate_config::Config;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub idle_timeout: Option<Duration>,
    pub turn_timeout: Option<Duration>,
    pub tool_timeout: Option<Duration>,
    pub answer_timeout: Duration,
    pub stall_timeout: Duration,
    pub interrupt_grace: Duration,
    pub resume_grace: Duration,
    pub max_steps: Option<NonZeroU32>,
    pub replay_bytes: usize,
}

impl From<&Config> for Settings {
    fn from(Config { limits, pool, resume, .. }: &Config) -> Self {
        Self {
            idle_timeout: limits.idle_timeout,
            turn_timeout: limits.turn_timeout,
            tool_timeout: limits.tool_timeout,
            answer_timeout: limits.answer_timeout,
            stall_timeout: limits.stall_timeout,
            interrupt_grace: pool.interrupt_grace,
            resume_grace: resume.grace,
            max_steps: NonZeroU32::new(limits.max_steps),
            replay_bytes: resume.buffer,
        }
    }
}

/// The driver's way to run work on a client frame of the given size. It must call the work once,
/// before it returns, and can first move its other tasks to another thread.
///
/// The driver cannot wrap such work itself: a large frame may wait in the inbox, and be judged when
/// some small line comes from the child.
#[derive(Debug, Clone, Copy)]
pub struct Offload(pub fn(usize, &mut dyn FnMut()));

impl Offload {
    pub(crate) fn run<T>(self, bytes: usize, work: impl FnOnce() -> T) -> T {
        let (mut work, mut outcome) = (Some(work), None);
        self.0(bytes, &mut || outcome = work.take().map(|work| work()));
        outcome.expect("an `Offload` calls its work once")
    }
}
