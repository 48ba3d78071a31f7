use jangate_protocol::event::{FunctionCall, PermissionRequest, ToolCall};
use jangate_protocol::rpc::{Decision, FailureKind, ToolRespondParams};
use jangate_protocol::threads::{CallStatus, Origin, TurnEnd};

use super::AgentId::{Main, Sub};
use super::*;
use crate::agent::NotPending;
use crate::checkpoint::CheckpointError;
use crate::provider::Reply;
use crate::tools::validate::OutputError;
use crate::tools::{self, Approval, Change, ClientCall, Effects, Reach, ToolOutput};

const WRITE: Effects = Effects::new(Reach::Project, Change::Something);
const CLIENT_READ: Effects = Effects::new(Reach::Client, Change::Nothing);

/// A turn that has asked the model for its first reply.
fn started(rules: Rules) -> Turn {
    let question = Entry::input("go".into(), None);
    let mut turn = Turn::start(rules, History::default(), question, IssuedIds::default());
    assert_eq!(turn.actions(), "step ask");
    turn
}

fn call(index: usize) -> CallRef {
    CallRef { agent: Main, index }
}

fn job(phase: u32) -> Job {
    Job { kind: "general".into(), task: "help".into(), phase, allowed_tools: None }
}

impl Turn {
    /// Takes all actions, each as a word. Those of a subagent start with its index.
    fn actions(&mut self) -> String {
        let words = std::iter::from_fn(|| self.next_action()).map(|action| {
            let (agent, word) = match action {
                Action::Emit(agent, Event::PermissionRequest(it)) => (agent, it.request_id),
                Action::Emit(agent, Event::ToolRequest(it)) => (agent, it.request_id),
                Action::Emit(agent, event) => (agent, event.method().replace("item/", "")),
                Action::EmitMessages(agent, _) => (agent, "messages".into()),
                Action::AskModel(agent) => (agent, "ask".into()),
                Action::Plan(call, _) => (call.agent, format!("plan{}", call.index)),
                Action::Run(call) => (call.agent, format!("run{}", call.index)),
                Action::CheckOutput { output, .. } => (Main, format!("check:{}", output.get())),
                Action::Checkpoint(it) => (Main, format!("checkpoint{}", it.sequence)),
                Action::Cancel(agent) => (agent, "cancel".into()),
            };
            if let Sub(index) = agent { format!("{index}:{word}") } else { word }
        });
        words.collect::<Vec<_>>().join(" ")
    }

    /// The model replies with a word, and this many calls.
    fn reply(&mut self, agent: AgentId, calls: usize) -> String {
        self.transcript(agent).draft.push_str("word");
        let function = FunctionCall { name: "tool".into(), arguments: "{}".into() };
        let call = |id: usize| ToolCall {
            id: id.to_string(),
            function: function.clone(),
            ..Default::default()
        };
        let tool_calls = (0..calls).map(call).collect();
        self.model_replied(agent, Ok(Reply { tool_calls, ..Reply::default() }));
        self.actions()
    }

    /// With a `diff`, the call needs approval.
    fn planned(&mut self, at: CallRef, effects: Effects, diff: Option<&str>) -> String {
        let approval = diff.map(|diff| Approval {
            prompt: PermissionRequest { diff: Some(diff.into()), ..Default::default() },
            grant: "write".into(),
        });
        self.call_planned(at, Planned { effects, approval });
        self.actions()
    }

    fn ran(&mut self, at: CallRef) -> String {
        self.call_ran(at, ToolOutput::text("done").into());
        self.actions()
    }

    fn asks_client(&mut self, at: CallRef) -> String {
        let request = ClientCall { tool_name: "tool".into(), args: Default::default() };
        self.call_ran(at, tools::Outcome::AskClient(request));
        self.actions()
    }

    fn decided(&mut self, id: &str, decision: Decision) -> String {
        self.decide(id, decision, None).unwrap();
        self.actions()
    }

