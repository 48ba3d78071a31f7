//! Three real nodes and real Valkey, behind nginx.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Stdio;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{Gateway, Setup, eventually, free_address, nginx, outcome, process, until_it_says};

/// Killed when dropped. It keeps nothing on disk, so each start is empty.
pub struct Valkey {
    pub address: SocketAddr,
    pub pid: i32,
    process: Child,
    _folder: TempDir,
}

impl Valkey {
    pub async fn start(address: SocketAddr) -> Self {
        let (folder, mut command) = (TempDir::new().unwrap(), Command::new("valkey-server"));
        command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
        command.args(["--save", "", "--protected-mode", "no"]).current_dir(folder.path());
        command.stdout(Stdio::null()).kill_on_drop(true);
        let process = command.spawn().expect("valkey-server is not installed");
        eventually("Valkey", || TcpStream::connect(address).is_ok()).await;
        Self { address, pid: process.id().unwrap() as i32, process, _folder: folder }
    }

    pub async fn kill(&mut self) {
        self.process.kill().await.unwrap();
    }
}

impl Setup {
    /// Makes it a node at `address`, of the cluster that uses this Valkey and secret.
    pub fn node(self, address: SocketAddr, valkey: SocketAddr, secret_file: &Path) -> Self {
        self.listen(address)
            .set("cluster.url", &format!("redis://{valkey}/"))
            .set("cluster.advertise", &address.to_string())
            .set("cluster.secret_file", secret_file.to_str().unwrap())
    }
}

pub struct Cluster {
    pub nodes: Vec<Gateway>,
    /// The URL of nginx, which sends requests to the nodes in turn.
    pub url: String,
    /// The volume that the nodes share.
    pub folder: TempDir,
    pub valkey_address: SocketAddr,
    valkey: Option<Valkey>,
    _nginx: Child,
}

impl Cluster {
    pub async fn start(setup: impl Fn() -> Setup) -> Self {
        let (folder, addresses) = (TempDir::new().unwrap(), [(); 3].map(|()| free_address()));
        std::fs::write(folder.path().join("secret"), "a secret that only the nodes know\n")
            .unwrap();
        let (_nginx, front) = nginx(folder.path(), &addresses, "").await;
        let url = format!("http://{front}");
        let mut cluster = Self {
            nodes: Vec::new(),
            url,
            folder,
            valkey_address: free_address(),
            valkey: None,
            _nginx,
        };
        cluster.start_valkey().await;
        for address in addresses {
            let node = cluster.join(setup(), address).start().await;
            cluster.nodes.push(node);
        }
        cluster.whole().await;
        cluster
    }

    /// Makes `setup` one more node of this cluster.
    pub fn join(&self, setup: Setup, address: SocketAddr) -> Setup {
        let shared = self.folder.path();
        setup
            .node(address, self.valkey_address, &shared.join("secret"))
            .with_admin()
            .set("server.users_dir", shared.join("users").to_str().unwrap())
            .set("cluster.heartbeat", "500ms")
    }

    /// Waits until every node knows every other.
    pub async fn whole(&self) {
        for node in &self.nodes {
            until_it_says("the cluster to form", async || {
                (node.gauge("valkey_up").await, node.gauge("cluster_nodes").await)
                    == (1, self.nodes.len() as u64)
            })
            .await;
        }
    }

    pub async fn start_valkey(&mut self) {
        self.valkey = Some(Valkey::start(self.valkey_address).await);
    }

    pub fn signal_valkey(&self, signal: Signal) {
        process::signal(self.valkey.as_ref().unwrap().pid, signal);
    }

    /// Returns once every node has noticed.
    pub async fn kill_valkey(&mut self) {
        self.valkey.take().unwrap().kill().await;
        for node in &self.nodes {
            until_it_says("Valkey to be missed", async || node.gauge("valkey_up").await == 0).await;
        }
    }

    /// What `valkey-cli` prints.
    pub async fn valkey(&self, args: &[&str]) -> String {
        let url = format!("redis://{}", self.valkey_address);
        outcome(Command::new("valkey-cli").args(["-u", &url]).args(args)).await.1
    }

    /// Drains a node, and starts another in its place.
    pub async fn replace(&mut self, index: usize) {
        let node = self.nodes.remove(index);
        process::signal(node.pid, Signal::TERM);
        self.nodes.insert(index, node.restart().await);
        self.whole().await;
    }
}
