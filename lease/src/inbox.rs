//! Client frames that wait, in order, to be judged and sent to the child.

use crate::frame::{ClientFrame, RequestId, Spliced};
use crate::outgoing::requests::Purpose;
use crate::queue::ByteQueue;

/// A request that names a saved thread, whose options policy has to see.
#[derive(Debug)]
pub(crate) struct ThreadRequest {
    pub(crate) frame: ClientFrame,
    pub(crate) thread_id: String,
}

/// A request that policy has approved.
#[derive(Debug)]
pub(crate) struct ApprovedRequest {
    pub(crate) id: RequestId,
    pub(crate) text: Spliced,
    pub(crate) purpose: Purpose,
}

/// A request that needs something done first. All later frames wait behind it.
#[derive(Debug)]
enum Held {
    /// The gateway's own request with this id is reading the thread's options.
    ForThread(RequestId, ThreadRequest),
    /// The driver is making its project's folder.
    ForProject(ApprovedRequest),
}

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    held: Option<Held>,
    frames: ByteQueue<ClientFrame>,
}

impl Inbox {
    pub(crate) fn bytes(&self) -> usize {
        self.frames.bytes()
    }

    pub(crate) fn push(&mut self, frame: ClientFrame) {
        self.frames.push(frame);
    }

    /// Takes the first frame with its verdict, unless a request is held or `judge` has none yet.
    pub(crate) fn next_judged<T>(
        &mut self,
        judge: impl FnOnce(&ClientFrame) -> Option<T>,
    ) -> Option<(ClientFrame, T)> {
        let verdict = self.frames.front().filter(|_| self.held.is_none()).and_then(judge)?;
        Some((self.frames.pop()?, verdict))
    }

    pub(crate) fn hold_for_thread(&mut self, look_up: RequestId, request: ThreadRequest) {
        self.held = Some(Held::ForThread(look_up, request));
    }

    /// `None` if the request that `look_up` was made for has been dropped since.
    pub(crate) fn thread_is_read(&mut self, look_up: &RequestId) -> Option<ThreadRequest> {
        match self.held.take_if(|held| matches!(held, Held::ForThread(id, _) if id == look_up))? {
            Held::ForThread(_, request) => Some(request),
            Held::ForProject(_) => None,
        }
    }

    pub(crate) fn hold_for_project(&mut self, request: ApprovedRequest) {
        self.held = Some(Held::ForProject(request));
    }

    pub(crate) fn project_is_made(&mut self) -> Option<ApprovedRequest> {
        match self.held.take_if(|held| matches!(held, Held::ForProject(_)))? {
            Held::ForProject(request) => Some(request),
            Held::ForThread(..) => None,
        }
    }
}
