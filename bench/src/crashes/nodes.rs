//! The gateways under test, as processes.

use std::fs::File;
use std::net::SocketAddr;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use jangate_harness::process::{children, is_running};
use jangate_harness::{Exchange, Setup};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;

/// One process of one node. Its children give it to the model as their key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Life {
    pub(super) node: usize,
    pub(super) restarts: usize,
}

impl Life {
    fn key(self) -> String {
        format!("node-{}-life-{}", self.node, self.restarts)
    }

    pub(super) fn of(request: &Exchange) -> Option<Self> {
        let key = request.headers.get("authorization")?.to_str().ok()?;
        let (node, restarts) = key.strip_prefix("Bearer node-")?.split_once("-life-")?;
        Some(Self { node: node.parse().ok()?, restarts: restarts.parse().ok()? })
    }
}

/// Killed when dropped.
pub(super) struct Node {
    pub(super) address: SocketAddr,
    pub(super) life: Life,
    setup: Setup,
    process: Child,
}

/// Stopped processes, which go on when it is dropped.
#[derive(Default)]
pub(super) struct Paused(Vec<Pid>);

impl Paused {
    /// A parent stops first, so that it neither starts a child nor frees the id of one meanwhile.
    fn stop(&mut self, process: i32, with_descendants: bool) {
        self.0.extend(Pid::from_raw(process).filter(|it| kill_process(*it, Signal::STOP).is_ok()));
        if with_descendants {
            children(process).into_iter().for_each(|child| self.stop(child, true));
        }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        for process in self.0.iter().rev() {
            let _ = kill_process(*process, Signal::CONT);
        }
    }
}

impl Node {
    /// It does not wait for the gateway to listen, so that a fault can also fall into its start.
    pub(super) fn start(setup: Setup, address: SocketAddr, life: Life) -> Result<Self> {
        let log = setup.home.path().join("gateway.log");
        let log = File::options().create(true).append(true).open(log)?;
        let mut command = setup.clone().set("providers.p.api_key", &life.key()).command();
        let process = command.stdout(Stdio::null()).stderr(log).spawn()?;
        Ok(Self { address, life, setup, process })
    }

    pub(super) fn start_again(&mut self) -> Result<()> {
        let life = Life { restarts: self.life.restarts + 1, ..self.life };
        *self = Self::start(self.setup.clone(), self.address, life)?;
        Ok(())
    }

    pub(super) fn check_is_alive(&mut self) -> Result<()> {
        match self.process.try_wait()? {
            Some(status) => bail!("a gateway ended by itself, with {status}"),
            None => Ok(()),
        }
    }

    fn pid(&mut self) -> Result<i32> {
        self.check_is_alive()?;
        Ok(self.process.id().context("no process")? as i32)
    }

    pub(super) async fn kill(&mut self) -> Result<()> {
        self.check_is_alive()?;
        Ok(self.process.kill().await?)
    }

    pub(super) fn pause(&mut self, with_descendants: bool) -> Result<Paused> {
        let mut paused = Paused::default();
        paused.stop(self.pid()?, with_descendants);
        Ok(paused)
    }

    /// `None` if it has no child at the moment.
    pub(super) fn choose_child(&mut self, choice: usize) -> Result<Option<Pid>> {
        let mut children = children(self.pid()?);
        children.retain(|pid| is_running(*pid));
        Ok(choice.checked_rem(children.len()).and_then(|index| Pid::from_raw(children[index])))
    }
}