    fn resumed(&self, earlier: History) -> Result<Self, CheckpointError> {
        let state = serde_json::from_str(&serde_json::to_string(&self.state).unwrap()).unwrap();
        Self::resume(self.rules.clone(), state, earlier)
    }
}

#[test]
fn calls_run_one_at_a_time_and_parallel_reads_follow_together() {
    let turn = &mut started(Rules::default());
    assert_eq!(turn.reply(Main, 3), "tool_call tool_call tool_call plan0");
    assert_eq!(turn.planned(call(0), CLIENT_READ, None), "plan1");
    assert_eq!(turn.planned(call(1), WRITE, None), "run1");
    assert_eq!(turn.ran(call(1)), "tool_result plan2");
    assert_eq!(turn.planned(call(2), CLIENT_READ, None), "run0 run2");
    assert_eq!(turn.ran(call(2)), "tool_result");
    assert_eq!(turn.ran(call(0)), "tool_result step ask");
    let results = turn.transcript(Main).history.entries.iter().filter_map(Entry::result);
    assert_eq!(results.map(|it| &*it.call_id).collect::<String>(), "012");
}

#[test]
fn a_request_takes_one_answer_of_its_own_kind() {
    let turn = &mut started(Rules::default());
    turn.reply(Main, 1);
    assert_eq!(turn.planned(call(0), WRITE, Some("a")), "perm-1");
    let not_pending = |id: &str| Err(NotPending(id.into()));
    assert_eq!(turn.answer_call(ToolRespondParams::error("perm-1", "")), not_pending("perm-1"));
    assert_eq!(turn.decided("perm-1", Decision::AllowOnce), "run0");
    assert_eq!(turn.decide("perm-1", Decision::Deny, None), not_pending("perm-1"));
    assert_eq!(turn.asks_client(call(0)), "host-1");
    assert_eq!(turn.decide("host-1", Decision::Deny, None), not_pending("host-1"));
    assert_eq!(turn.cancel_call("host-1"), Ok(()));
    assert_eq!(turn.cancel_call("host-1"), not_pending("host-1"));
}

#[test]
fn allow_always_covers_the_same_agents_later_calls_only() {
    let turn = &mut started(Rules::default());
    turn.dispatch(vec![job(0)]).unwrap();
    turn.reply(Main, 2);
    turn.planned(call(0), WRITE, Some("a"));
    turn.decided("perm-1", Decision::AllowAlways);
    turn.ran(call(0));
    assert_eq!(turn.planned(call(1), WRITE, Some("b")), "run1");
    turn.reply(Sub(0), 1);
    assert_eq!(turn.planned(CallRef { agent: Sub(0), index: 0 }, WRITE, Some("a")), "0:perm-2");
}

#[test]
fn a_resumed_approval_holds_only_for_the_diff_that_was_shown() {
    let turn = &mut started(Rules::default());
    turn.reply(Main, 1);
    turn.planned(call(0), WRITE, Some("shown"));
    for (diff, expected) in [("shown", "run0"), ("changed", "perm-2")] {
        let turn = &mut turn.resumed(History::default()).unwrap();
        assert_eq!(turn.actions(), "perm-1");
        assert_eq!(turn.decided("perm-1", Decision::AllowOnce), "plan0");
        assert_eq!(turn.planned(call(0), WRITE, Some(diff)), expected);
    }
}

#[test]
fn a_turn_is_not_resumed_on_a_thread_of_another_length() {
    let grown = History { entries: vec![Entry::input("new".into(), None)], ..History::default() };
    let refusal = started(Rules::default()).resumed(grown).err();
    assert_eq!(refusal, Some(CheckpointError::damaged("its messages do not follow the thread's")));
}

