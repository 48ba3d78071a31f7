//! A lease between a simulated client, child and tool host, on a simulated clock.

use std::collections::{HashSet, VecDeque};
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use jangate_config::{Config, Environment, Profile};
use jangate_protocol::gateway::{Caller, Close, ResumeResult, close};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::Capabilities;
use serde_json::{Map, Value, json};

use super::child::Child;
use super::client::Client;
use super::moves::{Ending, Move};
use super::shared::Shared;
use crate::frame::{ClientFrame, RequestId};
use crate::policy::{ClientKind, Policy, Workspace};
use crate::toolsets::ToolAnswer;
use crate::{Effect, Lease, LeaseEvent, Offload, ReplyTo, Settings};

static PROFILE: LazyLock<Arc<Profile>> = LazyLock::new(|| {
    let config = Config::resolve(Default::default(), &Environment::default()).unwrap();
    let mut profile = Profile::clone(&config.profiles["default"]);
    (profile.toolsets, profile.trusted_toolsets) = (vec!["db".into()], vec!["db".into()]);
    Arc::new(profile)
});

pub(super) struct World {
    pub(super) lease: Lease,
    kind: ClientKind,
    pub(super) child: Child,
    pub(super) client: Client,
    pub(super) shared: Shared,
    /// The frames on their way to the client; `None` while it has no connection.
    wire: Option<VecDeque<Bytes>>,
    is_resumable: bool,
    is_preparing: bool,
    serial: u64,
    posts: HashSet<RequestId>,
    /// The tool calls and the turn that observers were told of, and not yet of their end.
    observed_calls: HashSet<String>,
    observed_turn: bool,
    observed_tokens: u64,
    ends: u32,
    start: Instant,
    now: Instant,
    deadline: Option<Instant>,
    pub(super) timeline: Vec<String>,
}

impl World {
    pub(super) fn new(has_tool_timeout: bool) -> Self {
        Self::with(ClientKind::Rpc, has_tool_timeout)
    }

    pub(super) fn with(kind: ClientKind, has_tool_timeout: bool) -> Self {
        Self::with_child(kind, has_tool_timeout, Capabilities::EMBEDDED)
    }

    /// The session `S` has started, with the tool `own` and the toolset `db`.
    pub(super) fn with_child(
        kind: ClientKind,
        has_tool_timeout: bool,
        capabilities: Capabilities,
    ) -> Self {
        #[expect(clippy::disallowed_methods, reason = "an `Instant` has no other constructor")]
        let now = Instant::now();
        let (shared, seconds) = (Shared::default(), Duration::from_secs);
        shared.register();
        let policy = Policy {
            profile: PROFILE.clone(),
            capabilities,
            workspace: Workspace("/workspace".into()),
            toolsets: Box::new(shared.clone()),
            quota: Arc::new(shared.clone()),
            client: kind,
        };
        let settings = Settings {
            tool_timeout: has_tool_timeout.then_some(seconds(20)),
            answer_timeout: seconds(30),
            interrupt_grace: seconds(50),
            turn_timeout: Some(seconds(60)),
            stall_timeout: seconds(70),
            resume_grace: seconds(80),
            idle_timeout: Some(seconds(90)),
            max_steps: NonZeroU32::new(5),
            replay_bytes: usize::MAX,
        };
        let mut world = Self {
            lease: Lease::new("L".into(), policy, settings, Offload(|_, work| work()), now),
            kind,
            child: Child::default(),
            client: Client::default(),
            shared,
            wire: Some(VecDeque::new()),
            is_resumable: false,
            is_preparing: false,
            serial: 0,
            posts: HashSet::new(),
            observed_calls: HashSet::new(),
            observed_turn: false,
            observed_tokens: 0,
            ends: 0,
            start: now,
            now,
            deadline: None,
            timeline: Vec::new(),
        };
        world.client.is_run = kind.is_run();
        world.play(Move::StartSession { id: 0, thread: false });
        world.run_dry();
        world
    }

