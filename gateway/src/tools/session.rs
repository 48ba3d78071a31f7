//! The tools of a session that has toolsets: the client's own, and the remote ones beside them.

use std::sync::Arc;

use jangate_protocol::jsonrpc::RpcError;

use super::Definition;
use super::declared::{self, Declared};
use super::definition::RemoteTool;
use crate::frame::Spliced;

#[derive(Debug, Clone, Default)]
pub(crate) struct SessionTools {
    pub(crate) toolsets: Vec<String>,
    /// The client asked for `permissions: "host"`, which only covers its own tools.
    pub(crate) client_is_gate: bool,
    own: Arc<[Declared]>,
    remote: Vec<Arc<Definition>>,
}

impl SessionTools {
    pub(crate) fn new(toolsets: Vec<String>, client_is_gate: bool) -> Self {
        Self { toolsets, client_is_gate, ..Self::default() }
    }

    /// Replaces both sets, unless a name of the client's clashes with a remote one.
    pub(crate) fn declare(
        &self,
        own: &str,
        remote: Vec<Arc<Definition>>,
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

    /// The same session with newer definitions, or `None` if it already has them.
    pub(crate) fn updated(&self, remote: &[Arc<Definition>]) -> Option<Self> {
        let is_same = self.remote.iter().map(Arc::as_ptr).eq(remote.iter().map(Arc::as_ptr));
        (!is_same).then(|| Self { remote: remote.into(), ..self.clone() })
    }

    pub(crate) fn declarations(&self) -> Spliced {
        let all = self.own.iter().chain(self.remote().map(|(_, tool)| &tool.declaration));
        Spliced::list(all.map(|tool| tool.text.clone().into()))
    }

    pub(crate) fn is_own(&self, advertised: &str) -> bool {
        self.own.iter().any(|tool| tool.advertised == advertised)
    }

    /// A name that a toolset takes only after the session has it stays the session's.
    pub(crate) fn remote(&self) -> impl Iterator<Item = (&Definition, &RemoteTool)> {
        self.all_remote().filter(|(_, tool)| !self.is_own(&tool.declaration.advertised))
    }

    fn all_remote(&self) -> impl Iterator<Item = (&Definition, &RemoteTool)> {
        self.remote
            .iter()
            .flat_map(|toolset| toolset.tools.iter().map(move |tool| (&**toolset, tool)))
    }
}
