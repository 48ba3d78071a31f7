//! A line from a child, classified without building a tree.

use std::borrow::Cow;

use jangate_protocol::event::CancelReason;
use jangate_protocol::json;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{FailureKind, StopReason, method};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{MAX_BUILT_VALUES, Name, Progress, RequestId, mended_object, object, or_empty};

const OUTPUT_ITEMS: [&str; 3] = ["token", "reasoning", "tool_call_args_delta"];
const OTHER_BULK_ITEMS: [&str; 2] = ["tool_output_delta", "messages_updated"];

const MAX_SUBAGENT_DEPTH: usize = 16;

#[derive(Debug)]
pub enum ChildFrame<'a> {
    /// A notification that changes nothing in the lease.
    Plain,
    /// A piece of the model's output, which is metered.
    Output,
    /// An event that usage, metrics and traces follow.
    Progress(Progress),
    /// A run's checkpoint. It can be tens of megabytes long, so nothing in it is read.
    Checkpoint,
    Response(Response<'a>),
    /// With the whole event.
    ToolRequest(ChildRequest, &'a RawValue),
    PermissionRequest(ChildRequest),
    ToolRequestCancelled {
        request_id: String,
        reason: CancelReason,
    },
    TurnCompleted {
        turn_id: String,
        stop_reason: StopReason,
        failure: Option<FailureKind>,
    },
    /// Not a JSON-RPC message.
    Stray,
}

#[derive(Debug)]
pub struct Response<'a> {
    /// `None` if the id is null, or not one that the gateway would have sent.
    pub id: Option<RequestId>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

impl<'a> Response<'a> {
    pub fn is_error(&self) -> bool {
        self.error.is_some()
    }

    pub fn result<T: Deserialize<'a>>(&self) -> Option<T> {
        object(self.result?.get())
    }

    pub fn error(&self) -> Option<RpcError> {
        json::try_read(&json::repaired(self.error?.get().to_owned()), MAX_BUILT_VALUES)
    }
}

/// A tool or permission request.
#[derive(Debug, Clone, PartialEq)]
pub struct ChildRequest {
    pub session_id: String,
    pub turn_id: String,
    pub request_id: String,
    pub tool_name: String,
    pub tool_call_id: Option<String>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Cow<'a, str>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow, default)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    session_id: Option<Name>,
    turn_id: Option<Name>,
    stop_reason: Option<StopReason>,
    /// Another runtime may put anything here.
    #[serde(borrow)]
    kind: Option<&'a RawValue>,
    #[serde(borrow)]
    event: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct EventHead<'a> {
    #[serde(rename = "type", borrow, default)]
    tag: Cow<'a, str>,
    run_id: Option<Name>,
    #[serde(borrow)]
    event: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct RequestEvent {
    request_id: Name,
    tool_name: Option<Name>,
    tool_call_id: Option<Name>,
    reason: Option<CancelReason>,
}

impl<'a> ChildFrame<'a> {
    /// The rule that the classifier's short cuts must agree with.
    pub fn classify(line: &'a [u8]) -> Self {
        let Ok(line) = simdutf8::basic::from_utf8(line) else { return Self::Stray };
        let Some(envelope) = object::<Envelope>(line).filter(|it| it.jsonrpc == "2.0") else {
            return Self::Stray;
        };
        let Envelope { id, method, params, result, error, .. } = envelope;
        let params = || params.and_then(|raw| object::<Params>(raw.get())).unwrap_or_default();
        match (&*method, method.strip_prefix("item/")) {
            ("", _) if id.is_none() && error.is_none() => Self::Stray,
            ("", _) => {
                let id = id.and_then(RequestId::read);
                Self::Response(Response { id, result, error })
            }
            (method::TURN_COMPLETED, _) => {
                let Params { turn_id, stop_reason, kind, .. } = params();
                Self::TurnCompleted {
                    turn_id: or_empty(turn_id),
                    stop_reason: stop_reason.unwrap_or(StopReason::Error),
                    failure: kind.and_then(|raw| serde_json::from_str(raw.get()).ok()),
                }
            }
            (_, Some("checkpoint")) => Self::Checkpoint,
            (_, Some(tag)) if OUTPUT_ITEMS.contains(&tag) => Self::Output,
            (_, Some(tag)) if OTHER_BULK_ITEMS.contains(&tag) => Self::Plain,
            (_, Some(tag)) => Self::item(tag, params()).unwrap_or(Self::Plain),
            _ => Self::Plain,
        }
    }

