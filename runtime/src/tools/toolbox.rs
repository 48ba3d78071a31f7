//! The tools that one session or subagent has.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;
use jangate_config::AgentSettings;
use jangate_protocol::event::{Message, ToolCall};
use jangate_protocol::tools::{FunctionSpec, ToolSpec, advertised_name};

use super::adapt::{self, MAX_OF_ONE_SERVER, ToolRules, Translation};
use super::mcp::{McpError, Server};
use super::{AnyTool, Call, PlannedCall, Project, Reach, ToolError, ToolResources, builtin};
use crate::history::Prompt;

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
    /// What the model's provider takes. Without them, tools are shown as they were declared.
    rules: Option<ToolRules>,
}

/// The tools that the model gets, and those for which there is no room.
struct Selection {
    offered: Vec<AnyTool>,
    past_server_cap: Vec<AnyTool>,
    past_provider_cap: Vec<AnyTool>,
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
            rules: None,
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

    pub(crate) fn with_rules(self, rules: Option<ToolRules>) -> Self {
        Self { rules, ..self }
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
        self.offered().map(|tool| self.spec(&tool)).collect()
    }

    pub(crate) fn client_specs(&self) -> Vec<ToolSpec> {
        let of_client = self.offered().filter(|it| it.definition.effects.reach == Reach::Client);
        of_client.map(|tool| self.spec(&tool)).collect()
    }

    fn spec(&self, tool: &AnyTool) -> ToolSpec {
        let FunctionSpec { name, description, parameters } = &*tool.definition.function;
        let adapted = self.rules.and_then(|rules| rules.adapt(parameters));
        let parameters = adapted.unwrap_or_else(|| parameters.clone());
        let (name, description) = (name.clone(), description.clone());
        ToolSpec::Function { function: FunctionSpec { name, description, parameters } }
    }

    /// Names the tools for which there is no room, if there are any.
    pub(crate) fn notice_of_left_out(&self) -> Option<String> {
        let Selection { past_server_cap, past_provider_cap, .. } = self.select();
        adapt::notice(&past_server_cap, &past_provider_cap, self.max_tools())
    }

    /// Gives the arguments of a prompt's calls the form that the model is shown.
    pub(crate) fn translate_arguments(&self, prompt: &mut Prompt) {
        let translations = self.translations();
        for message in &mut prompt.messages {
            let Message::Assistant { tool_calls, .. } = message else { continue };
            for ToolCall { id, function, .. } in tool_calls {
                if let Some(translation) = translations.get(&function.name) {
                    translation.for_model(&mut function.arguments, prompt.bare_arguments.get(id));
                }
            }
        }
    }

    /// Gives the arguments of a reply's calls the form that their tools declared.
    pub(crate) fn restore_arguments(&self, calls: &mut [ToolCall]) {
        let translations = self.translations();
        for ToolCall { function, .. } in calls {
            if let Some(translation) = translations.get(&function.name) {
                translation.for_tool(&mut function.arguments);
            }
        }
    }

    /// Whether the model writes this tool's arguments in another form than the tool declared.
    pub(crate) fn is_translated(&self, name: &str) -> bool {
        self.find(name).is_some_and(|tool| self.translation(&tool).is_some())
    }

    /// By their tools' names.
    fn translations(&self) -> HashMap<String, Translation> {
        self.offered().filter_map(|it| Some((it.name().into(), self.translation(&it)?))).collect()
    }

    fn translation(&self, tool: &AnyTool) -> Option<Translation> {
        self.rules?.translation(&tool.definition.function.parameters)
    }

    #[cfg(test)]
    pub(super) fn effects(&self, name: &str) -> Option<super::Effects> {
        self.find(name).map(|tool| tool.definition.effects)
    }

    pub(crate) async fn plan(&self, call: &Call) -> Result<PlannedCall, ToolError> {
        let args = call.parse_args()?;
        let tool =
            self.find(call.name()).ok_or_else(|| ToolError::UnknownTool(call.name().into()))?;
        tool.plan(args).await
    }

    /// A tool that is withheld is not found, so a model cannot call it by guessing its name.
    fn find(&self, name: &str) -> Option<AnyTool> {
        self.offered().find(|tool| tool.name() == name)
    }

    fn offered(&self) -> impl Iterator<Item = AnyTool> {
        self.select().offered.into_iter()
    }

    fn max_tools(&self) -> usize {
        self.rules.map_or(usize::MAX, |rules| rules.max_tools)
    }

    /// Withheld tools take no room, so an operator can choose with `deny`.
    fn select(&self) -> Selection {
        // Providers refuse a request in which two tools have one name.
        let mut names = HashSet::new();
        let mut usable = |mut tools: Vec<AnyTool>| {
            tools.retain(|tool| self.offers(tool) && names.insert(tool.name().to_owned()));
            tools
        };
        let [mut builtins, mut of_turn, mut of_client] =
            [&self.builtins, &self.turn_tools, &self.client_tools].map(|it| usable(it.clone()));
        let mut servers: Vec<_> = self.mcp_servers.iter().map(|it| usable(it.tools())).collect();
        let excess = |tools: &mut Vec<AnyTool>| tools.split_off(tools.len().min(MAX_OF_ONE_SERVER));
        let past_server_cap = servers.iter_mut().flat_map(excess).collect();
        let preferred = [&mut builtins, &mut of_turn, &mut of_client];
        let past_provider_cap = adapt::keep_within(self.max_tools(), preferred, &mut servers);
        // A server may list its tools in another order each time, which would void the provider's cache.
        servers
            .iter_mut()
            .for_each(|tools| tools.sort_by(|one, other| one.name().cmp(other.name())));
        let offered = [builtins, servers.concat(), of_turn, of_client].concat();
        Selection { offered, past_server_cap, past_provider_cap }
    }

    fn offers(&self, tool: &AnyTool) -> bool {
        let is_named = |names: &Vec<String>| names.iter().any(|name| name == tool.name());
        !self.settings.denies(tool.name())
            && self.allowed_names.as_ref().is_none_or(is_named)
            && (!self.is_read_only || tool.definition.effects.is_read_only())
    }
}
