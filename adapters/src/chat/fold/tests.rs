use jangate_protocol::rpc::Decision;
use serde_json::{Value, json};

use crate::ai_sdk::Chunks;
use crate::chat::{Answer, AnswerError, ChatViewer, Format, Resume, SavedSteps};
use crate::run::{Opened, Viewer};
use crate::testing::{TestRun, chat};

/// The AI SDK's chunks, each as its type and what tells it apart. `...` if the response stays open.
fn outline(run: &mut TestRun, viewer: impl Viewer) -> String {
    let (body, is_complete) = run.body(viewer);
    let brief = |chunk: Value| {
        let kind = chunk["type"].as_str().unwrap().trim_start_matches("tool-");
        let kind = if chunk["providerExecuted"] == false { "RUN" } else { kind };
        let details = ["toolCallId", "delta", "output"].map(|key| chunk[key].as_str());
        let is_plain = ["start", "finish-step", "text-start", "text-end"].contains(&kind);
        (!is_plain)
            .then(|| details.into_iter().flatten().fold(kind.into(), |a: String, b| a + ":" + b))
    };
    let chunks =
        body.lines().filter_map(|it| serde_json::from_str(it.strip_prefix("data: ")?).ok());
    let open = (!is_complete).then(|| "...".into());
    chunks.filter_map(brief).chain(open).collect::<Vec<String>>().join(" ")
}

fn live(run: &mut TestRun) -> String {
    outline(run, ChatViewer::new(Chunks::default()))
}

fn continued(run: &mut TestRun, resume: Resume) -> String {
    outline(run, ChatViewer::continuing(Chunks::default(), resume))
}

fn replayed(run: &mut TestRun) -> String {
    outline(run, ChatViewer::replaying(Chunks::default(), SavedSteps::default(), run.progress()))
}

fn step(index: u32) -> Value {
    json!({"type": "step", "index": index, "max": 0})
}

fn token(text: &str) -> Value {
    json!({"type": "token", "text": text})
}

fn call(id: &str, name: &str) -> Value {
    json!({"type": "tool_call", "id": id, "name": name, "args": {}})
}

fn result(id: &str, content: &str) -> Value {
    json!({"type": "tool_result", "id": id, "content": content, "is_error": false})
}

fn asks(request: &str, id: &str, name: &str) -> Value {
    json!({"type": "permission_request", "request_id": request, "tool_name": name, "tool_call_id": id})
}

fn requests(request: &str, id: &str, name: &str) -> Value {
    json!({"type": "tool_request", "request_id": request, "tool_name": name, "tool_call_id": id})
}

fn of_subagent(name: &str, event: Value) -> Value {
    json!({"type": "subagent", "run_id": name, "name": name, "event": event})
}

fn allow(run: &TestRun, approval: &str) -> Answer {
    Answer::Approval { id: run.id(approval), is_approved: true, reason: None }
}

fn output(run: &TestRun, call: &str, reads_as_decision: bool) -> Answer {
    Answer::Result { call_id: run.id(call), result: Ok("true".into()), reads_as_decision }
}

fn run_with(opened: Opened, events: Value) -> TestRun {
    let mut run = TestRun::new(opened);
    run.events(events);
    run
}

#[test]
fn two_runs_of_one_message_share_no_id() {
    let ids = ["one", "one", "two"].map(|id| {
        let mut run =
            run_with(Opened { run_id: id.into(), ..chat() }, json!([asks("p", "a", "shell")]));
        assert_eq!(
            live(&mut run),
            "input-start:call_1 input-available:call_1 approval-request:call_1 finish"
        );
        [run.id("call_1"), run.id("approval_1")]
    });
    assert_eq!(ids[0], ids[1]);
    assert!(ids[2].iter().all(|id| !ids[0].contains(id)));
}

#[test]
fn a_call_is_not_the_frontends_to_run_until_its_result_can_be_stored() {
    let started = json!({"type": "tool_call_started", "id": "a", "name": "host__pick"});
    let opened = Opened { tools: vec!["host__pick".into()], ..chat() };
    let mut run = run_with(opened, json!([started, call("a", "host__pick")]));
    assert_eq!(live(&mut run), "input-start:call_1 ...");
    assert_eq!(run.answer(vec![output(&run, "call_1", false)]), Err(AnswerError::NotWaiting));
    run.events(json!([requests("h", "a", "pick")]));
    assert_eq!(live(&mut run), "input-start:call_1 RUN:call_1 finish");
}

#[test]
fn what_the_gateway_answers_itself_makes_no_pause() {
    let opened = Opened { decides_approvals: true, ..chat() };
    let mut run = run_with(opened, json!([call("a", "shell"), asks("p", "a", "shell")]));
    run.events(json!([call("b", "host__other"), requests("h", "b", "other")]));
    assert_eq!(live(&mut run), "...");
}

#[test]
fn a_response_goes_past_a_pause_that_came_before_its_answer_was_taken_in() {
    let both =
        [of_subagent("x", asks("p", "a", "shell")), of_subagent("y", asks("q", "a", "shell"))];
    let mut run = run_with(chat(), json!(both));
    live(&mut run);
    let (command, resume) = run.progress().answer(vec![allow(&run, "approval_1")]).unwrap();
    run.answer_elsewhere("q", Some(Decision::AllowOnce));
    run.take_in(command);
    run.events(json!([token("On")]));
    assert_eq!(
        continued(&mut run, resume),
        "start-step input-start:call_2 input-available:call_2 approval-request:call_2 text-delta:On ..."
    );
}

