//! Cuts seeded turns at every point, and has a new driver go on from the serialised state.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::MutexGuard;

use futures_util::FutureExt;
use jangate_protocol::event::{FunctionCall, PermissionRequest, ToolCall};
use jangate_protocol::threads::{CallStatus, Origin};
use serde_json::Value;
use tokio::sync::mpsc::Receiver;
use tokio::task::yield_now;

use super::*;
use crate::history::{Body, Entry, History, Summary};
use crate::tools::{Approval, Change, ClientCall, Effects, Reach};
use crate::turn::{IssuedIds, Job, Rules, RunRules, State};

const SEEDS: u64 = 24;
const STEPS: usize = 3;

/// What exists outside the process, and so survives a cut.
#[derive(Clone, Default)]
struct World {
    /// The ids of the `write` calls that have run.
    writes: Vec<String>,
    /// The call that each request id has been seen to stand for.
    requests: BTreeMap<String, String>,
    cuts: Option<Vec<Cut>>,
}

#[derive(Clone)]
struct Cut {
    state: String,
    world: World,
}

/// The model, the tools and the client. What each does depends only on the seed and the call.
#[derive(Clone)]
struct Script {
    seed: u64,
    /// Empty for the main agent.
    name: String,
    turn: SharedTurn,
    world: Arc<Mutex<World>>,
}

struct ScriptedWorker(Script, Sink);

impl Script {
    fn pick<T: Copy>(&self, key: &str, choices: &[T]) -> T {
        let mut hasher = DefaultHasher::new();
        (self.seed, key).hash(&mut hasher);
        choices[hasher.finish() as usize % choices.len()]
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    fn state(&self) -> String {
        self.turn.with(|turn| serde_json::to_string(&turn.state).unwrap())
    }

    /// Records what a crash at this moment would leave.
    fn cut(&self) {
        let World { writes, requests, cuts: Some(cuts) } = &mut *self.world() else { return };
        let world = World { writes: writes.clone(), requests: requests.clone(), cuts: None };
        cuts.push(Cut { state: self.state(), world });
    }

    async fn pause(&self) {
        self.cut();
        yield_now().await;
        self.cut();
    }

    fn calls(&self, step: usize) -> Vec<ToolCall> {
        let tools = ["read", "write", "write", "look", "look", "act", "missing", "dispatch"];
        let may_dispatch = self.name.is_empty() && self.seed.is_multiple_of(2);
        let tools = &tools[..tools.len() - usize::from(!may_dispatch)];
        let call = |index| {
            let id = format!("{}{step}.{index}", self.name);
            let function =
                FunctionCall { name: self.pick(&id, tools).into(), arguments: "".into() };
            ToolCall { id, function, ..ToolCall::default() }
        };
        (0..self.pick(&format!("{step}"), &[1, 2, 4])).map(call).collect()
    }

    async fn execute(self, call: Call) -> tools::Outcome {
        self.pause().await;
        match call.name() {
            "write" => self.world().writes.push(call.id().into()),
            "dispatch" => {
                let (kind, task) = ("general".to_owned(), "help".to_owned());
                let job = |phase| Job {
                    kind: kind.clone(),
                    task: task.clone(),
                    phase,
                    allowed_tools: None,
                };
                self.turn.update(|turn| turn.dispatch(vec![job(0), job(1)])).unwrap();
            }
            "look" | "act" => {
                let (tool_name, args) = (call.name().into(), call.args());
                return tools::Outcome::AskClient(ClientCall { tool_name, args });
            }
            _ => {}
        }
        self.pause().await;
        ToolOutput::text(format!("ran {}", call.id())).into()
    }

    async fn be_client(&self, mut events: Receiver<Event>) {
        while let Some(mut event) = events.recv().await {
            self.pause().await;
            if let Event::Subagent { event: inner, .. } = event {
                event = *inner;
            }
            match event {
                Event::PermissionRequest(request) => {
                    let call = self.note_request(&request.request_id, request.tool_call_id);
                    let decisions = [Decision::AllowOnce, Decision::AllowAlways, Decision::Deny];
                    let decision = self.pick(&format!("decision {call}"), &decisions);
                    self.turn.decide(&request.request_id, decision, None).unwrap();
                }
                Event::ToolRequest(request) => {
                    let call = self.note_request(&request.request_id, request.tool_call_id);
                    if request.run_id.is_none() && request.tool_name == "act" {
                        self.turn.steer(format!("after {call}").as_str().into()).unwrap();
                    }
                    let answer = ToolRespondParams::error(&request.request_id, &call);
                    self.turn.answer_call(ToolRespondParams { is_error: false, ..answer }).unwrap();
                }
                _ => {}
            }
            self.cut();
        }
    }

    /// Checks that ids and requests pair off one to one, across the cut too. Returns the call's id.
    fn note_request(&self, id: &str, call: Option<String>) -> String {
        let (call, requests) = (call.unwrap(), &mut self.world().requests);
        assert_eq!(*requests.entry(id.into()).or_insert(call.clone()), call, "{id} was reused");
        let alike = requests.iter().filter(|(other, it)| other[..4] == id[..4] && **it == call);
        assert_eq!(alike.count(), 1, "{call} was asked under two ids");
        call
    }
}

impl Worker for ScriptedWorker {
    fn for_subagent(&self, Assignment { name, run_id, .. }: Assignment) -> Self {
        let events = self.1.for_subagent(&run_id, &name);
        Self(Script { name: format!("{run_id}/"), ..self.0.clone() }, events)
    }

