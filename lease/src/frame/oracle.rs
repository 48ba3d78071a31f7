//! What serde_json's own tree says of a frame, for the property tests and the fuzz targets.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{ChildFrame, Classifier, ClientFrame, strict};

/// Panics if the classifier, given these lines in order, disagrees on one of them.
pub fn check_child_lines<'a>(lines: impl Iterator<Item = &'a [u8]>) {
    let mut classifier = Classifier::default();
    for line in lines {
        let (verdict, shown) = (classifier.classify(line), String::from_utf8_lossy(line));
        assert_eq!(format!("{verdict:?}"), format!("{:?}", ChildFrame::classify(line)), "{shown}");
        let text = str::from_utf8(line).unwrap_or_default();
        if serde_json::from_str::<IgnoredAny>(text).is_err() {
            assert!(matches!(verdict, ChildFrame::Stray), "{shown}");
        } else if let Ok(tree) = strict::outline(text).and_then(|_| serde_json::from_str(text)) {
            assert!(is_verdict_on(&verdict, &tree), "{verdict:?} for {shown}");
        }
    }
}

fn is_verdict_on(verdict: &ChildFrame, tree: &Value) -> bool {
    let method = tree.get("method").map_or(Some(""), Value::as_str);
    let is_answer = !tree["id"].is_null() || !tree["error"].is_null();
    let event = &tree["params"]["event"];
    match (method.filter(|_| tree["jsonrpc"] == "2.0"), verdict) {
        (None, _) => matches!(verdict, ChildFrame::Stray),
        (Some(""), ChildFrame::Response(response)) => {
            is_answer && response.is_error() != tree["error"].is_null()
        }
        (Some(""), _) => !is_answer && matches!(verdict, ChildFrame::Stray),
        (Some("turn/completed"), _) => matches!(verdict, ChildFrame::TurnCompleted { .. }),
        (Some("item/token" | "item/reasoning" | "item/tool_call_args_delta"), _) => {
            matches!(verdict, ChildFrame::Output)
        }
        (Some("item/checkpoint"), _) => matches!(verdict, ChildFrame::Checkpoint),
        (Some("item/tool_request"), ChildFrame::ToolRequest(asked, _))
        | (Some("item/permission_request"), ChildFrame::PermissionRequest(asked)) => {
            event["request_id"] == asked.request_id
        }
        (Some("item/tool_request" | "item/permission_request"), ChildFrame::Plain) => {
            !event["request_id"].is_string() || has_odd_field(&tree["params"])
        }
        (Some("item/tool_request_cancelled"), ChildFrame::ToolRequestCancelled { .. })
        | (Some(_), ChildFrame::Plain) => true,
        (Some(method), ChildFrame::Progress(_)) => method.starts_with("item/"),
        (Some(_), ChildFrame::Stray | ChildFrame::Output | ChildFrame::Response(_)) => false,
        (Some(_), ChildFrame::TurnCompleted { .. } | ChildFrame::Checkpoint) => false,
        (Some(method), _) => method == "item/subagent",
    }
}

/// One that the gateway reads in a request, with a value that it may not know.
fn has_odd_field(params: &Value) -> bool {
    let event = &params["event"];
    let texts =
        [&params["sessionId"], &params["turnId"], &event["tool_name"], &event["tool_call_id"]];
    texts.iter().any(|text| !text.is_string() && !text.is_null())
        || !params["stopReason"].is_null()
        || !event["reason"].is_null()
}

/// Panics if the gateway accepts `text`, but reads it otherwise than a child would.
pub fn check_client_frame(text: &str) {
    let Ok(frame) = ClientFrame::parse(text.into()) else { return };
    let tree: Value = serde_json::from_str(frame.text()).unwrap_or_default();
    assert!(!frame.text().contains(['\n', '\r']) && tree["jsonrpc"] == "2.0", "{text}");
    assert_eq!(tree["method"], frame.method, "{text}");
    assert_eq!(tree["id"], serde_json::json!(frame.id), "{text}");
    let params = serde_json::from_str(frame.params_text()).ok().filter(Value::is_object);
    match (params, frame.named::<Value>()) {
        (Some(params), Ok(named)) => {
            assert!(params == tree["params"] || tree["params"].is_null(), "{text}");
            assert_eq!(named["requestId"].as_str(), params["requestId"].as_str(), "{text}");
        }
        (params, named) => assert!(params.is_none() && named.is_err(), "{text}"),
    }
}
