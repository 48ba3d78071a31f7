//! The tools of a session that has toolsets: the client's own, and the remote ones beside them.

use std::sync::Arc;

use jangate_protocol::jsonrpc::RpcError;

use super::declared::{self, Declared};
use super::{RemoteTool, ToolsetVersion};
use crate::frame::Text;

#[derive(Debug, Clone, Default)]
pub(crate) struct SessionTools {
    toolsets: Vec<String>,
    /// The client asked for `permissions: "host"`, which only covers its own tools.
    client_approves_its_tools: bool,
    own: Arc<[Declared]>,
    remote: Vec<Arc<ToolsetVersion>>,
}

impl SessionTools {
    pub(crate) fn new(toolsets: Vec<String>, client_approves_its_tools: bool) -> Self {
        Self { toolsets, client_approves_its_tools, ..Self::default() }
    }

    pub(crate) fn toolsets(&self) -> &[String] {
        &self.toolsets
    }

    /// Replaces both sets, unless a name of the client's clashes with a remote one.
    pub(crate) fn declare(
        &self,
        own: &str,
        remote: Vec<Arc<ToolsetVersion>>,
    ) -> Result<Self, RpcError> {
        let declared = Self { own: declared::read(own)?.into(), remote, ..self.clone() };
        if let Some((toolset, tool)) =
            declared.all_remote().find(|(_, it)| declared.is_own(&it.declaration.advertised))
        {
            let (name, toolset) = (&tool.declaration.name, &toolset.toolset);
            return Err(RpcError::invalid_tools(format!(
                "the name `{name}` is taken by the toolset `{toolset}`"
            )));
        }
        Ok(declared)
    }

    /// The same session with newer versions, or `None` if it already has them.
    pub(crate) fn updated(&self, remote: Vec<Arc<ToolsetVersion>>) -> Option<Self> {
        let is_same = self.remote.iter().map(Arc::as_ptr).eq(remote.iter().map(Arc::as_ptr));
        (!is_same).then(|| Self { remote, ..self.clone() })
    }

    pub(crate) fn declarations(&self) -> impl Iterator<Item = &Text> {
        let all = self.own.iter().chain(self.remote().map(|(_, tool)| &tool.declaration));
        all.map(|tool| &tool.text)
    }

    /// Whether the client approves calls of this tool itself, so that no prompt is needed.
    pub(crate) fn client_approves(&self, advertised: &str) -> bool {
        self.client_approves_its_tools && self.is_own(advertised)
    }

    pub(crate) fn find_remote(&self, name: &str) -> Option<(&ToolsetVersion, &RemoteTool)> {
        self.remote().find(|(_, tool)| tool.declaration.name == name)
    }

    pub(crate) fn is_own(&self, advertised: &str) -> bool {
        self.own.iter().any(|tool| tool.advertised == advertised)
    }

    /// If a toolset later adds a name that the client has declared, the client's tool wins.
    pub(crate) fn remote(&self) -> impl Iterator<Item = (&ToolsetVersion, &RemoteTool)> {
        self.all_remote().filter(|(_, tool)| !self.is_own(&tool.declaration.advertised))
    }

    fn all_remote(&self) -> impl Iterator<Item = (&ToolsetVersion, &RemoteTool)> {
        self.remote
            .iter()
            .flat_map(|toolset| toolset.tools.iter().map(move |tool| (&**toolset, tool)))
    }
}
