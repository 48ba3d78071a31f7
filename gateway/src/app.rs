//! What every route and lease shares.

use std::sync::Arc;

use jangate_auth::{Identity, Verifier};
use jangate_config::Config;
use jangate_protocol::gateway::{ErrorKind, Refusal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::lease::Budget;
use crate::pool::Pool;
use crate::registry::Registry;
use crate::toolhosts::Hub;
use crate::users::Users;

pub(crate) struct App {
    pub(crate) config: Config,
    pub(crate) verifier: Verifier,
    pub(crate) registry: Arc<Registry>,
    pub(crate) pool: Pool,
    pub(crate) users: Users,
    pub(crate) budget: Arc<Budget>,
    pub(crate) hub: Arc<Hub>,
    /// Shutdown waits for the leases, and then for the connections.
    pub(crate) leases: TaskTracker,
    pub(crate) connections: TaskTracker,
    /// No new lease or turn starts.
    pub(crate) draining: CancellationToken,
    /// The leases are over, and every other connection is to close.
    pub(crate) stopping: CancellationToken,
}

impl App {
    pub(crate) async fn identify(&self, token: &str) -> Result<Identity, Refusal> {
        self.verifier
            .verify(token)
            .map_err(|why| ErrorKind::Unauthenticated.because(why.to_string()))
    }
}
