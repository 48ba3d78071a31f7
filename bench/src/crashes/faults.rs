//! The faults that nodes are dealt, and when.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use futures_util::future::try_join_all;
use jangate_harness::Postgres;
use rustix::process::{Signal, kill_process};
use tokio::time::{sleep, timeout};

use super::failover::{HEARTBEAT, is_member};
use super::nodes::Node;
use super::script::{dice, up_to_millis};
use super::world::World;
use crate::cluster::MISSED_HEARTBEATS;

const REMOVAL_PATIENCE: Duration = Duration::from_secs(60);
const MOST_EXTRA_PAUSES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// `kill -9` of a gateway, which is started again at once.
    KillGateway,
    /// `kill -9` of one of its children.
    KillChild,
    /// `kill -9` of a gateway, which stays away until the others have removed it.
    KillUntilRemoved,
    /// SIGSTOP, for less than the heartbeats that a node may miss.
    ShortPause(Reach),
    /// SIGSTOP, until the others have removed the node.
    LongPause(Reach),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    Gateway,
    WithChildren,
}

impl Fault {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::KillGateway => "Kills of a gateway, restarted at once",
            Self::KillChild => "Kills of a child",
            Self::KillUntilRemoved => "Kills of a gateway, restarted after its removal",
            Self::ShortPause(Reach::Gateway) => "Short pauses of a gateway",
            Self::ShortPause(Reach::WithChildren) => "Short pauses of a gateway and its children",
            Self::LongPause(Reach::Gateway) => "Pauses of a gateway, past its removal",
            Self::LongPause(Reach::WithChildren) => {
                "Pauses of a gateway and its children, past its removal"
            }
        }
    }
}

pub(super) struct Dealer<'a> {
    pub(super) world: &'a World,
    /// Only a cluster has one.
    pub(super) postgres: Option<&'a Postgres>,
    pub(super) workers: usize,
}

impl Dealer<'_> {
    /// Deals `count` faults, as many of each kind, and returns those that were dealt before the proof
    /// was over. Every node is running again by then.
    pub(super) async fn deal(
        &self,
        nodes: &mut [Node],
        kinds: &[Fault],
        count: usize,
    ) -> Result<Vec<Fault>> {
        let (mut dice, mut dealt) = (dice(self.world.seed, "faults"), Vec::new());
        let mut deck: Vec<_> = kinds.iter().copied().cycle().take(count).collect();
        dice.shuffle(&mut deck);
        while !deck.is_empty() && !*self.world.is_over.borrow() {
            // Some overlap, but one node is always spared, to remove the others.
            let at_once = if nodes.len() > 2 && dice.u8(..4) == 0 { 2 } else { 1 };
            let mut victims: Vec<_> = nodes.iter_mut().collect();
            dice.shuffle(&mut victims);
            let faults = deck.split_off(deck.len().saturating_sub(at_once));
            let round = faults.into_iter().zip(victims);
            let round = round.map(|(fault, node)| self.deal_one(fault, node, dice.fork()));
            for fault in try_join_all(round).await?.into_iter().flatten() {
                dealt.push(fault);
                if dealt.len() % 100 == 0 {
                    eprintln!("{} of {count} faults", dealt.len());
                }
            }
        }
        // A short proof can miss by chance the case that pauses are there for.
        let pauses = kinds.iter().filter(|it| matches!(it, Fault::LongPause(_)));
        for pause in pauses.cycle().take(MOST_EXTRA_PAUSES) {
            if self.world.steps.borrow().by_run.values().any(|it| it.has_moved_in_pause) {
                break;
            }
            let node = &mut nodes[dice.usize(..nodes.len())];
            dealt.extend(self.deal_one(*pause, node, dice.fork()).await?);
        }
        Ok(dealt)
    }

    /// `None` if the proof was over first.
    async fn deal_one(
        &self,
        fault: Fault,
        node: &mut Node,
        mut dice: Rng,
    ) -> Result<Option<Fault>> {
        let mut is_over = self.world.is_over.subscribe();
        tokio::select! {
            () = self.wait_for_moment(fault, &mut dice) => {}
            _ = is_over.wait_for(|it| *it) => return Ok(None),
        }
        match fault {
            Fault::KillChild => self.kill_child(node, dice.usize(..)).await?,
            Fault::KillGateway | Fault::KillUntilRemoved => {
                self.world.count_fault();
                node.kill().await?;
                if fault == Fault::KillUntilRemoved {
                    self.outlast_removal(node, &mut dice).await?;
                }
                node.start_again()?;
            }
            Fault::ShortPause(reach) | Fault::LongPause(reach) => {
                self.world.count_fault();
                self.world.has_paused.store(true, std::sync::atomic::Ordering::SeqCst);
                let _paused = node.pause(reach == Reach::WithChildren)?;
                self.world.paused.send_modify(|it| it.push(node.life));
                if fault == Fault::LongPause(reach) {
                    self.outlast_removal(node, &mut dice).await?;
                } else {
                    sleep((HEARTBEAT * MISSED_HEARTBEATS).mul_f64(dice.f64())).await;
                }
                self.world.paused.send_modify(|it| it.retain(|life| *life != node.life));
            }
        }
        Ok(Some(fault))
    }

    /// Faults are paced by the runs' steps and not by the clock, so most runs get on between two of
    /// them on a machine of any speed.
    async fn wait_for_moment(&self, fault: Fault, dice: &mut Rng) {
        let (steps, delay) = match fault {
            // Some fall into the start, or the recovery, that the last one caused.
            _ if dice.u8(..6) == 0 => (0, up_to_millis(dice, 200)),
            Fault::KillChild => (dice.usize(1..self.workers), up_to_millis(dice, 50)),
            // Runs also get on at the other nodes, while a fault lasts.
            _ if self.postgres.is_some() => {
                (dice.usize(1..2 * self.workers), up_to_millis(dice, 50))
            }
            _ => (dice.usize(1..3 * self.workers), up_to_millis(dice, 50)),
        };
        self.wait_for_steps(steps).await;
        sleep(delay).await;
    }

    async fn wait_for_steps(&self, steps: usize) {
        let due = self.world.steps.borrow().total + steps;
        let _ = self.world.steps.subscribe().wait_for(|it| it.total >= due).await;
    }

    async fn kill_child(&self, node: &mut Node, choice: usize) -> Result<()> {
        while !*self.world.is_over.borrow() {
            if let Some(child) = node.choose_child(choice)? {
                self.world.count_fault();
                if kill_process(child, Signal::KILL).is_ok() {
                    break;
                }
            }
            sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    /// It waits a little more, so that a node comes back before, while or after its runs move.
    async fn outlast_removal(&self, node: &Node, dice: &mut Rng) -> Result<()> {
        let postgres = self.postgres.context("only a cluster removes nodes")?;
        sleep(HEARTBEAT * MISSED_HEARTBEATS).await;
        let removal = async {
            while is_member(postgres, node.address).await {
                sleep(HEARTBEAT / 2).await;
            }
        };
        timeout(REMOVAL_PATIENCE, removal).await.with_context(|| {
            format!("node {} was not removed in {REMOVAL_PATIENCE:?}", node.life.node)
        })?;
        if dice.bool() {
            sleep((HEARTBEAT * 2).mul_f64(dice.f64())).await;
        } else {
            // The wait has a bound, since a paused node can hold a lock that the others need.
            let _ = timeout(HEARTBEAT * 10, self.wait_for_steps(self.workers)).await;
        }
        Ok(())
    }
}
