//! The tools that one session or subagent has.

use std::sync::Arc;

use futures_util::future::join_all;
use jangate_config::AgentSettings;
use jangate_protocol::tools::{ToolSpec, advertised_name};

use super::mcp::{McpError, Server};
use super::{AnyTool, Call, PlannedCall, Project, Reach, ToolError, ToolResources, builtin};

#[derive(Clone)]
pub(crate) struct Toolbox {
    pub(crate) project: Arc<Project>,
    pub(crate) settings: Arc<AgentSettings>,
    builtins: Vec<AnyTool>,
    /// Their tools are looked up at each use, because a server can connect late or change its list.
    mcp_servers: Vec<Arc<Server>>,
    turn_tools: Vec<AnyTool>,
    client_tools: Vec<AnyTool>,
    /// If set, tools with other names are withheld.
    allowed_names: Option<Vec<String>>,
    is_read_only: bool,
}

impl Toolbox {
    /// MCP servers come with the built-in tools.
    pub(crate) fn new(
        client_tools: Vec<AnyTool>,
        has_builtins: bool,
        project: Project,
        settings: AgentSettings,
        resources: &ToolResources,
    ) -> Self {
        let (project, settings) = (Arc::new(project), Arc::new(settings));
        let ToolResources { environment, mcp_servers: shared } = resources;
        let (mut builtins, mut mcp_servers) = (Vec::new(), Vec::new());
        if has_builtins {
            builtins = builtin::all(&project, &settings, environment);
            let servers = settings.mcp.iter();
            mcp_servers.extend(servers.map(|(name, it)| shared.get(name, it, environment)));
        }
        Self {
            project,
            settings,
            builtins,
            mcp_servers,
            turn_tools: Vec::new(),
            client_tools,
            allowed_names: None,
            is_read_only: false,
        }
    }

    /// A copy with these in place of its client tools.
    pub(crate) fn with_client_tools(&self, client_tools: Vec<AnyTool>) -> Self {
        Self { client_tools, ..self.clone() }
    }

    /// A copy with these in place of the tools that act on the turn, such as the subagent tools.
    pub(crate) fn with_turn_tools(&self, turn_tools: Vec<AnyTool>) -> Self {
        Self { turn_tools, ..self.clone() }
    }

    /// A copy with only the named tools. A client tool also goes by the name that it was declared with.
    pub(crate) fn only(&self, mut names: Vec<String>) -> Self {
        names.extend(names.iter().map(|name| advertised_name(name)).collect::<Vec<_>>());
        Self { allowed_names: Some(names), ..self.clone() }
    }

    /// A copy with only the tools that declare that they change nothing.
    pub(crate) fn read_only(&self) -> Self {
        Self { is_read_only: true, ..self.clone() }
    }

    /// Gives the MCP servers a moment to connect, and returns an error for each that has not.
    pub(crate) async fn connect(&self) -> Vec<McpError> {
        let outcomes = join_all(self.mcp_servers.iter().map(Server::ready)).await;
        outcomes.into_iter().filter_map(Result::err).collect()
    }

    /// Leaves out the MCP servers that are not connected now, even if they connect later.
    pub(crate) fn drop_absent_servers(&mut self) {
        self.mcp_servers.retain(|server| server.is_connected());
    }

    /// Counts those that are withheld too.
    pub(crate) fn client_tool_count(&self) -> usize {
        self.client_tools.len()
    }

    /// What the model is shown.
    pub(crate) fn specs(&self) -> Vec<ToolSpec> {
        self.offered().map(spec).collect()
    }

    pub(crate) fn client_specs(&self) -> Vec<ToolSpec> {
        self.offered().filter(|it| it.definition.effects.reach == Reach::Client).map(spec).collect()
    }

    #[cfg(test)]
    pub(super) fn effects(&self, name: &str) -> Option<super::Effects> {
        self.find(name).map(|tool| tool.definition.effects)
    }

    pub(crate) async fn plan(&self, call: &Call) -> Result<PlannedCall, ToolError> {
        let args = call.parse_args()?;
        let tool = self.find(call.name());
        tool.ok_or_else(|| ToolError::UnknownTool(call.name().into()))?.plan(args).await
    }

    /// A tool that is withheld is not found, so a model cannot call it by guessing its name.
    fn find(&self, name: &str) -> Option<AnyTool> {
        self.offered().find(|tool| tool.name() == name)
    }

    fn offered(&self) -> impl Iterator<Item = AnyTool> {
        let mcp_tools = self.mcp_servers.iter().flat_map(|server| server.tools());
        let others = self.turn_tools.iter().chain(&self.client_tools).cloned();
        self.builtins.iter().cloned().chain(mcp_tools).chain(others).filter(|it| self.offers(it))
    }

    fn offers(&self, tool: &AnyTool) -> bool {
        let is_named = |names: &Vec<String>| names.iter().any(|name| name == tool.name());
        !self.settings.denies(tool.name())
            && self.allowed_names.as_ref().is_none_or(is_named)
            && (!self.is_read_only || tool.definition.effects.is_read_only())
    }
}

fn spec(tool: AnyTool) -> ToolSpec {
    ToolSpec::Function { function: Arc::unwrap_or_clone(tool.definition.function) }
}
