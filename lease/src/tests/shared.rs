//! The quota and the tool hosts of the simulation.

#![expect(clippy::disallowed_types, reason = "this is the shared state behind the two traits")]

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use jangate_config::Tokens;
use jangate_protocol::event::{CancelReason, Cost};
use jangate_protocol::gateway::{Caller, ErrorKind, Refusal};

use crate::toolsets::{CallId, HostCall, ToolsetVersion, Toolsets, TurnToolsets};
use crate::{Charge, Quota, SessionPermit, Spent};

#[derive(Default)]
pub(super) struct State {
    pub(super) is_rate_limited: bool,
    /// Each permit holds a clone.
    pub(super) permits: Arc<()>,
    pub(super) charged: i64,
    charged_before_turn: i64,
    pub(super) frames: u32,
    pub(super) turns: u32,
    versions: Vec<Arc<ToolsetVersion>>,
    /// The calls that the tool host has neither answered nor been told to drop.
    pub(super) held: Vec<CallId>,
    /// The child's id of every call that the tool host has been sent.
    pub(super) called: Vec<String>,
    pub(super) has_turn: bool,
    issued: u64,
}

#[derive(Clone, Default)]
pub(super) struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub(super) fn register(&self) {
        let tools = r#"[{"name":"query"},{"name":"lookup","idempotent":true}]"#;
        let version = ToolsetVersion::read("db", tools, Duration::from_secs(10));
        self.state().versions = vec![Arc::new(version.unwrap())];
    }
}

struct OpenCharge {
    shared: Shared,
    tokens: i64,
}

impl Charge for OpenCharge {
    fn set(&mut self, tokens: Tokens, _: Option<Cost>) {
        let now = (tokens.prompt() + tokens.output) as i64;
        self.shared.state().charged += now - std::mem::replace(&mut self.tokens, now);
    }
}

impl Quota for Shared {
    fn spend_frame(&self, bytes: usize, _: Instant) -> Result<(), Refusal> {
        self.state().frames += 1;
        // Only about half, so that work still goes on.
        let is_refused = self.state().is_rate_limited && bytes.is_multiple_of(2);
        if is_refused { Err(ErrorKind::RateLimited.because("too fast")) } else { Ok(()) }
    }

    fn pause_after(&self, _: usize, was_refused: bool, now: Instant) -> Option<Instant> {
        was_refused.then(|| now + Duration::from_secs(1))
    }

    fn admit_turn(&self, _: Instant) -> Result<(), Refusal> {
        let is_refused = self.state().is_rate_limited;
        if is_refused { Err(ErrorKind::RateLimited.because("too many turns")) } else { Ok(()) }
    }

    fn record_turn(&self) {
        self.state().turns += 1;
    }

    fn check_budget(&self) -> Result<(), Refusal> {
        if self.state().is_rate_limited {
            Err(ErrorKind::QuotaExceeded.because("spent"))
        } else {
            Ok(())
        }
    }

    fn has_used_broker(&self) -> bool {
        false
    }

    fn open_charge(&self, _: &str, _: &str) -> Box<dyn Charge> {
        Box::new(OpenCharge { shared: self.clone(), tokens: 0 })
    }

    fn end_turn(&self) -> Spent {
        let mut state = self.state();
        let tokens = (state.charged - state.charged_before_turn) as u64;
        state.charged_before_turn = state.charged;
        Spent { tokens, cost: None }
    }

    fn admit_session(&self) -> Result<SessionPermit, Refusal> {
        Ok(Box::new(self.state().permits.clone()))
    }

    fn publish(&self) {}
}

impl Toolsets for Shared {
    fn versions(&self, _: &[String]) -> Vec<Arc<ToolsetVersion>> {
        self.state().versions.clone()
    }

    fn begin_turn(&self, toolsets: &[String]) -> (Box<dyn TurnToolsets>, Vec<Arc<ToolsetVersion>>) {
        let had_turn = std::mem::replace(&mut self.state().has_turn, true);
        assert!(!had_turn, "two turns hold the toolsets");
        (Box::new(Turn(self.clone())), self.versions(toolsets))
    }
}

struct Turn(Shared);

impl TurnToolsets for Turn {
    fn new_call_id(&self) -> CallId {
        let mut state = self.0.state();
        state.issued += 1;
        CallId(state.issued)
    }

    fn call(&self, call: HostCall, _: Caller<'_>, _: Option<String>) {
        let (mut state, request) = (self.0.state(), call.request);
        assert!(!call.is_repeat || request.tool_name == "lookup", "{request:?} is not idempotent");
        assert!(!state.called.contains(&request.request_id), "{request:?} was sent twice");
        state.called.push(request.request_id);
        state.held.push(call.id);
    }

    fn cancel(&self, call: CallId, _: CancelReason) {
        self.0.state().held.retain(|held| *held != call);
    }

    fn fail_waiting(&self) {}
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.state().has_turn = false;
    }
}
