//! A session: its options and its conversation.

use std::sync::{Arc, LazyLock};

use jangate_config::{DEMO_MODEL, Providers, RuntimeConfig, jan_file};
use jangate_protocol::jsonrpc::{self, RpcError};
use jangate_protocol::rpc::{Permissions, SessionStartParams, ToolView};
use jangate_protocol::tools::ToolSpec;
use serde_json::{Map, Value, json};

use crate::conversation::Conversation;
use crate::provider::{HttpClients, Model};
use crate::store::{self, Store, StoreError};
use crate::tools::{AnyTool, Project, ToolResources, Toolbox, client_tools};

const DEFAULT_SYSTEM_PROMPT: &str =
    "You are a helpful assistant. When you have tools, use them where they help you to answer.";
const MAX_MODEL_BYTES: usize = 512;

pub(crate) static HTTP_CLIENTS: LazyLock<HttpClients> = LazyLock::new(HttpClients::default);
static TOOL_RESOURCES: LazyLock<ToolResources> = LazyLock::new(ToolResources::of_this_process);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PromptSource {
    Default,
    /// The operator's. Subagents get it too.
    Profile,
    /// It is sent exactly as it was given.
    Client,
}

/// What a turn needs to know of its session. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Options {
    /// As the client named it.
    pub(crate) model: String,
    /// As they were when the model was chosen.
    pub(crate) providers: Arc<Providers>,
    pub(crate) system_prompt: Arc<str>,
    pub(crate) prompt_source: PromptSource,
    pub(crate) tools: Arc<Toolbox>,
    pub(crate) permissions: Permissions,
    /// Without it, only actuators and paths outside the project prompt.
    pub(crate) is_cautious: bool,
    /// For a run that should be confined, and cannot be.
    pub(crate) builtins_always_ask: bool,
    pub(crate) subagents: bool,
    /// The most steps for the turn, and for each subagent apart. 0 is no limit.
    pub(crate) max_own_steps: u32,
    /// The most steps for them all together. 0 is no limit.
    pub(crate) max_total_steps: u32,
    /// Whether a steer that comes too late for the model goes into the history. If not, the front hands it back.
    pub(crate) saves_late_steers: bool,
    /// The params that would start such a session again.
    pub(crate) requested: Arc<Map<String, Value>>,
}

impl Options {
    /// The tools that a turn advertises.
    pub(crate) fn specs(&self) -> Vec<ToolSpec> {
        let mut specs = self.tools.specs();
        specs.truncate(specs.len() - self.tools.client_specs().len());
        let delegation = self.subagents.then(crate::subagents::specs).into_iter().flatten();
        specs.extend(
            delegation
                .filter(|ToolSpec::Function { function }| self.delegates_with(&function.name)),
        );
        specs.extend(self.tools.client_specs());
        specs
    }

    /// The lower of its limits, or 0.
    pub(crate) fn max_steps(&self) -> u32 {
        [self.max_own_steps, self.max_total_steps]
            .into_iter()
            .filter(|it| *it > 0)
            .min()
            .unwrap_or(0)
    }

    /// A model cannot know the date. A prompt that somebody wrote is left as it is.
    pub(crate) fn tell_date(&mut self) {
        if self.prompt_source == PromptSource::Default {
            let today = jiff::ZonedDateTime::now()
                .strftime("%A, %Y-%m-%d. The time zone is %Q (UTC%:z)")
                .to_string();
            self.system_prompt = format!("{}\n\nToday is {today}.", self.system_prompt).into();
        }
    }

    pub(crate) fn delegates_with(&self, tool: &str) -> bool {
        self.subagents && crate::subagents::is_tool(tool) && !self.tools.settings.denies(tool)
    }

    /// Names every tool, but echoes the schemas of the host's alone.
    pub(crate) fn view(&self) -> ToolView {
        let tools =
            self.specs().into_iter().map(|ToolSpec::Function { function }| function.name).collect();
        ToolView { tools, tool_specs: self.tools.client_specs() }
    }
}

pub(crate) struct Session {
    pub(crate) options: Options,
    /// The running turn holds it meanwhile.
    pub(crate) conversation: Conversation,
}

