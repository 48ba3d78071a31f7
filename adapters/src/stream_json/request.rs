//! The body of a run's request.

use std::num::NonZeroU32;
use std::sync::Arc;

use jangate_protocol::content::Content;
use jangate_protocol::json::Object;
use jangate_protocol::settings::SessionSettings;
use serde::Deserialize;

use crate::json::{self, List};
use crate::messages::question;
use crate::params::{Options, SessionStart, Setting, TurnStart};

pub struct Request {
    pub profile: Option<String>,
    /// `false` asks for the result alone.
    pub stream: Option<bool>,
    pub prompt: Prompt,
}

/// One input for a session, with nobody there to answer the agent.
pub struct Prompt {
    pub session: SessionStart,
    /// Its `session_id` is empty until the session has started.
    pub turn: TurnStart,
    /// The answer to every permission request.
    pub approve: bool,
    /// The size of the body that it came in.
    pub bytes: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Body {
    input: Content,
    profile: Option<String>,
    stream: Option<bool>,
    #[serde(default)]
    approve: bool,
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
    let Body { input, profile, stream, approve, thread_id, .. } = body;
    let Body { system_prompt, ephemeral, max_steps, output_schema, .. } = body;
    let options = Options { model, cwd, builtins, subagents, toolsets, settings };
    let session =
        SessionStart { system_prompt, ephemeral, ..SessionStart::new(options, thread_id) };
    let input = Arc::new(question(None, input));
    let turn = TurnStart { max_steps, output_schema, ..TurnStart::new(String::new(), input) };
    Ok(Request { profile, stream, prompt: Prompt { session, turn, approve, bytes: json.len() } })
}
