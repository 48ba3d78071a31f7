//! The embedded runtime on its own pipes, with a scripted provider.

use std::process::Stdio;

use tempfile::TempDir;

use super::{Peer, Provider, jangate};

pub struct Runtime {
    pub peer: Peer,
    pub provider: Provider,
    pub process: tokio::process::Child,
    pub home: TempDir,
}

impl Runtime {
    /// Before the handshake.
    pub async fn spawn() -> Self {
        let (provider, home) = (Provider::start().await, TempDir::new().unwrap());
        let mut command = jangate(home.path());
        command.args(["agent", "rpc"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let peer = Peer::on_pipes(process.stdin.take().unwrap(), process.stdout.take().unwrap());
        let runtime = Self { peer, provider, process, home };
        runtime.configure(&runtime.provider.table());
        runtime
    }

    pub async fn ready() -> Self {
        let mut runtime = Self::spawn().await;
        runtime.peer.handshake().await;
        runtime
    }

    pub fn configure(&self, config: &str) {
        std::fs::create_dir_all(self.home.path().join(".jan")).unwrap();
        std::fs::write(self.home.path().join(".jan/config.toml"), config).unwrap();
    }
}
