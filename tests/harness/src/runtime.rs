//! A runtime with a scripted provider: on its own pipes, or behind a gateway.

use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{Gateway, Peer, Provider, Setup, binary, isolated};

pub type Runtime = RuntimeUnderTest<false>;

/// The flag lets the protocol's tests run both ways.
pub struct RuntimeUnderTest<const THROUGH_GATEWAY: bool> {
    pub peer: Peer,
    pub provider: Provider,
    /// `None` behind a gateway, which owns the process.
    pub process: Option<Child>,
    pub home: TempDir,
    _gateway: Option<Gateway>,
}

/// A runtime whose files can be kept from growing.
pub struct FillingDisk(Child);

impl FillingDisk {
    pub fn limit_files_to(&self, bytes: Option<u64>) {
        let process = Pid::from_raw(self.0.id().unwrap() as i32);
        prlimit(process, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    }
}

/// The runtime's command line, up to `rpc` or `run`. `JANGATE_TEST_RUNTIME` names another runtime.
fn agent_words() -> Vec<String> {
    match std::env::var("JANGATE_TEST_RUNTIME") {
        Ok(command) => command.split_whitespace().map(String::from).collect(),
        Err(_) => vec![binary().into(), "agent".into()],
    }
}

pub fn agent(home: &Path, subcommand: &str) -> Command {
    let words = agent_words();
    let mut command = isolated(&words[0], home);
    command.args(&words[1..]).arg(subcommand);
    command
}

pub fn on_pipes(command: &mut Command) -> (Peer, Child) {
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    (Peer::on_pipes(process.stdin.take().unwrap(), process.stdout.take().unwrap()), process)
}

/// Writes the runtime's config file, in Jan's format.
pub fn configure(home: &Path, config: &str) {
    std::fs::create_dir_all(home.join(".jan")).unwrap();
    std::fs::write(home.join(".jan/config.toml"), config).unwrap();
}

impl<const THROUGH_GATEWAY: bool> RuntimeUnderTest<THROUGH_GATEWAY> {
    /// Starts a runtime, and leaves the handshake to the test.
    pub async fn spawn() -> Self {
        if !THROUGH_GATEWAY {
            return Self::on_pipes("rpc", &[], |_| {}).await;
        }
        let (provider, home) = (Provider::start().await, TempDir::new().unwrap());
        let profile = format!(
            "[profiles.default]\ncommand = {:?}\nmodels = ['*']\nbuiltins = true\nsandbox = 'none'",
            [agent_words(), vec!["rpc".into()]].concat()
        );
        let gateway = Setup::new().provider(&provider).config(&profile).start().await;
        Self {
            peer: gateway.connect().await,
            provider,
            process: None,
            home,
            _gateway: Some(gateway),
        }
    }

    /// `prepare` can add files to the home, which is also the working folder.
    pub async fn on_pipes(subcommand: &str, args: &[&str], prepare: impl FnOnce(&Path)) -> Self {
        let (provider, home) = (Provider::start().await, TempDir::new().unwrap());
        configure(home.path(), &provider.table());
        prepare(home.path());
        let (peer, process) = on_pipes(agent(home.path(), subcommand).args(args));
        Self { peer, provider, process: Some(process), home, _gateway: None }
    }

    /// Starts a runtime, and does the handshake.
    pub async fn ready() -> Self {
        let mut runtime = Self::spawn().await;
        runtime.peer.handshake().await;
        runtime
    }

    /// One more process in the same home, past its handshake.
    pub async fn sibling(&self) -> (Peer, Child) {
        let (mut peer, process) = on_pipes(&mut agent(self.home.path(), "rpc"));
        peer.handshake().await;
        (peer, process)
    }

    pub async fn sibling_on_a_disk_that_fills(&self) -> (Peer, FillingDisk) {
        // With the signal ignored, a write past the file size limit fails as one on a full disk does.
        let script = ["-c", "trap '' XFSZ; exec \"$0\" agent rpc", binary()];
        let (mut peer, process) = on_pipes(isolated("sh", self.home.path()).args(script));
        peer.handshake().await;
        (peer, FillingDisk(process))
    }

    pub fn configure(&self, config: &str) {
        configure(self.home.path(), config);
    }
}