    pub(super) fn play(&mut self, step: Move) {
        let content = |valid| if valid { "valid" } else { "invalid" };
        match step {
            Move::StartTurn { id, valid } => {
                let run = self.kind.is_run().then_some("R");
                self.send(
                    id,
                    "turn/start",
                    json!({"sessionId": "S", "valid": valid, "runId": run}),
                );
            }
            Move::ContinueTurn { id, open } => {
                self.send(id, "turn/continue", json!({"sessionId": "S", "open": open}));
            }
            Move::StoreCheckpoint { id } => self.send(id, "checkpoint/respond", json!({})),
            Move::Interrupt { id } => self.send(id, "turn/interrupt", json!({"sessionId": "S"})),
            Move::Initialize { id } => self.send(id, "initialize", json!({})),
            Move::StartSession { id, thread } => {
                let tools = [json!({"name": "own", "idempotent": false})];
                self.send(
                    id,
                    "session/start",
                    json!({"threadId": thread.then_some("S"), "tools": tools}),
                );
            }
            Move::Post { id } if self.lease.is_open() => {
                let frame = self.request(100 + id, "session/list", json!({}));
                let id = frame.id.clone().unwrap();
                if self.lease.client_frame(frame, ReplyTo::Caller).is_ok() {
                    assert!(self.posts.insert(id), "two requests with one id were admitted");
                }
            }
            Move::Answer { id, back, valid } => {
                let question = self.child.asked.iter().nth_back(back).map_or("tool-x", |it| it);
                let is_call = question.starts_with("tool") || question.starts_with("remote");
                let method = if is_call { "tool/respond" } else { "permission/respond" };
                self.send(id, method, json!({"requestId": question, "content": content(valid)}));
            }
            Move::PrepareProject { works } if self.is_preparing => {
                self.is_preparing = false;
                let outcome = works.then_some(()).ok_or(RpcError::invalid_params("no"));
                self.lease.project_prepared(outcome);
            }
            Move::ChildReads => {
                if let Some(line) = self.lease.unwritten() {
                    self.child.read(&serde_json::from_slice(line).unwrap());
                    self.lease.wrote(line.len());
                }
            }
            Move::GatewayReads => {
                if let Some(line) = self.child.output.pop_front() {
                    self.lease.child_line(line.into());
                }
            }
            Move::ClientReads => {
                if let Some(frame) = self.wire.as_mut().and_then(VecDeque::pop_front) {
                    self.client.read(&frame);
                }
            }
            Move::ChildAsks(question) => self.child.ask(question),
            Move::ChildAsksAgain => self.child.ask_again(),
            Move::ChildSteps => self.child.step(),
            Move::ChildCheckpoints => self.child.checkpoint(),
            Move::ChildStreams => self.child.stream(),
            Move::ChildCancels => drop(self.child.cancel_call()),
            Move::ChildCompletes => self.child.complete("completed"),
            Move::HostAnswers { valid } => {
                let call = self.shared.state().held.pop();
                if let Some(call) = call {
                    let params = json!({"requestId": "call", "content": content(valid)});
                    let answer = ToolAnswer::read(&params.to_string().into()).unwrap();
                    self.lease.tool_host_answered(call, answer);
                }
            }
            Move::HostRegisters => self.shared.register(),
            Move::MakeResumable if self.kind.is_run() => {}
            Move::MakeResumable if self.is_connected() && !self.is_resumable => {
                self.read_wire();
                self.lease.make_resumable();
                self.is_resumable = true;
                self.client.made_resumable();
            }
            Move::Ack if self.is_connected() && self.is_resumable => {
                let ack =
                    self.request(99, "gateway/ack", json!({"received": self.client.received}));
                let reply = self.lease.control(&ack).joined();
                assert!(reply.ends_with(br#""result":{}}"#), "{reply:?}");
            }
            Move::Cut if self.is_resumable => {
                self.wire = None;
                self.lease.connection_ended(&Close::new(Close::LOST, "cut"));
            }
            Move::Resume { repeat } if self.lease.is_open() && self.is_resumable => {
                let state = self.lease.resume(Some(self.client.received)).unwrap();
                self.replay(&state);
                for text in self.client.unanswered().into_iter().filter(|_| repeat) {
                    let frame = ClientFrame::parse(text).unwrap();
                    self.lease.client_frame(frame, ReplyTo::Stream).unwrap();
                }
            }
            Move::Reload => {
                // It is refused if the turn began before the lease was resumable.
                if let Ok(state) = self.lease.resume(None) {
                    let stale = self.lease.resume(Some(self.client.received)).unwrap_err();
                    assert_eq!(stale.kind(), Some("taken_over"));
                    self.client = Client::after_reload(&state);
                    self.replay(&state);
                }
            }
            Move::ToggleRateLimit => self.shared.state().is_rate_limited ^= true,
            Move::Wait { seconds } => self.now += Duration::from_secs(seconds),
            _ => {}
        }
        self.drive();
    }

    fn is_connected(&self) -> bool {
        self.lease.is_open() && self.wire.is_some()
    }

    /// The serial number makes each request differ from all others, so none is a repeat by chance.
    fn request(&mut self, id: u64, method: &str, params: Value) -> ClientFrame {
        self.serial += 1;
        let request = json!({
            "jsonrpc": "2.0", "id": id, "method": method, "params": params, "serial": self.serial,
        });
        ClientFrame::parse(request.to_string()).unwrap()
    }

    pub(super) fn send(&mut self, id: u64, method: &str, params: Value) {
        if self.is_connected() {
            let frame = self.request(id, method, params);
            self.client.sent(id, frame.text());
            if let Err(bad) = self.lease.client_frame(frame, ReplyTo::Stream) {
                self.lease.bad_client_frame(&bad);
            }
        }
    }

    pub(super) fn read_wire(&mut self) {
        let frames = self.wire.iter_mut().flat_map(|wire| wire.drain(..));
        frames.for_each(|frame| self.client.read(&frame));
    }

    fn replay(&mut self, state: &ResumeResult) {
        self.wire = Some(self.lease.outbox().collect());
        self.read_wire();
        self.client.assert_caught_up(state);
    }

    /// Does what a driver does after each input.
    fn drive(&mut self) {
        self.lease.set_time(self.now);
        self.lease.set_attached(self.wire.is_some(), false);
        self.deadline = self.lease.tick();
        assert!(self.deadline.is_none_or(|it| it > self.now), "a deadline was left due");
        // A run has its own deadlines.
        if !self.kind.is_run() {
            assert_eq!(self.deadline.is_some(), self.lease.is_open(), "a wait has no bound");
        }
        if let Some(wire) = &mut self.wire {
            wire.extend(self.lease.outbox());
        }
        while let Some(effect) = self.lease.next_effect() {
            self.apply(effect);
        }
        let shared = self.shared.state();
        assert!(shared.has_turn || shared.held.is_empty(), "a tool host kept a call past its turn");
        assert!(!self.kind.is_run() || shared.frames == 0, "a run's frame was charged");
        assert!(self.kind != ClientKind::ClosingRun || shared.called.is_empty(), "it acted");
    }

    fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::PrepareProject(_) => self.is_preparing = true,
            Effect::Notify(notice) => self.record(&format!("{:?}", notice.kind)),
            Effect::CallToolHost(call) => {
                let claims = &Map::new();
                let caller = Caller {
                    issuer: "i",
                    tenant: None,
                    subject: "s",
                    scopes: &[],
                    claims,
                    actor: None,
                };
                self.lease.call_tool_host(*call, caller, None);
            }
            Effect::Reply(id, _) => assert!(self.posts.remove(&id), "{id:?} was answered twice"),
            Effect::SessionEnded => self.record("a session ended"),
            Effect::ThreadDeleted(id) => self.record(&format!("{id} was deleted")),
            Effect::LogStrayLine(line) => panic!("{line:?} was not recognised"),
            Effect::Observe(event) => self.observe(event),
            Effect::End(close, last_frames) => {
                self.ends += 1;
                self.record(&close.reason);
                self.wire.iter_mut().for_each(|wire| {
                    wire.extend(last_frames.rest(None).map(|frame| frame.bytes.clone()));
                });
            }
        }
    }

