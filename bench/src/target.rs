//! The things that are measured.

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use jangate_harness::{Setup, free_localhost_address};

use crate::api::Api;
use crate::peer::Peer;
use crate::process::{Running, wait_until};
use crate::{Plan, block_on, process};

/// Limits are checked as ever, but are too high to be met by the one user who does everything.
pub(crate) const HIGH_LIMITS: &str = "
    limits.leases_per_user = 100000
    limits.sessions_per_user = 100000
    limits.frames_per_minute = 100000000
    limits.turns_per_minute = 100000000
    limits.tokens_per_day = 100000000000
";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bridge {
    Pipes,
    Websocketd,
    Node,
    Jangate,
}

/// A bridge in front of the synthetic runtime.
pub(crate) enum Target {
    Pipes(Vec<String>),
    Other(Running, SocketAddr),
    Jangate(Gateway),
}

pub(crate) fn synthetic_child(start_delay_ms: u64) -> Result<Vec<String>> {
    Ok(vec![
        std::env::current_exe()?.display().to_string(),
        "child".into(),
        start_delay_ms.to_string(),
    ])
}

/// Runs a server, and waits until it listens.
pub(crate) fn listening(command: &mut Command, address: SocketAddr) -> Result<Running> {
    let name = command.get_program().display().to_string();
    let server =
        Running(command.spawn().with_context(|| format!("cannot run {name}; install it"))?);
    wait_until(&name, || Ok(TcpStream::connect(address).is_ok())).map(|()| server)
}

impl Target {
    pub(crate) fn start(plan: &Plan, bridge: Bridge, start_delay_ms: u64) -> Result<Self> {
        let (child, address) = (synthetic_child(start_delay_ms)?, free_localhost_address());
        let (program, args) = match bridge {
            Bridge::Pipes => return Ok(Self::Pipes(child)),
            Bridge::Jangate => return Gateway::start(plan, HIGH_LIMITS, &child).map(Self::Jangate),
            Bridge::Websocketd => (
                "websocketd",
                vec![
                    "--address=127.0.0.1".into(),
                    format!("--port={}", address.port()),
                    "--loglevel=fatal".into(),
                ],
            ),
            Bridge::Node => (
                "node",
                vec![
                    concat!(env!("CARGO_MANIFEST_DIR"), "/bridge.mjs").into(),
                    address.port().to_string(),
                ],
            ),
        };
        Ok(Self::Other(listening(Command::new(program).args(args).args(child), address)?, address))
    }

    pub(crate) fn connect(&self) -> Result<Peer> {
        match self {
            Self::Pipes(child) => Peer::spawn(Command::new(&child[0]).args(&child[1..])),
            Self::Other(_, address) => Peer::socket(*address, "/", ""),
            Self::Jangate(gateway) => gateway.connect(),
        }
    }

    pub(crate) fn in_session(&self) -> Result<Peer> {
        let mut peer = self.connect()?;
        peer.start_session().map(|_| peer)
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        match self {
            Self::Pipes(_) => None,
            Self::Other(server, _) => Some(server.0.id()),
            Self::Jangate(gateway) => Some(gateway.pid()),
        }
    }

    /// Not a number for direct pipes.
    pub(crate) fn cpu_seconds(&self) -> f64 {
        self.pid().map_or(f64::NAN, process::cpu_seconds)
    }
}

/// With sign-in, policy, metrics and the audit log on.
pub(crate) struct Gateway {
    running: Box<jangate_harness::Gateway>,
    pub(crate) address: SocketAddr,
    pub(crate) token: String,
}

impl Drop for Gateway {
    /// Waits, so that its exit does not fall into the next measurement.
    fn drop(&mut self) {
        block_on(self.running.kill());
    }
}

pub(crate) fn isolated(program: &Path, home: &Path) -> Command {
    let mut command = jangate_harness::isolated(program, home).into_std();
    command.env("RUST_LOG", "off");
    command
}

impl Gateway {
    pub(crate) const SPARES: usize = 4;

    /// `config` has dotted keys. With no `child`, it runs the embedded runtime.
    pub(crate) fn setup(plan: &Plan, config: &str, child: &[String]) -> Setup {
        let child: Vec<&str> = child.iter().map(String::as_str).collect();
        let setup = Self::setup_for_runs(plan, config).set("profiles.default.toolsets", "bench");
        setup.args(&["--"]).args(&child)
    }

    /// The embedded runtime with no toolset, since runs would wait for its host after each start.
    pub(crate) fn setup_for_runs(plan: &Plan, config: &str) -> Setup {
        Setup::of(&plan.jangate).env("RUST_LOG", "off").with_admin().config(config)
    }

    pub(crate) fn start(plan: &Plan, config: &str, child: &[String]) -> Result<Self> {
        Self::start_with(Self::setup(plan, config, child))
    }

    pub(crate) fn start_with(setup: Setup) -> Result<Self> {
        let running = block_on(jangate_harness::Gateway::start(setup))
            .map_err(|log| anyhow::anyhow!("jangate did not start: {log}"))?;
        let mut gateway =
            Self { address: running.address, running: Box::new(running), token: String::new() };
        gateway.token = gateway.token_for("bench");
        Ok(gateway)
    }

    pub(crate) fn token_for(&self, subject: &str) -> String {
        block_on(self.running.token_for(subject, &["--scope", "tools:bench"]))
    }

    pub(crate) fn home(&self) -> &Path {
        self.running.home()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.running.pid as u32
    }

    /// Has it drain and exit, and returns its data folder. That lasts as long as its setup's clones.
    pub(crate) fn stop(mut self) -> PathBuf {
        block_on(self.running.stop());
        self.running.data_dir()
    }

    /// Waits for its exit, and starts another at its address.
    pub(crate) fn start_again(&mut self) {
        block_on(self.running.start_again());
    }

    pub(crate) fn is_ready(&self) -> bool {
        let probe = jangate_harness::http().get(self.running.url("/readyz"));
        block_on(async { probe.send().await }).is_ok_and(|it| it.status().is_success())
    }

    /// `name` lacks `jangate_`.
    pub(crate) fn metric(&self, name: &str) -> f64 {
        block_on(self.running.gauge(name)) as f64
    }

    pub(crate) fn api(&self) -> Result<Api> {
        Api::new(self.address, &self.token)
    }

    pub(crate) fn open(&self, route: &str) -> Result<Peer> {
        Peer::socket(self.address, route, &self.token)
    }

    pub(crate) fn connect(&self) -> Result<Peer> {
        self.open("/v1/rpc")
    }

    pub(crate) fn connect_as(&self, subject: &str) -> Result<Peer> {
        Peer::socket(self.address, "/v1/rpc", &self.token_for(subject))
    }

    /// The `base_url` and the credential that this child has for a provider.
    pub(crate) fn broker_of(&self, child: u32, provider: &str) -> (String, String) {
        self.running.broker_of(child as i32, provider)
    }

    /// A sum over the gateway and its children.
    pub(crate) fn with_children(&self, figure: impl Fn(u32) -> Result<f64>) -> Result<f64> {
        process::children(self.pid()).into_iter().chain([self.pid()]).map(figure).sum()
    }
}
