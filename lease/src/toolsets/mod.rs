//! Toolsets, as far as a lease knows them: their tools, and calls and answers as text.
//!
//! Which tool host gets a call is decided elsewhere, behind [`Toolsets`].

mod answer;
mod declared;
mod session;
mod version;

use std::sync::Arc;

use bytes::Bytes;
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::Caller;
use jangate_protocol::json::Fingerprint;

pub use self::answer::ToolAnswer;
pub use self::declared::Declared;
pub(crate) use self::declared::without_idempotent;
pub(crate) use self::session::SessionTools;
pub use self::version::{RemoteTool, ToolsetVersion};
use crate::frame::ChildRequest;

/// What a lease needs of the tool hosts.
pub trait Toolsets: Send {
    /// The present version of each of these toolsets that has one.
    fn versions(&self, toolsets: &[String]) -> Vec<Arc<ToolsetVersion>>;

    /// Fixes the versions that a turn will use, and returns them.
    fn begin_turn(&self, toolsets: &[String]) -> (Box<dyn TurnToolsets>, Vec<Arc<ToolsetVersion>>);
}

/// One turn's use of its toolsets. A draining tool host waits until this is dropped.
pub trait TurnToolsets: Send {
    fn new_call_id(&self) -> CallId;

    /// Unless the call is cancelled first, exactly one answer must come back, through
    /// [`Lease::tool_host_answered`](crate::Lease::tool_host_answered).
    fn call(&self, call: HostCall, caller: Caller<'_>, traceparent: Option<String>);

    /// Does nothing if the call has been answered.
    fn cancel(&self, call: CallId, reason: CancelReason);

    /// Fails the calls that still wait for a tool host with room, so that they are never sent.
    fn fail_waiting(&self);
}

/// Names a call to a tool host. Unlike the ids that children issue, it is unique across leases.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallId(pub u64);

/// A child's call of a tool that belongs to a toolset.
#[derive(Debug)]
pub struct HostCall {
    pub id: CallId,
    pub toolset: String,
    /// Of the declaration that the model was shown.
    pub fingerprint: Fingerprint,
    pub request: ChildRequest,
    /// The child's `tool_request` event, as it was written.
    pub event: Bytes,
    /// An earlier process of its run may have sent it.
    pub is_repeat: bool,
}

/// What the model is told of a call whose turn was continued before its answer came.
pub const MAY_HAVE_RUN: &str = "the tool's answer was lost in a restart; the call may have run";
