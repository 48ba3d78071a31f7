//! What a lease asks of its driver, and what it reports.

use bytes::Bytes;
use jangate_protocol::event::CancelReason;
use jangate_protocol::gateway::{Close, Notice};
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{Decision, FailureKind, StopReason};

use crate::frame::{Progress, RequestId};
use crate::policy::Project;
use crate::toolsets::HostCall;
use crate::{Outbox, Spent};

/// Something that the driver has to do.
#[derive(Debug)]
pub enum Effect {
    /// Make this folder, then call [`Lease::project_prepared`](crate::Lease::project_prepared).
    PrepareProject(Project),
    /// Tell the attached client, outside the numbered stream.
    Notify(Notice),
    /// Pass this to [`Lease::call_tool_host`](crate::Lease::call_tool_host), with the caller's
    /// identity and trace context, which only the driver knows.
    CallToolHost(Box<HostCall>),
    /// Answer the HTTP request that brought this id.
    Reply(RequestId, Bytes),
    /// A session has ended, so its owner has room for another.
    SessionEnded,
    /// The child has deleted this thread for a client that speaks the RPC.
    ThreadDeleted(String),
    /// Log a line of the child's that was not passed on.
    LogStrayLine(Bytes),
    Observe(LeaseEvent),
    /// Send the client these last frames and close; then close stdin.
    End(Close, Box<Outbox>),
}

/// What logs, metrics and traces are made from. None holds prompts, arguments or results.
#[derive(Debug, Clone, PartialEq)]
pub enum LeaseEvent {
    TurnStarted {
        session_id: String,
        turn_id: String,
    },
    /// The turn's first text, reasoning or tool-call delta.
    FirstOutput,
    Progress(Progress),
    TurnEnded {
        stop_reason: StopReason,
        failure: Option<FailureKind>,
        spent: Spent,
    },
    /// In place of [`Self::TurnEnded`], for a run's turn that another lease can continue. Its calls
    /// to the client stay open, and so are not reported as cancelled.
    TurnPaused {
        spent: Spent,
    },
    ToolRequested {
        request_id: String,
        tool_name: String,
        tool_call_id: Option<String>,
        is_remote: bool,
    },
    ToolAnswered {
        request_id: String,
    },
    ToolCancelled {
        request_id: String,
        reason: CancelReason,
    },
    PermissionDecided {
        tool_name: String,
        decision: Decision,
        /// The gateway decided, by the profile or the session's `permissions`.
        is_automatic: bool,
    },
    /// The gateway itself refused a client's frame.
    Refused(RpcError),
    /// Why the child did not take a session's updated toolsets.
    ToolsetsRefused(String),
    Ended(Close),
}