    fn events(&self) -> &Sink {
        self.0.cut();
        &self.1
    }

    fn system_prompt(&self) -> &str {
        "system"
    }

    async fn ask_model(&self, agent: AgentId) -> Result<Reply, Failure> {
        let Self(script, _) = self;
        for word in ["one ", "two"] {
            script.turn.with(|turn| turn.transcript(agent).draft.push_str(word));
            script.pause().await;
        }
        let step = script.turn.with(|turn| {
            let history = &mut turn.transcript(agent).history;
            let step = history.entries.iter().filter(|it| it.answer().is_some()).count();
            if step == 1 {
                history.summary =
                    Some(Summary { covers: 1, text: "summary".into(), dates: Default::default() });
            }
            step
        });
        let steps = if agent == AgentId::Main { STEPS } else { 1 };
        let tool_calls = if step < steps { script.calls(step) } else { Vec::new() };
        Ok(Reply { tool_calls, stop_reason: "stop".into(), ..Reply::default() })
    }

    async fn plan(&self, _: AgentId, call: Call) -> Result<(Planned, Execution), ToolOutput> {
        self.0.pause().await;
        let effects = match call.name() {
            "read" => Effects::new(Reach::Project, Change::Nothing),
            "write" => Effects::new(Reach::Project, Change::Something),
            "look" => Effects::new(Reach::Client, Change::Nothing),
            "act" => Effects::new(Reach::Client, Change::Something),
            "dispatch" => Effects::new(Reach::Turn, Change::Something),
            other => return Err(ToolError::UnknownTool(other.into()).into()),
        };
        let approval = ["write", "act"].contains(&call.name()).then(|| Approval {
            prompt: PermissionRequest { tool_name: call.name().into(), ..Default::default() },
            grant: call.name().into(),
        });
        Ok((Planned { effects, approval }, self.0.clone().execute(call).boxed()))
    }
}

fn earlier() -> History {
    History { entries: vec![Entry::input("an earlier turn".into(), None)], ..History::default() }
}

/// Returns the report, the final state, and what became of `world`.
async fn play(seed: u64, mut turn: Turn, world: World) -> (TurnReport, Value, World) {
    let pending = turn.open_requests();
    let (turn, world) = (SharedTurn::new(turn), Arc::new(Mutex::new(world)));
    let script = Script { seed, name: String::new(), turn: turn.clone(), world };
    let (sink, events) = Sink::channel();
    // A resumed turn does not send these again, so the client takes them from its list.
    for request in pending.into_iter().filter(|it| matches!(it, Event::ToolRequest(_))) {
        sink.emit(request).await;
    }
    let driving = async {
        let report = run(turn, ScriptedWorker(script.clone(), sink), None).await;
        // The report has taken the history out, so there is nothing to resume from after this.
        (report, script.world().cuts.take())
    };
    let ((report, cuts), ()) = tokio::join!(driving, script.be_client(events));
    let world = World { cuts, ..script.world().clone() };
    (report, serde_json::from_str(&script.state()).unwrap(), world)
}

/// The history without what depends on timing: notes, and answers that only wait for them.
fn essence(history: &History) -> Vec<Body> {
    let is_kept = |entry: &&Entry| {
        entry.origin() != Some(Origin::Note) && entry.answer().is_none_or(|it| !it.calls.is_empty())
    };
    history.entries.iter().filter(is_kept).map(|entry| entry.body.clone()).collect()
}

/// The call that may have had an effect, and has no result in `state`.
fn call_in_doubt(state: &Value) -> Option<&str> {
    let call = state["main"]["calls"].as_array()?.iter().find(|it| it["stage"] == "running")?;
    let acts = ["write", "dispatch"].contains(&call["call"]["function"]["name"].as_str()?);
    call["call"]["id"].as_str().filter(|_| acts)
}

#[tokio::test]
async fn a_turn_that_is_cut_anywhere_goes_on_to_the_same_end() {
    let (mut in_doubt, mut with_requests, mut with_subagents) = (0, 0, 0);
    for seed in 0..SEEDS {
        let question = Entry::input("go".into(), None);
        let turn = Turn::start(Rules::default(), earlier(), question, IssuedIds::default());
        let (whole, whole_state, world) =
            play(seed, turn, World { cuts: Some(Vec::new()), ..World::default() }).await;
        assert!(whole.outcome.is_answered());
        let mut cuts = world.cuts.unwrap();
        cuts.dedup_by(|a, b| a.state == b.state && a.world.writes == b.world.writes);

        for Cut { state: json, world } in cuts {
            let context = format!("seed {seed}, cut at {json}");
            assert!(!json.contains("an earlier turn"), "{context}");
            let state: State = serde_json::from_str(&json).unwrap();
            assert_eq!(serde_json::to_string(&state).unwrap(), json);
            let turn = Turn::resume(Rules::default(), state, earlier()).unwrap();
            let (resumed, end_state, world) = play(seed, turn, world).await;

            let at_cut: Value = serde_json::from_str(&json).unwrap();
            let doubtful = call_in_doubt(&at_cut);
            let (expected, actual) = (essence(&whole.history), essence(&resumed.history));
            assert_eq!(expected.len(), actual.len(), "{context}");
            for (expected, actual) in expected.iter().zip(&actual) {
                match actual {
                    Body::Result(result) if Some(&*result.call_id) == doubtful => {
                        assert_eq!(result.status, CallStatus::Interrupted, "{context}");
                    }
                    _ => assert_eq!(actual, expected, "{context}"),
                }
            }
            assert_eq!(resumed.outcome, whole.outcome, "{context}");
            assert_eq!(resumed.history.summary, whole.history.summary, "{context}");
            let last =
                |report: &TurnReport| report.history.entries.last().map(|it| it.body.clone());
            assert_eq!(last(&resumed), last(&whole), "{context}");

            let mut writes = world.writes.clone();
            writes.sort();
            writes.dedup();
            assert_eq!(writes.len(), world.writes.len(), "a write ran twice: {context}");
            let count = |state: &Value| state["subagents"]["all"].as_array().unwrap().len();
            let is_note = |entry: &&Entry| entry.origin() == Some(Origin::Note);
            let notes = resumed.history.entries.iter().filter(is_note).count();
            assert_eq!(notes, count(&end_state), "{context}");
            if count(&whole_state) == 0 {
                assert_eq!(end_state, whole_state, "{context}");
            }

            in_doubt += usize::from(doubtful.is_some());
            with_requests += usize::from(at_cut["requests"][0].is_object());
            with_subagents += usize::from(count(&at_cut) > 0);
        }
    }
    let covered = [in_doubt, with_requests, with_subagents];
    assert!(covered.iter().all(|cuts| *cuts >= 10), "the seeds cover too little: {covered:?}");
}

struct PanickingWorker(Sink);

impl Worker for PanickingWorker {
    fn for_subagent(&self, _: Assignment) -> Self {
        Self(self.0.clone())
    }