#[test]
fn a_page_is_told_of_a_result_that_was_given_elsewhere() {
    let calls = [call("a", "host__pick"), call("b", "host__pick")];
    let mut run = run_with(chat(), json!(calls));
    run.events(json!([requests("h", "a", "pick"), requests("i", "b", "pick")]));
    live(&mut run);
    run.answer_elsewhere("h", None);
    run.events(json!([result("a", "theirs")]));
    let resume = run.answer(["call_1", "call_2"].map(|it| output(&run, it, false)).into()).unwrap();
    assert_eq!(run.replies(), json!([{"requestId": "i", "content": "true", "isError": false}]));
    assert!(!replayed(&mut run).contains("RUN"));
    run.events(json!([result("b", "true")]));
    assert_eq!(continued(&mut run, resume), "output-available:call_1:theirs ...");
}

#[test]
fn a_record_of_a_decision_is_never_a_result() {
    for (has_record, is_posted) in [(true, true), (false, true), (false, false)] {
        let mut run =
            run_with(chat(), json!([call("a", "host__pay"), asks("p", "a", "host__pay")]));
        live(&mut run);
        let record = has_record.then(|| output(&run, "call_1", true));
        match is_posted {
            true => {
                drop(run.answer(record.into_iter().chain([allow(&run, "approval_1")]).collect()))
            }
            false => run.answer_elsewhere("p", Some(Decision::AllowOnce)),
        }
        run.events(json!([requests("h", "a", "pay")]));
        let refusal = run.progress().answer(vec![output(&run, "call_1", true)]).err();
        assert_eq!(refusal, (has_record || !is_posted).then_some(AnswerError::StillWaiting));
        assert!(run.answer(vec![output(&run, "call_1", false)]).is_ok());
    }
}

#[test]
fn a_request_that_is_sent_again_is_shown_once() {
    let mut run = run_with(chat(), json!([call("a", "shell"), asks("p", "a", "shell")]));
    live(&mut run);
    run.events(json!([asks("p", "a", "shell")]));
    let resume = run.answer(vec![allow(&run, "approval_1")]).unwrap();
    run.events(json!([asks("p", "a", "shell"), asks("changed", "a", "shell")]));
    assert_eq!(continued(&mut run, resume), "approval-request:call_1 finish");
}

#[test]
fn a_restarted_step_is_closed_in_a_live_stream_and_gone_from_a_replay() {
    let started = json!({"type": "tool_call_started", "id": "a", "name": "shell"});
    let restart = json!({"type": "step_restarted", "index": 2});
    let mut run = run_with(chat(), json!([step(1), token("A"), step(2), token("void"), started]));
    run.events(json!([restart, step(2), token("B"), call("a", "shell"), asks("p", "a", "shell")]));
    let rest =
        "text-delta:B input-start:call_2 input-available:call_2 approval-request:call_2 finish";
    let void = "text-delta:void input-start:call_1 input-available:call_1 output-error:call_1";
    let start = "start-step text-delta:A start-step";
    assert_eq!(live(&mut run), format!("{start} {void} data-step-restarted start-step {rest}"));
    assert_eq!(replayed(&mut run), format!("{start} {rest}"));
    for format in [Format::AiSdk, Format::AgUi] {
        let export = run.export(format).to_string();
        assert!(
            export.contains("call_2") && !export.contains("call_1") && !export.contains("void")
        );
    }
}

#[test]
fn a_second_result_replaces_the_first_and_one_of_an_unknown_call_is_left_out() {
    let events = [call("a", "read"), result("a", "old"), result("a", "new"), result("b", "lost")];
    let mut run = run_with(chat(), json!(events));
    let shown = "input-start:call_1 input-available:call_1";
    let new = "output-available:call_1:new ...";
    assert_eq!(live(&mut run), format!("{shown} output-available:call_1:old {new}"));
    assert_eq!(replayed(&mut run), format!("{shown} {new}"));
}

#[test]
fn an_export_has_the_turn_only_while_it_waits() {
    let mut run = run_with(chat(), json!([step(1), token("Hi"), call("a", "shell")]));
    assert_eq!(run.export(Format::AiSdk), json!([]));
    run.events(json!([asks("p", "a", "shell")]));
    let part = json!({
        "type": "tool-shell", "toolCallId": "call_1", "state": "approval-requested", "providerExecuted": true, "input": {},
        "approval": {"id": "approval_1", "descriptor": {"about": null, "diff": null}},
    });
    let parts =
        json!([{"type": "step-start"}, {"type": "text", "state": "done", "text": "Hi"}, part]);
    assert_eq!(
        run.export(Format::AiSdk),
        json!([{"id": "m", "role": "assistant", "parts": parts}])
    );
    let messages = run.export(Format::AgUi);
    assert_eq!(messages[0]["toolCalls"][0]["id"], "call_1");
    assert_eq!(messages[0]["metadata"]["interrupts"][0]["id"], "approval_1");
}

#[test]
fn a_replay_goes_past_a_pause_whose_answer_is_not_in_the_journal_yet() {
    let mut run = run_with(chat(), json!([call("a", "host__pick"), requests("h", "a", "pick")]));
    let mut progress = run.progress();
    progress.pass_pause();
    run.answer_elsewhere("h", None);
    run.events(json!([result("a", "Oslo")]));
    let viewer = ChatViewer::replaying(Chunks::default(), SavedSteps::default(), progress);
    let shown = "input-start:call_1 input-available:call_1 output-available:call_1:Oslo ...";
    assert_eq!(outline(&mut run, viewer), shown);
}
