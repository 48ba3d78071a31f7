//! Shutdown, in stages and under one deadline.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::{info, warn};

use crate::leases::Leases;
use crate::shutdown::Shutdown;

/// The end of the drain is kept for closing connections, and for children to exit.
const LONGEST_CLOSING: Duration = Duration::from_secs(2);

/// `last_work` is begun once the leases have ended. Children that are still there when this returns
/// are killed as their tasks are dropped.
pub(super) async fn run(
    shutdown: &Shutdown,
    leases: &Leases,
    limit: Duration,
    last_work: impl Future<Output = ()>,
    cut_short: impl Future<Output = ()>,
) {
    let closing = LONGEST_CLOSING.min(limit / 4);
    info!(?limit, "draining");
    shutdown.draining.cancel();
    leases.all().iter().for_each(|lease| lease.handle.drain());
    let last_moment = Instant::now() + limit - closing / 4;
    let mut cut_short = pin!(cut_short.fuse());
    let deadline = tokio::select! {
        () = shutdown.leases.wait() => last_moment,
        () = sleep_until(last_moment - closing * 3 / 4) => {
            warn!("the drain's time is up");
            last_moment
        }
        () = &mut cut_short => {
            warn!("a second signal has cut the drain short");
            last_moment.min(Instant::now() + closing)
        }
    };

    leases.all().iter().for_each(|lease| lease.handle.stop());
    let _ = timeout_at(deadline - closing / 4, shutdown.leases.wait()).await;
    // Tool hosts are closed last, once they have been told of every cancelled call.
    shutdown.stopping.cancel();
    tokio::select! {
        _ = timeout_at(deadline, async { tokio::join!(shutdown.connections.wait(), last_work) }) => {}
        () = cut_short => {}
    }
    info!("stopped");
}