impl Session {
    /// Refusals come in the order that the protocol gives. `sandbox` overrides the config's.
    pub(crate) fn start(
        mut params: SessionStartParams,
        sandbox: Option<bool>,
    ) -> Result<Self, RpcError> {
        let thread_id = params.thread_id.take();
        let requested =
            params.as_requested.take().or_else(|| serde_json::from_value(json!(params)).ok());
        let mut requested: Map<String, Value> = requested.unwrap_or_default();
        requested.retain(|key, _| !["model", "threadId", "ephemeral"].contains(&key.as_str()));

        let cwd = params.cwd.ok_or_else(|| RpcError::invalid_params("cwd is required"))?;
        if !std::path::Path::new(&cwd).is_dir() {
            return Err(RpcError::invalid_params(format!("cwd `{cwd}` is not a directory")));
        }
        let system_prompt = params.system_prompt.as_deref().unwrap_or(DEFAULT_SYSTEM_PROMPT);
        if system_prompt.trim().is_empty() {
            return Err(RpcError::invalid_params("systemPrompt must not be blank"));
        }
        let host_tools = declare(params.tools)?;
        let RuntimeConfig { providers, agent: settings } = load_config()?;
        let model = match &params.model {
            Some(model) => model_name(model)?,
            None => providers.default_model().unwrap_or(DEMO_MODEL).to_owned(),
        };
        let builtins = params.builtins.unwrap_or(true);
        let is_confined = builtins && sandbox.or(settings.sandbox).unwrap_or(false);
        let project = Project::new(&cwd, &settings, is_confined, crate::home().as_deref())
            .map_err(|error| RpcError::invalid_params(error.to_string()))?;
        let prompt_source = match params.system_prompt {
            None => PromptSource::Default,
            Some(_) if settings.has_fixed_prompt => PromptSource::Profile,
            Some(_) => PromptSource::Client,
        };
        let options = Options {
            model,
            providers: Arc::new(providers),
            system_prompt: system_prompt.into(),
            prompt_source,
            max_total_steps: settings.max_steps,
            tools: Arc::new(Toolbox::new(host_tools, builtins, project, settings, &TOOL_RESOURCES)),
            permissions: params.permissions,
            is_cautious: true,
            subagents: params.subagents.unwrap_or(builtins),
            max_own_steps: 0,
            builtins_always_ask: false,
            saves_late_steers: true,
            requested: Arc::new(requested),
        };
        let conversation = match (params.ephemeral, thread_id) {
            (true, Some(_)) => {
                return Err(RpcError::invalid_params(
                    "an ephemeral session has no thread; leave out threadId",
                ));
            }
            (true, None) => Conversation::new(None),
            (false, None) => Conversation::new(Some(Store::of_this_user()?)),
            (false, Some(id)) => store::check_id(&id)
                .and_then(|()| Conversation::open(Store::of_this_user()?, id))?,
        };
        Ok(Self { options, conversation })
    }

    pub(crate) fn fork(&self) -> Self {
        Self { options: self.options.clone(), conversation: self.conversation.fork() }
    }

    pub(crate) fn set_tools(
        &mut self,
        declarations: Vec<Value>,
        as_requested: Option<Map<String, Value>>,
    ) -> Result<(), RpcError> {
        let changes =
            as_requested.unwrap_or_else(|| Map::from_iter([("tools".into(), json!(declarations))]));
        self.options.tools = Arc::new(self.options.tools.with_client_tools(declare(declarations)?));
        Arc::make_mut(&mut self.options.requested)
            .extend(changes.into_iter().filter(|(key, _)| key == "tools"));
        Ok(())
    }

    pub(crate) fn set_model(&mut self, model: &str) -> Result<(), RpcError> {
        let model = model_name(model)?;
        let providers = Arc::new(load_config()?.providers);
        Model::find(&providers, &model).map_err(|error| RpcError::invalid_params(error.message))?;
        self.options.model = model;
        self.options.providers = providers;
        Ok(())
    }
}

/// `session/start`'s params, where each that is left out has the value that its thread has saved.
/// The gateway does this itself, since its policy must judge the result.
pub(crate) fn with_saved_options(
    mut given: Map<String, Value>,
) -> Result<SessionStartParams, RpcError> {
    if let Some(Value::String(id)) =
        given.get("threadId").filter(|_| !given.contains_key("asRequested"))
        && let Ok(store) = Store::of_this_user()
    {
        match store
            .open(id)
            .and_then(|it| Ok((store.options_of(&it)?, it.outline.commit.model.clone())))
        {
            Ok((mut saved, model)) => {
                // A thread outlives a model's place in the config, but the demo never takes it over.
                let config = load_config()?.providers;
                if Model::find(&config, &model).is_ok() || config.default_model().is_none() {
                    saved.insert("model".into(), model.into());
                }
                saved.extend(given);
                // A null asks for the default.
                saved.retain(|_, value| !value.is_null());
                given = saved;
            }
            Err(StoreError::Unknown) => {}
            Err(error) => return Err(error.about(id)),
        }
    }
    jsonrpc::params(Value::Object(given))
}

fn declare(declarations: Vec<Value>) -> Result<Vec<AnyTool>, RpcError> {
    client_tools(declarations).map_err(|error| RpcError::invalid_tools(error.to_string()))
}

fn model_name(model: &str) -> Result<String, RpcError> {
    match model.trim() {
        "" => Err(RpcError::invalid_params("model must not be blank")),
        model if model.len() > MAX_MODEL_BYTES => {
            Err(RpcError::invalid_params(format!("model is over {MAX_MODEL_BYTES} bytes")))
        }
        model => Ok(model.to_owned()),
    }
}

/// Read on each use, because a pooled process starts before it has an owner.
pub(crate) fn load_config() -> Result<RuntimeConfig, RpcError> {
    let config =
        crate::home().map_or_else(|| Ok(RuntimeConfig::default()), |home| jan_file::import(&home));
    config.map_err(|error| RpcError::invalid_params(format!("bad config: {error}")))
}
