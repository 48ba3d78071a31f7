//! The body of a run's request.

use std::num::NonZeroU32;
use std::sync::Arc;

use jangate_protocol::content::Content;
use jangate_protocol::json::{Object, tree};
use jangate_protocol::runs::OnBusy;
use jangate_protocol::settings::SessionSettings;
use jangate_protocol::tools::{ToolDeclaration, parse_declarations};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Additions;
use crate::attachments::{AttachmentLimits, Unsaved};
use crate::json::{self, List};
use crate::messages::question;
use crate::params::{Options, SessionStart, Setting, Tools, TurnStart};

const MAX_METADATA_BYTES: usize = 16 * 1024;

pub struct Request {
    pub profile: Option<String>,
    /// `false` asks for the result alone.
    pub stream: Option<bool>,
    pub prompt: Prompt,
}

/// One input for a session.
pub struct Prompt {
    pub session: SessionStart,
    /// Its `session_id` is empty until the session has started.
    pub turn: TurnStart,
    pub approve: Approve,
    pub is_background: bool,
    pub on_busy: OnBusy,
    pub metadata: Option<Object>,
    /// The size of the body that it came in.
    pub bytes: usize,
    /// From [`Self::accept_input`].
    pub unsaved: Vec<Unsaved>,
    pub additions: Option<Arc<Additions>>,
}

/// Who answers a run's permission requests.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approve {
    All,
    Nothing,
    Ask,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Body {
    input: Content,
    profile: Option<String>,
    stream: Option<bool>,
    #[serde(default)]
    background: bool,
    approve: Option<Box<RawValue>>,
    #[serde(default)]
    on_busy: OnBusy,
    metadata: Option<Object>,
    tools: Option<Box<RawValue>>,
    thread_id: Option<String>,
    #[serde(default)]
    system_prompt: Setting<String>,
    #[serde(default)]
    ephemeral: bool,
    max_steps: Option<NonZeroU32>,
    output_schema: Option<Object>,
    // These repeat `Options`, because `#[serde(flatten)]` would parse the whole body into a tree.
    #[serde(default)]
    model: Setting<String>,
    #[serde(default)]
    cwd: Setting<String>,
    #[serde(default)]
    builtins: Setting<bool>,
    #[serde(default)]
    subagents: Setting<bool>,
    #[serde(default)]
    toolsets: Setting<List<String>>,
    #[serde(default)]
    settings: Setting<SessionSettings>,
}

pub fn read(json: &[u8]) -> Result<Request, String> {
    let body: Body = json::parse(json)?;
    let Body { model, cwd, builtins, subagents, toolsets, settings, .. } = body;
    let Body { input, profile, stream, background, on_busy, metadata, thread_id, .. } = body;
    let Body { system_prompt, ephemeral, max_steps, output_schema, .. } = body;
    let approve = match body.approve.as_deref().map(RawValue::get) {
        None | Some("false") => Approve::Nothing,
        Some("true") => Approve::All,
        Some(r#""ask""#) => Approve::Ask,
        Some(_) => return Err(r#"approve: expected true, false or "ask""#.into()),
    };
    if metadata.as_ref().is_some_and(|it| it.get().len() > MAX_METADATA_BYTES) {
        return Err(format!("metadata is over the limit of {MAX_METADATA_BYTES} bytes"));
    }
    let tools = body.tools.map(|raw| declarations(&raw)).transpose()?.map(Tools::Declared);
    let options = Options { model, cwd, builtins, subagents, toolsets, settings };
    let session =
        SessionStart { system_prompt, ephemeral, tools, ..SessionStart::new(options, thread_id) };
    let input = Arc::new(question(None, input));
    let turn = TurnStart { max_steps, output_schema, ..TurnStart::new(String::new(), input) };
    let (is_background, bytes) = (background, json.len());
    let prompt = Prompt {
        session,
        turn,
        approve,
        is_background,
        on_busy,
        metadata,
        bytes,
        unsaved: Vec::new(),
        additions: None,
    };
    Ok(Request { profile, stream, prompt })
}

fn declarations(list: &RawValue) -> Result<Vec<ToolDeclaration>, String> {
    match tree(list.get()).map_err(|why| format!("tools: {why}"))? {
        Value::Array(tools) => parse_declarations(tools).map_err(|why| why.to_string()),
        _ => Err("tools: expected a list of declarations".into()),
    }
}

impl Prompt {
    pub(crate) fn set_input(&mut self, input: Content) {
        self.bytes += input.bytes();
        self.turn.input = Arc::new(question(None, input));
    }

    pub fn add(&mut self, additions: Additions) {
        self.bytes += additions.bytes();
        self.additions = Some(Arc::new(additions));
    }

    /// Refuses what no runtime would take, and takes out the attachments that are to be saved.
    pub fn accept_input(&mut self, limits: AttachmentLimits) -> Result<(), String> {
        let SessionStart { ephemeral, thread_id, system_prompt, .. } = &self.session;
        if *ephemeral && thread_id.is_some() {
            return Err("an ephemeral session has no thread; leave out threadId".into());
        }
        if matches!(system_prompt, Setting::Given(Some(text)) if text.trim().is_empty()) {
            return Err("systemPrompt must not be blank".into());
        }
        if let Some(content) = &mut Arc::make_mut(&mut self.turn.input).content {
            self.unsaved = limits.accept(content)?;
        }
        Ok(())
    }
}
