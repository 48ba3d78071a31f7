//! A lease between a model runtime and a client that checks all that it is sent.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use jangate_auth::{LocalKey, Verifier};
use jangate_config::{Config, Environment, Settings};
use jangate_protocol::jsonrpc::{self, RpcError};
use serde_json::{Value, json};

use super::runtime::Runtime;
use crate::frame::ClientFrame;
use crate::lease::{self, Close, Effect, Lease, ReplyTo};
use crate::leases::LeaseHandle;
use crate::policy::Policy;
use crate::pool::Workspace;
use crate::quota::Account;
use crate::telemetry::LeaseEvent;
use crate::tools::Hub;

#[derive(Debug, Clone, Copy)]
pub(super) enum Move {
    StartTurn {
        id: u64,
        valid: bool,
    },
    Interrupt {
        id: u64,
    },
    Initialize {
        id: u64,
    },
    StartSession {
        id: u64,
    },
    /// Answers the question asked `back` questions ago, which may be of the other kind.
    Answer {
        id: u64,
        back: u32,
        tool: bool,
        valid: bool,
    },
    PrepareProject {
        works: bool,
    },
    ChildReads,
    GatewayReads,
    ChildAsks {
        tool: bool,
        nested: bool,
    },
    ChildStreams,
    /// A new client, which knows only the lease's id, takes over.
    Reload,
    ChildCompletes,
    Wait {
        seconds: u64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// The child answers all that it can, and the lease stays open.
    Quiet,
    ChildDies,
    ClientLeaves,
    Shutdown,
}

pub(super) struct World {
    lease: Lease,
    runtime: Runtime,
    now: Instant,
    ends: u32,
    /// How many answers the client is owed under each id.
    owed: HashMap<u64, u32>,
    turn_is_open: bool,
    /// A reload found a turn starting, whose answer this client will not get.
    is_told_of_next_turn: bool,
    tokens: (u64, u64),
    cancelled: HashSet<String>,
    /// Tool calls that observers were told of, and not yet of their end.
    observed_calls: HashSet<String>,
}

impl World {
    pub(super) fn new() -> Self {
        let data = tempfile::tempdir().unwrap();
        let mut config = Config::resolve(Settings::default(), &Environment::default()).unwrap();
        config.server.data_dir = data.path().into();
        static IDENTITY: std::sync::OnceLock<jangate_auth::Identity> = std::sync::OnceLock::new();
        let identity = IDENTITY.get_or_init(|| {
            let token = LocalKey::open(data.path())
                .unwrap()
                .sign("a", &[], Duration::from_secs(60))
                .unwrap();
            let verifier = Verifier::new(&config)
                .unwrap()
                .with_local_key(&LocalKey::open(data.path()).unwrap())
                .unwrap();
            futures_util::FutureExt::now_or_never(verifier.verify(&token)).unwrap().unwrap()
        });
        let (profile, hub) =
            (config.profiles["default"].clone(), Hub::new(config.profiles.values()));
        // Low, so that refusals come into the play.
        (config.limits.frames_per_minute, config.limits.turns_per_minute) = (40, 8);
        let account = Account::for_test(identity.owner.clone(), config);
        let policy = Policy {
            profile,
            workspace: Workspace("/workspace".into()),
            hub,
            account,
            serves_route: false,
        };
        let seconds = Duration::from_secs;
        let settings = lease::Settings {
            grace: seconds(80),
            replay_bytes: usize::MAX,
            idle: Some(seconds(90)),
            turn: Some(seconds(60)),
            tool: Some(seconds(20)),
            answer: seconds(30),
            max_steps: None,
            interrupt: seconds(50),
            stall: seconds(70),
        };
        let mut lease =
            Lease::new(LeaseHandle::new().0, identity.clone(), policy, settings, Instant::now());
        lease.set_company(true, false);
        Self {
            lease,
            runtime: Runtime::default(),
            now: Instant::now(),
            ends: 0,
            owed: HashMap::new(),
            turn_is_open: false,
            is_told_of_next_turn: false,
            tokens: (0, 0),
            cancelled: HashSet::new(),
            observed_calls: HashSet::new(),
        }
    }

