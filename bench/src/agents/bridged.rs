//! An agent as a client of the gateway has it.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Agent, search_path};
use crate::Plan;
use crate::peer::Peer;
use crate::process::children;
use crate::provider::Provider;
use crate::target::{Gateway, HIGH_LIMITS};

pub(super) struct Bridged {
    peer: Peer,
    gateway: Gateway,
}

fn with_descendants(pid: u32) -> Vec<u32> {
    [pid].into_iter().chain(children(pid).into_iter().flat_map(with_descendants)).collect()
}

impl Bridged {
    pub(super) fn start(plan: &Plan, name: &str, provider: &Provider) -> Result<Self> {
        let setup = Gateway::setup_for_runs(plan, &format!("{HIGH_LIMITS}\n{}", provider.config()));
        let setup = setup.args(&["--agent", name]).env("PATH", &search_path()?).unprivileged();
        let gateway = Gateway::start_with(setup)?;
        let mut peer = gateway.connect()?;
        peer.initialize()?;
        Ok(Self { peer, gateway })
    }

    /// The bridge with the processes that hold up its sandbox, and then the agent's own.
    pub(super) fn processes(&self) -> Result<(Vec<u32>, Vec<u32>)> {
        let trees = children(self.gateway.pid()).into_iter().map(with_descendants);
        let tree = trees.max_by_key(Vec::len).context("the gateway has no child")?;
        let program = |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        let is_ours =
            |pid: &u32| program(pid) == program(&tree[0]) || program(pid).ends_with("bwrap");
        Ok(tree.iter().partition(|pid| is_ours(pid)))
    }
}

impl Agent for Bridged {
    fn open_session(&mut self) -> Result<Value> {
        Ok(self.peer.call("session/start", json!({}))?["sessionId"].take())
    }

    fn take_turn(&mut self, session: &Value) -> Result<()> {
        self.peer.start_turn(session, "hello")?;
        let mut has_text = false;
        loop {
            let frame = self.peer.receive_json()?;
            has_text |= frame["method"] == "item/token";
            if frame["method"] == "turn/completed" {
                ensure!(
                    frame["params"]["stopReason"] == "completed" && has_text,
                    "a turn failed: {frame}"
                );
                return Ok(());
            }
        }
    }
}
