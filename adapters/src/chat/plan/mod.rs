//! What a post changes in its chat's saved thread.

mod answer;
mod append_only;

use std::collections::HashSet;
use std::ops::Range;

use jangate_protocol::content::{Content, DIGEST_PREFIX};
use jangate_protocol::json::Fingerprint;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage, TurnEnd};
use jangate_protocol::tools::advertised_name;

use self::answer::{Comparison, has_record_of, take_recorded_ids};
use super::AnswerError;
use super::batches::Batches;
use super::outline::{Outline, QuestionKey, SavedCall};
use super::post::{Exchange, Intent, MAX_MESSAGE_BYTES, Post, accept_question, sendable};
use super::rewrite::{Edit, Edits, Rewriter};
use crate::attachments::{AttachmentLimits, Unsaved};
use crate::json::MAX_ITEMS;
use crate::messages::{self, status};
use crate::tool_names::declared_name;

const MAX_ID_BYTES: usize = 128;
const MAX_UNSAVED: usize = 1000;
const GONE_ON: &str = "this chat has gone on since; reload it";

fn gone_on() -> RpcError {
    RpcError::invalid_params(GONE_ON).with_data(serde_json::json!({"kind": "history_changed"}))
}

/// What the caller's profile and the gateway's limits allow a post.
pub struct PostLimits {
    pub attachments: AttachmentLimits,
    /// Why the caller may not rewrite a history, if they may not.
    pub rewriting_refusal: Option<RpcError>,
    /// The runtime takes no change but messages that are added along with a turn.
    pub is_append_only: bool,
}

#[derive(Default)]
pub struct Plan {
    /// How many messages the thread has.
    pub(super) saved: usize,
    /// How many of them are kept.
    pub(super) keep: usize,
    /// Changes to those that are kept.
    edits: Edits,
    pub(super) edits_earlier_turn: bool,
    /// The messages that follow those that are kept.
    pub(super) added: Batches,
    pub(super) dropped: Dropped,
    /// Whether the change should take effect only once the turn has an answer.
    pub(super) waits_for_answer: bool,
    /// The id to save the post's question under.
    pub(super) question_id: Option<String>,
    /// Where the answer to the last question will start.
    pub(super) answer_start: usize,
    /// The id of the thread's last reply, if that is dropped.
    pub(super) replaces: Option<String>,
    /// The attachments of the questions that it adds. Save them, and then [`plan`] again.
    pub unsaved: Vec<Unsaved>,
}

impl Plan {
    /// A thread can only be cut and added to, so an edit rewrites everything from that message on.
    /// Push the saved messages at these positions into the rewriter, and call [`Self::add_rewritten`].
    pub fn take_edits(&mut self) -> Option<(Range<usize>, Rewriter)> {
        let start = *self.edits.keys().next()?;
        Some((start..self.keep, Rewriter::new(start, std::mem::take(&mut self.edits))))
    }

    pub fn add_rewritten(&mut self, rewriter: Rewriter) -> Result<(), RpcError> {
        self.keep = rewriter.start;
        let added = std::mem::replace(&mut self.added, rewriter.finish()?);
        self.added.append(added);
        Ok(())
    }

    /// The size of the messages that it adds.
    pub fn bytes(&self) -> usize {
        self.added.bytes()
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) enum Dropped {
    #[default]
    Nothing,
    /// The last exchange, which the user has asked to replace.
    OnPurpose,
    /// Messages that the user may never have seen, so the old history is kept as a thread of its own.
    WithBackup,
}

struct Planner<'a> {
    saved: &'a Outline,
    post: &'a Post,
    limits: &'a PostLimits,
    session_tools: &'a [String],
    frontend_tools: &'a [String],
    has_saved_attachments: bool,
    plan: Plan,
    /// How many saved exchanges have a question that the post has too.
    agreed: usize,
    has_diverged: bool,
    /// The post has another result for a call that had one.
    changes_result: bool,
    /// The post has a result for an open call that is not the frontend's to answer.
    has_foreign_result: bool,
    added_ids: HashSet<Fingerprint>,
}

/// The tools are given by their advertised names. With `has_saved_attachments`, a question whose
/// attachment has no path is left out.
pub fn plan(
    saved: &Outline,
    post: &Post,
    limits: &PostLimits,
    session_tools: &[String],
    frontend_tools: &[String],
    has_saved_attachments: bool,
) -> Result<Plan, RpcError> {
    let mut planner = Planner {
        saved,
        post,
        limits,
        session_tools,
        frontend_tools,
        has_saved_attachments,
        plan: Plan { saved: saved.messages, ..Plan::default() },
        agreed: 0,
        has_diverged: false,
        changes_result: false,
        has_foreign_result: false,
        added_ids: HashSet::new(),
    };
    match post.question.as_deref() {
        Some(question) => planner.ask(question)?,
        None => planner.go_on()?,
    }
    Ok(planner.finish())
}

