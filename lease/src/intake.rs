//! The way of a client's frame to the child: the frame rate, its id, the inbox, the gate and policy.

use std::time::Instant;

use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::ThreadReadParams;

use crate::conversation::{Conversation, Intent};
use crate::frame::{BadFrame, ClientFrame, RequestId, Response, Spliced};
use crate::inbox::{ApprovedRequest, Inbox, ThreadRequest};
use crate::outgoing::requests::{Admission, Purpose};
use crate::outgoing::{Author, Outgoing};
use crate::policy::Approved;
use crate::{Effect, LeaseEvent, Offload, ReplyTo};

/// The parts of a lease that a client's frame passes through, borrowed for one input.
pub(crate) struct Intake<'a> {
    pub(crate) inbox: &'a mut Inbox,
    pub(crate) conversation: &'a mut Conversation,
    pub(crate) out: &'a mut Outgoing,
    pub(crate) offload: Offload,
    pub(crate) is_draining: bool,
    pub(crate) is_resumable: bool,
    pub(crate) now: Instant,
}

impl Intake<'_> {
    pub(crate) fn take(&mut self, frame: ClientFrame, to: ReplyTo) -> Result<(), Box<BadFrame>> {
        let rate = match self.conversation.gate(&self.out.requests).is_free_of_charge(&frame) {
            true => Ok(()),
            false => self.conversation.spend_frame(frame.text().len(), self.now),
        };
        if let Some(id) = &frame.id {
            match self.out.requests.admit(id, frame.text(), to, rate) {
                Admission::New => {}
                Admission::Running => return Ok(()),
                Admission::Answered(response) => {
                    self.out.answer(id, to, response, Author::Gateway);
                    return Ok(());
                }
                Admission::Refused(error) => return Err(BadFrame::new(frame.id, error)),
            }
        }
        self.inbox.push(frame);
        self.advance();
        Ok(())
    }

    /// Takes frames in order until one has to wait.
    pub(crate) fn advance(&mut self) {
        while let Some((frame, verdict)) = self.inbox.next_judged(|frame| {
            self.conversation.gate(&self.out.requests).judge(frame, self.is_draining).transpose()
        }) {
            match verdict {
                Err(error) => self.refuse(frame.id, error),
                Ok(Intent::OpenThread { thread_id }) => self.read_thread(frame, thread_id),
                Ok(mut intent) => {
                    let id = frame.id.clone();
                    let approved = self.offload.run(frame.text().len(), || {
                        self.conversation.approve(frame, &mut intent, self.is_resumable, self.now)
                    });
                    self.send_on(id, intent, approved);
                }
            }
        }
    }

    fn send_on(&mut self, id: Option<RequestId>, intent: Intent, it: Result<Approved, RpcError>) {
        match (id, it) {
            (id, Err(error)) => self.refuse(id, error),
            // The child would refuse it under a null id, leaving the request unanswered.
            (id, Ok(approved)) if approved.text.len() >= MAX_LINE_BYTES => {
                self.refuse(id, RpcError::line_too_long());
            }
            (None, Ok(approved)) => self.out.child.push_line(approved.text),
            (Some(id), Ok(Approved { text, project, change })) => {
                let purpose = match change {
                    Some(change) => Purpose::Session(change),
                    None => self.conversation.begin(&id, intent, self.out),
                };
                let Some(project) = project else { return self.out.forward(id, text, purpose) };
                self.inbox.hold_for_project(ApprovedRequest { id, text, purpose });
                self.out.effect(Effect::PrepareProject(project));
            }
        }
    }

    fn refuse(&mut self, id: Option<RequestId>, error: RpcError) {
        match id {
            Some(id) => self.out.refuse(&id, error),
            None => self.refuse_frame(&BadFrame::new(None, error)),
        }
    }

    /// Refuses a frame that was never admitted as a request.
    pub(crate) fn refuse_frame(&mut self, bad: &BadFrame) {
        let _ = self.conversation.spend_frame(bad.bytes, self.now);
        self.out.observe(LeaseEvent::Refused(bad.error.clone()));
        self.out.outbox.push_own(bad.reply(), true);
    }

    fn read_thread(&mut self, frame: ClientFrame, thread_id: String) {
        let id = thread_id.clone();
        let params =
            ThreadReadParams { thread_id: id, offset: 0, limit: Some(0), image_data: None };
        let read =
            self.out.ask_child(method::THREAD_READ, Spliced::of(params), Purpose::ReadThread);
        self.inbox.hold_for_thread(read, ThreadRequest { frame, thread_id });
    }

    /// Goes on with the request that was held until the child had answered `read`.
    pub(crate) fn thread_read(&mut self, read: &RequestId, response: &Response<'_>) {
        let Some(request) = self.inbox.thread_is_read(read) else { return };
        let (id, bytes) = (request.frame.id.clone(), request.frame.text().len());
        let approved =
            self.offload.run(bytes, || self.conversation.approve_thread(request, response));
        self.send_on(id, Intent::Plain, approved);
    }

    /// Goes on with the request that was held until its project's folder was made.
    pub(crate) fn project_prepared(&mut self, outcome: Result<(), RpcError>) {
        let Some(ApprovedRequest { id, text, purpose }) = self.inbox.project_is_made() else {
            return;
        };
        match outcome {
            Ok(()) => self.out.forward(id, text, purpose),
            Err(error) => self.out.refuse(&id, error),
        }
        self.advance();
    }
}
