//! A session: its options and its history.

use std::path::Path;
use std::sync::Arc;

use jangate_config::{DEMO_MODEL, JanConfig};
use jangate_protocol::event::Message;
use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::rpc::{Permissions, SessionStartParams, ToolView};
use jangate_protocol::tools::ToolSpec;
use serde_json::Value;

use crate::provider::Model;
use crate::tools::Toolbox;

const DEFAULT_SYSTEM_PROMPT: &str =
    "You are a helpful assistant. When you have tools, use them where they help you to answer.";

/// What a turn needs to know of its session. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Options {
    /// As the client named it.
    pub(crate) model: String,
    /// As they were when the model was chosen.
    pub(crate) providers: Arc<JanConfig>,
    pub(crate) system_prompt: Arc<Message>,
    pub(crate) tools: Arc<Toolbox>,
    pub(crate) permissions: Permissions,
    /// Whether a tool with no declared capability prompts, as an actuator does.
    pub(crate) prompts_for_opaque: bool,
    pub(crate) subagents: bool,
    /// The most provider requests in a turn. 0 is no limit.
    pub(crate) max_steps: u32,
}

impl Options {
    /// The tools that a turn advertises.
    pub(crate) fn specs(&self) -> Vec<ToolSpec> {
        let mut specs = self.tools.specs();
        specs.extend(self.subagents.then(crate::subagents::specs).into_iter().flatten());
        specs
    }

    /// Names every tool, but echoes the schemas of the host's alone.
    pub(crate) fn view(&self) -> ToolView {
        let tools =
            self.specs().into_iter().map(|ToolSpec::Function { function }| function.name).collect();
        ToolView { tools, tool_specs: self.tools.specs() }
    }
}

pub(crate) struct Session {
    pub(crate) options: Options,
    /// Without the system prompt. The running turn holds it meanwhile.
    pub(crate) history: Vec<Message>,
    /// Turns that have ended, however they did.
    pub(crate) turns: u64,
}

impl Session {
    /// Refusals come in the order that the protocol gives.
    pub(crate) fn start(params: SessionStartParams) -> Result<Self, RpcError> {
        let cwd = params.cwd.ok_or_else(|| RpcError::invalid_params("cwd is required"))?;
        if !Path::new(&cwd).is_dir() {
            return Err(RpcError::invalid_params(format!("cwd `{cwd}` is not a directory")));
        }
        let system_prompt = params.system_prompt.as_deref().unwrap_or(DEFAULT_SYSTEM_PROMPT);
        if system_prompt.trim().is_empty() {
            return Err(RpcError::invalid_params("systemPrompt must not be blank"));
        }
        let tools = declare(params.tools)?;
        let providers = load_providers()?;
        let model = match &params.model {
            Some(model) => model_name(model)?,
            None => providers.default_model().unwrap_or(DEMO_MODEL).to_owned(),
        };
        let system_prompt = Arc::new(Message::System { content: system_prompt.into() });
        let options = Options {
            model,
            providers,
            system_prompt,
            tools,
            permissions: params.permissions,
            prompts_for_opaque: true,
            subagents: params.subagents.or(params.builtins).unwrap_or(true),
            max_steps: 0,
        };
        Ok(Self { options, history: Vec::new(), turns: 0 })
    }

    pub(crate) fn fork(&self) -> Self {
        Self { options: self.options.clone(), history: self.history.clone(), turns: 0 }
    }

    /// Roughly the memory that the history takes.
    pub(crate) fn history_bytes(&self) -> usize {
        self.history.iter().map(Message::bytes).sum()
    }

    pub(crate) fn set_tools(&mut self, declarations: Vec<Value>) -> Result<(), RpcError> {
        self.options.tools = declare(declarations)?;
        Ok(())
    }

    pub(crate) fn set_model(&mut self, model: &str) -> Result<(), RpcError> {
        let model = model_name(model)?;
        let providers = load_providers()?;
        Model::find(&providers, &model).map_err(|error| RpcError::invalid_params(error.message))?;
        self.options.model = model;
        self.options.providers = providers;
        Ok(())
    }
}

fn declare(declarations: Vec<Value>) -> Result<Arc<Toolbox>, RpcError> {
    Toolbox::declare(declarations).map(Arc::new).map_err(RpcError::invalid_tools)
}

fn model_name(model: &str) -> Result<String, RpcError> {
    match model.trim() {
        "" => Err(RpcError::invalid_params("model must not be blank")),
        model => Ok(model.to_owned()),
    }
}

/// Read on each use, because a pooled process starts before it has an owner.
fn load_providers() -> Result<Arc<JanConfig>, RpcError> {
    let config = match std::env::var_os("HOME") {
        Some(home) if !home.is_empty() => JanConfig::load(Path::new(&home)),
        _ => Ok(JanConfig::default()),
    };
    config.map(Arc::new).map_err(|error| RpcError::invalid_params(format!("bad config: {error}")))
}