    fn events(&self) -> &Sink {
        &self.0
    }

    fn system_prompt(&self) -> &str {
        ""
    }

    async fn ask_model(&self, _: AgentId) -> Result<Reply, Failure> {
        panic!("a bug in a provider's parser")
    }

    async fn plan(&self, _: AgentId, _: Call) -> Result<(Planned, Execution), ToolOutput> {
        Err(ToolError::Crashed.into())
    }
}

#[tokio::test]
async fn a_panic_in_a_request_fails_the_turn_and_keeps_its_history() {
    let question = Entry::input("go".into(), None);
    let turn = Turn::start(Rules::default(), earlier(), question, IssuedIds::default());
    let report = run(SharedTurn::new(turn), PanickingWorker(Sink::channel().0), None).await;
    let crashed = Failure::new(FailureKind::Internal, "the request to the model crashed");
    assert_eq!((report.outcome, report.history.len()), (crate::agent::Outcome::Failed(crashed), 2));
}

#[tokio::test]
async fn a_run_that_outgrows_its_checkpoints_fails_and_still_asks_for_leave_to_save() {
    let run_rules = Some(RunRules { id: "r".into(), can_continue: true });
    let question = Entry::input(Content::Text("x".repeat(37 << 20)), None);
    let rules = Rules { run: run_rules, ..Rules::default() };
    let turn = SharedTurn::new(Turn::start(rules, earlier(), question, IssuedIds::default()));
    let (sink, mut events) = Sink::channel();
    let host = async {
        let mut sizes = Vec::new();
        while let Some(event) = events.recv().await {
            if let Event::Checkpoint(checkpoint) = event {
                sizes.push(checkpoint.data.len());
                turn.answer_checkpoint(checkpoint.sequence, true).unwrap();
            }
        }
        sizes
    };
    let driving = run(turn.clone(), PanickingWorker(sink), Some(Records::default()));
    let (report, sizes) = tokio::join!(driving, host);
    let crate::agent::Outcome::Failed(Failure { kind, .. }) = report.outcome else { panic!() };
    assert_eq!(
        (kind, sizes, report.history.len()),
        (FailureKind::CheckpointTooLarge, vec![0, 0], 2)
    );
}

/// Calls one tool, which finishes while the driver waits for the client to read an event.
#[derive(Clone)]
struct BlockingWorker(Sink, SharedTurn, Arc<Notify>);

impl Worker for BlockingWorker {
    fn for_subagent(&self, _: Assignment) -> Self {
        self.clone()
    }

