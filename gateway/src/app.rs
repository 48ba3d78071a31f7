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
use crate::users::Users;

pub(crate) struct App {
    pub(crate) config: Config,
    pub(crate) verifier: Verifier,
    pub(crate) registry: Arc<Registry>,
    pub(crate) pool: Pool,
    pub(crate) users: Users,
    pub(crate) budget: Arc<Budget>,
    /// Leases and closing sockets, which shutdown waits for.
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

impl App {
    pub(crate) async fn identify(&self, token: &str) -> Result<Identity, Refusal> {
        self.verifier
            .verify(token)
            .map_err(|why| ErrorKind::Unauthenticated.because(why.to_string()))
    }
}
