//! Shutdown, in stages and under one deadline.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::{info, warn};

use crate::app::App;
use crate::observe::audit;

/// The end of the drain is kept for telling clients and hosts, and for children to exit.
const LONGEST_FAREWELL: Duration = Duration::from_secs(2);

/// Children that are left when this returns are killed as their tasks are dropped.
pub(crate) async fn run(app: &Arc<App>, pool: JoinHandle<()>, cut_short: impl Future<Output = ()>) {
    let limit = app.config.server.drain_timeout;
    let farewell = LONGEST_FAREWELL.min(limit / 4);
    info!(?limit, "draining");
    app.draining.cancel();
    app.leases.close();
    app.registry.all().iter().for_each(|(_, lease)| lease.handle.drain());
    let last_moment = Instant::now() + limit - farewell / 4;
    let mut cut_short = pin!(cut_short.fuse());
    let deadline = tokio::select! {
        () = app.leases.wait() => last_moment,
        () = sleep_until(last_moment - farewell * 3 / 4) => {
            warn!("the drain's time is up");
            last_moment
        }
        () = &mut cut_short => {
            warn!("a second signal has cut the drain short");
            last_moment.min(Instant::now() + farewell)
        }
    };

    app.registry.all().iter().for_each(|(_, lease)| lease.handle.stop());
    let _ = timeout_at(deadline - farewell / 4, app.leases.wait()).await;
    // Tool hosts go last, once they have been told of every cancelled call.
    app.stopping.cancel();
    app.connections.close();
    tokio::select! {
        _ = timeout_at(deadline, async { tokio::join!(app.connections.wait(), pool, app.store_usage(), audit::flush()) }) => {}
        () = cut_short => {}
    }
    info!("stopped");
}
