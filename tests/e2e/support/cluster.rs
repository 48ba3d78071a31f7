//! Three real nodes and real Valkey, behind nginx.

use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Gateway, Setup, eventually, free_address, nginx, outcome, process, until_it_says};

pub struct Cluster {
    pub nodes: Vec<Gateway>,
    /// nginx's, which takes the nodes in turn.
    pub url: String,
    /// The shared volume.
    pub folder: TempDir,
    pub valkey_address: SocketAddr,
    valkey: Option<Child>,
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

    pub fn join(&self, setup: Setup, address: SocketAddr) -> Setup {
        let shared = |name: &str| self.folder.path().join(name).to_str().unwrap().to_owned();
        setup
            .launcher([super::binary(), "serve", "--config", "jangate.toml"].map(Into::into).into())
            .with_admin()
            .set("server.listen", &address.to_string())
            .set("server.users_dir", &shared("users"))
            .set("cluster.url", &format!("redis://{}/", self.valkey_address))
            .set("cluster.advertise", &address.to_string())
            .set("cluster.secret_file", &shared("secret"))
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

    /// It keeps nothing on disk, so each start is empty.
    pub async fn start_valkey(&mut self) {
        let (address, mut command) = (self.valkey_address, Command::new("valkey-server"));
        command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
        command.args(["--save", "", "--protected-mode", "no"]).current_dir(self.folder.path());
        self.valkey = Some(
            command
                .stdout(Stdio::null())
                .kill_on_drop(true)
                .spawn()
                .expect("valkey-server is not installed"),
        );
        eventually("Valkey", || TcpStream::connect(address).is_ok()).await;
    }

    pub fn signal_valkey(&self, signal: Signal) {
        process::signal(self.valkey.as_ref().unwrap().id().unwrap() as i32, signal);
    }

    pub async fn kill_valkey(&mut self) {
        self.valkey.take().unwrap().kill().await.unwrap();
        for node in &self.nodes {
            until_it_says("Valkey to be missed", async || node.gauge("valkey_up").await == 0).await;
        }
    }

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
