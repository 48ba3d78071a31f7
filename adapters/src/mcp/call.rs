//! A `tools/call`: a new run, or the answers that an earlier one waits for.

use bytes::Bytes;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::runs::Run;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Responder;
use super::approval::read_reply;
use crate::json::{self, Members};
use crate::run::Reply;
use crate::stream_json::{self, Prompt};

const MAX_ANSWERS: usize = 256;

pub struct Call {
    /// The profile's name.
    pub tool: String,
    pub client: Client,
    pub work: Work,
}

pub enum Work {
    /// `body` is what `/v1/runs` would take for it. A call in a session has an idempotency key.
    Start { prompt: Box<Prompt>, body: Bytes, key: Option<String> },
    /// The call is sent again, with answers to the questions that ended its last response.
    Resume { run_id: String, replies: Vec<Reply> },
    /// The arguments are wrong. That is the tool's error, so that a model can correct them.
    Invalid(String),
}

/// What a call's client can be sent.
pub struct Client {
    pub responder: Responder,
    pub(super) progress_token: Option<Value>,
    pub(super) can_be_asked: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CallParams<'a> {
    pub(super) name: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    request_state: Option<String>,
    #[serde(borrow)]
    input_responses: Option<Members<&'a RawValue, MAX_ANSWERS>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Arguments {
    input: String,
    thread_id: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    input: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_id: Option<String>,
    approve: Value,
    metadata: Value,
}

fn metadata() -> Value {
    json!({"via": "mcp"})
}

/// Whether the run was started as a tool's call.
pub fn is_call(run: &Run) -> bool {
    let given = run.metadata.as_ref().and_then(|it| serde_json::from_str(it.get()).ok());
    given == Some(metadata())
}

impl Client {
    pub(super) fn new(
        responder: Responder,
        takes_events: bool,
        progress_token: Option<Value>,
        shows_forms: bool,
    ) -> Self {
        let revision = responder.revision;
        let can_be_asked =
            shows_forms && revision.has_elicitation() && (takes_events || !revision.has_sessions());
        Self { responder, progress_token: progress_token.filter(|_| takes_events), can_be_asked }
    }

    /// Whether messages can come before the response. Otherwise the body is plain JSON.
    pub fn gets_events(&self) -> bool {
        self.progress_token.is_some() || self.can_be_asked && self.responder.revision.has_sessions()
    }

    pub fn cancels_by_hanging_up(&self) -> bool {
        !self.responder.revision.has_sessions()
    }
}

impl Call {
    pub(super) fn new(
        params: CallParams<'_>,
        client: Client,
        key: Option<String>,
    ) -> Result<Self, RpcError> {
        let CallParams { name, arguments, request_state, input_responses } = params;
        let answers = input_responses.map_or_else(Vec::new, |it| it.0);
        let work = match request_state {
            Some(_) if client.responder.revision.has_sessions() || !client.can_be_asked => {
                let why = "requestState is only for clients of 2026-07-28 that have elicitation";
                return Err(RpcError::invalid_params(why));
            }
            Some(run_id) => {
                let read = |(id, result): (_, &RawValue)| read_reply(id, Some(result.get()));
                Work::Resume { run_id, replies: answers.into_iter().map(read).collect() }
            }
            // Starting afresh would do again all that led to the questions.
            None if !answers.is_empty() => {
                let why = "inputResponses needs the requestState that came with its questions";
                return Err(RpcError::invalid_params(why));
            }
            None => start(arguments.map_or("{}", RawValue::get), client.can_be_asked, key)
                .unwrap_or_else(|why| Work::Invalid(format!("arguments: {why}"))),
        };
        Ok(Self { tool: name, client, work })
    }
}

fn start(arguments: &str, asks: bool, key: Option<String>) -> Result<Work, String> {
    let Arguments { input, thread_id } = json::parse(arguments.as_bytes())?;
    // Models often fill in an optional argument with an empty string.
    let thread_id = thread_id.filter(|it| !it.is_empty());
    let (approve, mut body) = (if asks { json!("ask") } else { json!(false) }, Vec::new());
    json::write(&mut body, &Body { input, thread_id, approve, metadata: metadata() });
    let prompt = Box::new(stream_json::read(&body)?.prompt);
    Ok(Work::Start { prompt, body: body.into(), key })
}
