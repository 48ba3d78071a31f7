//! The tools of a session that has toolsets: the client's own, and the remote ones beside them.

use std::sync::Arc;

use jangate_protocol::jsonrpc::RpcError;
use jangate_protocol::tools::parse_declarations;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Definition;
use super::definition::RemoteTool;

#[derive(Debug, Clone, Default)]
pub(crate) struct SessionTools {
    pub(crate) toolsets: Vec<String>,
    /// The client asked for `permissions: "host"`, which only covers its own tools.
    pub(crate) client_is_gate: bool,
    /// Each with its advertised name.
    own: Arc<[(String, Box<RawValue>)]>,
    remote: Vec<Arc<Definition>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Declaration<'a> {
    Own(&'a RawValue),
    Remote(&'a jangate_protocol::tools::ToolDeclaration),
}

impl SessionTools {
    pub(crate) fn new(toolsets: Vec<String>, client_is_gate: bool) -> Self {
        Self { toolsets, client_is_gate, ..Self::default() }
    }

    /// Replaces both sets, unless a name of the client's clashes with a remote one.
    pub(crate) fn declare(
        &self,
        own: Vec<Box<RawValue>>,
        remote: Vec<Arc<Definition>>,
    ) -> Result<Self, RpcError> {
        let values = own.iter().map(|raw| serde_json::from_str(raw.get()).unwrap_or_default());
        let declarations = parse_declarations(values.collect()).map_err(RpcError::invalid_tools)?;
        let own = declarations.iter().map(|it| it.advertised_name()).zip(own).collect();
        let declared = Self { own, remote, ..self.clone() };
        if let Some((toolset, tool)) =
            declared.all_remote().find(|(_, it)| declared.is_own(&it.advertised))
        {
            let (name, toolset) = (&tool.declaration.name, &toolset.toolset);
            return Err(RpcError::invalid_tools(format!(
                "the name `{name}` is taken by the toolset `{toolset}`"
            )));
        }
        Ok(declared)
    }

    /// The same session with newer definitions, or `None` if it already has them.
    pub(crate) fn updated(&self, remote: &[Arc<Definition>]) -> Option<Self> {
        let is_same = self.remote.iter().map(Arc::as_ptr).eq(remote.iter().map(Arc::as_ptr));
        (!is_same).then(|| Self { remote: remote.into(), ..self.clone() })
    }

    pub(crate) fn declarations(&self) -> impl Serialize {
        let own = self.own.iter().map(|(_, raw)| Declaration::Own(raw));
        own.chain(self.remote().map(|(_, tool)| Declaration::Remote(&tool.declaration)))
            .collect::<Vec<_>>()
    }

    pub(crate) fn is_own(&self, advertised: &str) -> bool {
        self.own.iter().any(|(name, _)| name == advertised)
    }

    /// A name that a toolset takes only after the session has it stays the session's.
    pub(crate) fn remote(&self) -> impl Iterator<Item = (&Definition, &RemoteTool)> {
        self.all_remote().filter(|(_, tool)| !self.is_own(&tool.advertised))
    }

    fn all_remote(&self) -> impl Iterator<Item = (&Definition, &RemoteTool)> {
        self.remote
            .iter()
            .flat_map(|toolset| toolset.tools.iter().map(move |tool| (&**toolset, tool)))
    }
}
