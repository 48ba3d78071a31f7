//! The rules of a claimed run, with a list of records standing in for the store.

use std::time::{Duration, Instant};

use jangate_adapters::run::{ClientTool, Command, Opened, Outcome, Record, Reply};
use jangate_adapters::stream_json::Approve;
use jangate_client::Error;
use jangate_protocol::checkpoints::Checkpoint;
use jangate_protocol::gateway::ErrorKind;
use jangate_protocol::rpc::{Decision, ToolRespondParams};
use jangate_store::runs::{Begun, Caps, Commit, Next};
use serde_json::{Value, json};

use super::new_turn::Beginning;
use super::requests::{Requests, Timeouts};
use super::rules::{Action, Rules};

const HOUR: Duration = Duration::from_hours(1);
const CAPS: Caps = Caps { open_runs: 0, bytes: 0, kept_at_least: Duration::ZERO };

struct Claim {
    rules: Rules,
    stored: Vec<Record>,
    now: Instant,
}

fn permission(id: &str) -> Value {
    json!({"type": "permission_request", "request_id": id, "tool_name": "shell"})
}

fn allow(id: &str) -> Command {
    Command::Answer { replies: vec![Reply::permission(id.into(), true, None)], marks: Vec::new() }
}

impl Claim {
    fn new(fence: u64, stored: Vec<Record>, open: &[&str], approve: Approve) -> Self {
        let (now, open) = (Instant::now(), open.iter().map(|id| (id.to_string(), Duration::ZERO)));
        let timeouts = Timeouts { answer: (HOUR, "runs.answer_timeout"), tool: Some(HOUR / 2) };
        let mut rules = Rules::new(fence, Requests::with_open(open.collect(), now), timeouts);
        rules.has_checkpoints = true;
        rules.requests.set_approve(approve);
        stored.iter().for_each(|record| rules.restore(record));
        Self { rules, stored, now }
    }

    /// A turn whose first checkpoint is stored and confirmed.
    fn begun(approve: Approve) -> Self {
        let mut claim = Self::new(0, Vec::new(), &[], approve);
        let client_tools = vec![ClientTool { name: "locate".into(), capability: None }];
        let begun = Begun { thread_id: None, setup: String::new(), history: String::new() };
        let (opened, session_id) = (Opened { client_tools, ..Opened::default() }, "s".into());
        claim.rules.begin(
            Beginning { opened, session_id, tool_specs: Vec::new(), approve, begun },
            claim.now,
        );
        assert_eq!(claim.rules.commit_due(), None);
        claim.checkpoint(&[], 0);
        claim.commit();
        assert_eq!((claim.shown(), claim.sent()), ("init".into(), "confirm".into()));
        claim
    }

    fn event(&mut self, event: Value) {
        self.rules.event(serde_json::from_value(event).unwrap(), self.now);
    }

    fn checkpoint(&mut self, pending: &[&str], steers: u64) {
        let (waiting, pending) =
            (!pending.is_empty(), pending.iter().map(|it| it.to_string()).collect());
        let checkpoint = Checkpoint {
            pending,
            steers,
            waiting,
            parkable: waiting,
            pausable: true,
            ..Checkpoint::default()
        };
        self.rules.checkpoint(checkpoint, self.now);
    }

    fn commit(&mut self) -> Commit {
        let commit = self.rules.take_commit("run", 0, CAPS, Next::GoOn);
        let lines = commit.piece.iter().map(|piece| piece.lines.clone()).collect::<String>();
        self.stored.extend(Record::split(&lines.into()));
        assert!(!self.rules.committed(&commit, false));
        commit
    }

