//! A session's options. The agent learns of the session only at its first turn.

use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use jangate_config::{AcpSettings, Providers, RuntimeConfig};
use jangate_protocol::event::Event;
use jangate_protocol::rpc::{SessionStartParams, ToolView};
use jangate_protocol::tools::ToolSpec;
use serde_json::Value;

use super::agent::AgentProcess;
use super::{Shared, invalid, turn};
use crate::agent::{AgentError, AgentSession, StartedTurn, TurnInput};
use crate::checkpoint::CheckpointError;
use crate::history::Entry;
use crate::tools::{ApprovalPolicy, Project, ToolResources, Toolbox, client_tools};

/// Stands for a model that the agent chooses itself.
const AGENTS_OWN_MODEL: &str = "default";

#[derive(Clone)]
pub(super) struct BridgedSession {
    pub(super) shared: Arc<Shared>,
    pub(super) model: String,
    pub(super) providers: Arc<Providers>,
    pub(super) acp: Arc<AcpSettings>,
    /// Those that we offer the agent, which has more of its own.
    pub(super) tools: Arc<Toolbox>,
    pub(super) approvals: ApprovalPolicy,
}

impl BridgedSession {
    pub(super) fn start(
        shared: &Arc<Shared>,
        params: SessionStartParams,
    ) -> Result<Self, AgentError> {
        let cwd = params.cwd.filter(|cwd| Path::new(cwd).is_dir());
        let cwd = cwd.ok_or_else(|| invalid("cwd must name a directory"))?;
        let unsupported = [
            ("systemPrompt", params.system_prompt.is_some()),
            ("settings", params.settings.is_some_and(|it| !it.is_empty())),
            ("builtins: false, since its tools are its own", params.builtins == Some(false)),
        ];
        if let Some((what, _)) = unsupported.into_iter().find(|(_, is_asked)| *is_asked) {
            return Err(AgentError::Unsupported(what));
        }
        let of_client = client_tools(params.tools)?;
        let RuntimeConfig { providers, agent: mut settings } = shared.load_config()?;
        let acp = Arc::new(settings.acp.take().unwrap_or_default());
        // Of the built-in tools, the agent lacks only `share_file`.
        settings.deny =
            ["read", "ls", "find", "grep", "write", "edit", "shell"].map(Into::into).into();
        let project = Project::new(&cwd, &settings, settings.hosted, shared.home.as_deref())
            .map_err(invalid)?;
        let model = params.model.or_else(|| providers.default_model().map(Into::into));
        let mut session = Self {
            shared: shared.clone(),
            model: String::new(),
            providers: Arc::new(providers),
            acp,
            tools: Arc::new(Toolbox::new(
                of_client,
                settings.files,
                project,
                settings,
                &ToolResources::default(),
            )),
            approvals: ApprovalPolicy {
                permissions: params.permissions,
                is_cautious: true,
                builtins_always_ask: false,
            },
        };
        session.set_model(model.as_deref().unwrap_or(AGENTS_OWN_MODEL))?;
        Ok(session)
    }
}

impl AgentSession for BridgedSession {
    fn model(&self) -> &str {
        &self.model
    }

    fn set_model(&mut self, model: &str) -> Result<(), AgentError> {
        self.acp.placeholders(&self.providers, model.trim()).map_err(invalid)?;
        self.model = model.trim().into();
        Ok(())
    }

    fn project(&self) -> String {
        self.tools.project.name()
    }

    /// An agent takes seconds to start, so it does that while its user writes.
    fn connect(&self) -> BoxFuture<'_, ()> {
        if let Ok(mut agent) = self.shared.agent.clone().try_lock_owned()
            && !matches!(*agent, Some(Ok(_)))
        {
            let session = self.clone();
            tokio::spawn(async move { *agent = Some(AgentProcess::start(&session).await) });
        }
        ready(()).boxed()
    }

    fn tools(&self) -> ToolView {
        let tools =
            self.tools.specs().into_iter().map(|ToolSpec::Function { function }| function.name);
        ToolView { tools: tools.collect(), tool_specs: self.tools.client_specs() }
    }

    fn client_tool_count(&self) -> usize {
        self.tools.client_tool_count()
    }

    fn set_client_tools(&mut self, declarations: Vec<Value>) -> Result<(), AgentError> {
        self.tools = Arc::new(self.tools.with_client_tools(client_tools(declarations)?));
        Ok(())
    }

    fn fork(&self) -> Box<dyn AgentSession> {
        Box::new(self.clone())
    }

    fn start_turn(&self, input: TurnInput, question: Entry) -> StartedTurn {
        turn::start(self.clone(), input, question)
    }

    fn continue_turn(
        &self,
        _: TurnInput,
        _: &str,
    ) -> Result<(StartedTurn, Vec<Event>), CheckpointError> {
        Err(CheckpointError::Foreign("agent"))
    }
}
