//! The things that are measured, each in front of the synthetic runtime.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tempfile::TempDir;

use crate::peer::Peer;

const START_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Target {
    process: Child,
    /// The address, route and token; `None` for direct pipes.
    socket: Option<(SocketAddr, &'static str, String)>,
    /// jangate's binary and home.
    gateway: Option<(PathBuf, TempDir)>,
}

impl Target {
    pub(crate) fn pipes() -> anyhow::Result<Self> {
        let mut child = Command::new(std::env::current_exe()?);
        let process = child.arg("child").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { process, socket: None, gateway: None })
    }

    pub(crate) fn websocketd() -> anyhow::Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let process = Command::new("websocketd")
            .args([
                "--address=127.0.0.1",
                &format!("--port={}", address.port()),
                "--loglevel=fatal",
            ])
            .arg(std::env::current_exe()?)
            .arg("child")
            .spawn()
            .context(
                "cannot run websocketd; install it, on Debian with `apt-get install websocketd`",
            )?;
        let target = Self { process, socket: Some((address, "/", String::new())), gateway: None };
        let started = Instant::now();
        while TcpStream::connect(address).is_err() {
            ensure!(started.elapsed() < START_TIMEOUT, "websocketd did not start");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(target)
    }

    pub(crate) fn jangate(binary: &Path) -> anyhow::Result<Self> {
        let data = TempDir::new()?;
        let token = token(binary, data.path(), "bench")?;
        let process = isolated(binary, data.path())
            .env("JANGATE_PROFILES__DEFAULT__TOOLSETS", "bench")
            .args(["serve", "--listen", "127.0.0.1:0", "--"])
            .arg(std::env::current_exe()?)
            .arg("child")
            .stdout(Stdio::piped())
            .spawn()?;
        let mut target = Self { process, socket: None, gateway: Some((binary.into(), data)) };
        let mut line = String::new();
        BufReader::new(target.process.stdout.take().context("no stdout")?).read_line(&mut line)?;
        let address =
            line.trim().strip_prefix("listening on http://").context("jangate did not start")?;
        target.socket = Some((address.parse()?, "/v1/rpc", token));
        Ok(target)
    }

    pub(crate) fn connect(&mut self) -> anyhow::Result<Peer> {
        match (&self.socket, self.process.stdin.take(), self.process.stdout.take()) {
            (Some((address, route, token)), ..) => Peer::socket(*address, route, token),
            (None, stdin, stdout) => {
                let (stdin, stdout) = stdin.zip(stdout).context("pipes serve one client")?;
                Ok(Peer::pipes(stdin, stdout))
            }
        }
    }

    pub(crate) fn connect_as(&self, subject: &str) -> anyhow::Result<Peer> {
        let ((address, route, _), (binary, home)) =
            self.socket.as_ref().zip(self.gateway.as_ref()).context("only jangate has users")?;
        Peer::socket(*address, route, &token(binary, home.path(), subject)?)
    }

    pub(crate) fn connect_tool_host(&self) -> anyhow::Result<Peer> {
        let (address, _, token) = self.socket.as_ref().context("pipes have no tool hosts")?;
        Peer::socket(*address, "/v1/tools", token)
    }

    /// The CPU time of the bridge's own threads so far. `None` for direct pipes, and off Linux.
    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        self.socket.as_ref()?;
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.id())).ok()?;
        let nanoseconds = threads.filter_map(|thread| {
            let stat = std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
            stat.split(' ').next()?.parse::<u64>().ok()
        });
        Some(Duration::from_nanos(nanoseconds.sum()))
    }
}

fn isolated(binary: &Path, home: &Path) -> Command {
    let mut command = Command::new(binary);
    command.env_clear().env("HOME", home).env("RUST_LOG", "warn");
    command
}

fn token(binary: &Path, home: &Path, subject: &str) -> anyhow::Result<String> {
    let signed = isolated(binary, home)
        .args(["token", "--subject", subject, "--scope", "tools:bench"])
        .output();
    let signed = signed.with_context(|| format!("cannot run {}", binary.display()))?;
    Ok(String::from_utf8(signed.stdout)?.trim().to_owned())
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
