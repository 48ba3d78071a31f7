//! Requests that open a session, and need something done before the child can have them.

use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::method;
use jangate_protocol::threads::ThreadReadParams;

use super::requests::Purpose;
use super::{Effect, Lease};
use crate::frame::{ClientFrame, RequestId, Response, Spliced};
use crate::offload::block_if_large;
use crate::policy::{Approved, SavedThread};
use crate::pool::Project;

#[derive(Debug)]
pub(crate) enum Preparing {
    /// A request that names a thread, while the gateway's request `look_up` reads its options.
    Thread { frame: ClientFrame, thread_id: String, look_up: RequestId },
    /// An approved request, while its project's folder is made.
    Project { id: RequestId, text: Spliced, purpose: Purpose },
}

impl Lease {
    pub(crate) fn look_up_thread(&mut self, frame: ClientFrame, thread_id: String) {
        let look_up = self.requests.own_id();
        let params = ThreadReadParams {
            thread_id: thread_id.clone(),
            offset: 0,
            limit: Some(0),
            image_data: None,
        };
        let request = Spliced::request(&look_up, method::THREAD_READ, Spliced::of(params));
        self.forward(look_up.clone(), request, Purpose::LookUp);
        self.preparing = Some(Preparing::Thread { frame, thread_id, look_up });
    }

    pub(crate) fn thread_looked_up(&mut self, response: &Response<'_>) {
        let is_awaited = |it: &mut Preparing| matches!(it, Preparing::Thread { look_up, .. } if Some(&*look_up) == response.id.as_ref());
        let Some(Preparing::Thread { frame, thread_id, .. }) = self.preparing.take_if(is_awaited)
        else {
            return;
        };
        let (id, Self { policy, sessions, .. }) = (frame.id.clone(), &*self);
        let saved: Option<SavedThread> = response.result();
        let approved = block_if_large(frame.text().len(), || match (saved, response.error()) {
            (Some(thread), _) => policy.open_saved(&frame, thread, sessions),
            (None, Some(error)) if error.kind() != Some("unknown_thread") => Err(error),
            _ if frame.method == method::SESSION_START => policy.judge(frame, sessions),
            _ => Err(RpcError::unknown_session(&thread_id)),
        });
        match (id, approved) {
            (Some(id), Ok(Approved { text, project: Some(project), change: Some(change) }))
                if text.len() < MAX_LINE_BYTES =>
            {
                self.prepare_project(project, id, text, Purpose::Session(change));
            }
            (id, Ok(_)) => self.refuse(id, RpcError::line_too_long()),
            (id, Err(error)) => self.refuse(id, error),
        }
    }

    pub(crate) fn prepare_project(
        &mut self,
        project: Project,
        id: RequestId,
        text: Spliced,
        purpose: Purpose,
    ) {
        self.preparing = Some(Preparing::Project { id, text, purpose });
        self.effects.push_back(Effect::PrepareProject(project));
    }

    pub(crate) fn project_prepared(&mut self, outcome: Result<(), RpcError>) {
        let is_awaited = |it: &mut Preparing| matches!(it, Preparing::Project { .. });
        let Some(Preparing::Project { id, text, purpose }) = self.preparing.take_if(is_awaited)
        else {
            return;
        };
        match outcome {
            Ok(()) => self.forward(id, text, purpose),
            Err(error) => self.refuse(Some(id), error),
        }
        self.advance_inbox();
    }
}
