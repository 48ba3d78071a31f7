//! Waiting for a deadline that keeps changing.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::time::Sleep;

/// Ready at `deadline`, or earlier: deadlines mostly move later, and an early wake-up now and then
/// costs less than resetting the timer each time.
pub(crate) fn poll_deadline(
    mut timer: Pin<&mut Sleep>,
    deadline: Instant,
    cx: &mut Context<'_>,
) -> Poll<()> {
    if timer.is_elapsed() || deadline < timer.deadline().into_std() {
        timer.as_mut().reset(deadline.into());
    }
    timer.poll(cx)
}