    fn shown(&mut self) -> String {
        let records = self.rules.journal.take_showable();
        let kind = |it: &Record| {
            serde_json::from_slice::<Value>(it.line()).ok().map(|it| it["type"].clone())
        };
        records
            .iter()
            .filter_map(kind)
            .map(|it| it.as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn sent(&mut self) -> String {
        let word = |action| match action {
            Action::Reply(Reply::Permission(it)) if it.decision == Decision::Deny => {
                format!("deny:{}", it.request_id)
            }
            Action::Reply(Reply::Permission(it)) => format!("allow:{}", it.request_id),
            Action::Reply(Reply::Tool(it)) => format!("result:{}", it.request_id),
            Action::Steer { input, .. } => format!("steer:{input}"),
            Action::Interrupt => "interrupt".into(),
            Action::ConfirmCheckpoint(_) => "confirm".into(),
        };
        self.rules.actions.drain(..).map(word).collect::<Vec<_>>().join(" ")
    }

    /// Up to where the client has been asked about `p1`.
    fn asking() -> Self {
        let mut claim = Self::begun(Approve::Ask);
        claim.checkpoint(&["p1"], 0);
        claim.commit();
        assert!(!claim.rules.can_park());
        claim.event(permission("p1"));
        claim.sent();
        claim
    }
}

#[test]
fn text_is_shown_at_once_but_a_request_and_all_after_it_wait_for_the_store() {
    let mut claim = Claim::asking();
    claim.event(json!({"type": "token", "text": "a"}));
    assert_eq!((claim.shown(), claim.rules.commit_due()), (String::new(), Some(claim.now)));
    assert_eq!(claim.commit().asked.len(), 1);
    claim.event(json!({"type": "token", "text": "b"}));
    assert_eq!(claim.shown(), "permission_request token token");
    assert_eq!(claim.rules.commit_due(), Some(claim.now + Duration::from_secs(1)));
}

#[test]
fn an_answer_is_sent_again_after_a_crash_until_a_checkpoint_has_it_and_is_journaled_once() {
    let mut first = Claim::asking();
    assert!(first.rules.can_park());
    first.rules.command(1, allow("p1"), first.now);
    assert!(first.sent() == "allow:p1" && !first.rules.can_park());
    assert_eq!(first.commit().absorbed, [0; 0]);

    let mut second = Claim::new(1, first.stored, &[], Approve::Ask);
    second.rules.command(1, allow("p1"), second.now);
    assert_eq!(second.sent(), "");
    second.event(permission("p1"));
    second.event(permission("p1"));
    assert_eq!((second.sent(), second.shown()), ("allow:p1".into(), String::new()));
    second.checkpoint(&[], 0);
    assert_eq!(second.commit().absorbed, [1]);
}

#[test]
fn a_run_that_is_stopping_approves_nothing() {
    let mut claim = Claim::begun(Approve::All);
    claim.event(permission("p1"));
    claim.rules.command(1, Command::Stop(Outcome::cancelled()), claim.now);
    claim.event(permission("p2"));
    assert_eq!(claim.sent(), "interrupt");
}

#[test]
fn without_ask_only_the_clients_own_tools_are_allowed_and_only_their_calls_wait() {
    let mut claim = Claim::begun(Approve::Nothing);
    claim.event(permission("p1"));
    claim.event(
        json!({"type": "permission_request", "request_id": "p2", "tool_name": "host__locate"}),
    );
    claim.event(json!({"type": "tool_request", "request_id": "t1", "tool_name": "locate"}));
    claim.event(json!({"type": "tool_request", "request_id": "t2", "tool_name": "of_another_app"}));
    assert_eq!(claim.sent(), "deny:p1 allow:p2 result:t2");
    assert_eq!(claim.commit().asked.iter().map(|it| &it.0).collect::<Vec<_>>(), ["t1"]);

    claim.rules.tick(claim.now + HOUR / 2);
    assert_eq!((claim.sent(), claim.commit().withdrawn), ("result:t1".into(), vec!["t1".into()]));
    // The timeout's answer was never in a checkpoint, so the next child asks again.
    let mut next = Claim::new(1, claim.stored, &[], Approve::Nothing);
    next.event(json!({"type": "tool_request", "request_id": "t1", "tool_name": "locate"}));
    assert_eq!(next.sent(), "result:t1");
}

#[test]
fn an_unanswered_approval_ends_the_run_at_its_timeout() {
    let mut claim = Claim::asking();
    claim.rules.tick(claim.now + HOUR / 2);
    assert_eq!((claim.sent(), claim.rules.next_timeout()), (String::new(), Some(claim.now + HOUR)));
    claim.rules.tick(claim.now + HOUR);
    assert!(
        matches!(&claim.rules.stop, Some(Outcome::Failed(it)) if it.kind.as_deref() == Some("answer_timeout"))
    );
    assert_eq!(claim.sent(), "interrupt");
}

#[test]
fn a_steer_is_kept_until_a_checkpoint_counts_it_and_one_that_is_never_used_is_given_back() {
    let mut first = Claim::begun(Approve::Ask);
    for (number, input) in [(1, "a"), (2, "b")] {
        first.rules.command(number, Command::Steer(input.into()), first.now);
        first.rules.steer_judged(number, Ok(()), first.now);
    }
    first.checkpoint(&[], 1);
    assert_eq!(first.commit().absorbed, [1]);

    let mut second = Claim::new(1, first.stored, &[], Approve::Ask);
    second.rules.command(2, Command::Steer("b".into()), second.now);
    second.checkpoint(&[], 1);
    assert_eq!((second.commit().absorbed, second.sent()), (vec![], "steer:b confirm".into()));
    let ended = second.rules.ending(Outcome::cancelled(), Duration::ZERO);
    let given_back: Value = serde_json::from_slice(ended.records[0].line()).unwrap();
    assert_eq!((&given_back["type"], &given_back["line"]), (&json!("input_error"), &json!("b")));
}

#[test]
fn a_drain_pauses_only_where_nothing_is_open() {
    for (pending, pauses) in [(&[][..], true), (&["t1"], false)] {
        let mut claim = Claim::begun(Approve::Ask);
        claim.checkpoint(pending, 0);
        let commit = claim.rules.take_commit("run", 0, CAPS, Next::GoOn);
        assert_eq!(
            (claim.rules.committed(&commit, true), claim.sent().is_empty()),
            (pauses, pauses)
        );
    }
}

#[test]
fn a_wait_is_progress_only_if_the_client_has_yet_to_answer() {
    for (open, is_progress) in [(&["p1"][..], true), (&[], false)] {
        let mut first = Claim::asking();
        first.commit();
        let mut second = Claim::new(1, first.stored, open, Approve::Ask);
        second.checkpoint(&["p1"], 0);
        assert_eq!(second.commit().made_progress, is_progress);
    }
}

#[test]
fn a_new_step_is_progress_even_without_a_call_and_a_restarted_one_is_not() {
    let mut claim = Claim::new(1, Claim::begun(Approve::Ask).stored, &[], Approve::Ask);
    claim.event(json!({"type": "step_restarted", "index": 1}));
    claim.event(json!({"type": "token", "text": "Hi"}));
    claim.checkpoint(&[], 0);
    assert!(!claim.commit().made_progress);
    claim.event(json!({"type": "step", "index": 2, "max": 0}));
    claim.checkpoint(&[], 0);
    assert!(claim.commit().made_progress);
}

#[test]
fn a_steer_is_given_back_if_it_is_refused_but_kept_if_its_child_was_lost() {
    use ErrorKind::{Draining, Forbidden, RuntimeExited};
    for (kind, is_kept) in [(RuntimeExited, true), (Draining, true), (Forbidden, false)] {
        let mut claim = Claim::begun(Approve::Ask);
        claim.rules.command(1, Command::Steer("a".into()), claim.now);
        claim.rules.steer_judged(1, Err(Error::Rpc(kind.because("no").into())), claim.now);
        assert_eq!(claim.commit().absorbed.is_empty(), is_kept, "{kind:?}");
        assert_eq!(claim.shown(), if is_kept { "" } else { "input_error" });
    }
}

#[test]
fn a_result_or_denial_just_before_a_stop_reaches_the_child_and_an_approval_does_not() {
    let call = json!({"type": "tool_request", "request_id": "t1", "tool_name": "locate"});
    let requests = [permission("p1"), permission("p2"), permission("p3"), call];
    let answer_and_stop = |claim: &mut Claim| {
        let replies = vec![
            Reply::permission("p1".into(), true, None),
            Reply::permission("p2".into(), false, None),
            Reply::Tool(ToolRespondParams::error("t1", "no signal")),
        ];
        claim.rules.command(1, Command::Answer { replies, marks: Vec::new() }, claim.now);
        claim.rules.command(2, Command::Stop(Outcome::cancelled()), claim.now);
    };
    let mut live = Claim::begun(Approve::Ask);
    requests.iter().for_each(|request| live.event(request.clone()));
    live.commit();
    let mut parked = Claim::new(1, live.stored.clone(), &[], Approve::Ask);
    let mut continued = Claim::new(1, live.stored.clone(), &["p1", "p2", "p3", "t1"], Approve::Ask);
    continued.rules.continued(serde_json::from_value(json!(requests)).unwrap(), continued.now);
    answer_and_stop(&mut continued);
    assert_eq!(continued.sent(), "deny:p2 result:t1 interrupt");
    answer_and_stop(&mut live);
    assert_eq!(live.sent(), "deny:p2 result:t1 interrupt");

    answer_and_stop(&mut parked);
    parked.rules.continued(serde_json::from_value(json!(requests)).unwrap(), parked.now);
    requests[..3].iter().for_each(|request| parked.event(request.clone()));
    assert_eq!(parked.sent(), "deny:p2 result:t1 interrupt");
}

#[test]
fn a_denial_and_a_stop_that_come_before_a_new_child_has_asked_again_both_reach_it() {
    let mut claim = Claim::new(1, Claim::asking().stored, &["p1"], Approve::Ask);
    claim.rules.continued(vec![serde_json::from_value(permission("p1")).unwrap()], claim.now);
    let replies = vec![Reply::permission("p1".into(), false, None)];
    claim.rules.command(1, Command::Answer { replies, marks: Vec::new() }, claim.now);
    claim.rules.command(2, Command::Stop(Outcome::cancelled()), claim.now);
    assert_eq!(claim.sent(), "deny:p1 interrupt");
}
