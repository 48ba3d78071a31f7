//! A client that checks every frame that it is sent.

use std::collections::{BTreeMap, HashSet};

use jangate_protocol::gateway::ResumeResult;
use serde_json::Value;

#[derive(Default)]
pub(super) struct Client {
    /// The frames read since the lease became resumable.
    pub(super) received: u64,
    /// By id: how many answers are owed, and the request's text if it may be repeated.
    owed: BTreeMap<u64, (u32, Option<String>)>,
    is_in_turn: bool,
    /// A reload found a turn starting, whose `turn/start` this page will get no answer to.
    expects_turn: bool,
    /// The number of the last piece of text.
    last_piece: Option<u64>,
    pub(super) asked: HashSet<String>,
    /// The questions that a continued turn began with, each of which may come once more.
    may_come_again: HashSet<String>,
    pub(super) is_run: bool,
    pub(super) checkpoints: u32,
    pub(super) cancelled: HashSet<String>,
}

fn clients_id(event: &Value) -> String {
    let id = event["request_id"].as_str().unwrap_or_default();
    assert!(!id.starts_with("remote") && !id.starts_with("trusted"), "{event} leaked");
    id.into()
}

impl Client {
    pub(super) fn after_reload(state: &ResumeResult) -> Self {
        let turn = state.active_turn.as_ref().or(state.last_turn.as_ref());
        Self {
            received: state.received,
            is_in_turn: turn.is_some_and(|turn| turn.turn_id.is_some()),
            expects_turn: turn.is_some_and(|turn| turn.turn_id.is_none()),
            ..Self::default()
        }
    }

    /// The lease remembers no earlier request, so those must not be repeated.
    pub(super) fn made_resumable(&mut self) {
        self.received = 0;
        self.owed.values_mut().for_each(|(_, text)| *text = None);
    }

    pub(super) fn sent(&mut self, id: u64, text: &str) {
        let (count, only) = self.owed.entry(id).or_default();
        (*only, *count) = ((*count == 0).then(|| text.to_owned()), *count + 1);
    }

    pub(super) fn unanswered(&self) -> Vec<String> {
        let open = self.owed.values().filter(|(count, _)| *count > 0);
        open.filter_map(|(_, text)| text.clone()).collect()
    }

    pub(super) fn read(&mut self, frame: &[u8]) {
        self.received += 1;
        let frame: Value = serde_json::from_slice(frame).unwrap();
        let Some(method) = frame["method"].as_str() else {
            let id = frame["id"].as_u64().expect("the answer to the gateway's own request leaked");
            let (count, _) = self.owed.entry(id).or_default();
            *count = count.checked_sub(1).expect("a request was answered twice");
            if frame["result"]["turnId"].is_string() {
                assert!(!std::mem::replace(&mut self.is_in_turn, true), "two turns at once");
                self.last_piece = None;
            }
            let announced = frame["result"]["capabilities"]["checkpoints"].as_bool();
            assert!(announced.is_none_or(|it| it == self.is_run), "{frame}");
            for event in frame["result"]["pending"].as_array().into_iter().flatten() {
                let id = clients_id(event);
                assert!(self.asked.insert(id.clone()) && self.may_come_again.insert(id));
            }
            return;
        };
        self.is_in_turn |= std::mem::take(&mut self.expects_turn);
        assert!(self.is_in_turn, "{frame} came outside a turn");
        let event = &frame["params"]["event"];
        let id = clients_id(event.get("event").unwrap_or(event));
        match method {
            "turn/completed" => self.is_in_turn = false,
            "item/token" => {
                let number = event["number"].as_u64().unwrap();
                let last = self.last_piece.replace(number);
                assert!(last.is_none_or(|last| last + 1 == number), "text was lost or repeated");
            }
            "item/tool_request_cancelled" => {
                assert!(self.asked.contains(&id), "{id} was cancelled before it was asked");
                assert!(self.cancelled.insert(id), "a call was cancelled twice");
            }
            "item/checkpoint" => {
                assert!(self.is_run, "a checkpoint leaked");
                self.checkpoints += 1;
            }
            "item/error" | "item/step" => {}
            _ => assert!(
                self.may_come_again.remove(&id) || self.asked.insert(id),
                "a question came twice"
            ),
        }
    }

    /// At the end of a replay, the reply to the resume and the frames must agree.
    pub(super) fn assert_caught_up(&self, state: &ResumeResult) {
        assert_eq!(self.received, state.replay_end);
        let is_running = state.active_turn.as_ref().is_some_and(|turn| turn.turn_id.is_some());
        assert!(is_running == self.is_in_turn || self.expects_turn, "{state:?}");
        for id in &state.pending {
            assert!(self.asked.contains(id) && !self.cancelled.contains(id), "{id} is not open");
        }
    }

    pub(super) fn assert_settled(&self) {
        assert!(self.owed.values().all(|(count, _)| *count == 0), "unanswered: {:?}", self.owed);
        assert!(!self.is_in_turn, "a turn never completed");
    }
}