    fn observe(&mut self, event: LeaseEvent) {
        if matches!(event, LeaseEvent::ToolCancelled { .. }) {
            self.record("cancelled");
        }
        if matches!(event, LeaseEvent::TurnPaused { .. }) {
            assert!(self.kind.is_run(), "only a run can be continued");
            self.record("paused");
        }
        match event {
            LeaseEvent::TurnStarted { .. } => {
                assert!(!std::mem::replace(&mut self.observed_turn, true), "two turns at once");
            }
            LeaseEvent::TurnEnded { spent, .. } | LeaseEvent::TurnPaused { spent } => {
                assert!(std::mem::take(&mut self.observed_turn), "a turn ended twice");
                // A run's own calls stay open for its next lease.
                self.observed_calls.retain(|id| {
                    self.lease.is_open() || !self.kind.is_run() || !id.starts_with("tool")
                });
                assert_eq!(self.observed_calls, HashSet::new(), "calls outlived their turn");
                self.observed_tokens += spent.tokens;
                assert_eq!(self.observed_tokens as i64, self.shared.state().charged);
            }
            LeaseEvent::ToolRequested { request_id, .. } => {
                assert!(self.observed_calls.insert(request_id), "a call was opened twice");
            }
            LeaseEvent::ToolAnswered { request_id }
            | LeaseEvent::ToolCancelled { request_id, .. } => {
                assert!(self.observed_calls.remove(&request_id), "{request_id} ended twice");
            }
            _ => {}
        }
    }

