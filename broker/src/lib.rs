//! A child's only way to models. It checks each request, adds the key, passes the bytes through,
//! and meters them. It neither translates nor retries. It is also a sandbox's proxy to other hosts.
//!
//! The gateway gives each child a [`Credential`], and assigns it to a [`Payer`] for each lease.

mod api;
mod body;
mod connection;
mod credentials;
mod egress;
mod exchange;
mod headers;
mod mask;
mod meter;
mod payer;
mod refusal;
mod relay;
mod sandboxed;
mod traffic;
mod turn_log;
mod upstream;

use std::net::SocketAddr;
use std::sync::Arc;

use dashmap::DashMap;
use jangate_config::Config;
use tokio::sync::{Semaphore, watch};

pub use self::connection::{Sandbox, Visitor};
use self::credentials::Work;
pub use self::credentials::{Assignment, Confinement, Credential};
pub use self::meter::Usage;
pub use self::payer::{Charge, Denial, Egress, Outcome, Payer, Room};
use self::traffic::Gate;
pub use self::traffic::ProviderStatus;
use self::upstream::Connections;

/// Connections that have yet to show a credential. More wait in the listener's backlog.
const MAX_VISITORS: usize = 1024;
/// Each takes one of the threads that file work needs too.
const MAX_LOOKUPS: usize = 128;

pub struct Broker {
    address: SocketAddr,
    config: watch::Receiver<Arc<Config>>,
    /// By credential, for the children that work for a user.
    at_work: DashMap<String, Arc<Work>>,
    /// By the provider's name. A reload keeps them, so that its limit covers older leases too.
    gates: DashMap<String, Arc<Gate>>,
    connections: Arc<Connections>,
    visitors: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
    proxied: egress::OpenConnections,
}

impl Broker {
    /// `address` is where children find it. The caller listens there, and passes each connection to [`Self::serve`].
    pub fn new(address: SocketAddr, config: watch::Receiver<Arc<Config>>) -> Arc<Self> {
        let (at_work, gates, connections, proxied) = Default::default();
        let [visitors, lookups] = [MAX_VISITORS, MAX_LOOKUPS].map(Semaphore::new).map(Arc::new);
        Arc::new(Self { address, config, at_work, gates, connections, visitors, lookups, proxied })
    }

    /// Closes the connections to providers that have been idle for long. Call it every few seconds.
    pub fn close_idle_connections(&self) {
        self.connections.close_idle();
    }

    /// For each provider of the config in force.
    pub fn status(&self) -> Vec<(String, ProviderStatus)> {
        let config = self.config.borrow().clone();
        let names = config.profiles.values().flat_map(|it| it.providers.by_name.keys());
        let names: std::collections::BTreeSet<_> = names.collect();
        names.into_iter().map(|name| (name.clone(), self.gate(name).status())).collect()
    }

    fn gate(&self, provider: &str) -> Arc<Gate> {
        self.gates.entry(provider.into()).or_default().clone()
    }
}
