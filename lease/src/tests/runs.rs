//! What is different in a run's lease.

use bytes::Bytes;
use jangate_protocol::gateway::{Close, close};
use jangate_protocol::rpc::Capabilities;
use serde_json::{Value, json};

use super::child::{OPEN_WHEN_CONTINUED, Question};
use super::moves::{Ending, Move};
use super::world::World;
use crate::policy::ClientKind;
use crate::toolsets::MAY_HAVE_RUN;

const RUN: ClientKind = ClientKind::Run { is_queued: false };
const START: Move = Move::StartTurn { id: 1, valid: true };
const CONTINUE: Move = Move::ContinueTurn { id: 1, open: [false; OPEN_WHEN_CONTINUED.len()] };
const CONTINUE_WITH_ALL_OPEN: Move =
    Move::ContinueTurn { id: 1, open: [true; OPEN_WHEN_CONTINUED.len()] };

impl World {
    /// Lets each move have all its effects before the next.
    fn after(mut self, moves: impl IntoIterator<Item = Move>) -> Self {
        for step in moves {
            self.play(step);
            self.run_dry();
            self.read_wire();
        }
        self
    }

    fn sent_to_child(&self, method: &str) -> Vec<&Value> {
        let requests = self.child.requests.iter().filter(|it| it["method"] == method);
        requests.map(|request| &request["params"]).collect()
    }
}

fn run() -> World {
    World::with(RUN, true)
}

#[test]
fn a_continued_turns_requests_each_go_to_their_one_answerer() {
    let world = run().after([CONTINUE_WITH_ALL_OPEN]).after([Move::ChildAsksAgain; 6]);
    let mut shown = Vec::from_iter(&world.client.asked);
    shown.sort();
    assert_eq!(shown, ["prompt-2", "tool-0", "tool-1"]);
    assert_eq!(world.shared.state().called, ["remote-5"]);
    let lost = |id| json!({"requestId": id, "content": MAY_HAVE_RUN, "isError": true});
    assert_eq!(
        world.sent_to_child("tool/respond"),
        ["remote-4", "remote-6", "remote-8"].map(lost).each_ref()
    );
    assert_eq!(world.sent_to_child("permission/respond")[0]["requestId"], "trusted-earlier-3");

    let world = world.after([6, 7, 8].map(|back| Move::Answer { id: 2, back, valid: true }));
    let world = world.after([Move::HostAnswers { valid: true }]);
    // The child never sends this one again, so it gets the toolset's timeout.
    assert_eq!(world.child.open, ["remote-7"]);
    assert!(world.after([Move::Wait { seconds: 10 }]).child.open.is_empty());
}

#[test]
fn a_prompt_that_the_client_answers_before_it_comes_again_is_neither_shown_nor_approved() {
    let answers = [5, 6].map(|back| Move::Answer { id: 2, back, valid: true });
    let world = run().after([CONTINUE_WITH_ALL_OPEN]).after(answers);
    let frames = world.client.received;
    let world = world.after([Move::ChildAsksAgain; 3]);
    assert_eq!(world.client.received, frames + 1, "only the client's own call comes again");
    assert_eq!(world.sent_to_child("permission/respond").len(), 2);
}

#[test]
fn a_closing_run_approves_nothing_and_calls_no_tool_host() {
    let world = World::with(ClientKind::ClosingRun, true);
    let world = world.after([CONTINUE_WITH_ALL_OPEN]).after([Move::ChildAsksAgain; 6]);
    assert_eq!(world.child.open, ["tool-0", "tool-1", "prompt-2", "trusted-earlier-3"]);
    assert!(world.shared.state().called.is_empty());
}

#[test]
fn a_continued_turn_is_no_new_turn_and_stops_over_the_budget_only_at_its_next_step() {
    assert_eq!(run().after([Move::ToggleRateLimit, START]).child.turns, 0);
    let world = run().after([Move::ToggleRateLimit, CONTINUE, Move::ChildCheckpoints]);
    assert_eq!((world.child.turns, world.shared.state().turns), (1, 0));
    assert!(world.timeline.is_empty() && world.shared.state().charged == 0);
    let world = world.after([Move::ChildSteps]);
    assert_eq!(world.timeline, ["0: QuotaExceeded"]);
    assert_eq!(world.sent_to_child("turn/interrupt").len(), 1);
}

#[test]
fn the_largest_checkpoint_is_neither_copied_nor_metered_nor_taken_for_output() {
    let data = "A".repeat(48 << 20);
    let line = Bytes::from(format!(
        r#"{{"jsonrpc":"2.0","method":"item/checkpoint","params":{{"event":{{"data":"{data}"}}}}}}"#
    ));
    let mut world = run().after([START]);
    world.lease.child_line(line.clone());
    world.lease.tick();
    assert_eq!(world.lease.outbox().next().unwrap().as_ptr(), line.as_ptr());
    assert!(world.lease.next_effect().is_none() && world.shared.state().charged == 0);
}

