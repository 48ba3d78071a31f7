//! Takes over the requests that were open when a continued turn's last process ended.

use std::time::Instant;

use bytes::Bytes;
use jangate_protocol::event::CancelReason;

use super::Conversation;
use crate::frame::{CallKind, ChildFrame, ChildRequest, Continued, RequestId, Response};
use crate::outgoing::Outgoing;
use crate::toolsets::MAY_HAVE_RUN;

impl Conversation {
    /// Takes the child's response to `turn/continue`. Returns its `line`, with only the requests
    /// that the client has to answer.
    pub(crate) fn continued(
        &mut self,
        id: &RequestId,
        response: &Response<'_>,
        line: Bytes,
        now: Instant,
        out: &mut Outgoing,
    ) -> Bytes {
        self.start_answered(id, response, now, out);
        let session_id = self.turn.running_session().map(str::to_owned);
        let Some((continued, session_id)) = response.result::<Continued>().zip(session_id) else {
            return line;
        };
        continued.retain(&line, &session_id, |request| match request {
            _ if self.calls.is_full() => true,
            // A trusted prompt is approved when the child sends it again. Until then the client can
            // deny it, since its user may have done so before the toolset was trusted.
            ChildFrame::PermissionRequest(prompt) => {
                let is_shown = !self.is_trusted(&prompt);
                self.calls.inherit_clients(CallKind::Permission, prompt, out);
                is_shown
            }
            ChildFrame::ToolRequest(call, _)
                if self.sessions.has_client_tool(&session_id, &call.tool_name) =>
            {
                self.calls.inherit_clients(CallKind::Tool, call, out);
                true
            }
            ChildFrame::ToolRequest(call, _) => {
                self.inherit_tool_hosts(call, now, out);
                false
            }
            _ => true,
        })
    }

    /// The child decides by the old declaration whether to send a call again, and the lease by
    /// today's. The call is repeated only if both say that it is idempotent.
    fn inherit_tool_hosts(&mut self, call: ChildRequest, now: Instant, out: &mut Outgoing) {
        let session = self.sessions.tools(&call.session_id);
        let remote = session.and_then(|tools| tools.find_remote(&call.tool_name));
        let repeatable =
            remote.filter(|(_, tool)| tool.declaration.is_idempotent && !self.is_closing());
        let deadline = repeatable.map(|(version, _)| now + version.timeout);
        let key = self.calls.inherit_tool_hosts(call, deadline, out);
        if deadline.is_none() && !self.client_has_left {
            self.calls.give_up(&key, CancelReason::RuntimeExited, MAY_HAVE_RUN, out);
        }
    }
}
