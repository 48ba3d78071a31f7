//! One message of a conversation, as it is held and saved.

use jangate_protocol::content::{Content, ERROR_PREFIX, Part};
use jangate_protocol::shared_files::SharedFile;
use jangate_protocol::threads::{CallStatus, EarlierCall, Origin, TurnEnd};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::withhold::{Refusal, Remedy};
use super::{Background, describe_calls};

/// The key of `reasoning` that holds plain text.
pub(crate) const REASONING_CONTENT: &str = "reasoning_content";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) id: String,
    pub(crate) body: Body,
    /// How a turn ended. Only its last entry has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) end: Option<End>,
    /// What had to change before a model accepted the history up to here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) remedy: Option<Remedy>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Body {
    Input(Input),
    Answer(Answer),
    Result(CallResult),
}

/// A message on the user's side. Without an `origin`, it is a question that starts a turn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Input {
    pub(crate) content: Content,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<Origin>,
    /// Calls that ran but have no entry: those of other attempts, or of a subagent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier_calls: Vec<EarlierCall>,
    #[serde(default, skip_serializing_if = "Background::is_empty")]
    pub(crate) background: Background,
    /// The JSON Schema for the answer of the turn that this starts, as text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) output_schema: Option<String>,
    /// What the subagent that this note reports has shared with the user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) files: Vec<SharedFile>,
}

impl Input {
    pub(crate) fn new(content: Content, origin: Option<Origin>) -> Self {
        Self {
            content,
            origin,
            earlier_calls: Vec::new(),
            background: Background::default(),
            output_schema: None,
            files: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Answer {
    /// The model that wrote it. `None` if a client did, or if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) author: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) content: Option<Content>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) calls: Vec<ToolUse>,
    /// The model's reasoning, in its provider's format. It goes back to that model only: others refuse it.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub(crate) reasoning: Map<String, Value>,
    /// The project whose memory has this answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) remembered_in: Option<String>,
    /// How many prompt tokens the model reported, if that was far fewer than it was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) prompt_cut_to: Option<usize>,
    /// Kept only for a model whose window is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) prompt_size: Option<PromptSize>,
}

/// The size of the request that an answer was written for, in model tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct PromptSize {
    /// What the provider counted.
    pub(crate) reported: usize,
    /// What we made of the same request.
    pub(crate) estimated: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolUse {
    pub(crate) id: String,
    pub(crate) name: String,
    /// The text that the model wrote, which may not be JSON.
    pub(crate) arguments: String,
    /// The provider's own fields, such as a signature. They go back to that model only.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub(crate) attached: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CallResult {
    pub(crate) call_id: String,
    pub(crate) content: Content,
    pub(crate) status: CallStatus,
    /// What the call has shared with the user. No model is shown these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) files: Vec<SharedFile>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct End {
    pub(crate) reason: TurnEnd,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) refusal: Option<Refusal>,
    #[serde(rename = "agentSession", default, skip_serializing_if = "Option::is_none")]
    pub(crate) agent_session: Option<Box<AgentSessionRef>>,
}

/// The session in which an ACP agent has its own record of a thread, up to the entry that holds this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AgentSessionRef {
    pub(crate) agent: String,
    pub(crate) id: String,
    /// A copy of the thread has another id, and so needs a session of its own.
    pub(crate) thread_id: String,
}

impl Entry {
    pub(crate) fn new(body: Body) -> Self {
        Self { id: uuid::Uuid::new_v4().simple().to_string(), body, end: None, remedy: None }
    }

    pub(crate) fn input(content: Content, origin: Option<Origin>) -> Self {
        Self::new(Body::Input(Input::new(content, origin)))
    }

    /// Tells the model something that the user did not say.
    pub(crate) fn note(text: String, earlier_calls: Vec<EarlierCall>) -> Self {
        let note = Input::new(Content::Text(text), Some(Origin::Note));
        Self::new(Body::Input(Input { earlier_calls, ..note }))
    }

    /// A note that records calls, for when there is no question to record them on.
    pub(crate) fn of_calls(calls: Vec<EarlierCall>) -> Self {
        Self::note(describe_calls(&calls), calls)
    }

    pub(crate) fn question(&self) -> Option<&Content> {
        match &self.body {
            Body::Input(Input { content, origin: None, .. }) => Some(content),
            _ => None,
        }
    }

    pub(crate) fn with_output_schema(mut self, schema: String) -> Self {
        if let Body::Input(input) = &mut self.body {
            input.output_schema = Some(schema);
        }
        self
    }

    /// Only a note or a result has shared files. Their links are dropped, since they expire.
    pub(crate) fn with_files(mut self, shared: Vec<SharedFile>) -> Self {
        if let Body::Input(Input { files, .. }) | Body::Result(CallResult { files, .. }) =
            &mut self.body
        {
            *files = shared.into_iter().map(|file| SharedFile { url: None, ..file }).collect();
        }
        self
    }

