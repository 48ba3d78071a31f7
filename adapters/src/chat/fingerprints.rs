//! Recognising a saved call or result in a post, whose frontend may have rewritten its JSON.

use jangate_protocol::content::{Content, ERROR_PREFIX};
use jangate_protocol::json::Fingerprint;
use jangate_protocol::tools::advertised_name;

use crate::tool_names::shown_name;

/// A call's id cannot identify it, because the frontend is shown a unique id, not the provider's.
pub(super) fn of_call(name: &str, arguments: &str) -> Fingerprint {
    // A frontend posts `{}` for arguments that were not an object.
    let object = Some(arguments).filter(|json| json.trim_start().starts_with('{'));
    let arguments = object.and_then(of_json).or_else(|| of_json("{}"));
    Fingerprint::of((advertised_name(shown_name(name)), arguments))
}

/// Covers only the text, since a frontend is not shown a result's images.
pub(super) fn of_result(content: Option<&Content>) -> Fingerprint {
    match content {
        Some(Content::Text(text)) => of_text(text),
        parts => of_text(&parts.map(Content::plain).unwrap_or_default()),
    }
}

pub(super) fn of_text(text: &str) -> Fingerprint {
    // Jan's events put this prefix before a failure, and a page may have kept it.
    let text = text.strip_prefix(ERROR_PREFIX).unwrap_or(text).trim();
    of_json(text).unwrap_or_else(|| Fingerprint::of(("text", text)))
}

fn of_json(text: &str) -> Option<Fingerprint> {
    serde_json::from_str(text).ok()
}
