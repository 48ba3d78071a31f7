//! Planning for a runtime whose history can only be added to.

use jangate_protocol::excerpt;
use jangate_protocol::threads::ThreadMessage;

use super::{Plan, Planner};
use crate::chat::batches::BATCH_BYTES;
use crate::chat::outline::{QuestionKey, SavedCall};
use crate::chat::post::Exchange;
use crate::messages;

const MAX_LATE_RESULT_BYTES: usize = 16 * 1024;

impl Planner<'_> {
    /// Whether a new question is meant to follow the thread, though the post's history differs from it.
    ///
    /// A page has cut its own history before it learns that a change is refused. It then has a
    /// question with no reply, and from the next turn on it ends as the thread does.
    fn only_follows(&self, question: &ThreadMessage) -> bool {
        let asked = QuestionKey::of(question);
        let Some(Ok(Exchange { question: Some(Ok(before)), has_reply, .. })) =
            self.post.history.exchanges().next_back()
        else {
            return false;
        };
        !self.saved.exchanges.iter().any(|it| it.has_id_of(asked))
            && (!has_reply || self.saved.last().has_id_of(QuestionKey::of(&before)))
    }

    /// Gives up a change that the runtime would refuse with this post and with every later one.
    pub(super) fn fit_to_appending(&mut self, question: &ThreadMessage) {
        let saved = self.saved.messages;
        let is_given_up = match self.plan.keep < saved {
            true => self.only_follows(question),
            // Only one batch can go with a turn, and the note about what the app shows is yet to come.
            false => self.plan.bytes() > BATCH_BYTES / 2,
        };
        if is_given_up {
            self.plan = Plan { saved, keep: saved, ..Plan::default() };
            self.added_ids.clear();
        }
    }

    /// A note stands in for the edit. Every later post has the result too, so only the last turn's counts.
    pub(super) fn add_late_result(&mut self, call: &SavedCall, result: ThreadMessage) {
        if call.position > self.saved.last_input {
            let text = excerpt(&messages::into_text(result.content), MAX_LATE_RESULT_BYTES);
            let note = format!("The result of your call of {} has come late: {text}", call.name);
            self.plan.added.push(&messages::note(note));
        }
    }
}