#[test]
fn an_interrupt_starts_no_approved_call_and_reports_what_was_open() {
    let turn = &mut started(Rules::default());
    turn.dispatch(vec![job(0)]).unwrap();
    turn.reply(Main, 1);
    turn.reply(Sub(0), 1);
    let subagents_call = CallRef { agent: Sub(0), index: 0 };
    turn.planned(subagents_call, CLIENT_READ, None);
    turn.asks_client(subagents_call);
    turn.planned(call(0), WRITE, Some("a"));
    turn.decide("perm-1", Decision::AllowOnce, None).unwrap();
    turn.steer("late".into()).unwrap();
    turn.interrupt();
    assert_eq!(turn.actions(), "0:cancel cancel subagent_end");
    assert_eq!(turn.ran(call(0)), "");
    assert!(turn.cancel_call("host-1").is_err());
    assert_eq!(turn.steer("later".into()), Err(SteerError::TurnHasEnded));

    let TurnReport { history, outcome, leftovers } = turn.take_report().unwrap();
    assert_eq!(outcome, Outcome::Interrupted);
    assert_eq!(leftovers, Leftovers { calls: vec!["host-1".into()], steers: vec!["late".into()] });
    let [_, _, result, note] = &history.entries[..] else { panic!("{:?}", history.entries) };
    assert_eq!(result.result().unwrap().status, CallStatus::Interrupted);
    assert_eq!(note.origin(), Some(Origin::Note));
    assert_eq!(note.end.as_ref().unwrap().reason, TurnEnd::Interrupted);
}

#[test]
fn a_request_that_is_not_sent_before_an_interrupt_is_never_sent() {
    let turn = &mut started(Rules::default());
    turn.reply(Main, 1);
    turn.planned(call(0), CLIENT_READ, None);
    turn.interrupt();
    assert_eq!(turn.asks_client(call(0)), "cancel");

    let turn = &mut started(Rules::default());
    turn.reply(Main, 1);
    turn.interrupt();
    assert_eq!(turn.planned(call(0), WRITE, Some("a")), "cancel");
}

#[test]
fn a_steer_adds_a_step_unless_none_is_left_and_is_then_saved() {
    let rules = Rules { max_total_steps: 2, saves_late_steers: true, ..Rules::default() };
    let turn = &mut started(rules);
    turn.steer("first".into()).unwrap();
    assert_eq!(turn.reply(Main, 0), "step ask");
    for _ in 0..steers::MAX_QUEUED {
        turn.steer("more".into()).unwrap();
    }
    assert_eq!(turn.steer("more".into()), Err(SteerError::QueueFull));
    assert_eq!(turn.reply(Main, 0), "cancel messages");
    let report = turn.take_report().unwrap();
    let saved = report.history.entries.iter().filter(|it| it.origin() == Some(Origin::Steer));
    assert_eq!(saved.count(), 1 + steers::MAX_QUEUED);
    assert!(report.outcome.is_answered() && report.leftovers == Leftovers::default());
}

#[test]
fn subagents_share_the_limit_on_steps() {
    let turn = &mut started(Rules { max_total_steps: 2, ..Rules::default() });
    turn.dispatch(vec![job(0), job(0)]).unwrap();
    assert_eq!(turn.actions(), "1:cancel subagent_start 0:step 0:ask subagent_start subagent_end");
    turn.reply(Main, 0);
    let outcome = turn.take_report().unwrap().outcome;
    assert!(matches!(outcome, Outcome::Failed(Failure { kind: FailureKind::MaxSteps, .. })));
}

#[test]
fn the_main_agent_is_parked_until_a_steer_or_the_last_subagents_end() {
    let turn = &mut started(Rules::default());
    turn.dispatch(vec![job(1), job(0)]).unwrap();
    assert_eq!(turn.actions(), "subagent_plan subagent_start 1:step 1:ask");
    assert_eq!(turn.reply(Main, 0), "parked");
    assert_eq!(
        turn.reply(Sub(1), 0),
        "1:cancel 1:messages subagent_end subagent_start 0:step 0:ask"
    );
    turn.steer("well?".into()).unwrap();
    assert_eq!(turn.actions(), "step ask");
    assert_eq!(turn.reply(Main, 0), "parked");
    turn.stop_subagent("general").unwrap();
    assert_eq!(turn.stop_subagent("general"), Err(SubagentError::NotWorking("general".into())));
    assert_eq!(turn.actions(), "0:cancel subagent_end step ask");
}