    pub(crate) fn output_schema(&self) -> Option<&str> {
        match &self.body {
            Body::Input(input) => input.output_schema.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn origin(&self) -> Option<Origin> {
        match &self.body {
            Body::Input(input) => input.origin,
            _ => None,
        }
    }

    pub(crate) fn answer(&self) -> Option<&Answer> {
        match &self.body {
            Body::Answer(answer) => Some(answer),
            _ => None,
        }
    }

    pub(crate) fn result(&self) -> Option<&CallResult> {
        match &self.body {
            Body::Result(result) => Some(result),
            _ => None,
        }
    }

    pub(crate) fn content(&self) -> Option<&Content> {
        match &self.body {
            Body::Input(Input { content, .. }) | Body::Result(CallResult { content, .. }) => {
                Some(content)
            }
            Body::Answer(answer) => answer.content.as_ref(),
        }
    }

    pub(crate) fn content_mut(&mut self) -> Option<&mut Content> {
        match &mut self.body {
            Body::Input(Input { content, .. }) | Body::Result(CallResult { content, .. }) => {
                Some(content)
            }
            Body::Answer(answer) => answer.content.as_mut(),
        }
    }

    pub(crate) fn without_images(mut self) -> Self {
        self.content_mut()
            .into_iter()
            .for_each(|content| *content = Content::Text(content.plain()));
        self
    }

    /// The size of all the text and images that it holds.
    pub(crate) fn bytes(&self) -> usize {
        let rest: usize = match &self.body {
            Body::Input(input) => {
                let of_call = |it: &EarlierCall| {
                    it.id.len() + it.name.len() + it.arguments.len() + it.result.len()
                };
                input.earlier_calls.iter().map(of_call).sum::<usize>()
                    + input.background.bytes()
                    + input.output_schema.as_ref().map_or(0, String::len)
            }
            Body::Answer(answer) => {
                let of_call = |it: &ToolUse| {
                    it.id.len() + it.name.len() + it.arguments.len() + bytes_in(&it.attached)
                };
                answer.calls.iter().map(of_call).sum::<usize>() + bytes_in(&answer.reasoning)
            }
            Body::Result(result) => result.call_id.len(),
        };
        let error = self.end.as_ref().and_then(|end| end.error.as_ref()).map_or(0, String::len);
        self.id.len() + error + rest + self.content().map_or(0, Content::bytes)
    }

    /// Whether it is an answer with text that is not blank.
    pub(crate) fn has_words(&self) -> bool {
        self.answer()
            .and_then(|it| it.content.as_ref())
            .is_some_and(|it| !it.text().trim().is_empty())
    }
}

fn bytes_in(fields: &Map<String, Value>) -> usize {
    fn of(value: &Value) -> usize {
        size_of::<Value>()
            + match value {
                Value::String(text) => text.len(),
                Value::Array(items) => items.iter().map(of).sum(),
                Value::Object(fields) => bytes_in(fields),
                _ => 0,
            }
    }
    fields.iter().map(|(key, value)| key.len() + of(value)).sum()
}

impl CallResult {
    pub(crate) fn new(call_id: String, content: Content, status: CallStatus) -> Self {
        Self { call_id, content, status, files: Vec::new() }
    }

    pub(crate) fn unanswered(call_id: String) -> Self {
        let content = "the turn was interrupted before this call was answered".into();
        Self::new(call_id, content, CallStatus::Interrupted)
    }
}

/// Chat completions has no error flag on a tool message, so a model reads it in the text.
pub(super) fn mark_as_error(content: &mut Content) {
    if let Some(text) = content.first_text_mut() {
        text.insert_str(0, ERROR_PREFIX);
        return;
    }
    let text = format!("{ERROR_PREFIX}{}", content.plain());
    if let Content::Parts(parts) = content {
        parts.insert(0, Part::Text { text });
    }
}

/// A result's text as a model reads it, which is also how Jan's `tool_result` event has it.
pub(crate) fn marked_text(result: &CallResult) -> String {
    let text = result.content.plain();
    if result.status == CallStatus::Ok { text } else { format!("{ERROR_PREFIX}{text}") }
}

/// Every call in `entries` that ran or may have run, including `earlier_calls`.
pub(crate) fn calls_that_ran<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<EarlierCall> {
    let (mut calls, mut entries) = (Vec::new(), entries.into_iter().peekable());
    while let Some(entry) = entries.next() {
        match &entry.body {
            Body::Input(input) => calls.extend_from_slice(&input.earlier_calls),
            Body::Answer(answer) => {
                let results =
                    std::iter::from_fn(|| entries.next_if(|it| it.result().is_some())?.result());
                let (results, _) = pair(&answer.calls, results.map(|it| (&*it.call_id, it)));
                let answered = answer.calls.iter().zip(results);
                calls.extend(answered.filter_map(|(call, result)| {
                    let result = result.filter(|it| it.status != CallStatus::Denied)?;
                    Some(EarlierCall {
                        id: call.id.clone(),
                        name: call.name.clone(),
                        arguments: call.arguments.clone(),
                        status: result.status,
                        result: result.content.plain(),
                    })
                }));
            }
            Body::Result(_) => {}
        }
    }
    calls
}

/// Returns the result of each call, and the results that match no call. Ids may repeat.
pub(super) fn pair<'a, R>(
    calls: &[ToolUse],
    results: impl Iterator<Item = (&'a str, R)>,
) -> (Vec<Option<R>>, Vec<R>) {
    let mut open = std::collections::HashMap::<&str, Vec<usize>>::new();
    for (index, call) in calls.iter().enumerate().rev() {
        open.entry(&call.id).or_default().push(index);
    }
    let (mut paired, mut unmatched): (Vec<_>, _) =
        (calls.iter().map(|_| None).collect(), Vec::new());
    for (call_id, result) in results {
        match open.get_mut(call_id).and_then(Vec::pop) {
            Some(index) => paired[index] = Some(result),
            None => unmatched.push(result),
        }
    }
    (paired, unmatched)
}