impl Planner<'_> {
    /// For a post that ends with a question.
    fn ask(&mut self, question: &ThreadMessage) -> Result<(), RpcError> {
        let (asked, last) = (QuestionKey::of(question), self.saved.last());
        if self.post.is_whole {
            for exchange in self.post.history.exchanges() {
                self.compare(exchange.map_err(RpcError::invalid_params)?, false)?;
            }
        } else {
            self.agreed = self.regenerated(question).unwrap_or(self.saved.exchanges.len());
        }
        self.diverge(self.saved.before(self.agreed));
        if self.limits.is_append_only {
            self.fit_to_appending(question);
        }
        if self.plan.keep < self.saved.messages {
            let drops_last = self.plan.keep == last.start && self.plan.added.count() == 0;
            let asks_again = drops_last && last.asks(asked);
            let names_last = drops_last && last.has_id_of(asked);
            // Equal text alone does not show that the user has seen the answer.
            let is_meant = names_last && (asks_again || self.post.intent != Intent::Send)
                || asks_again && last.answer.is_empty();
            self.plan.dropped = if is_meant { Dropped::OnPurpose } else { Dropped::WithBackup };
            if !(asks_again && (last.answer.is_empty() || last.end == Some(TurnEnd::Error))) {
                self.check_may_rewrite()?;
            }
        }
        self.plan.question_id = question.id.clone().filter(|id| self.claim_id(id));
        // A reply that is added again keeps its id, so that id cannot show later whether this turn
        // was kept.
        let is_dropped = |(position, id): &&(usize, String)| {
            *position >= self.plan.keep && !self.added_ids.contains(&Fingerprint::of(id))
        };
        self.plan.replaces =
            self.saved.last_reply.as_ref().filter(is_dropped).map(|(_, id)| id.clone());
        Ok(())
    }

    /// For a post that brings only results or approvals, for a turn that has ended.
    fn go_on(&mut self) -> Result<(), RpcError> {
        let mut exchanges =
            self.post.history.exchanges().map(|it| it.map_err(RpcError::invalid_params));
        let mut posted = exchanges.next_back().transpose()?.unwrap_or_default();
        posted.add_late_denial(&self.post.answers);
        if posted
            .steps
            .last()
            .is_none_or(|step| step.role != Role::Tool && step.tool_calls.is_empty())
        {
            let why = "there is no tool call to go on from; send a message, or regenerate";
            return Err(RpcError::invalid_params(why));
        }
        let last = self.saved.last();
        // The thread still ends with the reply that this attempt was started to replace.
        let is_unchanged = self
            .saved
            .last_reply
            .as_ref()
            .is_some_and(|(_, id)| Some(id) == posted.replaces.as_ref());
        let is_about_last = match &posted.question {
            Some(Ok(question)) => {
                let asked = QuestionKey::of(question);
                last.has_id_of(asked) || last.has_content_of(asked)
            }
            _ => !last.has_question(),
        };
        if self.post.is_whole {
            exchanges.try_for_each(|exchange| self.compare(exchange?, false))?;
        } else {
            self.agreed = self.saved.exchanges.len() - 1;
        }
        let is_in_place_of_last =
            !self.has_diverged && self.agreed == self.saved.exchanges.len() - 1;
        self.has_foreign_result = false;
        self.compare(posted, true)?;
        self.diverge(self.saved.before(self.agreed));
        if self.plan.keep < self.saved.messages {
            let is_about_last = is_in_place_of_last && (is_about_last || !self.post.is_whole);
            self.plan.dropped = match (is_unchanged, is_about_last) {
                (true, true) => Dropped::OnPurpose,
                (false, true) if self.post.is_whole => Dropped::WithBackup,
                (true, false) => Dropped::WithBackup,
                _ => return Err(gone_on()),
            };
            self.check_may_rewrite()?;
        }
        // To go on would look to the user as if their answer had been taken.
        if self.post.approves_call() {
            return Err(AnswerError::LateApproval.into());
        }
        if self.has_foreign_result && self.plan.edits.is_empty() {
            return Err(AnswerError::ForeignResult.into());
        }
        Ok(())
    }

    fn finish(mut self) -> Plan {
        self.add_context();
        let Self { mut plan, saved, post, limits, changes_result, .. } = self;
        // Edits that drop nothing are saved at once, so that a late result outlives a failed turn.
        plan.waits_for_answer = limits.is_append_only
            || plan.keep < plan.saved
            || post.is_new_message() && plan.edits.is_empty();
        if changes_result {
            plan.dropped = Dropped::WithBackup;
        }
        plan.edits_earlier_turn = plan.edits.range(..saved.last().start).next().is_some();
        for (_, edit) in plan.edits.range(..plan.answer_start) {
            if let Edit::AddResults(results) = edit {
                plan.answer_start += results.len();
            }
        }
        plan
    }

    fn check_may_rewrite(&self) -> Result<(), RpcError> {
        self.limits.rewriting_refusal.clone().map_or(Ok(()), Err)
    }

    /// Compares one exchange. Where post and thread agree, the saved messages stay, because only they
    /// have signed reasoning, notes and images from tools. With `goes_on`, the turn continues these steps.
    fn compare(&mut self, mut posted: Exchange, goes_on: bool) -> Result<(), RpcError> {
        posted.resolve_decisions(&self.post.tools);
        let Some(question) = posted.question.take() else {
            return self.compare_answer(posted, goes_on);
        };
        let saved = self.saved.exchanges.get(self.agreed).filter(|_| !self.has_diverged);
        if let (Some(saved), Ok(question)) = (saved, &question)
            && saved.asks(QuestionKey::of(question))
        {
            return self.compare_answer(posted, goes_on);
        }
        let attached = || question.iter().flat_map(|it| &it.content).flat_map(Content::attachments);
        let is_digest =
            |url: &str| url.starts_with(DIGEST_PREFIX) && !self.saved.paths.thread_has(url);
        if !posted.steps.is_empty() && attached().any(|part| part.url().is_some_and(is_digest)) {
            return Err(RpcError::invalid_params(
                "the post has attachments that the saved thread does not, and they came without their data or are over limits.max_history",
            ));
        }
        // Skip a question that was refused when it was new, or it would fail every later post too.
        if let Some(question) = question.ok().and_then(|it| self.accepted(it)) {
            if self.plan.unsaved.len() > MAX_UNSAVED {
                let why = format!("the post adds over {MAX_UNSAVED} attachments to its thread");
                return Err(RpcError::invalid_params(why));
            }
            self.diverge(self.saved.before(self.agreed));
            self.add(question);
            self.plan.answer_start = self.plan.keep + self.plan.added.count();
        }
        if goes_on {
            self.check_may_rewrite()?;
        }
        // If the caller may not add answers, skip them. To refuse would break any chat whose page
        // shows an answer that a crash kept from being saved.
        if self.has_diverged && self.limits.rewriting_refusal.is_none() {
            if self.plan.keep <= self.saved.last().start
                && (goes_on || self.is_unsaved_attempt(&posted))
            {
                take_recorded_ids(self.saved.last(), &mut posted.steps);
            }
            self.add_answer(posted, goes_on)?;
        }
        Ok(())
    }

    /// An earlier question as the thread is to have it, if it can.
    fn accepted(&mut self, mut question: ThreadMessage) -> Option<ThreadMessage> {
        let limits = self.limits.attachments;
        let max_bytes = limits.max_question_bytes.min(MAX_MESSAGE_BYTES);
        let unsaved = accept_question(&mut question, limits, max_bytes).ok()?;
        if unsaved.is_empty() || self.has_saved_attachments {
            self.saved.paths.fill_in(question.content.as_mut()?).ok()?;
        } else {
            self.plan.unsaved.extend(unsaved);
        }
        Some(question)
    }

    /// Compares the answers to a question that both the post and the thread have.
    fn compare_answer(&mut self, mut posted: Exchange, goes_on: bool) -> Result<(), RpcError> {
        let saved = &self.saved.exchanges[self.agreed];
        self.agreed += 1;
        self.plan.answer_start = saved.answer_start();
        posted.steps = posted.steps.into_iter().map(sendable).collect();
        let is_answered = !saved.answer.is_empty() || !saved.calls.is_empty();
        if self.is_unsaved_attempt(&posted) {
            if !goes_on && has_record_of(saved, &posted.steps) {
                return Ok(());
            }
        } else if posted.has_reply || !is_answered || saved.was_cut() {
            let Comparison { is_same_answer, is_behind, other_results } =
                answer::compare(saved, &posted);
            let is_stale = match is_same_answer {
                // Another tab has answered meanwhile, and going on from here would run a tool again.
                true => is_behind,
                // Steps that are posted without a history may answer an older question.
                false => !self.post.is_whole && saved.has_question(),
            };
            if goes_on && is_stale {
                return Err(gone_on());
            }
            if is_same_answer {
                let mut steps: Vec<_> = posted.steps.into_iter().map(Some).collect();
                for (call, step) in other_results.into_iter().rev() {
                    steps[step]
                        .take()
                        .into_iter()
                        .for_each(|result| self.edit_result(call, result));
                }
                return Ok(());
            }
        }
        if goes_on {
            self.check_may_rewrite()?;
        }
        if self.limits.rewriting_refusal.is_none() {
            self.diverge(saved.answer_start());
            let is_on_record = take_recorded_ids(saved, &mut posted.steps);
            if saved.has_question() && (is_on_record || goes_on && !saved.calls.is_empty()) {
                self.plan.edits.insert(saved.start, Edit::ClearAttempts);
            }
            self.add_answer(posted, goes_on)?;
        }
        Ok(())
    }

    /// Whether the answer is an attempt that failed or was stopped: the reply that it was to replace
    /// is still in the thread.
    fn is_unsaved_attempt(&self, posted: &Exchange) -> bool {
        posted
            .replaces
            .as_ref()
            .is_some_and(|id| self.saved.positions.contains_key(&Fingerprint::of(id)))
    }

    /// Takes a result that came late, or that the frontend has changed.
    fn edit_result(&mut self, call: &SavedCall, result: ThreadMessage) {
        let is_denial = status(&result) == CallStatus::Denied;
        let counts = match call.status {
            _ if call.is_open() => is_denial || self.frontend_tools.contains(&call.name),
            Some(CallStatus::Denied) => false,
            _ => !is_denial && self.limits.rewriting_refusal.is_none(),
        };
        if !counts {
            self.has_foreign_result |= call.is_open();
            return;
        }
        if self.limits.is_append_only {
            return self.add_late_result(call, result);
        }
        self.changes_result |= !call.is_open();
        let result = ThreadMessage { id: None, tool_call_id: Some(call.id.clone()), ..result };
        match self.plan.edits.get_mut(&call.position) {
            Some(Edit::AddResults(results)) => results.push(result),
            _ => {
                let edit = match call.status {
                    Some(_) => Edit::ReplaceResult(result),
                    None => Edit::AddResults(vec![result]),
                };
                self.plan.edits.insert(call.position, edit);
            }
        }
    }

    /// Records the first place where the post differs from the thread.
    fn diverge(&mut self, keep: usize) {
        if !std::mem::replace(&mut self.has_diverged, true) {
            self.plan.keep = keep;
        }
    }

    /// For an app that posts no history: the exchange that it wants answered again. If ids can be
    /// compared and none matches, the question never arrived, and equal text is a coincidence.
    fn regenerated(&self, question: &ThreadMessage) -> Option<usize> {
        let (saved, asked) = (|| self.saved.exchanges.iter(), QuestionKey::of(question));
        let has_only_text = question.id.is_none() || !self.saved.has_frontend_ids;
        (self.post.intent == Intent::Regenerate).then_some(())?;
        saved()
            .rposition(|it| it.has_id_of(asked))
            .or_else(|| saved().rposition(|it| has_only_text && it.has_content_of(asked)))
    }

    /// Adds a note about what the app shows, if that has changed since the last note.
    fn add_context(&mut self) {
        let told = self.saved.contexts.iter().rfind(|(position, _)| *position < self.plan.keep);
        let withdrawal = told.map(|_| messages::context_note(|text| text.push_str("Nothing.")));
        if let Some(note) = self.post.context.as_ref().or(withdrawal.as_ref())
            && let Some(Content::Text(text)) = &note.content
            && told.is_none_or(|(_, told)| *told != Fingerprint::of(text))
        {
            self.plan.added.push(note);
        }
    }

    fn add_answer(&mut self, mut posted: Exchange, goes_on: bool) -> Result<(), RpcError> {
        if posted.unread_calls.is_some() {
            return Err(RpcError::invalid_params(format!(
                "an answer that the saved thread lacks is over the limit of {MAX_ITEMS} parts"
            )));
        }
        let end = posted.end.or(self.is_unsaved_attempt(&posted).then_some(TurnEnd::Interrupted));
        if let Some(last) = posted.steps.last_mut().filter(|_| !goes_on) {
            last.stop_reason = end;
        }
        posted.steps.into_iter().for_each(|step| self.add(step));
        Ok(())
    }

    fn add(&mut self, message: ThreadMessage) {
        let mut message = sendable(message);
        message.id.take_if(|id| !self.claim_id(id));
        for call in message.tool_calls.iter_mut().map(|call| &mut call.function) {
            if !self.session_tools.contains(&call.name) {
                let frontends = advertised_name(&declared_name(&call.name));
                call.name = match self.frontend_tools.contains(&frontends) {
                    true => frontends,
                    false => advertised_name(&call.name),
                };
            }
        }
        self.plan.added.push(&message);
    }

    /// Claims an id for an added message. False if it is invalid, or another message has it.
    fn claim_id(&mut self, id: &str) -> bool {
        (1..=MAX_ID_BYTES).contains(&id.len())
            && !id.contains(char::is_control)
            && self.saved.positions.get(&Fingerprint::of(id)).is_none_or(|at| *at >= self.plan.keep)
            && self.added_ids.insert(Fingerprint::of(id))
    }
}

#[cfg(test)]
mod tests;
