//! What a run asks of a frontend, when its response ends to let it answer, and what it answers.

use std::collections::HashSet;

use jangate_protocol::content::Content;
use jangate_protocol::event::{PermissionRequest, ToolRequest};
use jangate_protocol::rpc::{Decision, ToolRespondParams};
use jangate_protocol::threads::CallStatus;
use jangate_protocol::tools::advertised_name;

use super::Fold;
use super::call::{Call, CallKey, Request, Shown, State};
use crate::chat::{Answer, AnswerError, Approval, ChatEvent};
use crate::run::{Answered, Command, Reply, Settled};

/// Marks the answers of a chat's post. Each other mark is the id of a call whose posted result was
/// only the frontend's record of a decision.
const POSTED: &str = "posted";
const SHOWN_AGAIN: &str = "this call needs an answer, and is shown again below";

/// Where the response to a post of answers begins.
#[derive(Debug, PartialEq)]
pub struct Resume {
    /// The position of the last pause that the frontend is known to have read.
    pub(in crate::chat) after: u64,
    /// The ids of the approvals and calls that the post answers.
    answered: HashSet<String>,
}

impl Resume {
    /// Whether a pause came before the run took the answers in.
    pub(in crate::chat) fn answers(&self, approvals: &[Approval], calls: &[String]) -> bool {
        approvals.iter().map(|it| &it.id).chain(calls).any(|id| self.answered.contains(id))
    }
}

impl Fold {
    pub(super) fn ask_for_approval(&mut self, subagent: Option<String>, asked: PermissionRequest) {
        let PermissionRequest { request_id, tool_name, tool_call_id, command, path, diff, .. } =
            asked;
        if self.decides_approvals || !self.seen_requests.insert(request_id.clone()) {
            return;
        }
        let index = self.asked_about(subagent, tool_call_id, tool_name, || "{}".into());
        self.bring_to_last_step(index);
        let id = self.id_at("approval", self.position);
        let call = &mut self.open[index];
        call.show(&mut self.events);
        let approval = Approval { id, call_id: call.id.clone(), about: command.or(path), diff };
        self.events.push(ChatEvent::Approval(approval.clone()));
        self.open_request(index, request_id, Some(approval));
    }

    pub(super) fn ask_for_result(&mut self, asked: ToolRequest) {
        let ToolRequest { request_id, tool_name, args, run_id, tool_call_id, .. } = asked;
        let name = advertised_name(&tool_name);
        // The gateway answers for any other tool.
        if !self.client_tools.contains_key(&name) || !self.seen_requests.insert(request_id.clone())
        {
            return;
        }
        let index = self.asked_about(run_id, tool_call_id, name, || args.to_string());
        if self.is_outside_agent {
            self.bring_to_last_step(index);
        }
        self.open[index].hand_over(&mut self.events);
        self.step_has_handover = true;
        self.open_request(index, request_id, None);
    }

    /// A frontend looks only at the last step to decide whether to post, so a call that is asked
    /// about gets a step of its own.
    fn bring_to_last_step(&mut self, index: usize) {
        if self.is_outside_agent && self.open[index].is_in_earlier_step {
            let new_id = self.id_at("call", self.position);
            let call = &mut self.open[index];
            call.show(&mut self.events);
            let (id, text) = (std::mem::replace(&mut call.id, new_id), SHOWN_AGAIN.into());
            (call.shown, call.is_in_earlier_step) = (Shown::Nothing, false);
            let status = CallStatus::Interrupted;
            self.events.push(ChatEvent::Result { id, status, text, is_from_frontend: false });
        }
        let step_has_other_calls =
            self.step_has_handover || self.open.iter().any(|call| call.shown != Shown::Nothing);
        if step_has_other_calls && self.open[index].shown == Shown::Nothing {
            self.begin_step();
        }
    }

    /// Finds the call that a request is about, or adds it if it was never announced. Jan's requests
    /// have no `id`, and mean the oldest call.
    fn asked_about(
        &mut self,
        subagent: Option<String>,
        id: Option<String>,
        name: String,
        args: impl FnOnce() -> String,
    ) -> usize {
        let found = self.open.iter().position(|call| {
            call.state == State::Queued
                && call.key.subagent == subagent
                && id.as_ref().map_or(call.name == name, |id| call.key.provider_id == *id)
        });
        found.unwrap_or_else(|| {
            let index = self.add(CallKey { subagent, provider_id: id.unwrap_or_default() }, name);
            self.open[index].args = args();
            index
        })
    }

    fn open_request(&mut self, index: usize, id: String, approval: Option<Approval>) {
        self.open[index].state = State::Awaits(Request { id, approval, listed_at: None });
    }

    /// Returns the call, and the approval if the request was for one.
    pub(super) fn close_request(
        &mut self,
        id: &str,
        next: State,
    ) -> Option<(&mut Call, Option<Approval>)> {
        let call = self.open.iter_mut().find(|it| it.request().is_some_and(|it| it.id == id))?;
        let State::Awaits(request) = std::mem::replace(&mut call.state, next) else { return None };
        self.paused_at = None;
        Some((call, request.approval))
    }