#[test]
fn ten_subagents_run_and_the_rest_queue_in_order() {
    let turn = &mut started(Rules::default());
    turn.dispatch(vec![job(0); 13]).unwrap();
    let actions = turn.actions();
    let count = |word| actions.matches(word).count();
    assert_eq!((count("subagent_start"), count("subagent_queued")), (10, 3));
    turn.stop_subagent("general-11").unwrap();
    assert_eq!(turn.actions(), "10:cancel subagent_end");
    assert!(turn.reply(Sub(3), 0).ends_with("subagent_end subagent_start 11:step 11:ask"));
    assert_eq!(turn.dispatch(vec![job(0); 88]), Err(SubagentError::TooMany));
    assert_eq!(turn.dispatch(vec![job(0); 87]).unwrap().last().unwrap(), "general-100");
}

/// A turn with an output schema that has asked the model for its first reply.
fn started_with_schema(rules: Rules) -> Turn {
    let question = Entry::input("go".into(), None).with_output_schema("{}".into());
    let mut turn = Turn::start(rules, History::default(), question, IssuedIds::default());
    assert_eq!(turn.actions(), "step ask");
    turn
}

impl Turn {
    fn answers(&mut self, text: &str, stop_reason: &str) -> String {
        self.transcript(Main).draft.push_str(text);
        self.model_replied(Main, Ok(Reply { stop_reason: stop_reason.into(), ..Reply::default() }));
        self.actions()
    }

    fn checked(&mut self, verdict: Result<(), OutputError>) -> String {
        self.output_checked(verdict);
        self.actions()
    }

    fn failure(&mut self) -> Failure {
        let Outcome::Failed(failure) = self.take_report().unwrap().outcome else { panic!() };
        failure
    }
}

#[test]
fn a_resumed_turn_checks_its_output_again_and_keeps_its_count_of_corrections() {
    let turn = &mut started_with_schema(Rules::default());
    assert_eq!(turn.answers("word", "stop"), "notice step ask");
    assert_eq!(turn.answers("12", "length"), "notice step ask");
    assert_eq!(turn.answers("null", "stop"), "check:null");

    let failing = &mut turn.resumed(History::default()).unwrap();
    assert_eq!(failing.actions(), "check:null");
    assert_eq!(failing.checked(Err(OutputError::Mismatch("why".into()))), "cancel");
    assert_eq!(failing.failure().kind, FailureKind::InvalidOutput);

    let passing = &mut turn.resumed(History::default()).unwrap();
    passing.actions();
    assert_eq!(passing.checked(Ok(())), "cancel messages");
    let Outcome::Completed { output, .. } = passing.take_report().unwrap().outcome else {
        panic!()
    };
    assert_eq!(output.unwrap().get(), "null");
}

#[test]
fn a_steer_or_an_interrupt_during_the_check_of_an_output_takes_effect() {
    let turn = &mut started_with_schema(Rules::default());
    turn.answers("1", "stop");
    turn.steer("make it 2".into()).unwrap();
    assert_eq!(turn.checked(Ok(())), "step ask");
    assert_eq!(turn.answers("2", "stop"), "check:2");
    turn.interrupt();
    assert_eq!(turn.actions(), "cancel");
    assert_eq!(turn.checked(Ok(())), "");
    assert_eq!(turn.take_report().unwrap().outcome, Outcome::Interrupted);
}

#[test]
fn only_the_main_agents_last_answer_is_held_to_the_schema() {
    let turn = &mut started_with_schema(Rules::default());
    turn.dispatch(vec![job(0)]).unwrap();
    turn.actions();
    assert_eq!(turn.answers("I will wait", "stop"), "parked");
    assert_eq!(turn.reply(Sub(0), 0), "0:cancel 0:messages subagent_end step ask");
    assert_eq!(turn.answers("1", "stop"), "check:1");
}