    /// Classifies an event that has come without its notification.
    pub(super) fn of_event(event: &'a RawValue, session_id: &str, turn_id: &str) -> Option<Self> {
        let [session_id, turn_id] = [session_id, turn_id].map(|id| Some(Name(id.into())));
        let params = Params { session_id, turn_id, event: Some(event), ..Params::default() };
        Self::item(&object::<EventHead>(event.get())?.tag, params)
    }

    fn item(tag: &str, params: Params<'a>) -> Option<Self> {
        let (mut tag, mut event) = (Cow::Borrowed(tag), params.event?);
        let mut run = String::new();
        for _ in 0..MAX_SUBAGENT_DEPTH {
            if tag != "subagent" {
                break;
            }
            let wrapper = object::<EventHead>(event.get())?;
            (run, event) = (or_empty(wrapper.run_id), wrapper.event?);
            tag = object::<EventHead>(event.get())?.tag;
        }
        if !matches!(&*tag, "tool_request" | "tool_request_cancelled" | "permission_request") {
            return Progress::read(&tag, run, event.get()).map(Self::Progress);
        }
        let RequestEvent { request_id: Name(request_id), tool_name, tool_call_id, reason } =
            mended_object(event.get())?;
        if tag == "tool_request_cancelled" {
            let reason = reason.unwrap_or(CancelReason::Other);
            return Some(Self::ToolRequestCancelled { request_id, reason });
        }
        let asked = ChildRequest {
            session_id: or_empty(params.session_id),
            turn_id: or_empty(params.turn_id),
            request_id,
            tool_name: or_empty(tool_name),
            tool_call_id: tool_call_id.map(|Name(id)| id),
        };
        match &*tag {
            "tool_request" => Some(Self::ToolRequest(asked, event)),
            "permission_request" => Some(Self::PermissionRequest(asked)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn key_order_spacing_and_escapes_do_not_matter() {
        let line = br#" { "params": {"event": {"args": {"request_id": "no"}, "request_id": "h-1",
            "tool_name": "t"}, "turnId": "T", "sessionId": "S"},
            "method": "item\/tool_request", "jsonrpc": "2.0", "new": 1 }"#;
        let ChildFrame::ToolRequest(asked, _) = ChildFrame::classify(line) else { panic!() };
        assert_eq!([asked.session_id, asked.request_id, asked.tool_name], ["S", "h-1", "t"]);
    }

    #[test]
    fn a_prompt_is_found_inside_subagents() {
        let wrap = |event| json!({"type": "subagent", "run_id": "r", "name": "n", "event": event});
        let event = wrap(wrap(json!({"type": "permission_request", "request_id": "perm-1"})));
        let line = json!({"jsonrpc": "2.0", "method": "item/subagent", "params": {"event": event}});
        let line = line.to_string();
        let ChildFrame::PermissionRequest(asked) = ChildFrame::classify(line.as_bytes()) else {
            panic!()
        };
        assert_eq!(asked.request_id, "perm-1");
    }

    #[test]
    fn words_that_are_cut_inside_an_emoji_do_not_hide_a_prompt() {
        let line = br#"{"jsonrpc":"2.0","method":"item/permission_request",
            "params":{"event":{"request_id":"perm-1","tool_name":"trip \ud83d"}}}"#;
        let ChildFrame::PermissionRequest(asked) = ChildFrame::classify(line) else { panic!() };
        assert_eq!(asked.tool_name, "trip \u{fffd}");
    }

    #[test]
    fn text_and_nested_objects_that_look_like_frames_are_plain() {
        let lookalike = json!({"jsonrpc": "2.0", "method": "turn/completed", "id": 1});
        for event in [json!({"text": lookalike.to_string()}), lookalike] {
            for method in ["item/token", "item/subagent", "item/from_the_future"] {
                let line = json!({"params": {"event": event}, "method": method, "jsonrpc": "2.0"});
                let line = line.to_string();
                assert!(
                    matches!(
                        ChildFrame::classify(line.as_bytes()),
                        ChildFrame::Plain | ChildFrame::Output
                    ),
                    "{line}"
                );
            }
        }
    }

    #[test]
    fn whatever_is_not_json_rpc_is_stray() {
        for line in [
            &b"starting up"[..],
            b"",
            br#"["2.0", 1, "a"]"#,
            br#"{"level":"info","method":"GET","id":1}"#,
            br#"{"jsonrpc":"2.0"}"#,
            br#"{"jsonrpc":"2.0","method":"item/token","params":{"event":{"text":"cut"#,
            b"{\"jsonrpc\":\"2.0\",\"method\":\"item/token\",\"params\":{\"text\":\"\xff\"}}",
        ] {
            assert!(matches!(ChildFrame::classify(line), ChildFrame::Stray), "{line:?}");
        }
    }
}
