//! A tool call that has no result yet, and how much of it the frontend has been shown.

use crate::chat::{Approval, ChatEvent};

#[derive(PartialEq)]
pub(super) enum State {
    /// Its arguments are still arriving.
    Streaming,
    /// It is the runtime's turn to ask about it, run it, or report its result.
    Queued,
    Awaits(Request),
    Denied,
    /// Its result has been given, and the runtime has yet to report it.
    Answered {
        by_post: bool,
    },
}

#[derive(PartialEq)]
pub(super) struct Request {
    /// The runtime's id.
    pub(super) id: String,
    /// `None` if it asks for the call's result.
    pub(super) approval: Option<Approval>,
    /// The position of the first pause that listed it, since a frontend last answered.
    pub(super) listed_at: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    Nothing,
    /// Its name, and perhaps pieces of its arguments.
    Start,
    Whole,
}

/// How the runtime's events name a call.
#[derive(PartialEq)]
pub(super) struct CallKey {
    /// The run id of the subagent that made the call, if one did.
    pub(super) subagent: Option<String>,
    /// Empty if the call is known only from a request that has no such id.
    pub(super) provider_id: String,
}

pub(super) struct Call {
    pub(super) key: CallKey,
    /// The id that the frontend is shown. Unlike the provider's, it is unique.
    pub(super) id: String,
    /// As it is advertised to the model.
    pub(super) name: String,
    pub(super) shown_name: String,
    /// As JSON.
    pub(super) args: String,
    pub(super) state: State,
    pub(super) shown: Shown,
    /// The frontend's message has begun another step since it was shown.
    pub(super) is_in_earlier_step: bool,
    /// The frontend may post its record of the approval as this call's result.
    pub(super) has_decision_record: bool,
}

impl Call {
    pub(super) fn request(&self) -> Option<&Request> {
        if let State::Awaits(request) = &self.state { Some(request) } else { None }
    }

    pub(super) fn awaits_result(&self) -> bool {
        self.request().is_some_and(|it| it.approval.is_none())
    }

    pub(super) fn show_start(&mut self, events: &mut Vec<ChatEvent>) {
        if self.shown == Shown::Nothing {
            self.shown = Shown::Start;
            let (id, name) = (self.id.clone(), self.shown_name.clone());
            events.push(ChatEvent::CallStarted { id, name });
        }
    }

    /// Shows what the frontend has not seen of it.
    pub(super) fn show(&mut self, events: &mut Vec<ChatEvent>) {
        if self.shown != Shown::Whole {
            self.show_whole(false, events);
        }
    }

    /// Tells the frontend to run it.
    pub(super) fn hand_over(&mut self, events: &mut Vec<ChatEvent>) {
        self.show_whole(true, events);
    }

    fn show_whole(&mut self, is_for_frontend: bool, events: &mut Vec<ChatEvent>) {
        self.show_start(events);
        self.shown = Shown::Whole;
        let (id, name, args) = (self.id.clone(), self.shown_name.clone(), self.args.clone());
        events.push(ChatEvent::Call { id, name, args, is_for_frontend });
    }
}