#[test]
fn a_correction_needs_a_step() {
    let turn = &mut started_with_schema(Rules { max_total_steps: 1, ..Rules::default() });
    assert_eq!(turn.answers("word", "stop"), "cancel");
    let Failure { kind, message, .. } = turn.failure();
    assert!(kind == FailureKind::InvalidOutput && message.contains("no step is left"), "{message}");
}

/// A run whose host has stored its first checkpoint.
fn started_run() -> Turn {
    let run = Some(RunRules { id: "r".into(), can_continue: true });
    let (rules, question) = (Rules { run, ..Rules::default() }, Entry::input("go".into(), None));
    let mut turn = Turn::start(rules, History::default(), question, IssuedIds::default());
    assert_eq!(turn.actions(), "step checkpoint1");
    assert_eq!(turn.stored(1), "ask");
    turn
}

impl Turn {
    fn stored(&mut self, sequence: u64) -> String {
        self.answer_checkpoint(sequence, true).unwrap();
        self.actions()
    }
}

#[test]
fn a_run_acts_asks_and_ends_only_after_a_stored_checkpoint() {
    let turn = &mut started_run();
    turn.reply(Main, 3);
    let read = Effects::new(Reach::Project, Change::Nothing);
    assert_eq!(turn.planned(call(0), read, None), "run0");
    turn.ran(call(0));
    assert_eq!(turn.planned(call(1), WRITE, Some("a")), "checkpoint2");
    assert_eq!(turn.stored(2), "perm-1");
    assert_eq!(turn.decided("perm-1", Decision::AllowOnce), "checkpoint3");
    assert!(turn.answer_checkpoint(2, true).is_err());
    assert_eq!(turn.stored(3), "run1");
    turn.ran(call(1));
    let remote_read = Effects::new(Reach::McpServer, Change::Nothing);
    assert_eq!(turn.planned(call(2), remote_read, None), "checkpoint4");
    assert_eq!(turn.stored(4), "run2");
    assert_eq!(turn.ran(call(2)), "tool_result step checkpoint5");
    turn.stored(5);
    assert_eq!(turn.reply(Main, 0), "cancel checkpoint6");
    assert!(turn.take_report().is_none());
    assert_eq!(turn.stored(6), "");
    assert!(turn.take_report().unwrap().outcome.is_answered());
}

#[test]
fn a_checkpoint_is_pausable_only_with_no_reply_acting_call_or_subagent_under_way() {
    fn is_next_pausable(turn: &mut Turn) -> bool {
        let checkpoint = std::iter::from_fn(|| turn.next_action()).find_map(|it| match it {
            Action::Checkpoint(checkpoint) => Some(checkpoint),
            _ => None,
        });
        checkpoint.expect("a checkpoint").pausable
    }
    let remote = Effects::new(Reach::McpServer, Change::Unknown);
    for (effects, is_pausable) in [
        (WRITE, false),
        (remote, false),
        (Effects { is_idempotent: true, ..remote }, false),
        (Effects::new(Reach::Turn, Change::Something), false),
        (Effects::new(Reach::Project, Change::Nothing), true),
        (Effects::new(Reach::Client, Change::Something), true),
    ] {
        let turn = &mut started_run();
        turn.reply(Main, 1);
        turn.call_planned(call(0), Planned { effects, approval: None });
        // A steer brings a checkpoint: first with the call held, and then with it running.
        for sequence in [2, 3] {
            turn.steer("also".into()).unwrap();
            assert_eq!(is_next_pausable(turn), is_pausable, "{effects:?}");
            turn.answer_checkpoint(sequence, true).unwrap();
        }
        turn.call_ran(call(0), ToolOutput::text("done").into());
        assert!(is_next_pausable(turn), "before the next request");
    }

    let streaming = &mut started_run();
    streaming.steer("also".into()).unwrap();
    assert!(!is_next_pausable(streaming));

    let delegating = &mut started_run();
    delegating.dispatch(vec![job(0)]).unwrap();
    assert!(!is_next_pausable(delegating));
}

