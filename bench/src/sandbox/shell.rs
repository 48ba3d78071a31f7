//! A session whose shell runs under bubblewrap.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jangate_harness::Setup;
use serde_json::{Value, json};

use crate::peer::{Peer, request};
use crate::target::{Gateway, HIGH_LIMITS};
use crate::{Plan, milliseconds_since};

pub(super) struct Shell {
    peer: Peer,
    session: Value,
    setup: Setup,
    _gateway: Gateway,
}

impl Shell {
    /// `config` has dotted keys.
    pub(super) fn start(plan: &Plan, config: &str) -> Result<Self> {
        let setup = Gateway::setup_for_runs(plan, &format!("{HIGH_LIMITS}\n{config}"))
            .set("profiles.default.builtins", "true")
            .set("profiles.default.sandbox", "bubblewrap")
            .unprivileged();
        let gateway = Gateway::start_with(setup.clone())?;
        let mut peer = gateway.connect()?;
        peer.initialize()?;
        let options = json!({"cwd": "work", "builtins": true, "model": "demo/echo"});
        let session = peer.call("session/start", options)?["sessionId"].take();
        Ok(Self { peer, session, setup, _gateway: gateway })
    }

    /// What the command prints, and the milliseconds from its approval to its result.
    pub(super) fn run(&mut self, command: &str) -> Result<(String, f64)> {
        let call = format!("/call shell {}", json!({"command": command}));
        self.peer.start_turn(&self.session, &call)?;
        let prompt = self.peer.until("item/permission_request")?;
        let answer = json!({"requestId": prompt["event"]["request_id"], "decision": "allow_once"});
        let answer = self.peer.encode(&request("permission/respond", answer));

        let started = Instant::now();
        self.peer.write(&answer)?;
        let result = self.peer.until("item/tool_result")?["event"].take();
        let milliseconds = milliseconds_since(started);

        self.peer.finish_turn()?;
        ensure!(result["is_error"] == false, "`{command}` failed: {result}");
        Ok((result["content"].as_str().context("no content")?.into(), milliseconds))
    }

    /// A program outside the sandbox, as the gateway's user.
    pub(super) fn outside(&self, program: &str) -> Command {
        self.setup.program(program).into_std()
    }
}
