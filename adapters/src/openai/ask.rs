//! What either API asks for, and the run that this becomes.

use jangate_protocol::MAX_LINE_BYTES;
use jangate_protocol::content::Content;
use jangate_protocol::json::Object;
use jangate_protocol::settings::SessionSettings;
use jangate_protocol::threads::{CallStatus, Role, ThreadMessage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::functions::Functions;
use super::responses::{Continuation, Kept};
use super::{ApiError, OwnCalls, content, earlier_files, ids};
use crate::messages::{self, GO_ON};
use crate::params::{FrontendTool, HistoryChange};
use crate::stream_json::{self, Additions, Prompt};

/// What fits in one line to the runtime, beside the rest of `turn/start`.
const MAX_TURN_BYTES: usize = MAX_LINE_BYTES - 4096;
/// How many rounds of the caller's functions get the agent's own calls back.
const MAX_EARLIER_RUNS: usize = 64;

pub struct Ask {
    /// The profile's name.
    pub model: String,
    pub is_streamed: bool,
    pub(super) system: Vec<String>,
    pub(super) messages: Vec<ThreadMessage>,
    pub(super) functions: Functions,
    pub(super) schema: Option<Object>,
    pub(super) settings: SessionSettings,
    pub(super) metadata: Option<Object>,
    /// Only for a response.
    pub(super) kept: Option<Kept>,
    pub(super) continuation: Option<Continuation>,
}

/// What the profile leaves to its callers.
#[derive(Clone, Copy)]
pub struct Terms {
    pub takes_settings: bool,
    pub takes_system_prompt: bool,
    pub saves_files: bool,
}

/// A body of `POST /v1/runs`. Each null resets what an earlier response in the thread has set.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RunBody<'a> {
    input: &'a Content,
    ephemeral: bool,
    background: bool,
    thread_id: Option<String>,
    system_prompt: Option<String>,
    tools: Vec<FrontendTool>,
    settings: Option<SessionSettings>,
    output_schema: Option<Object>,
    metadata: Option<Object>,
}

impl RunBody<'_> {
    fn to_json(&self) -> Vec<u8> {
        let mut text = Vec::with_capacity(jangate_protocol::json::encoded_len(self));
        crate::json::write(&mut text, self);
        text
    }
}

/// `response_format` or `text.format`, as an output schema.
pub(super) fn read_format(format: Option<&RawValue>, at: &str) -> Result<Option<Object>, ApiError> {
    #[derive(Deserialize)]
    struct Format {
        #[serde(rename = "type")]
        kind: String,
        schema: Option<Object>,
        json_schema: Option<Nested>,
    }
    #[derive(Deserialize)]
    struct Nested {
        schema: Option<Object>,
    }
    let Some(format) = format else { return Ok(None) };
    let Format { kind, schema, json_schema } =
        crate::json::read(format).map_err(|why| ApiError::invalid(at, why))?;
    match (&*kind, schema.or(json_schema.and_then(|it| it.schema))) {
        ("text", _) => Ok(None),
        ("json_object", _) => Ok(Some(object(&json!({"type": "object"})))),
        ("json_schema", None) => Err(ApiError::invalid(at, "missing field `schema`")),
        ("json_schema", schema) => Ok(schema),
        (other, _) => Err(ApiError::unsupported_type(at, "formats", other)),
    }
}

/// A number from 0 to `max`.
pub(super) fn in_range(value: Option<f64>, max: f64, at: &str) -> Result<Option<f64>, ApiError> {
    match value.is_none_or(|it| (0.0..=max).contains(&it)) {
        true => Ok(value),
        false => Err(ApiError::invalid(at, format!("expected a number from 0 to {max}"))),
    }
}

pub(super) fn object<T: DeserializeOwned>(value: &impl Serialize) -> T {
    let text = serde_json::to_string(value).expect("it has string keys");
    serde_json::from_str(&text).expect("it is an object")
}

impl Ask {
    pub fn is_background(&self) -> bool {
        self.kept.as_ref().is_some_and(|it| it.echo.background)
    }

    /// Whether the caller says what the model has answered before.
    pub fn has_posted_replies(&self) -> bool {
        self.messages.iter().any(|it| it.role == Role::Assistant)
    }

