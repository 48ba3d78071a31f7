//! The gateways under test, and the faults that they are dealt.

use std::fs::File;
use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use jangate_harness::Setup;
use jangate_harness::process::{children, is_running};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;

use super::script::{dice, up_to_millis};
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// `kill -9` of a gateway, which is then started again.
    KillGateway,
    /// `kill -9` of one of its children.
    KillChild,
}

/// Killed when dropped.
pub(super) struct Node {
    setup: Setup,
    process: Child,
}

impl Node {
    /// It does not wait for the gateway to listen, so that a kill can also fall into its start.
    pub(super) fn start(setup: Setup) -> Result<Self> {
        let log = setup.home.path().join("gateway.log");
        let log = File::options().create(true).append(true).open(log)?;
        let process = setup.command().stdout(Stdio::null()).stderr(log).spawn()?;
        Ok(Self { setup, process })
    }

    pub(super) fn check_is_alive(&mut self) -> Result<()> {
        match self.process.try_wait()? {
            Some(status) => bail!("a gateway ended by itself, with {status}"),
            None => Ok(()),
        }
    }

    pub(super) async fn kill(&mut self) -> Result<()> {
        self.check_is_alive()?;
        Ok(self.process.kill().await?)
    }

    /// False if there was nothing to deal it to.
    async fn suffer(&mut self, fault: Fault, world: &World, choice: usize) -> Result<bool> {
        self.check_is_alive()?;
        match fault {
            Fault::KillGateway => {
                world.kills.fetch_add(1, Ordering::SeqCst);
                self.kill().await?;
                *self = Self::start(self.setup.clone())?;
                Ok(true)
            }
            Fault::KillChild => {
                let mut children = children(self.process.id().context("no process")? as i32);
                children.retain(|pid| is_running(*pid));
                let child = choice.checked_rem(children.len()).map(|index| children[index]);
                let Some(child) = child.and_then(Pid::from_raw) else { return Ok(false) };
                world.kills.fetch_add(1, Ordering::SeqCst);
                Ok(kill_process(child, Signal::KILL).is_ok())
            }
        }
    }
}

/// Deals `count` faults of these kinds, and returns those that were dealt before the proof was over.
pub(super) async fn deal_faults(
    world: &World,
    nodes: &mut [Node],
    kinds: &[Fault],
    count: usize,
    workers: usize,
) -> Result<Vec<Fault>> {
    let (mut dice, mut dealt) = (dice(world.seed, "faults"), Vec::new());
    let mut is_over = world.is_over.subscribe();
    while dealt.len() < count {
        let fault = kinds[dice.usize(..kinds.len())];
        tokio::select! {
            () = wait_for_moment(world, &mut dice, fault, workers) => {}
            _ = is_over.wait_for(|it| *it) => break,
        }
        let (node, choice) = (&mut nodes[dice.usize(..nodes.len())], dice.usize(..));
        while !node.suffer(fault, world, choice).await? && !*world.is_over.borrow() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        dealt.push(fault);
        if dealt.len() % 100 == 0 {
            eprintln!("{} of {count} kills", dealt.len());
        }
    }
    Ok(dealt)
}

/// Faults are paced by the runs' steps and not by the clock, so most runs get on between two of
/// them on a machine of any speed.
async fn wait_for_moment(world: &World, dice: &mut Rng, fault: Fault, workers: usize) {
    let (steps, delay) = match fault {
        // Some fall into the start, or the recovery, that the last one caused.
        _ if dice.u8(..6) == 0 => (0, up_to_millis(dice, 200)),
        Fault::KillGateway => (dice.usize(1..3 * workers), up_to_millis(dice, 50)),
        Fault::KillChild => (dice.usize(1..workers), up_to_millis(dice, 50)),
    };
    let due = world.steps.borrow().total + steps;
    let _ = world.steps.subscribe().wait_for(|it| it.total >= due).await;
    tokio::time::sleep(delay).await;
}