    fn record(&mut self, what: &str) {
        self.timeline.push(format!("{}: {what}", (self.now - self.start).as_secs()));
    }

    /// Plays until nothing is on its way.
    pub(super) fn run_dry(&mut self) {
        while self.lease.unwritten().is_some() || self.is_preparing || !self.child.output.is_empty()
        {
            for step in [Move::PrepareProject { works: true }, Move::ChildReads, Move::GatewayReads]
            {
                self.play(step);
            }
        }
    }

    fn finish_work(&mut self) {
        self.run_dry();
        self.play(Move::ChildCompletes);
        self.run_dry();
    }

    fn run_out_the_clock(&mut self) {
        while let Some(deadline) = self.deadline {
            self.now = deadline;
            self.drive();
        }
    }

    /// The notices, the cancelled calls and the end that come if only time passes, with their seconds.
    pub(super) fn timeline(mut self) -> Vec<String> {
        self.run_out_the_clock();
        self.timeline
    }

    /// Ends the lease, asserts that nothing was left open, and returns what the client has seen.
    pub(super) fn end(mut self, ending: Ending) -> Client {
        self.play(Move::Resume { repeat: false });
        match ending {
            Ending::Quiet => self.finish_work(),
            Ending::Drain => {
                self.lease.drain();
                self.finish_work();
                self.play(Move::Wait { seconds: 1 });
            }
            Ending::Silence if self.kind.is_run() => {
                self.run_out_the_clock();
                self.lease.child_exited();
            }
            Ending::Silence => self.run_out_the_clock(),
            Ending::ChildExits => self.lease.child_exited(),
            Ending::Shutdown => self.lease.shut_down(),
            Ending::ClientLeaves => {
                self.wire = None;
                self.lease.connection_ended(&Close::new(close::NORMAL, "gone"));
                self.run_dry();
            }
        }
        assert!(ending == Ending::Quiet || !self.lease.is_open(), "{ending:?} left it open");
        if !self.lease.is_open() {
            self.lease.child_exited();
        }
        self.drive();
        self.read_wire();
        if self.wire.is_some() {
            self.client.assert_settled();
        }
        assert_eq!(self.posts, HashSet::new(), "HTTP requests were never answered");
        assert_eq!((self.observed_calls, self.observed_turn), (HashSet::new(), false));
        assert!(!self.shared.state().has_turn, "the toolsets were never let go");
        assert_eq!(self.ends, u32::from(!self.lease.is_open()));
        if self.lease.is_open() {
            let permits = Arc::strong_count(&self.shared.state().permits) - 1;
            assert_eq!(permits, usize::from(!self.kind.is_run()), "one session is live");
        } else {
            assert_eq!(self.lease.kept_bytes() + self.lease.outbox().unsent_bytes(), 0);
        }
        self.client
    }
}
