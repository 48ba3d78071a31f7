//! A frontend's copy of a conversation, beside the saved one. No I/O.

use jangate_protocol::content::{Content, ERROR_PREFIX, ImageUrl, Part, UNANSWERED};
use jangate_protocol::event::{FunctionCall, Message, ToolCall};
use serde_json::{Map, Value};

use crate::new_id;

const NOTE_START: &str = "<SYSTEM>";
const NOTE_END: &str = "</SYSTEM>";
const NO_RESULT: &str = "this call was interrupted, and did not run or did not finish";
pub(crate) const DENIED: &str = "the user denied permission for this call";

/// A message that the runtime or an adapter added for the model, and that no frontend shows.
pub(crate) fn note(text: &str) -> Content {
    Content::Text(format!("{NOTE_START}{text}{NOTE_END}"))
}

pub(crate) fn is_note(message: &Message) -> bool {
    matches!(message, Message::User { content: Content::Text(text) } if text.starts_with(NOTE_START) && text.ends_with(NOTE_END))
}

pub(crate) fn is_question(message: &Message) -> bool {
    matches!(message, Message::User { .. }) && !is_note(message)
}

/// Where the answer to the last question begins.
pub(crate) fn last_answer(messages: &[Message]) -> usize {
    messages.iter().rposition(is_question).map_or(0, |question| question + 1)
}

/// The name that a frontend knows a tool by.
pub(crate) fn shown_name(advertised: &str) -> &str {
    advertised.strip_prefix("host__").unwrap_or(advertised)
}

/// A tool's text as a value, if it is the JSON of an object or a list.
pub(crate) fn as_value(text: &str) -> Value {
    let structured =
        serde_json::from_str(text).ok().filter(|it: &Value| it.is_object() || it.is_array());
    structured.unwrap_or_else(|| text.into())
}

pub(crate) fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

pub(crate) fn image(url: String) -> Part {
    Part::ImageUrl { image_url: ImageUrl { url, detail: None } }
}

/// A lone text is a plain string, which every provider takes.
pub(crate) fn content(parts: Vec<Part>) -> Content {
    match &parts[..] {
        [Part::Text { text }] => Content::Text(text.clone()),
        _ => Content::Parts(parts),
    }
}

pub(crate) fn parts(content: &Content) -> Vec<Part> {
    match content {
        Content::Text(text) => vec![Part::Text { text: text.clone() }],
        Content::Parts(parts) => parts.clone(),
    }
}

/// A call as a frontend holds it.
pub(crate) struct PostedCall {
    pub(crate) name: String,
    pub(crate) args: Value,
    pub(crate) result: Option<Result<Content, String>>,
}

/// One reply and the results of its calls, in a form that providers accept whatever the frontend left open.
pub(crate) fn reply(text: String, calls: Vec<PostedCall>) -> Vec<Message> {
    let (mut tool_calls, mut results) = (Vec::new(), Vec::new());
    for PostedCall { name, args, result } in calls {
        let id = new_id("call");
        let arguments = if args.is_object() { args.to_string() } else { "{}".into() };
        tool_calls.push(ToolCall {
            id: id.clone(),
            function: FunctionCall { name, arguments },
            ..ToolCall::default()
        });
        let content = result
            .unwrap_or(Err(NO_RESULT.into()))
            .unwrap_or_else(|why| Content::Text(format!("{ERROR_PREFIX}{why}")));
        results.push(Message::Tool { tool_call_id: id, content });
    }
    let content = (!text.is_empty()).then_some(Content::Text(text));
    let said = (content.is_some() || !tool_calls.is_empty()).then_some(Message::Assistant {
        content,
        tool_calls,
        extra: Map::new(),
    });
    said.into_iter().chain(results).collect()
}

/// What a frontend sees of one question and all that answered it.
#[derive(Default, PartialEq)]
struct Exchange {
    question: Vec<Part>,
    answer: String,
    args: Vec<Value>,
    results: Vec<Value>,
}

/// Each with the position of its first message.
fn exchanges(messages: &[Message]) -> Vec<(usize, Exchange)> {
    let mut all = vec![(0, Exchange::default())];
    for (position, message) in messages.iter().enumerate().filter(|(_, message)| !is_note(message))
    {
        let last = all.len() - 1;
        let exchange = &mut all[last].1;
        match message {
            Message::User { content } => {
                all.push((position, Exchange { question: parts(content), ..Exchange::default() }))
            }
            Message::Assistant { content, tool_calls, .. } => {
                exchange.answer.extend(content.iter().map(Content::text));
                exchange
                    .args
                    .extend(tool_calls.iter().map(|call| as_value(&call.function.arguments)));
            }
            Message::Tool { content, .. } => {
                exchange.results.push(as_value(content.plain().trim_start_matches(ERROR_PREFIX)))
            }
            Message::System { .. } => {}
        }
    }
    // Calls that run together reach a frontend in the order that they end.
    for (_, exchange) in &mut all {
        exchange.args.sort_by_cached_key(Value::to_string);
        exchange.results.sort_by_cached_key(Value::to_string);
    }
    all
}

/// How many saved messages stand, and from where the posted ones follow them. Where the two agree the
/// saved ones stay, since they hold what no frontend does: signed reasoning, notes, images from tools.
pub(crate) fn reconcile(saved: &[Message], posted: &[Message]) -> (usize, usize) {
    let (ours, theirs) = (exchanges(saved), exchanges(posted));
    let same = ours.iter().zip(&theirs).take_while(|(a, b)| a.1 == b.1).count();
    let start =
        |all: &[(usize, Exchange)], end| all.get(same).map_or(end, |(position, _)| *position);
    (start(&ours, saved.len()), start(&theirs, posted.len()))
}

/// Whether the saved conversation has gone further than the last posted exchange, as after a second tab's answer.
pub(crate) fn has_gone_further(saved: &[Message], posted: &[Message]) -> bool {
    let (ours, theirs) = (exchanges(saved), exchanges(posted));
    let (Some((_, ours_last)), Some((_, theirs_last))) =
        (ours.get(theirs.len() - 1), theirs.last())
    else {
        return false;
    };
    let is_real = |result: &&Value| {
        !result.as_str().is_some_and(|text| {
            text == NO_RESULT || text == UNANSWERED.trim_start_matches(ERROR_PREFIX)
        })
    };
    let real_results = |exchange: &Exchange| exchange.results.iter().filter(is_real).count();
    ours_last.question == theirs_last.question
        && (ours.len() > theirs.len()
            || ours_last.answer.len() > theirs_last.answer.len()
            || real_results(ours_last) > real_results(theirs_last))
}

/// The result of a call that the reply at `position` made.
pub(crate) fn result_of<'a>(
    messages: &'a [Message],
    position: usize,
    call_id: &str,
) -> Option<&'a Content> {
    let results = messages[position + 1..].iter().map_while(|message| match message {
        Message::Tool { tool_call_id, content } => Some((tool_call_id, content)),
        _ => None,
    });
    results.into_iter().find(|(id, _)| *id == call_id).map(|(_, content)| content)
}
