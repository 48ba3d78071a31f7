//! The body of an answer to one of a run's requests.

use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::content::Content;
use jangate_protocol::json::encoded_len;
use jangate_protocol::rpc::{Decision, PermissionRespondParams, ToolRespondParams};
use serde::Deserialize;

use crate::json;
use crate::run::Reply;

const MAX_ID_BYTES: usize = 1024;
/// What fits in one line to the runtime, beside the rest of its request.
const MAX_REPLY_BYTES: usize = MAX_LINE_BYTES - 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Body {
    request_id: String,
    decision: Option<Decision>,
    reason: Option<String>,
    content: Option<Content>,
    is_error: Option<bool>,
}

pub fn read_answer(json: &[u8]) -> Result<Reply, String> {
    let Body { request_id, decision, reason, content, is_error } = json::parse(json)?;
    if request_id.len() > MAX_ID_BYTES {
        return Err(format!("requestId is over the limit of {MAX_ID_BYTES} bytes"));
    }
    let reply = match (decision, reason, content, is_error) {
        (Some(decision), reason, None, None) => {
            let reason = reason.filter(|_| decision == Decision::Deny);
            Reply::Permission(PermissionRespondParams { request_id, decision, reason })
        }
        (None, None, Some(content), is_error) => {
            content.check_parts().map_err(|why| format!("content: {why}"))?;
            let is_error = is_error.unwrap_or(false);
            Reply::Tool(ToolRespondParams { request_id, content, is_error, details: None })
        }
        _ => {
            return Err("give `decision` and perhaps `reason` for a permission_request, \
                        or `content` and perhaps `isError` for a tool_request"
                .into());
        }
    };
    match encoded_len(&reply) {
        ..=MAX_REPLY_BYTES => Ok(reply),
        bytes => Err(format!("an answer of {bytes} bytes is over the limit of {MAX_REPLY_BYTES}")),
    }
}