    /// The size of its messages.
    pub fn bytes(&self) -> usize {
        let earlier = self.continuation.iter().flat_map(|it| &it.messages);
        earlier.chain(&self.messages).flat_map(|it| &it.content).map(Content::bytes).sum()
    }

    /// The runs that have worked on the last question, newest first. Each comes with the place of the
    /// reply in which it handed its calls over.
    pub fn earlier_runs(&self) -> Vec<(usize, String)> {
        let placed = self.messages.iter().enumerate().rev();
        let rounds = placed.take_while(|(_, it)| it.role != Role::User);
        let run_of = |(at, it): (_, &ThreadMessage)| {
            Some((at, ids::run_of_call(&it.tool_calls.first()?.id)?))
        };
        rounds.filter_map(run_of).take(MAX_EARLIER_RUNS).collect()
    }

    /// Call it in the order of [`Self::earlier_runs`].
    pub fn put_back(&mut self, at: usize, calls: &mut OwnCalls) {
        self.messages.splice(at..at, calls.take_messages());
    }

    /// The run, and the body that it stores if it may have to queue.
    pub fn into_run(self, terms: Terms) -> Result<(Prompt, Option<Vec<u8>>), ApiError> {
        let Self { mut system, mut messages, functions, mut kept, continuation, .. } = self;
        let is_stored = kept.as_ref().is_some_and(|it| it.echo.store);
        messages.retain(|it| it.role != Role::User || !it.content.iter().all(content::is_blank));
        let Continuation { thread_id, keep, expect, messages: mut history, has_results } =
            continuation.unwrap_or_default();
        let question = messages.pop_if(|it| it.role == Role::User).and_then(|it| it.content);
        let goes_on = question.is_none();
        let input = match (question, messages.last().map(|it| it.role)) {
            (Some(mut question), _) if terms.saves_files => {
                earlier_files::move_new_files(&mut messages, &mut question);
                question
            }
            (Some(question), _) => question,
            (None, Some(Role::Assistant)) => "Go on from where you stopped.".into(),
            (None, Some(_)) => GO_ON.into(),
            (None, None) if has_results => GO_ON.into(),
            (None, None) => {
                let at = if kept.is_some() { "input" } else { "messages" };
                return Err(ApiError::invalid(
                    at,
                    "there is no message from the user, or it is blank",
                ));
            }
        };
        history.append(&mut messages);
        history.iter_mut().for_each(earlier_files::fit_for_history);
        history.extend(functions.demand().map(messages::note));
        let history = (!history.is_empty()).then(move || {
            let messages = to_raw_value(&history).expect("messages have string keys");
            HistoryChange { keep, expect, messages, backup: false }
        });

        let settings = Some(self.settings).filter(|it| terms.takes_settings && !it.is_empty());
        if let Some(kept) = &mut kept {
            kept.echo.show_settings(settings.unwrap_or_default());
            kept.system =
                if is_stored && terms.takes_system_prompt { system.clone() } else { Vec::new() };
            system.splice(..0, kept.echo.instructions.clone());
        }
        system.retain(|it| terms.takes_system_prompt && !it.trim().is_empty());
        // The input can be large, so it is not written only to be read again.
        let body = RunBody {
            input: &"".into(),
            ephemeral: !is_stored,
            background: kept.as_ref().is_some_and(|it| it.echo.background),
            thread_id,
            system_prompt: (!system.is_empty()).then(|| system.join("\n\n")),
            tools: functions.declarations(),
            settings,
            output_schema: self.schema,
            metadata: self.metadata,
        };
        let mut prompt = stream_json::read(&body.to_json())?.prompt;
        let to_queue = prompt.is_background.then(|| RunBody { input: &input, ..body }.to_json());
        prompt.set_input(input);
        if prompt.turn.bytes() + history.as_ref().map_or(0, |it| it.messages.get().len())
            > MAX_TURN_BYTES
        {
            let why = format!("the conversation is over the limit of {MAX_TURN_BYTES} bytes");
            return Err(ApiError::new(400, "context_length_exceeded", why));
        }
        prompt.add(Additions {
            history,
            goes_on,
            handover: functions.handover,
            request: kept.as_ref().map(object),
            new_thread_id: is_stored.then(ids::new_thread),
        });
        Ok((prompt, to_queue))
    }
}

pub(super) fn posted_result(call_id: String, content: Content) -> ThreadMessage {
    messages::result(call_id, CallStatus::Ok, content)
}