    pub(super) fn play(&mut self, step: Move) {
        match step {
            Move::StartTurn { id, valid } => {
                self.send(id, "turn/start", json!({"sessionId": "S", "valid": valid}))
            }
            Move::Interrupt { id } => self.send(id, "turn/interrupt", json!({"sessionId": "S"})),
            Move::Initialize { id } => self.send(id, "initialize", json!({})),
            Move::StartSession { id } => self.send(id, "session/start", json!({})),
            Move::Answer { id, back, tool, valid } => {
                let (method, prefix) =
                    if tool { ("tool/respond", "host") } else { ("permission/respond", "perm") };
                let question =
                    format!("{prefix}-{}", (self.runtime.asked + 2).saturating_sub(back));
                self.send(id, method, json!({"requestId": question, "valid": valid}));
            }
            Move::PrepareProject { works } => {
                self.lease
                    .project_prepared(works.then_some(()).ok_or(RpcError::invalid_params("no")));
            }
            Move::ChildReads => {
                if let Some(line) = self.lease.unwritten() {
                    self.runtime.read(&serde_json::from_slice(line).unwrap());
                    self.lease.wrote(line.len());
                }
            }
            Move::GatewayReads => {
                if let Some(line) = self.runtime.output.pop_front() {
                    self.lease.child_line(line.into(), self.now);
                }
            }
            Move::ChildAsks { tool, nested } => self.runtime.ask(tool, nested),
            Move::ChildStreams => {
                self.tokens.0 += 1;
                self.runtime.emit(json!({"type": "token", "number": self.tokens.0}));
            }
            Move::Reload => {
                self.lease.make_resumable();
                if let Ok(state) = self.lease.resume(None) {
                    let turn = state.active_turn.or(state.last_turn);
                    self.is_told_of_next_turn =
                        turn.as_ref().is_some_and(|it| it.turn_id.is_none());
                    self.turn_is_open = turn.is_some_and(|it| it.turn_id.is_some());
                    (self.owed, self.cancelled, self.tokens.1) = Default::default();
                }
            }
            Move::ChildCompletes => self.runtime.complete("completed"),
            Move::Wait { seconds } => self.now += Duration::from_secs(seconds),
        }
        self.settle();
    }

    fn send(&mut self, id: u64, method: &str, params: Value) {
        if self.lease.is_open() {
            *self.owed.entry(id).or_default() += 1;
            let frame = ClientFrame::parse(jsonrpc::request(id, method, params)).unwrap();
            if let Err(bad) = self.lease.client_frame(frame, ReplyTo::Stream) {
                self.lease.bad_client_frame(&bad);
            }
        }
    }

    fn settle(&mut self) {
        let deadline = self.lease.tick(self.now);
        assert!(deadline.is_none_or(|deadline| deadline > self.now), "a deadline was left due");
        while let Some(frame) = self.lease.outbox.next() {
            self.client_reads(&frame);
        }
        while let Some(effect) = self.lease.next_effect() {
            match effect {
                Effect::End(close, last_frames) => {
                    assert!(
                        !(close.reason.contains("idle") && self.turn_is_open),
                        "culled mid-turn"
                    );
                    self.ends += 1;
                    last_frames.for_each(|frame| self.client_reads(&frame));
                }
                Effect::Observe(LeaseEvent::ToolRequested { request_id, .. }) => {
                    self.observed_calls.insert(request_id);
                }
                Effect::Observe(
                    LeaseEvent::ToolAnswered { request_id }
                    | LeaseEvent::ToolCancelled { request_id, .. },
                ) => assert!(self.observed_calls.remove(&request_id), "{request_id} ended twice"),
                Effect::Stray(line) => panic!("{line:?} was not recognised"),
                _ => {}
            }
        }
    }

    fn client_reads(&mut self, frame: &[u8]) {
        let frame: Value = serde_json::from_slice(frame).unwrap();
        let event = &frame["params"]["event"];
        let Some(method) = frame["method"].as_str() else {
            let id = frame["id"].as_u64().expect("the answer to the gateway's own request leaked");
            let owed = self.owed.entry(id).or_default();
            *owed = owed.checked_sub(1).expect("a request was answered twice");
            if frame["result"]["turnId"].is_string() {
                assert!(!std::mem::replace(&mut self.turn_is_open, true), "two turns at once");
            }
            return;
        };
        self.turn_is_open |= std::mem::take(&mut self.is_told_of_next_turn);
        assert!(self.turn_is_open, "{frame} came outside a turn");
        match method {
            "turn/completed" => self.turn_is_open = false,
            "item/token" => {
                let number = event["number"].as_u64().unwrap();
                assert!(std::mem::replace(&mut self.tokens.1, number) < number, "out of order");
            }
            "item/tool_request_cancelled" => {
                assert!(self.cancelled.insert(event["request_id"].to_string()), "cancelled twice");
            }
            _ => {}
        }
    }

    pub(super) fn end(mut self, ending: Ending) {
        match ending {
            Ending::Quiet => {
                self.run_dry();
                self.play(Move::ChildCompletes);
                self.run_dry();
            }
            Ending::ChildDies => self.lease.child_exited(),
            Ending::Shutdown => self.lease.shut_down(),
            Ending::ClientLeaves => {
                self.lease.client_left(Close::new(Close::LOST, "gone"));
                (self.owed, self.turn_is_open) = (HashMap::new(), false);
                self.run_dry();
                self.lease.child_exited();
            }
        }
        self.settle();
        assert!(self.owed.values().all(|owed| *owed == 0), "unanswered: {:?}", self.owed);
        assert!(!self.turn_is_open, "a turn never completed");
        assert_eq!(self.observed_calls, HashSet::new(), "tool calls never ended");
        assert_eq!(self.ends, u32::from(!self.lease.is_open()));
        assert!(ending == Ending::Quiet || self.ends == 1);
        assert!(
            self.lease.is_resumable() || self.lease.queued_bytes() + self.lease.kept_bytes() == 0
        );
    }

    fn run_dry(&mut self) {
        while self.lease.unwritten().is_some()
            || self.lease.preparing.is_some()
            || !self.runtime.output.is_empty()
        {
            for step in [Move::PrepareProject { works: true }, Move::ChildReads, Move::GatewayReads]
            {
                self.play(step);
            }
        }
    }
}
