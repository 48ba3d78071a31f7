//! Real nodes and real Postgres, behind nginx.

use std::net::SocketAddr;
use std::path::Path;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::process::Child;

use crate::{Gateway, Postgres, Setup, free_address, nginx, process, until_it_says};

impl Setup {
    /// Makes it a node at `address`, of the cluster that uses this database and secret.
    pub fn node(self, address: SocketAddr, store_url: &str, secret_file: &Path) -> Self {
        self.listen(address)
            .set("store.url", store_url)
            .set("cluster.advertise", &address.to_string())
            .set("cluster.secret_file", secret_file.to_str().unwrap())
    }
}

pub struct Cluster {
    pub nodes: Vec<Gateway>,
    /// The URL of nginx, which sends requests to the first three nodes in turn.
    pub url: String,
    pub postgres: Postgres,
    /// The `store.url` of nodes that join from now on.
    pub store_url: String,
    /// Their `cluster.heartbeat`.
    pub heartbeat: &'static str,
    /// The volume that the nodes share.
    pub folder: TempDir,
    addresses: [SocketAddr; 3],
    _nginx: Child,
}

impl Cluster {
    /// Three nodes that know each other.
    pub async fn start(setup: impl Fn() -> Setup) -> Self {
        let mut cluster = Self::without_nodes().await;
        cluster.grow_to(3, setup).await;
        cluster
    }

    pub async fn without_nodes() -> Self {
        let (folder, addresses) = (TempDir::new().unwrap(), [(); 3].map(|()| free_address()));
        std::fs::write(folder.path().join("secret"), "a secret that only the nodes know\n")
            .unwrap();
        let (_nginx, front) = nginx(folder.path(), &addresses, "").await;
        let postgres = Postgres::start_unsynced().await;
        let (url, store_url) = (format!("http://{front}"), postgres.url());
        Self {
            nodes: Vec::new(),
            url,
            postgres,
            store_url,
            heartbeat: "500ms",
            folder,
            addresses,
            _nginx,
        }
    }

    /// Starts nodes until there are `count`, which is at most three, and waits until they have met.
    pub async fn grow_to(&mut self, count: usize, setup: impl Fn() -> Setup) {
        while self.nodes.len() < count {
            let is_free = |it: &SocketAddr| self.nodes.iter().all(|node| node.address != *it);
            let address = self.addresses.into_iter().find(is_free).unwrap();
            let node = self.join(setup(), address).start().await;
            self.nodes.push(node);
        }
        self.whole().await;
    }

    /// Makes `setup` one more node of this cluster.
    pub fn join(&self, setup: Setup, address: SocketAddr) -> Setup {
        let shared = self.folder.path();
        setup
            .node(address, &self.store_url, &shared.join("secret"))
            .with_admin()
            .set("server.users_dir", shared.join("users").to_str().unwrap())
            .set("cluster.heartbeat", self.heartbeat)
    }

    /// Waits until every node reaches Postgres and knows every other.
    pub async fn whole(&self) {
        for node in &self.nodes {
            until_it_says("the cluster to form", async || {
                (node.gauge("postgres_up").await, node.gauge("cluster_nodes").await)
                    == (1, self.nodes.len() as u64)
            })
            .await;
        }
    }

    /// Returns once every node has noticed.
    pub async fn stop_postgres(&mut self) {
        self.postgres.stop().await;
        self.misses_postgres().await;
    }

    /// Waits until no node reaches Postgres.
    pub async fn misses_postgres(&self) {
        for node in &self.nodes {
            until_it_says("Postgres to be missed", async || node.gauge("postgres_up").await == 0)
                .await;
        }
    }

    /// Drains a node, and starts another in its place.
    pub async fn replace(&mut self, index: usize) {
        let node = self.nodes.remove(index);
        process::signal(node.pid, Signal::TERM);
        self.nodes.insert(index, node.restart().await);
        self.whole().await;
    }
}