#[test]
fn the_steps_of_earlier_leases_count_against_the_step_limit() {
    let mut world = run();
    world.child.steps = 4;
    let world = world.after([CONTINUE, Move::ChildSteps]);
    assert!(world.timeline.is_empty());
    assert_eq!(world.after([Move::ChildSteps]).timeline, ["0: MaxSteps"]);
}

#[test]
fn a_run_is_never_idle_and_its_answers_have_no_deadline() {
    assert!(run().timeline().is_empty());
    let asks = [Question::ClientTool, Question::Prompt].map(Move::ChildAsks);
    assert_eq!(run().after([START]).after(asks).timeline()[0], "60: TurnTimeout");
}

#[test]
fn an_interrupt_is_not_timed_while_a_checkpoint_waits_for_the_store() {
    let mut world = run().after([START, Move::ChildCheckpoints]);
    world.child.ignores_interrupts = true;
    let world = world.after([60, 1000].map(|seconds| Move::Wait { seconds }));
    assert_eq!((world.client.checkpoints, world.lease.is_open()), (1, true));
    let timeline = world.after([Move::StoreCheckpoint { id: 2 }]).timeline();
    assert_eq!(timeline[..2], ["60: TurnTimeout", "1110: the runtime ignored an interrupt"]);
}

#[test]
fn a_turn_with_checkpoints_is_left_as_it_is_when_its_lease_ends() {
    let endings: [fn(&mut World); 2] = [
        |world| world.lease.shut_down(),
        |world| world.lease.connection_ended(&Close::new(close::NORMAL, "parked")),
    ];
    for end in endings {
        let asks = [Question::ClientTool, Question::RemoteTool].map(Move::ChildAsks);
        let mut world = run().after([START]).after(asks);
        let requests = world.child.requests.len();
        end(&mut world);
        let late = [Move::ChildAsks(Question::TrustedPrompt), Move::Wait { seconds: 1000 }];
        let mut world = world.after(late);
        world.lease.child_exited();
        let world = world.after([Move::Wait { seconds: 0 }]);
        assert_eq!(world.child.requests.len(), requests);
        assert!(world.client.cancelled.is_empty());
        assert!(world.timeline.iter().any(|it| it.ends_with("paused")), "{:?}", world.timeline);
    }
}

#[test]
fn a_drain_lets_a_started_turn_go_on_and_continues_no_other() {
    let mut started = run().after([START]);
    let mut waiting = run();
    waiting.lease.set_awaits_tool_hosts(true);
    waiting = waiting.after([CONTINUE]);
    started.lease.drain();
    waiting.lease.drain();
    let later = [Move::Wait { seconds: 30 }, Move::ChildCheckpoints];
    let (started, waiting) = (started.after(later), waiting.after(later));
    assert!(started.lease.is_open() && started.client.checkpoints == 1);
    assert!(!waiting.lease.is_open() && waiting.child.turns == 0);
    started.end(Ending::Drain);
}

#[test]
fn only_work_from_before_a_restart_waits_for_tool_hosts() {
    let session = Move::StartSession { id: 2, thread: false };
    for (is_queued, step, waits) in [
        (false, session, false),
        (false, START, false),
        (false, CONTINUE, true),
        (true, session, true),
    ] {
        let mut world = World::with(ClientKind::Run { is_queued }, true);
        world.child.requests.clear();
        world.lease.set_awaits_tool_hosts(true);
        let mut world = world.after([step]);
        assert_eq!(world.child.requests.is_empty(), waits, "{step:?}");
        world.lease.set_awaits_tool_hosts(false);
        assert_eq!(world.after([Move::Wait { seconds: 0 }]).child.requests.len(), 1);
    }
}

#[test]
fn a_child_without_checkpoints_is_never_told_that_a_tool_is_idempotent() {
    for (checkpoints, told) in [(true, 2), (false, 0)] {
        let capabilities = Capabilities { checkpoints, ..Capabilities::EMBEDDED };
        let world = World::with_child(RUN, true, capabilities).after([Move::HostRegisters, START]);
        for method in ["session/start", "session/tools/set"] {
            let tools = world.sent_to_child(method)[0]["tools"].as_array().unwrap();
            let with_key = tools.iter().filter(|tool| tool.get("idempotent").is_some());
            assert_eq!((tools.len(), with_key.count()), (3, told), "{method}");
        }
    }
}

#[test]
fn only_a_deletion_over_the_rpc_is_reported() {
    let reports = |kind| {
        let mut world = World::with(kind, true);
        world.send(1, "thread/delete", json!({"threadId": "S"}));
        world.run_dry();
        world.timeline
    };
    assert_eq!(reports(ClientKind::Rpc), ["0: a session ended", "0: S was deleted"]);
    assert_eq!(reports(ClientKind::Threads), ["0: a session ended"]);
}