#[test]
fn a_checkpoint_that_is_already_out_does_not_cover_a_later_call() {
    let turn = &mut started_run();
    turn.steer("also".into()).unwrap();
    assert_eq!(turn.actions(), "checkpoint2");
    turn.reply(Main, 1);
    assert_eq!(turn.planned(call(0), WRITE, None), "");
    assert_eq!(turn.stored(2), "checkpoint3");
    turn.interrupt();
    assert_eq!(turn.stored(3), "cancel checkpoint4");
}

#[test]
fn a_subagents_call_waits_for_a_checkpoint_too() {
    let turn = &mut started_run();
    turn.dispatch(vec![job(0)]).unwrap();
    assert_eq!(turn.actions(), "subagent_start 0:step checkpoint2");
    turn.stored(2);
    turn.reply(Sub(0), 1);
    assert_eq!(turn.planned(CallRef { agent: Sub(0), index: 0 }, WRITE, None), "checkpoint3");
    assert_eq!(turn.stored(3), "0:run0");
}

/// Each number, flag, list and name of a state is changed in turn. Whatever is taken must run.
#[test]
fn a_state_that_no_turn_wrote_is_refused_or_runs_without_a_panic() {
    use serde_json::{Value, json};

    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        match value {
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(i, it)| pointers(it, format!("{at}/{i}"), all));
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(key, it)| pointers(it, format!("{at}/{key}"), all));
            }
            _ => {}
        }
        all.push(at);
    }
    let turn = &mut started(Rules::default());
    turn.dispatch(vec![job(0), job(1)]).unwrap();
    turn.reply(Main, 2);
    turn.reply(Sub(0), 1);
    turn.planned(CallRef { agent: Sub(0), index: 0 }, WRITE, Some("a"));
    turn.planned(call(0), CLIENT_READ, None);
    turn.planned(call(1), WRITE, Some("b"));
    turn.transcript(Main).history.extend_summary(1, "summary".into());
    let (state, mut places) = (json!(turn.state), Vec::new());
    pointers(&state, String::new(), &mut places);
    let values = json!([
        0, 1, 7, u32::MAX, u64::MAX, true, null, [], [9], "main", {"sub": 1}, {"sub": 9}, "ended",
        "stopping", "running", "deferred", "awaits_client", "before_step", "awaits_model", "parked",
        {"ended": "interrupted"}, {"checks_output": "interrupted"},
    ]);
    let (mut taken, mut refused) = (0, 0);
    for (place, value) in places
        .iter()
        .flat_map(|place| values.as_array().unwrap().iter().map(move |value| (place, value)))
    {
        let mut changed = state.clone();
        *changed.pointer_mut(place).unwrap() = value.clone();
        let Ok(changed) = serde_json::from_str(&changed.to_string()) else { continue };
        let Ok(mut turn) = Turn::resume(Rules::default(), changed, History::default()) else {
            refused += 1;
            continue;
        };
        taken += 1;
        let mut planned = Vec::new();
        while let Some(action) = turn.next_action() {
            match action {
                Action::AskModel(agent) => turn.model_replied(agent, Ok(Reply::default())),
                Action::Plan(at, _) => {
                    planned.push(at);
                    turn.call_planned(at, Planned { effects: WRITE, approval: None });
                }
                Action::Run(at) => {
                    assert!(planned.contains(&at), "{place} = {value}");
                    turn.call_ran(at, ToolOutput::text("done").into());
                }
                Action::Emit(_, Event::PermissionRequest(it)) => {
                    turn.decide(&it.request_id, Decision::AllowAlways, None).unwrap();
                }
                _ => {}
            }
        }
        let mut report = turn.take_report().unwrap_or_else(|| panic!("{place} = {value} hangs"));
        report.history.drop_summarised();
    }
    assert!(taken > 50 && refused > 50, "{taken} were taken, and {refused} refused");
}
