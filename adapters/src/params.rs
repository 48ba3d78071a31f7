//! The params of a run's `session/start` and `turn/start`.
//!
//! Unlike the protocol crate's types, these keep large values as unparsed or shared JSON.

use std::num::NonZeroU32;
use std::sync::Arc;

use jangate_protocol::content::Content;
use jangate_protocol::json::Object;
use jangate_protocol::rpc::Permissions;
use jangate_protocol::settings::SessionSettings;
use jangate_protocol::threads::{Origin, ThreadMessage};
use jangate_protocol::tools::{Capability, ToolDeclaration};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::attachments::{Paths, spell_out};
use crate::json::List;
use crate::run::ClientTool;
use crate::tool_names::{declared_name, page_name};

/// An option in a body. One that is left out is not sent, so a saved thread keeps its own value.
/// A null is sent, and resets it.
#[derive(Debug, Default, Serialize)]
#[serde(untagged)]
pub(crate) enum Setting<T> {
    #[default]
    LeftOut,
    Given(Option<T>),
}

impl<T> Setting<T> {
    fn is_left_out(&self) -> bool {
        matches!(self, Self::LeftOut)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Setting<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(Self::Given)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    #[serde(skip_serializing_if = "Setting::is_left_out")]
    pub(crate) model: Setting<String>,
    #[serde(skip_serializing_if = "Setting::is_left_out")]
    pub(crate) cwd: Setting<String>,
    #[serde(skip_serializing_if = "Setting::is_left_out")]
    pub(crate) builtins: Setting<bool>,
    #[serde(skip_serializing_if = "Setting::is_left_out")]
    pub(crate) subagents: Setting<bool>,
    #[serde(skip_serializing_if = "Setting::is_left_out")]
    pub(crate) toolsets: Setting<List<String>>,
    #[serde(skip_serializing_if = "Setting::is_left_out")]
    pub(crate) settings: Setting<SessionSettings>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionStart {
    #[serde(flatten)]
    pub(crate) options: Options,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_id: Option<String>,
    #[serde(skip_serializing_if = "Setting::is_left_out")]
    pub(crate) system_prompt: Setting<String>,
    /// Tells the lease to keep this prompt only while the profile allows posted system messages.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) system_prompt_is_posted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tools: Option<Tools>,
    pub ephemeral: bool,
    /// Always sent. A thread that was saved with `host` would otherwise ask for no permissions.
    pub(crate) permissions: Permissions,
}

impl SessionStart {
    pub(crate) fn new(options: Options, thread_id: Option<String>) -> Self {
        Self {
            options,
            thread_id,
            system_prompt: Setting::LeftOut,
            system_prompt_is_posted: false,
            tools: None,
            ephemeral: false,
            permissions: Permissions::Jan,
        }
    }

    /// `None` if it is left out, and so is whatever the thread has.
    pub fn cwd(&self) -> Option<Option<String>> {
        if let Setting::Given(cwd) = &self.options.cwd { Some(cwd.clone()) } else { None }
    }

    pub fn to_json(&self) -> String {
        let mut text = Vec::with_capacity(jangate_protocol::json::encoded_len(self));
        crate::json::write(&mut text, self);
        String::from_utf8(text).expect("serde writes UTF-8")
    }

    pub fn client_tools(&self) -> Vec<ClientTool> {
        let tool = |name: &str, capability| ClientTool { name: name.into(), capability };
        match &self.tools {
            None => Vec::new(),
            Some(Tools::Declared(all)) => {
                all.iter().map(|it| tool(&it.name, it.capability)).collect()
            }
            Some(Tools::Frontend(all)) => {
                all.iter().map(|it| tool(&it.name, Some(it.capability))).collect()
            }
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Tools {
    Declared(Vec<ToolDeclaration>),
    Frontend(Vec<FrontendTool>),
}

/// A tool that the frontend runs. Its schema is only passed on, so it stays text.
#[derive(Serialize)]
pub(crate) struct FrontendTool {
    /// As it is declared to the runtime.
    pub(crate) name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parameters: Option<Box<RawValue>>,
    pub(crate) capability: Capability,
}

impl FrontendTool {
    pub(crate) fn page_name(&self) -> &str {
        page_name(&self.name)
    }

    /// Moves out the parts that can be large, and keeps the name and the capability.
    pub(crate) fn take_declaration(&mut self) -> Self {
        let (description, parameters) = (self.description.take(), self.parameters.take());
        Self { name: self.name.clone(), description, parameters, capability: self.capability }
    }
}

impl From<ToolDeclaration> for FrontendTool {
    fn from(
        ToolDeclaration { name, description, parameters, capability, .. }: ToolDeclaration,
    ) -> Self {
        Self {
            name: declared_name(&name),
            description,
            parameters: parameters.and_then(|it| serde_json::value::to_raw_value(&it).ok()),
            capability: capability.unwrap_or(Capability::Actuator),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnStart {
    pub session_id: String,
    /// Shared with the exports that show the question while its turn runs.
    #[serde(serialize_with = "serialize_content")]
    pub(crate) input: Arc<ThreadMessage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<Origin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_steps: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) history: Option<HistoryChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) output_schema: Option<Object>,
    /// Asks for checkpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
}

impl TurnStart {
    pub(crate) fn new(session_id: String, input: Arc<ThreadMessage>) -> Self {
        let origin = input.origin;
        Self {
            session_id,
            input,
            origin,
            message_id: None,
            max_steps: None,
            history: None,
            output_schema: None,
            run_id: None,
        }
    }

    pub fn has_output_schema(&self) -> bool {
        self.output_schema.is_some()
    }

    pub fn fill_in_paths(&mut self, paths: &Paths) -> Result<(), String> {
        Arc::make_mut(&mut self.input).content.iter_mut().try_for_each(|it| paths.fill_in(it))
    }

    /// For a runtime that takes no `upload` parts.
    pub fn spell_out_uploads(&mut self) {
        if self.input.content.iter().any(|it| it.uploads().next().is_some()) {
            Arc::make_mut(&mut self.input).content.iter_mut().for_each(spell_out);
        }
    }

    /// About how long its JSON is.
    pub fn bytes(&self) -> usize {
        let history = self.history.as_ref().map_or(0, |change| change.messages.get().len());
        let schema = self.output_schema.as_ref().map_or(0, |schema| schema.get().len());
        history + schema + self.input.content.as_ref().map_or(0, Content::bytes)
    }
}

fn serialize_content<S: Serializer>(input: &ThreadMessage, to: S) -> Result<S::Ok, S::Error> {
    input.content.serialize(to)
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HistoryChange {
    pub(crate) keep: usize,
    pub(crate) expect: usize,
    pub(crate) messages: Box<RawValue>,
    pub(crate) backup: bool,
}
