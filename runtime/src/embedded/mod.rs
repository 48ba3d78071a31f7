//! The embedded agent: it answers with a model provider and this crate's tools.

mod memory;
mod models;
mod reply;
mod session;
mod settings;
mod subagents;
mod worker;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jangate_config::{ConfigError, RuntimeConfig, jan_file};
use jangate_protocol::json::Object;
use jangate_protocol::rpc::{Capabilities, SessionStartParams};

pub(crate) use self::session::EmbeddedSession;
use crate::agent::{Agent, AgentError, AgentSession};
use crate::provider::{HttpClients, Model, ProviderError, Quirks};
use crate::tools::{ProjectError, ToolResources, validate};
use crate::turn::IssuedIds;

const MAX_MODEL_BYTES: usize = 512;

/// Why the embedded agent cannot work with a session's options.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OptionsError {
    #[error("cwd is required")]
    NoCwd,
    #[error("cwd `{0}` is not a directory")]
    CwdIsNoDirectory(String),
    #[error("systemPrompt must not be blank")]
    BlankSystemPrompt,
    #[error("model must not be blank")]
    BlankModel,
    #[error("model is over {MAX_MODEL_BYTES} bytes")]
    LongModel,
    #[error(transparent)]
    UnknownModel(ProviderError),
    #[error("bad config: {0}")]
    Config(ConfigError),
    #[error(transparent)]
    Project(ProjectError),
}

impl From<OptionsError> for AgentError {
    fn from(error: OptionsError) -> Self {
        Self::InvalidOptions(error.into())
    }
}

/// Cheap to clone. Making one starts and reads nothing, so that an idle process stays small.
#[derive(Clone)]
pub(crate) struct Embedded(Arc<Shared>);

/// What all sessions of the process share.
struct Shared {
    home: Option<PathBuf>,
    tools: ToolResources,
    http: HttpClients,
    quirks: Quirks,
    /// As the last turn left them. Only one turn runs at a time.
    ids: Mutex<IssuedIds>,
}

impl Embedded {
    pub(crate) fn new(home: Option<PathBuf>, tools: ToolResources) -> Self {
        Self(Arc::new(Shared {
            home,
            tools,
            http: HttpClients::default(),
            quirks: Quirks::default(),
            ids: Mutex::default(),
        }))
    }

    /// Reads the file at each use, because a pooled process starts before it has an owner.
    pub(crate) fn load_config(&self) -> Result<RuntimeConfig, OptionsError> {
        let Some(home) = &self.0.home else { return Ok(RuntimeConfig::default()) };
        jan_file::import(home).map_err(OptionsError::Config)
    }
}

impl Agent for Embedded {
    fn capabilities(&self) -> Capabilities {
        Capabilities::EMBEDDED
    }

    /// A model that has left the config gives way to the default, but never to the demo model.
    fn keeps_saved_model(&self, model: &str) -> Result<bool, AgentError> {
        let providers = self.load_config()?.providers;
        Ok(Model::find(&providers, model).is_ok() || providers.default_model().is_none())
    }

    fn check_output_schema(
        &self,
        schema: Object,
    ) -> BoxFuture<'static, Result<String, AgentError>> {
        let refusal = |why: validate::SchemaError| AgentError::InvalidOptions(why.into());
        async move { validate::check_output_schema(&schema).await.map_err(refusal) }.boxed()
    }

    fn start_session(
        &self,
        params: SessionStartParams,
    ) -> Result<Box<dyn AgentSession>, AgentError> {
        Ok(Box::new(EmbeddedSession::start(self, params, None)?))
    }
}
