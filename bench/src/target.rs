//! The things that are measured.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::peer::Peer;
use crate::process::{Running, wait_until};
use crate::{Plan, process};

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

pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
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
        let (child, address) = (synthetic_child(start_delay_ms)?, free_address()?);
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
    process: Running,
    pub(crate) address: SocketAddr,
    pub(crate) token: String,
    binary: PathBuf,
    pub(crate) home: TempDir,
}

pub(crate) fn isolated(binary: &Path, home: &Path) -> Command {
    let mut command = Command::new(binary);
    command.env_clear().env("HOME", home).env("RUST_LOG", "off");
    command
}

impl Gateway {
    pub(crate) const SPARES: usize = 4;

    /// `config` has dotted keys. With no `child`, it runs the embedded runtime.
    pub(crate) fn start(plan: &Plan, config: &str, child: &[String]) -> Result<Self> {
        let (home, binary) = (TempDir::new()?, plan.jangate.clone());
        let defaults = [
            "server.listen = '127.0.0.1:0'",
            "server.admin_listen = '127.0.0.1:0'",
            "profiles.default.toolsets = ['bench']",
        ];
        let defaults = defaults
            .iter()
            .filter(|line| line.split(' ').next().is_some_and(|key| !config.contains(key)));
        let file = home.path().join("config.toml");
        std::fs::write(
            &file,
            defaults.fold(config.to_owned(), |config, line| config + "\n" + line),
        )?;
        let mut command = isolated(&binary, home.path());
        let spawned = command
            .env("JANGATE_CONFIG", file)
            .args(["serve", "--"])
            .args(child)
            .stdout(Stdio::piped())
            .spawn();
        let mut process =
            Running(spawned.with_context(|| format!("cannot run {}", binary.display()))?);
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().context("no stdout")?).read_line(&mut line)?;
        let address = line
            .trim()
            .strip_prefix("listening on http://")
            .context("jangate did not start")?
            .parse()?;
        let mut gateway = Self { process, address, token: String::new(), binary, home };
        gateway.token = gateway.token_for("bench")?;
        Ok(gateway)
    }

    pub(crate) fn token_for(&self, subject: &str) -> Result<String> {
        let mut command = isolated(&self.binary, self.home.path());
        command.env("JANGATE_CONFIG", self.home.path().join("config.toml"));
        let signed =
            command.args(["token", "--subject", subject, "--scope", "tools:bench"]).output()?;
        Ok(String::from_utf8(signed.stdout)?.trim().to_owned())
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub(crate) fn open(&self, route: &str) -> Result<Peer> {
        Peer::socket(self.address, route, &self.token)
    }

    pub(crate) fn connect(&self) -> Result<Peer> {
        self.open("/v1/rpc")
    }

    pub(crate) fn connect_as(&self, subject: &str) -> Result<Peer> {
        Peer::socket(self.address, "/v1/rpc", &self.token_for(subject)?)
    }

    /// A sum over the gateway and its children.
    pub(crate) fn with_children(&self, figure: impl Fn(u32) -> Result<f64>) -> Result<f64> {
        process::children(self.pid()).into_iter().chain([self.pid()]).map(figure).sum()
    }
}