    fn events(&self) -> &Sink {
        &self.0
    }

    fn system_prompt(&self) -> &str {
        ""
    }

    async fn ask_model(&self, agent: AgentId) -> Result<Reply, Failure> {
        if agent != AgentId::Main {
            std::future::pending::<()>().await;
        }
        Ok(Reply { tool_calls: vec![ToolCall::default()], ..Reply::default() })
    }

    async fn plan(&self, _: AgentId, _: Call) -> Result<(Planned, Execution), ToolOutput> {
        let Self(events, turn, has_run) = self.clone();
        let execution = async move {
            // With the sink full, the driver cannot report the subagent's start.
            while events.emit(Event::Parked).now_or_never().is_some() {}
            let (kind, task) = ("general".to_owned(), "help".to_owned());
            let job = Job { kind, task, phase: 0, allowed_tools: None };
            turn.update(|turn| turn.dispatch(vec![job])).unwrap();
            yield_now().await;
            has_run.notify_one();
            ToolOutput::text("done").into()
        };
        let effects = Effects::new(Reach::Project, Change::Something);
        Ok((Planned { effects, approval: None }, execution.boxed()))
    }
}

#[tokio::test]
async fn a_call_that_finished_behind_a_slow_reader_keeps_its_result_at_an_interrupt() {
    let question = Entry::input("go".into(), None);
    let turn = Turn::start(Rules::default(), History::default(), question, IssuedIds::default());
    let (turn, (sink, mut events)) = (SharedTurn::new(turn), Sink::channel());
    let has_run = Arc::new(Notify::new());
    let client = async {
        has_run.notified().await;
        assert_eq!(events.capacity(), 0);
        turn.interrupt();
        while events.recv().await.is_some() {}
    };
    let worker = BlockingWorker(sink, turn.clone(), has_run.clone());
    let (report, ()) = tokio::join!(run(turn.clone(), worker, None), client);
    let result = report.history.entries.iter().find_map(Entry::result).unwrap();
    assert_eq!(result.status, CallStatus::Ok);
}