    pub(super) fn answered(&mut self, Answered { requests, marks, .. }: Answered) {
        let by_post = marks.iter().any(|it| it == POSTED);
        for Settled { request_id, decision } in requests {
            let next = match decision {
                None => State::Answered { by_post },
                Some(Decision::Deny) => State::Denied,
                Some(Decision::AllowOnce | Decision::AllowAlways) => State::Queued,
            };
            let is_approved = next == State::Queued;
            let event = match self.close_request(&request_id, next) {
                None => continue,
                Some((call, None)) => ChatEvent::Answered { id: call.id.clone() },
                Some((call, Some(Approval { id, .. }))) => {
                    // A page that showed this approval too can still record a decision of its own.
                    call.has_decision_record |= !by_post;
                    ChatEvent::Decided { id, is_approved }
                }
            };
            self.events.push(event);
        }
        for call in &mut self.open {
            call.has_decision_record |= marks.contains(&call.id);
            if by_post && let State::Awaits(request) = &mut call.state {
                request.listed_at = None;
            }
        }
    }

    pub(super) fn pause_if_waiting(&mut self) {
        if self.paused_at.is_some() || !self.open.iter().any(|call| self.holds_up_turn(call)) {
            return;
        }
        if self.open.iter().any(|call| call.shown == Shown::Start) {
            return;
        }
        let (mut approvals, mut calls) = (Vec::new(), Vec::new());
        for call in &mut self.open {
            let State::Awaits(request) = &mut call.state else { continue };
            request.listed_at.get_or_insert(self.position);
            match &request.approval {
                Some(approval) => approvals.push(approval.clone()),
                None => calls.push(call.id.clone()),
            }
        }
        self.paused_at = Some(self.position);
        self.events.push(ChatEvent::Pause { approvals, calls });
    }

    /// Ends the pause, and takes each call that it listed for answered.
    pub(in crate::chat) fn pass_pause(&mut self) -> Vec<ChatEvent> {
        self.paused_at = None;
        let awaited = self.open.iter().filter(|call| call.awaits_result());
        awaited.map(|call| ChatEvent::Answered { id: call.id.clone() }).collect()
    }

    /// Calls that need no approval run together, so they wait until the frontend has all that remain.
    /// An outside agent's other calls may themselves be waiting for this one.
    fn holds_up_turn(&self, asked: &Call) -> bool {
        let mut of_its_agent = self.open.iter().filter(|it| it.key.subagent == asked.key.subagent);
        asked.request().is_some()
            && (self.is_outside_agent
                || !asked.awaits_result()
                || !self.is_run_without_approval(&asked.name)
                || of_its_agent.all(Call::awaits_result))
    }

    /// Reads posted answers. A post repeats earlier ones too, so it is enough that one is used.
    pub(in crate::chat) fn answer(
        &self,
        answers: Vec<Answer>,
    ) -> Result<(Command, Resume), AnswerError> {
        let paused_at = self.paused_at.ok_or(AnswerError::NotWaiting)?;
        let (mut replies, mut marks) = (Vec::new(), vec![POSTED.to_owned()]);
        let mut resume = Resume { after: 0, answered: HashSet::new() };
        let requests = || self.open.iter().filter_map(|call| Some((call, call.request()?)));
        for answer in answers {
            let (id, request, reply) = match answer {
                Answer::Approval { id, is_approved, reason } => {
                    let is_it = |it: &Approval| it.id == id;
                    let found = requests().find(|(_, it)| it.approval.as_ref().is_some_and(is_it));
                    let Some((_, request)) = found else { continue };
                    (id, request, Reply::permission(request.id.clone(), is_approved, reason))
                }
                Answer::Result { call_id, result, reads_as_decision } => {
                    let found = requests().find(|(call, _)| call.id == call_id);
                    let Some((call, request)) = found else { continue };
                    // A real result can read the same, but cannot come before the call is handed over.
                    if request.approval.is_some() {
                        marks.extend(reads_as_decision.then_some(call_id));
                        continue;
                    }
                    if reads_as_decision && call.has_decision_record {
                        continue;
                    }
                    let (is_error, content) =
                        (result.is_err(), result.unwrap_or_else(Content::Text));
                    let request_id = request.id.clone();
                    let params = ToolRespondParams { request_id, content, is_error, details: None };
                    (call_id, request, Reply::Tool(params))
                }
            };
            if resume.answered.insert(id) {
                resume.after = resume.after.max(request.listed_at.unwrap_or(paused_at));
                replies.push(reply);
            }
        }
        if replies.is_empty() {
            return Err(AnswerError::StillWaiting);
        }
        Ok((Command::Answer { replies, marks }, resume))
    }
}
