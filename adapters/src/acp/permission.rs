//! Asking an editor's user whether a call may run.

use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};
use jangate_protocol::event::PermissionRequest;
use jangate_protocol::jsonrpc;
use jangate_protocol::rpc::Decision;
use serde_json::json;

use super::Session;
use super::calls::{fenced, kind_of, one_line, title};
use crate::json;

const ALLOW_ONCE: &str = "allow_once";
const ALLOW_ALWAYS: &str = "allow_always";
const DENY: &str = "deny";

pub struct Question {
    /// The run's name for it.
    pub request_id: String,
    params: Box<RequestPermissionRequest>,
}

impl Question {
    pub(super) fn new(session: &Session, call_id: String, asked: PermissionRequest) -> Self {
        let PermissionRequest { request_id, tool_name, command, path, diff, .. } = asked;
        let kind = match (&command, &diff) {
            (Some(_), _) => ToolKind::Execute,
            (None, Some(_)) => ToolKind::Edit,
            (None, None) => kind_of(&tool_name),
        };
        let about = command.as_deref().or(path.as_deref());
        // A title is one short line, and the user has to see all that they allow.
        let whole = about.filter(|it| one_line(it) != *it).map(|it| fenced("", it));
        let content: Vec<_> =
            whole.into_iter().chain(diff.iter().flat_map(|it| session.show_diff(it))).collect();
        let fields = ToolCallUpdateFields::new()
            .kind(kind)
            .status(ToolCallStatus::Pending)
            .title(title(&tool_name, kind, about))
            .locations(session.locations(path.as_deref()))
            .content(Some(content).filter(|it| !it.is_empty()));

        let covered =
            asked.always_covers.as_deref().unwrap_or("such calls, for the rest of this turn");
        let always = format!("Allow {}", covered.replace(char::is_control, " "));
        let always = PermissionOption::new(ALLOW_ALWAYS, always, PermissionOptionKind::AllowAlways);
        let options = [
            Some(PermissionOption::new(ALLOW_ONCE, "Allow", PermissionOptionKind::AllowOnce)),
            asked.offers_always.then_some(always),
            Some(PermissionOption::new(DENY, "Deny", PermissionOptionKind::RejectOnce)),
        ];
        let (call, options) =
            (ToolCallUpdate::new(call_id, fields), options.into_iter().flatten().collect());
        let params = Box::new(RequestPermissionRequest::new(session.id.clone(), call, options));
        Self { request_id, params }
    }

    pub fn frame(&self, id: u64) -> String {
        jsonrpc::request(id, "session/request_permission", &self.params)
    }
}

/// `None` if the user has cancelled the turn. An error, or anything that was not offered, is a denial.
pub fn read_decision(result: Option<&str>) -> Option<Decision> {
    let response = result.and_then(|it| json::parse(it.as_bytes()).ok());
    match response.map(|it: RequestPermissionResponse| it.outcome) {
        Some(RequestPermissionOutcome::Cancelled) => None,
        Some(RequestPermissionOutcome::Selected(it)) => Some(match &*it.option_id.0 {
            ALLOW_ONCE => Decision::AllowOnce,
            ALLOW_ALWAYS => Decision::AllowAlways,
            _ => Decision::Deny,
        }),
        _ => Some(Decision::Deny),
    }
}

/// Tells the editor that a question needs no answer any more.
pub fn withdrawal(id: u64) -> String {
    jsonrpc::notification("$/cancel_request", json!({"requestId": id}))
}
